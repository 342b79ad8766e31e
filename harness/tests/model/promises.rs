//! What must hold in every state, and what must be reachable for that to mean anything.

use stateright::{Model, Property};

use crate::protocol::{Protocol, Step};
use crate::state::*;

pub const NUMBERS_RISE: &str = "P3: a member's epoch number only rises";
pub const COMMITTED_IS_KEPT: &str = "P4: a survivor keeps what it had committed";
pub const ONE_HISTORY: &str = "P4: the members of an epoch hold one history";
pub const SUPERSEDED_IS_SILENT: &str = "P5: a member that knows it is superseded does nothing";
pub const LOSSLESS_LOSES_NOTHING: &str = "P6: lossless verdicts keep every acknowledged write";
pub const LOST_IS_KEPT: &str = "P8: every acknowledged write is in a log or a quarantine";
pub const RIVALS_STAY_APART: &str = "P9: rivals are never merged";
pub const NO_RIVALS: &str = "P13: signers that share a claim make no rivals";
pub const AUTOMATIC_IS_LOSSLESS: &str = "P13: a plan that is signed as lossless is decided so";
pub const NOBODY_IS_STUCK: &str = "at rest, each member is in the newest epoch or in conflict";

pub const LOSSLESS: &str =
    "a lossless plan carries an acknowledged write into an epoch that commits";
pub const QUARANTINED: &str = "an acknowledged write is quarantined";
pub const STACKED: &str = "a member holds two seals";
pub const SEAL_RESTORED: &str = "a decided plan's seal outlasts a later plan's abort";
pub const SECOND_EMERGENCY: &str = "a second emergency keeps a write acknowledged after the first";
pub const CONFLICT: &str = "rivals with one number meet";
pub const RESOLVED: &str = "a member leaves a conflict for the epoch that resolves it";
pub const FENCED_WHILE_SEALED: &str = "a sealed member is fenced";

pub const UNUSED_CLAIM: &str = "the other zone recovers past a claim that was never used";
pub const TAKEN_UP_AGAIN: &str =
    "a signer dies with the claim, and its side recovers by another plan";
pub const LATE_PLAN: &str = "a plan seals its survivors after the other zone has recovered";
pub const LOGS_DIFFER: &str = "the claim holds back a side that knows of a later commit";
pub const PERSON_AND_AUTOPILOT: &str =
    "the claim decides between a lossless plan and one that may lose";

impl Model for Protocol {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![self.initial()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Step>) {
        self.steps(state, actions);
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        self.take(state, step)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        type P = Property<Protocol>;
        vec![
            P::always(NUMBERS_RISE, |_, s| !s.faults.number_fell),
            P::always(COMMITTED_IS_KEPT, |_, s| !s.faults.dropped_committed),
            P::always(ONE_HISTORY, |_, s| one_history(s)),
            P::always(SUPERSEDED_IS_SILENT, |_, s| !s.faults.acted_when_superseded),
            P::always(LOSSLESS_LOSES_NOTHING, |_, s| lossless_loses_nothing(s)),
            P::always(LOST_IS_KEPT, |_, s| lost_is_kept(s)),
            P::always(RIVALS_STAY_APART, |_, s| rivals_stay_apart(s)),
            P::always(NO_RIVALS, |protocol, s| !protocol.shares_claim || !has_rivals(s)),
            P::always(AUTOMATIC_IS_LOSSLESS, |_, s| s.epochs.iter().all(is_as_lossless_as_signed)),
            P::always(NOBODY_IS_STUCK, nobody_is_stuck),
            P::sometimes(LOSSLESS, |_, s| {
                all_lossless(s) && s.acknowledged.covers(write(FIRST) | write(1))
            }),
            P::sometimes(QUARANTINED, |_, s| {
                any_member(s, |m| !(m.quarantine & s.acknowledged).is_empty())
            }),
            P::sometimes(STACKED, |_, s| any_member(s, |m| m.seals.len() == 2)),
            P::sometimes(SEAL_RESTORED, |_, s| seal_restored(s)),
            P::sometimes(SECOND_EMERGENCY, |_, s| (s.history(2) & s.acknowledged).covers(write(1))),
            P::sometimes(CONFLICT, |_, s| {
                s.epochs[1].number == s.epochs[2].number && any_member(s, |m| m.in_conflict)
            }),
            P::sometimes(RESOLVED, |_, s| resolved(s)),
            P::sometimes(FENCED_WHILE_SEALED, |_, s| {
                any_member(s, |m| m.fence.is_some() && !m.seals.is_empty())
            }),
            P::sometimes(UNUSED_CLAIM, |_, s| {
                s.epochs[1].phase == Phase::Signed && other_side_won(s)
            }),
            P::sometimes(TAKEN_UP_AGAIN, |_, s| {
                let is_same_side = s.epochs[1].survivors == s.epochs[2].survivors;
                s.epochs[1].phase == Phase::Signed && is_same_side && s.decided().has(2)
            }),
            P::sometimes(LATE_PLAN, |_, s| {
                matches!(s.epochs[1].phase, Phase::Sealing(_)) && other_side_won(s)
            }),
            P::sometimes(LOGS_DIFFER, |protocol, s| {
                held_back(protocol, s)
                    .is_some_and(|(holder, other)| other.committed > holder.committed)
            }),
            P::sometimes(PERSON_AND_AUTOPILOT, |protocol, s| {
                held_back(protocol, s)
                    .is_some_and(|(holder, other)| holder.lossless != other.lossless)
            }),
        ]
    }
}

