//! Applying an emergency, and the replicated history of them.

use super::{Member, Registry, Role};
use crate::emergency::{self, Record};
use crate::ids::DiskId;
use crate::limits::MAX_AUDITED;
use crate::loss::{self, Account, LostRun};
use crate::{Binary, Epoch, Losses, MemberId, MemberInfo, Refusal, SignedPlan, Verdict};

/// One emergency in the audit history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Emergency {
    /// The plan as it was signed: who, why, when, and the survivors.
    pub plan: SignedPlan,
    /// The index of its `EmergencyReconfigure` entry.
    pub index: u64,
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
    /// Removed members that have reported.
    pub(crate) reported: Vec<MemberId>,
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

    /// What was lost in the current or last spell of degraded mode, which may hold several emergencies.
    pub fn losses(&self) -> Losses {
        total(&self.emergencies[self.spell_start()..])
    }

    fn spell_start(&self) -> usize {
        let end = self.emergencies.last().and_then(|emergency| emergency.recovered);
        self.emergencies
            .iter()
            .rposition(|emergency| emergency.recovered != end)
            .map_or(0, |before| before + 1)
    }

    /// Replaces the configuration outright, whatever the entries before this one made of it.
    pub(super) fn reconfigure(&mut self, index: u64, record: &Record) {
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
        (self.layout.incoming, self.layout.outgoing) = (self.voters(), Vec::new());
        (self.layout_at, self.unsettled) = (index, Vec::new());
        if let Some(span) = self.spans.last_mut() {
            span.plan = plan.epoch().plan();
        }
        self.audit(index, record);
    }

    fn audit(&mut self, index: u64, record: &Record) {
        // The decision carries all that the survivors had to report.
        for earlier in &mut self.emergencies {
            earlier.awaited.retain(|id| record.plan().survivor(*id).is_none());
        }
        let emergency = Emergency {
            plan: record.signed.clone(),
            index,
            source: record.source,
            verdict: record.verdict,
            awaited: Vec::new(),
            recovered: None,
            lost: Vec::new(),
            reported: Vec::new(),
        };
        if self.emergencies.len() == MAX_AUDITED {
            self.emergencies.remove(0);
        }
        self.emergencies.push(emergency);
        let latest = self.emergencies.len() - 1;
        let members: Vec<_> = self.members.iter().map(|member| member.info.id).collect();
        self.await_reports(latest, members.iter().chain(&record.holders));
        self.file_losses(latest, &record.losses);
    }

    /// Makes the count of the emergency at `cause` wait for those of `ids` that have not reported.
    fn await_reports<'a>(&mut self, cause: usize, ids: impl Iterator<Item = &'a MemberId>) {
        let is_away = |id: &&MemberId| self.admitted().all(|member| member.info.id != **id);
        let away: Vec<_> = ids.filter(is_away).copied().collect();
        let Emergency { verdict, awaited, reported, .. } = &mut self.emergencies[cause];
        if *verdict == Verdict::MayLose {
            let all = awaited.drain(..).chain(away);
            *awaited = emergency::distinct(all.filter(|id| !reported.contains(id)));
        }
    }

    /// Whether some emergency's count is waiting for this member.
    pub(crate) fn awaits(&self, id: MemberId) -> bool {
        self.emergencies.iter().any(|emergency| emergency.awaited.contains(&id))
    }

    /// Takes a returning member back and counts what it lost. A removed one is only counted.
    pub(super) fn rejoin(
        &mut self,
        info: &MemberInfo,
        binary: &Binary,
        disk: DiskId,
        account: &Account,
    ) -> Result<(), Refusal> {
        let is_credible = !account.newcomer || self.member(info.id).is_some();
        match self.readmit(info, binary, disk) {
            Err(Refusal::Retired { .. }) if is_credible && self.awaits(info.id) => {}
            result => result?,
        }
        if is_credible {
            self.file_account(info.id, account);
        }
        Ok(())
    }

    /// Files a report under the latest emergency that can have caused the loss.
    fn file_account(&mut self, id: MemberId, account: &Account) {
        let (start, all) = (self.spell_start(), &self.emergencies);
        let waiting = all.iter().rposition(|emergency| emergency.awaited.contains(&id));
        let lossy = (start..all.len()).rfind(|&at| all[at].verdict == Verdict::MayLose);
        let Some(cause) = waiting.or(lossy).or(all.len().checked_sub(1)) else { return };
        if self.member(id).is_none() {
            self.emergencies[cause].reported.push(id);
        }
        self.file_losses(cause, &account.losses);
        self.await_reports(cause, account.holders.iter());
        for emergency in &mut self.emergencies {
            emergency.awaited.retain(|awaited| *awaited != id);
        }
    }

    /// Members repeat old reports. A history loses part of a term only once, so a run goes where
    /// its term is filed already, and otherwise under the emergency at `cause`.
    fn file_losses(&mut self, cause: usize, losses: &[LostRun]) {
        for run in losses {
            let has_term = |emergency: &Emergency| {
                emergency.lost.iter().any(|known| (known.plan, known.term) == (run.plan, run.term))
            };
            let position = self.emergencies.iter().position(has_term).unwrap_or(cause);
            loss::merge(&mut self.emergencies[position].lost, [*run]);
        }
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
