//! Turning the answers to a probe into a plan, or a refusal.

use crate::emergency::decision::{choose_source, grounds};
use crate::emergency::readiness::published;
use crate::emergency::report::distinct;
use crate::emergency::{
    Claimed, GivenUp, Grounds, Operator, Plan, PlanBody, PublishedKey, Report, Survivor, Unready,
};
use crate::types::limits::{MAX_REASON_LEN, MAX_ZONE_LEN};
use crate::types::names::is_plain_text;
use crate::types::{
    ClusterId, CommitRule, Epoch, MemberId, MemberInfo, ParseError, Refusal, Rule, Voter, Zone,
};

/// Earlier emergencies that one plan describes. It supersedes any others all the same.
const MAX_GIVEN_UP: usize = 32;

/// Who is to survive an emergency.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Every member outside this zone that answers.
    LostZone(Zone),
    /// Exactly these members.
    Survivors(Vec<MemberId>),
    /// Every member on the coordinator's side of a conflict that answers.
    ResolveConflict,
}

/// What an operator asks [`Node::plan_emergency`](crate::Node::plan_emergency) for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanRequest {
    scope: Scope,
    pub(crate) operator: String,
    reason: String,
    claimed: bool,
    checks_marks: bool,
    above: u64,
    is_rehearsal: bool,
}

impl PlanRequest {
    /// `operator` names the [`Operator`](crate::Operator) who will sign. It goes into the audit
    /// history with `reason`, so both must be one line of plain text.
    pub fn new(scope: Scope, operator: &str, reason: &str) -> Result<Self, ParseError> {
        let (operator, reason) = (operator.trim(), reason.trim());
        if !is_plain_text(operator, MAX_ZONE_LEN) {
            return Err(ParseError::new("operator name", operator, "1 to 63 bytes of plain text"));
        }
        if !is_plain_text(reason, MAX_REASON_LEN) {
            return Err(ParseError::new(
                "reason",
                reason,
                "1 to 1024 bytes of plain text on one line",
            ));
        }
        Ok(Self {
            scope,
            operator: operator.into(),
            reason: reason.into(),
            claimed: false,
            checks_marks: false,
            above: 0,
            is_rehearsal: false,
        })
    }

    /// Promises that the [`Claim`](crate::Claim) will be taken for the plan before it is applied.
    /// In a cluster with an automatic signer, only such a plan can be lossless.
    #[must_use]
    pub fn claimed(self) -> Self {
        Self { claimed: true, checks_marks: true, ..self }
    }

    /// The same promise from a signer whose build knows of no [marks](crate::ClaimMark), and so may
    /// take a copy. Once the cluster has a mark, its plan is made as one without the claim.
    #[must_use]
    pub fn claimed_ignoring_marks(self) -> Self {
        Self { claimed: true, checks_marks: false, ..self }
    }

    /// Asks for an epoch number above `number`, which is the [claim's
    /// highest](crate::Claim::highest_number). A side that the survivors have not heard from may
    /// have begun that epoch, and clients tell the later from the earlier by number.
    #[must_use]
    pub fn above(self, number: u64) -> Self {
        Self { above: number, ..self }
    }

    /// Asks a member that serves for the plan that it would make if those to be given up fell silent
    /// now. Like any plan, that one is refused at the seal while the cluster commits.
    #[must_use]
    pub fn rehearsal(self) -> Self {
        Self { is_rehearsal: true, ..self }
    }

    /// Whether it is for a [rehearsal](Self::rehearsal).
    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    /// Whether the operator has said that this member is to be left out.
    pub(crate) fn gives_up(&self, member: &MemberInfo) -> bool {
        match &self.scope {
            Scope::LostZone(zone) => member.zone == *zone,
            Scope::Survivors(named) => !named.contains(&member.id),
            Scope::ResolveConflict => false,
        }
    }

    /// Whether `operators` hold an automatic key under the name that is to sign.
    pub(crate) fn is_automatic(&self, operators: &[Operator]) -> bool {
        operators.iter().any(|key| key.name == self.operator && key.signs_automatically())
    }

