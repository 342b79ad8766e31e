//! The steps of the model: an abstract Raft, and plan, seal, decide, install, abort and fence.
//!
//! There is no list of messages in flight. Once a message could have been sent, its delivery is
//! a step that may be taken at any later time, any number of times, or never. That covers loss,
//! delay, duplication, reordering and every partition. Each step is one atomic write.

use crate::state::*;

/// A rule of the protocol, which a variant of the model leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    SealStopsRaft,
    SealIsDurable,
    SealNeedsSuperseding,
    AbortLiftsOnlyItsOwnSeal,
    SourceHoldsCommitted,
    SourceIsTheBestLog,
    FencedSurvivorMayLose,
    UnfinishedPlanMayLose,
    InstallOnlyTheTopSeal,
    FenceStopsRaft,
    FenceNeedsSuperseding,
    RejoinWaitsForSeals,
    DroppedIsQuarantined,
    ClaimComesFirst,
    ClaimIsNeverReleased,
    VoidPastTheLogsEnd,
    DecideWithinTheBound,
    OnlyLosslessIsVoided,
    ClaimRemembersDecided,
    SignedVerdictBinds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The member takes the next entry of its epoch. The first to take the write is the leader.
    Append(Id),
    /// The member is the first to learn that the epoch's write is committed, and tells the client.
    Commit(Id),
    /// The coordinator probes. Without a claim, an operator signs and the coordinator seals at once.
    Plan {
        coordinator: Id,
        survivors: Set,
    },
    /// The signer takes the claim, and signs.
    TakeClaim(EpochId),
    /// A claim that is a lease runs out.
    ReleaseClaim,
    /// The signed plan reaches its coordinator, which seals.
    Apply(EpochId),
    Seal(Id, EpochId),
    Decide(EpochId),
    TimeOut(EpochId),
    HearAbort(Id, EpochId),
    HearRecord(Id, EpochId),
    Rejoin(Id),
    Crash(Id),
}

/// One cluster and the plans that operators may make on it.
#[derive(Clone, Debug)]
pub struct Protocol {
    /// The members that take steps. Any other voter is dead from the start.
    pub running: Set,
    pub voters: Set,
    pub zone_a: Set,
    pub cross_zone: bool,
    /// For each plan in turn, the coordinators and survivors to choose from.
    pub plans: Vec<Vec<(Id, Set)>>,
    /// Whether the signers share a claim.
    pub shares_claim: bool,
    /// What the members hold at the start.
    pub start: State,
    pub without: Option<Rule>,
}

impl Protocol {
    pub fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn can_commit(&self, voters: Set, set: Set) -> bool {
        let spans = |set: Set| !(set & self.zone_a).is_empty() && !self.zone_a.covers(set);
        let present = voters & set;
        2 * present.len() > voters.len() && (!self.cross_zone || !spans(voters) || spans(present))
    }

    pub fn initial(&self) -> State {
        let mut state = self.start;
        state.epochs[FIRST].opened = true;
        state.epochs[FIRST].phase = Phase::Decided(Decision {
            source: 0,
            base: Set::EMPTY,
            voters: self.voters,
            lossless: true,
        });
        for member in &mut state.members {
            member.known = Set::one(FIRST);
        }
        state
    }

    /// The steps by which members end what operators began.
    pub fn recovery_steps(&self, state: &State, steps: &mut Vec<Step>) {
        for epoch in 1..=self.plans.len() {
            let members = self.running.iter();
            match state.epochs[epoch].phase {
                Phase::Unplanned | Phase::Made | Phase::Signed => {}
                Phase::Sealing(_) => steps.extend([Step::Decide(epoch), Step::TimeOut(epoch)]),
                Phase::Aborted => steps.extend(members.map(|id| Step::HearAbort(id, epoch))),
                Phase::Decided(_) => steps.extend(members.map(|id| Step::HearRecord(id, epoch))),
            }
        }
        steps.extend(self.running.iter().map(Step::Rejoin));
    }

    pub fn steps(&self, state: &State, steps: &mut Vec<Step>) {
        self.recovery_steps(state, steps);
        for id in self.running.iter() {
            steps.extend([Step::Append(id), Step::Commit(id), Step::Crash(id)]);
        }
        for (choices, epoch) in self.plans.iter().zip(1..) {
            let plan = &state.epochs[epoch];
            if plan.phase == Phase::Unplanned {
                steps.extend(
                    choices
                        .iter()
                        .map(|&(coordinator, survivors)| Step::Plan { coordinator, survivors }),
                );
                break;
            }
            match plan.phase {
                Phase::Made => steps.push(Step::TakeClaim(epoch)),
                Phase::Signed => steps.push(Step::Apply(epoch)),
                _ => steps.extend(plan.survivors.iter().map(|id| Step::Seal(id, epoch))),
            }
        }
        steps.extend((!self.keeps(Rule::ClaimIsNeverReleased)).then_some(Step::ReleaseClaim));
    }

