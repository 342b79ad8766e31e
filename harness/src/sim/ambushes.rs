//! Faults that wait for their moment. Some states last for a single message, and a fault drawn by
//! the clock would hardly ever meet one.

use raft_ext::{Event, Exclusion};

use super::world::{Later, World};
use crate::Cluster;

/// A moment in one member's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cue {
    /// It leads, and its first entry has reached nobody.
    Elected,
    /// It has taken a snapshot from its leader.
    Restored,
    /// It has committed more, and still lacks any entry of the present term.
    CatchingUp,
    /// It has applied a change of members or of the commit rule.
    Reconfigured,
    /// It has entered an epoch as a survivor.
    Installed,
    /// It is sealed, and has yet to hear how the plan ended.
    Sealed,
    /// It has learnt that it was given up, and has told nobody yet.
    Fenced,
    /// It has reported its losses, and is a learner again.
    Rejoined,
    /// It is writing the order to start over.
    StartingOver,
}

const CUES: &[Cue] = &[
    Cue::Elected,
    Cue::Restored,
    Cue::CatchingUp,
    Cue::Reconfigured,
    Cue::Installed,
    Cue::Sealed,
    Cue::Fenced,
    Cue::Rejoined,
    Cue::StartingOver,
];

/// What befalls a member that gives a cue. `None` if it does not suit this member.
type Strike = fn(&mut World, u64) -> Option<()>;

/// These follow any delicate event, at the run's rate of ambushes.
const QUICK_STRIKES: &[(u32, Strike)] = &[
    (2, |world, id| world.crash_briefly(&[id])),
    (1, World::isolate),
    (1, World::stall),
    (1, |world, _| world.crash_member()),
    (1, |world, _| world.split_network()),
    (1, |world, _| world.keep_a_few()),
];

/// These, too, can be paired with any cue.
const HEAVY_STRIKES: &[(u32, Strike)] = &[
    (2, World::give_up_zone_of),
    (2, World::give_up_leader_of),
    (2, World::keep_stragglers),
    (2, World::hand_lead_to),
];

type Trap = Box<dyn FnMut(&mut World, u64) -> Option<()>>;

/// A strike that waits for a cue, and is spent once it has found its member.
pub(super) struct Ambush {
    cue: Cue,
    strike: Trap,
    until: u64,
}

/// What a running member has written, as far as cues need it.
#[derive(Clone, Copy)]
pub(super) struct Glance {
    pub term: u64,
    pub last_term: u64,
    commit: u64,
    snapshot: u64,
}

impl Glance {
    pub fn at(cluster: &Cluster, id: u64) -> Self {
        let image = cluster.readable(id);
        Self {
            term: image.hard_state.term,
            last_term: image.term(image.last_index()).unwrap_or(0),
            commit: image.hard_state.commit,
            snapshot: image.snapshot_index(),
        }
    }
}

impl World {
    /// Strikes the first member that gives `cue` within `ticks`, and that `strike` accepts.
    pub fn lie_in_wait(
        &mut self,
        cue: Cue,
        ticks: u64,
        strike: impl FnMut(&mut Self, u64) -> Option<()> + 'static,
    ) {
        let until = self.cluster.now() + ticks;
        self.ambushes.push(Ambush { cue, strike: Box::new(strike), until });
    }

    /// Pairs a few cues and strikes at random, each from some time in a storm of `length` ticks.
    pub fn lay_ambushes(&mut self, length: u64) {
        for _ in 0..self.dice.of([0, 0, 1, 3]) {
            let strikes = self.dice.of([QUICK_STRIKES, HEAVY_STRIKES]);
            if let Some((cue, strike)) = self.dice.pick(CUES).zip(self.dice.weighted(strikes)) {
                self.then(20..=length, move |world| world.lie_in_wait(cue, length, strike));
            }
        }
    }

    fn give_cue(&mut self, cue: Cue, id: u64) {
        let now = self.cluster.now();
        self.ambushes.retain(|ambush| now <= ambush.until);
        let waiting: Vec<_> = self.ambushes.extract_if(.., |ambush| ambush.cue == cue).collect();
        for mut ambush in waiting {
            if self.cluster.is_up(id) && (ambush.strike)(self, id).is_some() {
                self.cluster.note(format_args!("that was an ambush for m{id}: {cue:?}"));
            } else {
                self.ambushes.push(ambush);
            }
        }
    }

    /// Gives the cues that no event tells of, from what the member has written since `before`.
    pub fn read_log(&mut self, id: u64, before: Glance) {
        if !self.cluster.is_up(id) {
            return;
        }
        let after = Glance::at(&self.cluster, id);
        if after.commit < before.commit {
            self.give_cue(Cue::StartingOver, id);
        } else if after.snapshot > before.snapshot {
            self.give_cue(Cue::Restored, id);
        } else if after.last_term > before.last_term && self.cluster.core(id).is_leader() {
            self.give_cue(Cue::Elected, id);
        } else if after.commit > before.commit && after.last_term < after.term {
            self.give_cue(Cue::CatchingUp, id);
        }
    }

    /// Counts the latest events. In `ambush` percent of cases, a fault follows a delicate one.
    pub fn read_events(&mut self, ambush: u32) {
        for (id, event) in self.cluster.take_events() {
            self.marks.note_event(&self.cluster, id, &event);
            match event {
                Event::Excluded(Exclusion::Version(_)) => self.within(20, Later::Start(id)),
                Event::Sealed { .. } => self.give_cue(Cue::Sealed, id),
                Event::Fenced { .. } => self.give_cue(Cue::Fenced, id),
                Event::Rejoined { .. } => self.give_cue(Cue::Rejoined, id),
                Event::MemberChanged { .. } | Event::CommitRuleChanged { .. } => {
                    self.give_cue(Cue::Reconfigured, id)
                }
                Event::Installed { .. } => self.give_cue(Cue::Installed, id),
                _ => {}
            }
            if is_delicate(&event) && self.cluster.is_up(id) && self.dice.chance(ambush) {
                self.dice.weighted(QUICK_STRIKES).and_then(|strike| strike(self, id));
            }
        }
    }
}

/// Whether the member is half-way through something.
fn is_delicate(event: &Event) -> bool {
    matches!(
        event,
        Event::Sealed { .. }
            | Event::Unsealed { .. }
            | Event::Installed { .. }
            | Event::Fenced { .. }
            | Event::Quarantined(_)
            | Event::Rejoined { .. }
            | Event::Conflict { .. }
            | Event::ChangeEnded { .. }
            | Event::CommitRuleChanged { .. }
            | Event::DowngradeChanged { .. }
    )
}
