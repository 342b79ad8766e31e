//! What stores with a loop of their own do, and the driver does not: they tear writes, keep a
//! checkpoint alone, fetch entries late, and use `RawNode`'s lesser verbs.

use super::Mode;
use super::marks::Mark;
use super::world::{Later, World};
use crate::Habits;
use crate::dice::Dice;

/// The percentage of runs that have any of this.
const RUNS: u32 = 40;

/// Every figure is a percentage.
pub(super) struct OwnLoops {
    /// Its own, so that a seed which draws none of this runs as it would without.
    dice: Dice,
    pub habits: Habits,
    /// Of crashes with a write in flight.
    torn_crashes: u32,
    /// Of writes that enter an epoch. Other writes are torn far less often.
    torn_passages: u32,
    /// Of ticks in which a member asks for a snapshot, or uses another verb.
    verbs: u32,
}

impl OwnLoops {
    pub fn draw(seed: u64, mode: Mode) -> Self {
        let mut dice = Dice::new(!seed);
        let scale = u32::from(mode != Mode::Whole && dice.chance(RUNS));
        let [copies_on_demand, forgets_term, fetches_late] =
            [50; 3].map(|n| dice.chance(n * scale));
        Self {
            habits: Habits { copies_on_demand, forgets_term, fetches_late },
            torn_crashes: scale * dice.of([0, 100, 100]),
            torn_passages: scale * dice.of([0, 30, 60]),
            verbs: scale * dice.of([0, 3, 10]),
            dice,
        }
    }
}

impl World {
    /// Makes a crash fall in the middle of a write. False if it is to be an ordinary one.
    pub fn tear_in_crash(&mut self, id: u64) -> bool {
        self.own_loops.dice.chance(self.own_loops.torn_crashes) && self.tear(id)
    }

    /// Sometimes cuts the power in the middle of the write that the member is about to store.
    pub fn tear_next_write(&mut self, id: u64) {
        let OwnLoops { dice, torn_passages, .. } = &mut self.own_loops;
        if *torn_passages == 0 || !self.cluster.is_up(id) {
            return;
        }
        let (written, durable) = (self.cluster.readable(id), self.cluster.image(id));
        let is_rare = written.hard_state.term != durable.hard_state.term
            || written.local_record != durable.local_record
            || written.snapshot_index() != durable.snapshot_index();
        let enters =
            self.cluster.core(id).epoch() != self.cluster.facts().members[&id].durable_epoch;
        if is_rare && dice.chance(*torn_passages / if enters { 1 } else { 10 }) {
            let down_for = dice.within(0..=6);
            if self.tear(id) {
                self.after(down_for, Later::Start(id));
            }
        }
    }

    fn tear(&mut self, id: u64) -> bool {
        let dice = &mut self.own_loops.dice;
        let is_torn =
            self.cluster.tear_write(id, |steps| dice.within(1..=steps as u64 - 1) as usize);
        let image = self.cluster.image(id);
        self.marks.hit_if(is_torn && image.torn.is_some(), Mark::PassageTorn);
        self.marks.hit_if(is_torn && image.position().0 > image.hard_state.term, Mark::TermTorn);
        is_torn
    }

    pub fn finish_fetches(&mut self, id: u64) {
        let is_due = self.own_loops.habits.fetches_late && self.own_loops.dice.chance(70);
        let has_fetched = is_due && self.cluster.finish_fetches(id);
        self.marks.hit_if(has_fetched, Mark::FetchedLate);
    }

    pub fn use_a_lesser_verb(&mut self) -> Option<()> {
        let dice = &mut self.own_loops.dice;
        let id =
            dice.chance(self.own_loops.verbs).then(|| dice.pick(&self.cluster.running()))??;
        let node = self.cluster.node_mut(id);
        match dice.within(0..=4) {
            0 => node.ping(),
            1 => node.set_max_committed_size_per_ready(dice.of([0, 100, u64::MAX])),
            2 => node.set_batch_append(dice.chance(50)),
            _ => {
                node.request_snapshot().ok()?;
                self.cluster.note(format_args!("m{id} asks for a snapshot"));
                self.marks.hit(Mark::SnapshotRequested);
            }
        }
        Some(())
    }
}