    /// The state after `step`, or `None` if it is refused or changes nothing.
    pub fn take(&self, before: &State, step: Step) -> Option<State> {
        let mut state = *before;
        match step {
            Step::Append(id) => self.append(&mut state, id)?,
            Step::Commit(id) => self.commit(&mut state, id)?,
            Step::Plan { coordinator, survivors } => {
                let epoch = plan(&mut state, coordinator, survivors)?;
                if self.shares_claim {
                    self.note_for_claim(&mut state, epoch)?;
                } else {
                    self.apply(&mut state, epoch)?;
                }
            }
            Step::TakeClaim(epoch) => self.take_claim(&mut state, epoch)?,
            Step::ReleaseClaim => state.claim.open = Set::EMPTY,
            Step::Apply(epoch) => self.apply(&mut state, epoch)?,
            Step::Seal(id, epoch) => self.seal(&mut state, id, epoch)?,
            Step::Decide(epoch) => self.decide(&mut state, epoch)?,
            Step::TimeOut(epoch) => self.abort(&mut state, epoch),
            Step::HearAbort(id, epoch) => self.lift(&mut state.members[id], epoch),
            Step::HearRecord(id, epoch) => self.hear_record(&mut state, id, epoch)?,
            Step::Rejoin(id) => self.rejoin(&mut state, id)?,
            Step::Crash(id) => self.crash(&mut state, id),
        }
        self.forget_the_irrelevant(&mut state);
        (state != *before).then_some(state)
    }

    /// Clears what only a later plan would read once there can be none, so that states merge.
    fn forget_the_irrelevant(&self, state: &mut State) {
        let ended = |plan: &Epoch| matches!(plan.phase, Phase::Aborted | Phase::Decided(_));
        if !state.epochs[..=self.plans.len()].iter().all(ended) {
            return;
        }
        for member in &mut state.members {
            (member.took_part, member.highest_number) = (Set::EMPTY, u8::MAX);
            if member.seals.is_empty() {
                member.committed = Set::EMPTY;
            }
        }
    }

    fn take_part(&self, state: &mut State, id: Id) -> Option<EpochId> {
        let member = state.members[id];
        let sealed = !member.seals.is_empty() && self.keeps(Rule::SealStopsRaft);
        let fenced = member.fence.is_some() && self.keeps(Rule::FenceStopsRaft);
        require(!sealed && !fenced && state.epochs[member.epoch].opened)?;
        let superseded = |epoch| state.supersedes(epoch, member.epoch);
        state.faults.acted_when_superseded |=
            (member.known & state.decided()).iter().any(superseded);
        Some(member.epoch)
    }

    fn append(&self, state: &mut State, id: Id) -> Option<()> {
        let epoch = self.take_part(state, id)?;
        let history = state.history(epoch);
        let next = Set::one((history - state.members[id].log).lowest()?);
        if next == write(epoch) {
            // No plan is left that could lose a write of the last epoch.
            require(epoch < self.plans.len())?;
            require(!state.epochs[epoch].holders.is_empty() || state.voters(epoch).has(id))?;
            state.epochs[epoch].holders |= Set::one(id);
        }
        let member = &mut state.members[id];
        member.log = (member.log - (DEPOSED - history)) | next;
        if next == opening(epoch) {
            member.committed = member.log;
        }
        Some(())
    }

    fn commit(&self, state: &mut State, id: Id) -> Option<()> {
        let epoch = self.take_part(state, id)?;
        require((state.members[id].log - state.acknowledged).covers(write(epoch)))?;
        require(self.can_commit(state.voters(epoch), state.epochs[epoch].holders))?;
        state.members[id].committed = state.members[id].log;
        state.acknowledged |= write(epoch);
        state.epochs[epoch].holders = self.running;
        Some(())
    }

    fn apply(&self, state: &mut State, epoch: EpochId) -> Option<()> {
        state.epochs[epoch].phase = Phase::Sealing([None; MAX_MEMBERS]);
        self.seal(state, state.epochs[epoch].coordinator, epoch)
    }

