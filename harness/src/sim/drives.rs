//! What can happen only to whole members: their disks misbehave, their processes end with the page
//! cache intact, and a supervisor starts them again at once.

use raft_ext::Envelope;
use raft_ext::driver::Options;

use super::marks::Mark;
use super::setup::Move;
use super::world::{Later, World};
use crate::Dice;
use crate::cluster::{Ending, Shell};

pub(super) const DRIVES: &[(u32, Move)] = &[
    (8, World::fail_sync),
    (3, World::fill_disk),
    (6, World::halt_at_work),
    (3, World::shut_down),
];

const ENDINGS: [Ending; 2] = [Ending::Kill, Ending::PowerCut];

/// Limits so small that a short run meets them.
pub(super) fn draw_shell(dice: &mut Dice) -> Shell {
    let mut options = Options::default();
    options.snapshot_entries = dice.of([8, 30, 1000]);
    options.retain_entries = dice.of([0, 0, 4, 1000]);
    options.catch_up_bytes = dice.of([0, options.catch_up_bytes]);
    options.cache_bytes = dice.of([0, 500, options.cache_bytes, options.cache_bytes]);
    options.max_inflight_bytes = dice.of([150, options.max_inflight_bytes]);
    options.max_pending_bytes = if dice.chance(15) { 1500 } else { options.max_pending_bytes };
    Shell { options, reports_loss: dice.chance(50) }
}

impl World {
    /// Makes sure of some trouble with disks, however few moves the run has.
    pub fn schedule_drive_faults(&mut self, length: u64) {
        for _ in 0..self.dice.of([1, 2, 4]) {
            if let Some(fault) = self.dice.weighted(DRIVES) {
                self.then(10..=length - 10, move |world| _ = fault(world));
            }
        }
    }

    /// Starts each member that has ended by itself. One that then fails to start is tried again later.
    pub fn supervise(&mut self) -> bool {
        let exited = self.cluster.take_exited();
        for &id in &exited {
            self.marks.hit(Mark::Supervised);
            self.start(id);
        }
        for id in self.cluster.take_exited() {
            self.then(1..=8, move |world| world.start(id));
        }
        !exited.is_empty()
    }

    /// A snapshot's state has a connection of its own, which can break while others work.
    pub fn breaks_transfer(&mut self, envelope: &Envelope) -> bool {
        self.cluster.is_whole() && envelope.snapshot().is_some() && self.dice.chance(15)
    }

    /// Ends a process at once, perhaps in the middle of a write.
    pub fn end_process(&mut self, id: u64) {
        let ending = if self.dice.chance(70) { Ending::PowerCut } else { Ending::Kill };
        let calls = self.draw_calls();
        self.cluster.interrupt(id, calls, ending);
    }

    /// A batch takes a few calls in the journal, and a dozen or two in the database.
    fn draw_calls(&mut self) -> u64 {
        let most = self.dice.of([2, 5, 25]);
        self.dice.within(0..=most)
    }

    /// The restart finds the blocks in the page cache. Often its own sync fails too, or the power soon.
    fn fail_sync(&mut self) -> Option<()> {
        let (id, syncs) = (self.any_contact()?, self.dice.of([0, 0, 0, 1, 2, 3]));
        self.cluster.note(format_args!("a sync of m{id} will fail, after {syncs} that succeed"));
        let failures = self.dice.of([1, 1, 1, 2]);
        self.cluster.drive(id).fail_syncs_after(syncs, failures);
        if self.dice.chance(40) {
            self.then(1..=12, move |world| _ = world.crash_briefly(&[id]));
        }
        Some(())
    }

    fn fill_disk(&mut self) -> Option<()> {
        let (id, room, spell) = (self.any_contact()?, self.dice.of([0, 0, 1, 4]), self.spell());
        self.cluster.note(format_args!("the disk of m{id} has room for {room} more blocks"));
        self.cluster.drive(id).fill(room);
        self.after(spell, Later::Step(Box::new(move |world| world.cluster.drive(id).make_room())));
        Some(())
    }

    /// The member may be down, and then it is its next start that is cut short.
    fn halt_at_work(&mut self) -> Option<()> {
        let id = self.dice.pick(&self.cluster.ids())?;
        let (calls, ending) = (self.draw_calls(), self.dice.of(ENDINGS));
        self.cluster.halt_after(id, calls, ending);
        Some(())
    }

    fn shut_down(&mut self) -> Option<()> {
        let id = self.any_contact()?;
        self.cluster.shut_down(id);
        Some(())
    }
}
