//! Applying an emergency, and the replicated history of them.

use crate::emergency::{
    DecisionRecord, Holder, LoggedChange, Losses, LostRun, Quarantine, SignedPlan, Verdict, loss,
};
use crate::registry::{Member, Registry, Role};
use crate::types::{Epoch, MemberId, ProtocolLevel, Windows};

/// One emergency in the audit history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Emergency {
    /// The plan as it was signed: who, why, when, and the survivors.
    pub plan: SignedPlan,
    /// The index of its `EmergencyReconfigure` entry.
    pub index: u64,
    /// The source's [wall clock](crate::Node::set_wall_clock) when the plan was applied, if the
    /// cluster has been on [level 2](crate::ProtocolLevel::TWO) since then.
    pub applied_at: Option<u64>,
    /// The survivor whose log was kept.
    pub source: MemberId,
    /// The verdict on the sealed logs, which is never worse than the plan's.
    pub verdict: Verdict,
    /// The lost members that have not reported. Until they have, the loss is unknown. Some may be
    /// removed since, or be members only in the history that was lost.
    pub awaited: Vec<MemberId>,
    /// When degraded mode ended.
    pub recovered: Option<Recovered>,
    pub(crate) lost: Vec<LostRun>,
    /// On level 1: the removed members that have reported.
    pub(crate) reported: Vec<MemberId>,
    /// From level 2: `awaited` with their disks, and everyone who has reported.
    pub(crate) missing: Vec<Holder>,
    pub(crate) accounted: Vec<Holder>,
}

/// The end of degraded mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The index of the change that ended it.
    pub index: u64,
    /// The leader's [wall clock](crate::Node::set_wall_clock) then.
    pub at: u64,
}

impl Emergency {
    /// What it lost.
    pub fn losses(&self) -> Losses {
        total(std::slice::from_ref(self))
    }

    fn number(&self) -> u64 {
        self.plan.plan().epoch().number()
    }

    pub(super) fn fits_level_one(&self) -> bool {
        self.applied_at.is_none() && self.missing.is_empty() && self.accounted.is_empty()
    }
}

fn total(emergencies: &[Emergency]) -> Losses {
    let mut runs = Vec::new();
    for emergency in emergencies {
        // After a lossless verdict, an uncommitted entry past the fork was never acknowledged.
        let at_stake = |run: &LostRun| match emergency.verdict {
            Verdict::Lossless => LostRun { last: run.committed, ..*run },
            Verdict::MayLose => *run,
        };
        loss::merge(&mut runs, emergency.lost.iter().map(at_stake));
    }
    let (confirmed, potential) = loss::count(&runs);
    let all_reported = emergencies.iter().all(|emergency| emergency.awaited.is_empty());
    Losses { confirmed, potential: all_reported.then_some(potential) }
}

impl Registry {
    /// The most recent emergencies of this history, up to 128, oldest first.
    pub fn emergencies(&self) -> &[Emergency] {
        &self.emergencies
    }

    /// The epoch of the last emergency applied.
    pub fn epoch(&self) -> Epoch {
        self.emergencies.last().map_or(Epoch::FIRST, |emergency| emergency.plan.plan().epoch())
    }

    /// Whether a member that was fenced has neither its old role back nor been removed.
    pub fn is_degraded(&self) -> bool {
        self.members.iter().any(|member| member.owed.is_some())
    }

    /// The same, or the change that ended that has yet to settle. Until then the survivors may
    /// still commit alone.
    pub(crate) fn is_recovering(&self) -> bool {
        let end = self.emergencies.last().and_then(|emergency| emergency.recovered);
        self.is_degraded()
            || !self.unsettled.is_empty() && end.is_some_and(|end| end.index == self.layout_at)
    }

    /// What was lost in the current or last spell of degraded mode, which may hold several emergencies.
    pub fn losses(&self) -> Losses {
        total(&self.emergencies[self.spell_start()..])
    }

    /// The emergency that lost `change`, which this history lacks. `None` if it cannot have been
    /// acknowledged, because nobody knew it to be committed and all emergencies since were lossless.
    pub fn loser_of(&self, change: &LoggedChange) -> Option<&Emergency> {
        let since = |one: &&Emergency| one.number() > change.epoch().number();
        let lossy =
            self.emergencies.iter().filter(since).find(|one| one.verdict == Verdict::MayLose);
        lossy.or(self.emergencies.last().filter(|_| change.committed))
    }