    fn seal(&self, state: &mut State, id: Id, epoch: EpochId) -> Option<()> {
        let (plan, member) = (state.epochs[epoch], state.members[id]);
        require(plan.number > member.highest_number)?;
        let supersedes_all = plan.supersedes.covers(member.known | member.seals);
        require(supersedes_all || !self.keeps(Rule::SealNeedsSuperseding))?;
        self.abort_own_plans(state, id);
        let report = report(state, id);
        let member = &mut state.members[id];
        member.highest_number = plan.number;
        member.seals |= Set::one(epoch);
        member.took_part |= Set::one(epoch);
        if let Phase::Sealing(reports) = &mut state.epochs[epoch].phase {
            reports[id] = Some(report);
        }
        Some(())
    }

    /// The coordinator's decision and its own install are one write.
    fn decide(&self, state: &mut State, epoch: EpochId) -> Option<()> {
        let plan = state.epochs[epoch];
        let Phase::Sealing(reports) = plan.phase else {
            return None;
        };
        let reports = plan.survivors.iter().map(|id| Some((id, reports[id]?)));
        let reports: Vec<(Id, Report)> = reports.collect::<Option<_>>()?;
        let decision = self.decision(state, &plan, &reports)?;
        require(plan.claimed.is_none_or(|claimed| self.is_as_signed(state, claimed, decision)))?;
        state.epochs[epoch].phase = Phase::Decided(decision);
        self.hear_record(state, plan.coordinator, epoch)
    }

    pub fn decision(
        &self,
        state: &State,
        plan: &Epoch,
        reports: &[(Id, Report)],
    ) -> Option<Decision> {
        let (source, base) = self.source(state, reports)?;
        let old_voters = state.voters(last_epoch(base));
        let voters = match old_voters & plan.survivors {
            Set::EMPTY => plan.survivors,
            left => left | Set::one(source),
        };
        let doubtful = |(_, report): &(Id, Report)| self.is_doubtful(state, plan, base, report);
        let lossless = !self.can_commit(old_voters, old_voters - plan.survivors)
            && !reports.iter().any(doubtful);
        Some(Decision { source, base, voters, lossless })
    }

    fn source(&self, state: &State, reports: &[(Id, Report)]) -> Option<(Id, Log)> {
        let holds_committed = |log: Log| {
            reports.iter().all(|(_, other)| log.covers(other.committed))
                || !self.keeps(Rule::SourceHoldsCommitted)
        };
        let logs = reports.iter().map(|&(id, report)| (id, report.log));
        let mut candidates = logs.filter(|&(_, log)| holds_committed(log));
        if !self.keeps(Rule::SourceIsTheBestLog) {
            return candidates.next();
        }
        candidates.max_by_key(|&(_, log)| state.end_of(log))
    }

    /// Whether `report` hints at an epoch that could commit without any survivor of `plan`.
    fn is_doubtful(&self, state: &State, plan: &Epoch, base: Log, report: &Report) -> bool {
        let unfinished = |earlier: EpochId| {
            !base.covers(opening(earlier))
                && !plan.survivors.covers(state.epochs[earlier].survivors)
        };
        report.in_conflict
            || (report.fenced && self.keeps(Rule::FencedSurvivorMayLose))
            || (report.took_part.iter().any(unfinished) && self.keeps(Rule::UnfinishedPlanMayLose))
    }

    fn abort(&self, state: &mut State, epoch: EpochId) {
        state.epochs[epoch].phase = Phase::Aborted;
        self.lift(&mut state.members[state.epochs[epoch].coordinator], epoch);
    }

    fn abort_own_plans(&self, state: &mut State, id: Id) {
        for epoch in state.members[id].seals.iter() {
            let plan = &state.epochs[epoch];
            if plan.coordinator == id && matches!(plan.phase, Phase::Sealing(_)) {
                self.abort(state, epoch);
            }
        }
    }

    fn lift(&self, member: &mut Member, epoch: EpochId) {
        if member.seals.has(epoch) && !self.keeps(Rule::AbortLiftsOnlyItsOwnSeal) {
            member.seals = Set::EMPTY;
        }
        member.seals -= Set::one(epoch);
        member.took_part -= Set::one(epoch);
    }