fn any_member(state: &State, test: impl Fn(&Member) -> bool) -> bool {
    state.members.iter().any(test)
}

fn one_history(state: &State) -> bool {
    state.members.iter().all(|member| {
        let log = match member.epoch {
            FIRST => member.log - DEPOSED,
            _ => member.log,
        };
        log.shared_prefix(state.history(member.epoch)) == log
    })
}

fn all_lossless(state: &State) -> bool {
    let mut decisions = state.epochs.iter().filter_map(Epoch::decision);
    decisions.all(|decision| decision.lossless)
}

fn has_rivals(state: &State) -> bool {
    let decided = state.decided();
    let has_rival = |a| decided.iter().any(|b| state.are_rivals(a, b));
    decided.iter().any(has_rival)
}

/// This also forbids a superseded epoch to acknowledge a write later that the newest one lacks.
fn lossless_loses_nothing(state: &State) -> bool {
    let keeps_all = |epoch| state.history(epoch).covers(state.acknowledged);
    !all_lossless(state) || has_rivals(state) || state.newest().iter().all(keeps_all)
}

fn lost_is_kept(state: &State) -> bool {
    let held = |all, member: &Member| all | member.log | member.quarantine;
    let held = state.members.iter().fold(Set::EMPTY, held);
    held.covers(state.acknowledged)
}

fn rivals_stay_apart(state: &State) -> bool {
    let mixes = |member: &Member| {
        let foreign = |entry: usize| state.are_rivals(entry / 2, member.epoch);
        member.log.iter().any(foreign)
    };
    !state.faults.crossed_to_rival && !any_member(state, mixes)
}

/// Once every message has arrived and changes nothing, no seal or fence is left over.
fn nobody_is_stuck(protocol: &Protocol, state: &State) -> bool {
    let newest = state.newest();
    // Rivals wait for the operator, and so may a member whose new epoch lost its source to one.
    let at_rest = |member: Member| match newest.len() {
        1 => member.is_active() && newest.has(member.epoch),
        _ => member.seals.is_empty() && member.in_conflict,
    };
    if protocol.running.iter().all(|id| at_rest(state.members[id])) {
        return true;
    }
    let mut steps = Vec::new();
    protocol.recovery_steps(state, &mut steps);
    steps.iter().any(|&step| protocol.take(state, step).is_some())
}

fn seal_restored(state: &State) -> bool {
    let aborted = &state.epochs[2];
    aborted.phase == Phase::Aborted
        && state.decided().has(1)
        && state.members[aborted.coordinator].seals == Set::one(1)
}

fn resolved(state: &State) -> bool {
    state.are_rivals(1, 2)
        && state.acknowledged.covers(write(1) | write(2))
        && any_member(state, |member| {
            let left_a_rival = !(member.quarantine & (write(1) | write(2))).is_empty();
            member.epoch == 3 && left_a_rival && !member.in_conflict
        })
}

fn is_as_lossless_as_signed(plan: &Epoch) -> bool {
    let verdicts = plan.claimed.zip(plan.decision());
    verdicts.is_none_or(|(signed, decided)| decided.lossless || !signed.lossless)
}

fn other_side_won(state: &State) -> bool {
    (state.epochs[1].survivors & state.epochs[2].survivors).is_empty() && state.decided().has(2)
}

/// The first plan and the second, if the first holds the claim and that refuses the second.
fn held_back(protocol: &Protocol, state: &State) -> Option<(Claimed, Claimed)> {
    let is_refused = state.claim.open.has(1)
        && state.epochs[2].phase == Phase::Made
        && protocol.admit(state, 2).is_none();
    state.epochs[1].claimed.zip(state.epochs[2].claimed).filter(|_| is_refused)
}