    /// Whether `quarantine` may hold a write that was acknowledged. It holds none if this history
    /// shows that only lossless emergencies lie between the epoch that it left and the one it entered.
    pub fn may_have_acknowledged(&self, quarantine: &Quarantine) -> bool {
        let (from, to) = (quarantine.from_epoch, quarantine.epoch);
        let shows = |epoch| self.emergencies.iter().any(|one| one.plan.plan().epoch() == epoch);
        let is_between =
            |one: &&Emergency| (from.number() + 1..=to.number()).contains(&one.number());
        let is_lossless = self.emergencies.len() < Windows::get().audited
            && (from == Epoch::FIRST || shows(from))
            && shows(to)
            && self
                .emergencies
                .iter()
                .filter(is_between)
                .all(|one| one.verdict == Verdict::Lossless);
        quarantine.has_state() || !is_lossless
    }

    pub(super) fn spell_start(&self) -> usize {
        let end = self.emergencies.last().and_then(|emergency| emergency.recovered);
        self.emergencies
            .iter()
            .rposition(|emergency| emergency.recovered != end)
            .map_or(0, |before| before + 1)
    }

    /// Replaces the configuration outright, whatever the entries before this one made of it.
    pub(super) fn reconfigure(&mut self, index: u64, at: u64, record: &DecisionRecord) {
        let plan = record.plan();
        // The source's log may remove a survivor, or never have heard of it.
        for survivor in plan.survivors() {
            self.retired.retain(|id| *id != survivor.member.id);
            if self.member(survivor.member.id).is_none() {
                self.insert(Member::new(survivor.member.clone(), Role::Learner));
            }
        }
        let no_voter_left = !plan.survivor_ids().any(|id| self.layout.has_voter(id));
        for member in &mut self.members {
            let id = member.info.id;
            member.leaving = false;
            let Some(survivor) = plan.survivor(id) else {
                member.owed = member.owed.or(Some(member.role));
                member.role = Role::Fenced;
                member.downgrade_ready = false;
                continue;
            };
            // While it was fenced its version was not checked; it publishes it again.
            member.binary.take_if(|_| member.role == Role::Fenced);
            member.disk = Some(survivor.disk);
            let votes = no_voter_left || id == record.source || self.layout.has_voter(id);
            member.role = if votes { Role::Voter } else { Role::Learner };
        }
        self.layout.incoming = self.voters();
        self.layout.outgoing = Vec::new();
        self.end_drains_of(&self.layout.voters().map(|voter| voter.id).collect::<Vec<_>>());
        self.layout_at = index;
        self.unsettled = Vec::new();
        if let Some(span) = self.spans.last_mut() {
            span.plan = plan.epoch().plan();
        }
        self.audit(index, at, record);
    }

    fn audit(&mut self, index: u64, at: u64, record: &DecisionRecord) {
        let is_level_two = self.level() >= ProtocolLevel::TWO;
        if self.emergencies.len() >= Windows::get().audited {
            // One whose count is still open has to stay, or the late reports would count for nothing.
            let closed = self.emergencies.iter().position(|old| old.awaited.is_empty());
            self.emergencies.remove(closed.filter(|_| is_level_two).unwrap_or(0));
        }
        self.emergencies.push(Emergency {
            plan: record.signed.clone(),
            index,
            applied_at: is_level_two.then_some(at),
            source: record.source,
            verdict: record.verdict,
            awaited: Vec::new(),
            recovered: None,
            lost: Vec::new(),
            reported: Vec::new(),
            missing: Vec::new(),
            accounted: Vec::new(),
        });
        self.open_count(record);
    }

    pub(super) fn review_recovery(&mut self, index: u64, at: u64) {
        for member in &mut self.members {
            member.owed.take_if(|owed| *owed == member.role || member.role == Role::Voter);
        }
        if !self.is_degraded() {
            for emergency in &mut self.emergencies {
                emergency.recovered.get_or_insert(Recovered { index, at });
            }
        }
    }
}