    fn hear_record(&self, state: &mut State, id: Id, epoch: EpochId) -> Option<()> {
        let (plan, member) = (state.epochs[epoch], state.members[id]);
        if member.seals.has(epoch) {
            let on_top = member.seals.highest() == Some(epoch);
            require(on_top || !self.keeps(Rule::InstallOnlyTheTopSeal))?;
            learn(state, id, epoch);
            self.install(state, id, epoch);
            return Some(());
        }
        require(!member.known.has(epoch))?;
        let newest = member.fence.unwrap_or(member.epoch);
        if plan.supersedes.has(newest) || !self.keeps(Rule::FenceNeedsSuperseding) {
            self.abort_own_plans(state, id);
            state.members[id].fence = Some(epoch);
        }
        learn(state, id, epoch);
        Some(())
    }

    fn install(&self, state: &mut State, id: Id, epoch: EpochId) {
        let Some(decision) = state.epochs[epoch].decision() else {
            return;
        };
        state.faults.dropped_committed |= !decision.base.covers(state.members[id].committed);
        self.enter(state, id, epoch, decision.base);
        if id == decision.source {
            let member = &mut state.members[id];
            member.log |= opening(epoch);
            member.committed = member.log;
            state.epochs[epoch].opened = true;
        }
    }

    fn rejoin(&self, state: &mut State, id: Id) -> Option<()> {
        let epoch = state.members[id].fence?;
        require(state.members[id].seals.is_empty() || !self.keeps(Rule::RejoinWaitsForSeals))?;
        require(state.epochs[epoch].opened)?;
        self.enter(state, id, epoch, state.epochs[epoch].decision()?.base);
        Some(())
    }

    /// Moves a member to `epoch`, with only what it shares with `base` left in its log.
    fn enter(&self, state: &mut State, id: Id, epoch: EpochId, base: Log) {
        let from = state.members[id].epoch;
        state.faults.number_fell |= state.epochs[epoch].number <= state.epochs[from].number;
        state.faults.crossed_to_rival |= !state.supersedes(epoch, from);
        let member = &mut state.members[id];
        let kept = member.log.shared_prefix(base);
        if self.keeps(Rule::DroppedIsQuarantined) {
            member.quarantine |= member.log - kept;
        }
        (member.epoch, member.fence) = (epoch, None);
        (member.log, member.committed) = (kept, member.committed & kept);
        member.seals -= Set::one(epoch);
        note_conflict(state, id);
    }

    /// A restart loses the reports that a coordinator had, and a commit index not yet saved.
    fn crash(&self, state: &mut State, id: Id) {
        self.abort_own_plans(state, id);
        let member = &mut state.members[id];
        if member.is_active() {
            member.committed -= write(member.epoch);
        }
        if !self.keeps(Rule::SealIsDurable) {
            member.seals = Set::EMPTY;
        }
    }
}

/// Probes the survivors. The refusal of a plan against a healthy cluster is left out, since a
/// partition can defeat it: here an operator may be as mistaken as can be.
fn plan(state: &mut State, coordinator: Id, survivors: Set) -> Option<EpochId> {
    let members = || survivors.iter().map(|id| state.members[id]);
    let plan = Epoch {
        number: members().map(|member| member.highest_number).max()? + 1,
        coordinator,
        survivors,
        supersedes: members().fold(Set::EMPTY, |set, member| set | member.known | member.seals),
        phase: Phase::Made,
        ..Epoch::default()
    };
    let epoch = state.epochs.iter().position(|epoch| epoch.phase == Phase::Unplanned)?;
    state.epochs[epoch] = plan;
    Some(epoch)
}

/// A returning member counts as fenced until it holds the entry that opened its new epoch.
pub fn report(state: &State, id: Id) -> Report {
    let member = state.members[id];
    let returning =
        !state.epochs[member.epoch].survivors.has(id) && !member.log.covers(opening(member.epoch));
    Report {
        log: member.log,
        committed: member.committed,
        fenced: member.fence.is_some() || returning,
        in_conflict: member.in_conflict,
        took_part: member.took_part,
    }
}

/// Records a decided plan, which ends every seal that it supersedes.
fn learn(state: &mut State, id: Id, epoch: EpochId) {
    let (plan, member) = (&state.epochs[epoch], &mut state.members[id]);
    member.known |= plan.supersedes | Set::one(epoch);
    member.highest_number = member.highest_number.max(plan.number);
    member.seals -= plan.supersedes;
    note_conflict(state, id);
}

fn note_conflict(state: &mut State, id: Id) {
    let member = state.members[id];
    let own = member.fence.unwrap_or(member.epoch);
    let mut others = (member.known & state.decided()).iter();
    state.members[id].in_conflict = others.any(|other| state.are_rivals(own, other));
}

pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