    /// Who is to survive.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The reason, for the audit history.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// A finished probe.
pub(crate) struct Draft<'a> {
    pub request: &'a PlanRequest,
    /// The coordinator's.
    pub operators: &'a [Operator],
    pub cluster: ClusterId,
    pub nonce: u64,
    pub now: u64,
    /// The coordinator's own report, which is also among `answers`.
    pub own: &'a Report,
    pub answers: &'a [Report],
}

impl Draft<'_> {
    pub fn plan(&self) -> Result<Plan, Refusal> {
        self.check_need()?;
        let survivors = self.survivors()?;
        let source = choose_source(&survivors, self.own.id())?;
        let survives = |id| survivors.iter().any(|survivor| survivor.id() == id);
        let members = source.members.iter().map(|known| &known.info);
        let others = self.answers.iter().filter(|answer| !survives(answer.id()));
        let highest = self.answers.iter().map(|answer| answer.highest_number).max().unwrap_or(0);
        // An automatic plan is never a rival, and its key must not be able to use up the numbers.
        let highest = if self.is_automatic() { highest } else { highest.max(self.request.above) };
        let body = PlanBody {
            cluster: self.cluster,
            number: highest.saturating_add(1),
            nonce: self.nonce,
            coordinator: self.own.id(),
            survivors: survivors.iter().map(position).collect(),
            fenced: members.filter(|info| !survives(info.id)).cloned().collect(),
            superseded: self.known_epochs(),
            source: source.id(),
            grounds: self.grounds(&survivors, source),
            given_up: self.given_up(source),
            unready: self.unready(&survivors, source),
            holders: distinct(others.flat_map(|answer| answer.holders.iter().copied())),
            claimed: self.is_claimed().then(|| self.claimed(&survivors, source)),
            operator: self.request.operator.clone(),
            reason: self.request.reason.clone(),
            planned_at: self.now,
            ticks_since_leader: survivors
                .iter()
                .filter_map(|survivor| survivor.ticks_since_leader)
                .min(),
            highest_commit_heard: survivors
                .iter()
                .map(|survivor| survivor.highest_commit_heard)
                .max()
                .unwrap_or(0),
        };
        if body.is_well_formed() { Ok(Plan::new(body)) } else { Err(Refusal::TooManyEmergencies) }
    }

    /// The plan supersedes what anyone who answered knows of, so that it can fence them all. An
    /// epoch that only a fenced member knows of may be serving somewhere, and no survivor holds it.
    fn grounds(&self, survivors: &[Report], source: &Report) -> Grounds {
        if self.resolves() {
            return Grounds::Conflict;
        }
        let is_unseen = |epoch: &Epoch| {
            *epoch != Epoch::FIRST
                && survivors.iter().all(|survivor| !survivor.known_epochs.contains(epoch))
        };
        let unseen = self.known_epochs().into_iter().rfind(is_unseen);
        match unseen.filter(|_| Rule::UnseenEpoch.holds()) {
            Some(epoch) => Grounds::EarlierPlan(epoch),
            None => match grounds(survivors, source, None) {
                Grounds::NoQuorumOutside if self.lacks_claim(source) => Grounds::Unclaimed,
                grounds => grounds,
            },
        }
    }

    /// An autopilot acts wherever its key is still in use, which need not be here.
    fn lacks_claim(&self, source: &Report) -> bool {
        let answered = self.answers.iter().flat_map(|answer| &answer.keys);
        let published = source.members.iter().flat_map(|known| &known.keys);
        !self.is_claimed()
            && answered.chain(published).flatten().any(|key| key.marks_automatic() && !key.retired)
    }

    fn is_claimed(&self) -> bool {
        let is_marked = self.answers.iter().any(|answer| answer.claim_mark.is_some());
        self.request.claimed && (self.request.checks_marks || !is_marked)
    }

    fn is_automatic(&self) -> bool {
        self.is_claimed() && self.request.is_automatic(self.operators)
    }

    fn claimed(&self, survivors: &[Report], source: &Report) -> Claimed {
        let term = |own: &Report| own.commit_term.max(own.log.term_at(own.commit));
        let committed = survivors.iter().map(|own| (term(own), own.commit));
        let (committed_term, committed_index) = committed.max().unwrap_or_default();
        Claimed {
            automatic: self.is_automatic(),
            committed_term,
            committed_index,
            mark: source.claim_mark,
            is_mark_committed: survivors
                .iter()
                .any(|own| own.is_mark_committed && own.claim_mark == source.claim_mark),
        }
    }

    fn given_up(&self, source: &Report) -> Vec<GivenUp> {
        let is_kept = |epoch: Epoch| source.log.spans.iter().any(|span| span.plan == epoch.plan());
        let decided = self.answers.iter().flat_map(|answer| &answer.decided);
        let mut given_up = distinct(decided.filter(|earlier| !is_kept(earlier.epoch)).cloned());
        given_up.drain(..given_up.len().saturating_sub(MAX_GIVEN_UP));
        given_up
    }

    /// The keys with which the plan's operator can sign on the coordinator, as that publishes them.
    fn signing_keys(&self) -> Vec<PublishedKey> {
        let own = self.operators.iter().filter(|operator| operator.name == self.request.operator);
        published(&own.filter(|operator| !operator.retired).cloned().collect::<Vec<_>>())
    }

    fn unready(&self, survivors: &[Report], source: &Report) -> Vec<Unready> {
        let signing = self.signing_keys();
        let ids = source.members.iter().map(|known| known.info.id);
        let judge = |id| {
            let answered = self.answers.iter().find(|answer| answer.id() == id);
            let known = source.members.iter().find(|known| known.info.id == id);
            let held = answered
                .and_then(|answer| answer.keys.as_ref())
                .or(known.and_then(|known| known.keys.as_ref()));
            let survives = survivors.iter().any(|survivor| survivor.id() == id);
            let Some(held) = held else {
                // A voter that has not said may know of no autopilot, and plan without the claim.
                let mark = signing.iter().find(|key| key.marks_automatic())?.clone();
                let votes = source.voters().any(|voter| voter.id == id);
                return votes.then_some(Unready::LacksKey { member: id, key: mark });
            };
            // One that has retired an automatic key may no longer ask for the claim.
            Unready::of(id, held, &signing)
                .filter(|why| survives || why.prevents_fence() || self.is_automatic())
        };
        distinct(ids.chain(survivors.iter().map(Report::id)))
            .into_iter()
            .filter_map(judge)
            .collect()
    }

    fn resolves(&self) -> bool {
        self.request.scope == Scope::ResolveConflict
    }

    fn check_need(&self) -> Result<(), Refusal> {
        if let Scope::LostZone(zone) = &self.request.scope {
            // A voter whose removal is in the log, and cannot commit without it, still has its zone.
            let voters = self.answers.iter().flat_map(|answer| answer.layout.voters());
            let zones = self.members().map(|member| &member.zone);
            let known = distinct(zones.chain(voters.map(|voter| &voter.zone)).cloned());
            if !known.contains(zone) {
                return Err(Refusal::UnknownZone { zone: zone.clone(), known });
            }
        }
        match (self.resolves(), self.answers.iter().any(|answer| answer.in_conflict)) {
            (true, true) => Ok(()),
            (true, false) => Err(Refusal::NoConflict),
            (false, true) => Err(Refusal::Conflict),
            (false, false) if self.request.is_rehearsal => Ok(()),
            (false, false) if self.can_commit() => Err(Refusal::CanCommit),
            (false, false) if self.is_automatic() && self.awaits_only_a_catch_up() => {
                Err(Refusal::CatchingUp)
            }
            (false, false) => Ok(()),
        }
    }

    /// Whether the last emergency's entry has yet to commit, although all its survivors are at work
    /// in its epoch. Another would have the same survivors, and start their transfers again.
    fn awaits_only_a_catch_up(&self) -> bool {
        let is_at_work = |id: &MemberId| {
            let answer = self.answers.iter().find(|answer| answer.id() == *id);
            answer
                .is_some_and(|own| own.epoch == self.own.epoch && !own.fenced && !own.disk_stalled)
        };
        let last = self.own.took_part.iter().find(|part| part.epoch == self.own.epoch);
        !self.own.established
            && last.is_some_and(|part| part.survivors.iter().all(is_at_work))
            && Rule::OneEmergency.holds()
    }

    /// Whether some voter could be elected by those who answered, and then commit with them.
    ///
    /// Each member campaigns under the layout that it has applied, so a newer one that only a
    /// learner knows of elects nobody. And who answers the coordinator shows nothing of the links
    /// between the others: if none has heard of a commit for long, that is the better evidence.
    fn can_commit(&self) -> bool {
        let voting =
            || self.answers.iter().filter(|answer| answer.can_vote && !answer.disk_stalled);
        let newest = voting().map(|answer| answer.epoch).max();
        let voting = || voting().filter(|answer| Some(answer.epoch) == newest);
        let could_lead = |candidate: &Report| {
            let answer = |voter: &Voter| voting().find(|answer| answer.id() == voter.id);
            let votes = |voter: &Voter| {
                answer(voter).is_some_and(|own| own.log.position() <= candidate.log.position())
            };
            let is_electable = candidate.layout.has_voter(candidate.id())
                && candidate.layout.satisfies(CommitRule::Majority, votes);
            let mut layouts = [&candidate.layout].into_iter().chain(candidate.layouts.last());
            (is_electable || !Rule::ElectableVoter.holds())
                && layouts.all(|layout| layout.can_commit(|voter| answer(voter).is_some()))
        };
        voting().filter(|answer| answer.established).any(could_lead)
            && (!voting().all(|answer| answer.is_stuck) || !Rule::ElectableVoter.holds())
    }

    fn survivors(&self) -> Result<Vec<Report>, Refusal> {
        let side: Vec<_> = self
            .answers
            .iter()
            .filter(|answer| !self.resolves() || answer.epoch == self.own.epoch)
            .collect();
        // A fenced member is a survivor only when nothing else is left.
        let only_fenced = side.iter().all(|answer| answer.fenced || answer.disk_stalled);
        // One whose disk has stalled could not record its seal.
        let eligible = |answer: &Report| (only_fenced || !answer.fenced) && !answer.disk_stalled;
        if self.own.disk_stalled {
            return Err(Refusal::DiskStalled { member: self.own.id() });
        }
        if let Scope::Survivors(named) = &self.request.scope {
            for &member in named {
                let known = self.members().any(|info| info.id == member);
                match side.iter().find(|answer| answer.id() == member) {
                    Some(answer) if eligible(answer) => {}
                    Some(answer) if answer.disk_stalled => {
                        return Err(Refusal::DiskStalled { member });
                    }
                    Some(_) => return Err(Refusal::MemberFenced { member }),
                    None if known => return Err(Refusal::NoAnswer { member }),
                    None => return Err(Refusal::UnknownMember { member }),
                }
            }
        }
        let (kept, given_up): (Vec<_>, Vec<_>) = side
            .into_iter()
            .partition(|answer| eligible(answer) && !self.request.gives_up(&answer.member));
        if !kept.iter().any(|answer| answer.id() == self.own.id()) {
            return Err(Refusal::NotSurvivor { member: self.own.id() });
        }
        // A person is told that a learner of the lost zone answers. An autopilot leaves it out, as
        // in its rehearsal: it is no help, and may be failing like the rest of its zone.
        let is_heeded = |id| !self.is_automatic() || self.own.voters().any(|voter| voter.id == id);
        match given_up.iter().find(|one| !one.fenced && !one.disk_stalled && is_heeded(one.id())) {
            Some(alive) => Err(Refusal::StillAnswers { member: alive.id() }),
            None => Ok(kept.into_iter().cloned().collect()),
        }
    }

    fn members(&self) -> impl Iterator<Item = &MemberInfo> {
        self.answers.iter().flat_map(|answer| {
            answer.members.iter().map(|known| &known.info).chain([&answer.member])
        })
    }

    fn known_epochs(&self) -> Vec<Epoch> {
        distinct(self.answers.iter().flat_map(|answer| answer.known_epochs.iter().copied()))
    }
}

fn position(report: &Report) -> Survivor {
    Survivor {
        member: report.member.clone(),
        epoch: report.epoch,
        last_term: report.log.last_term(),
        last_index: report.log.last,
        commit_index: report.commit,
        disk: report.disk,
    }
}
