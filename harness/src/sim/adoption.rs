//! A cluster of `RawNode`s moves to the layer, back and forth and under faults, until it is founded.

use raft_ext::{MemberId, StartError};

use super::marks::Mark;
use super::setup::Move;
use super::world::{Later, World};
use crate::{ELECTION_TICKS, Promise, Violation};

/// How long the founding may take once the faults have ended.
const DEADLINE: u64 = 30 * ELECTION_TICKS;

const MOVES: &[(u32, Move)] = &[
    (16, World::move_forward),
    (3, World::move_back),
    (12, World::try_founding),
    (4, World::crash_either_binary),
    (6, World::compact_either_binary),
    (2, World::truncate_log),
    (3, World::write_a_burst),
    (2, World::cut_one_way),
    (2, World::split_either_binary),
    (2, World::stall_stage),
    (1, World::stop_clock),
    (2, World::move_leadership),
    (1, World::switch_rule),
    (1, World::plan_on_a_whim),
];

/// What an adopted store may go on doing once it is founded.
pub(super) const OLD_HABITS: &[(u32, Move)] = &[(8, World::truncate_log)];

impl World {
    /// Ends with the layer deployed everywhere. The founding may be under way, or still to come.
    pub fn adopt(&mut self) -> Result<(), Violation> {
        let weigh = |&(weight, action): &(u32, Move)| (weight * self.dice.of([1, 1, 3]), action);
        let moves = MOVES.iter().map(weigh).collect();
        let later_moves = std::mem::replace(&mut self.moves, moves);
        let later_rates = self.rates.clone();
        (self.rates.moves, self.rates.ambush) = (self.dice.of([10, 20, 40]), 0);
        for _ in 0..self.dice.of([60, 120, 200]) {
            self.tick(true);
            self.cluster.violation()?;
        }
        (self.moves, self.rates) = (later_moves, later_rates);
        self.cluster.ids().into_iter().for_each(|id| self.deploy_layer(id, 0));
        if self.dice.chance(25) {
            return Ok(());
        }
        self.end_faults();
        self.insist_on_founding()
    }

    fn insist_on_founding(&mut self) -> Result<(), Violation> {
        for _ in 0..DEADLINE {
            self.cluster.ids().into_iter().for_each(|id| self.start(id));
            self.cluster.tick(1);
            if self.cluster.leader().is_some_and(|leader| self.cluster.found(leader).is_ok()) {
                return Ok(());
            }
        }
        self.cluster.violation()?;
        Err(Violation { promise: Promise::Convergence, detail: "nobody can found".into() })
    }

    pub fn deploy_layer(&mut self, id: u64, down_for: u64) {
        self.cluster.deploy_layer(id);
        if self.cluster.runs_old_binary(id) {
            self.cluster.crash(id);
            self.after(down_for, Later::Start(id));
        }
    }

    fn move_forward(&mut self) -> Option<()> {
        let mut old = self.cluster.ids();
        old.retain(|&id| self.cluster.runs_old_binary(id));
        let (id, down_for) = (self.dice.pick(&old)?, self.dice.of([0, 1, 15]));
        self.deploy_layer(id, down_for);
        Some(())
    }

    /// It may be too late, if the leader has had the operator's word and this member has not.
    fn move_back(&mut self) -> Option<()> {
        let (id, down_for) = (self.any_running()?, self.dice.of([0, 1, 15]));
        self.crash(id, down_for);
        let is_founded = |&other: &u64| self.cluster.image(other).local_record.is_some();
        let is_late = self.cluster.ids().iter().any(is_founded);
        let went_back = self.cluster.deploy_old_binary(id);
        self.marks.hit_if(went_back, if is_late { Mark::BackTooLate } else { Mark::WentBack });
        Some(())
    }

    fn try_founding(&mut self) -> Option<()> {
        let id = self.any_contact().filter(|&id| self.cluster.core(id).is_bare())?;
        self.cluster.found(id).ok()?;
        self.marks.hit(Mark::FoundedInStorm);
        match self.dice.within(0..=4) {
            0 => self.crash_briefly(&[id]),
            1 => self.isolate(id),
            2 => self.move_back(),
            3 => self.after_a_turn(Self::move_back),
            _ => None,
        }
    }

    fn after_a_turn(&mut self, action: Move) -> Option<()> {
        self.within(2, Later::Move(action));
        Some(())
    }

    fn crash_either_binary(&mut self) -> Option<()> {
        let leader = self.cluster.leader_on_either_binary().filter(|_| self.dice.chance(50));
        let (id, spell) = (leader.or_else(|| self.dice.pick(&self.cluster.alive()))?, self.spell());
        if self.cluster.is_up(id) {
            self.crash(id, spell);
        } else {
            self.cluster.crash(id);
            self.after(spell, Later::Start(id));
        }
        Some(())
    }

    fn compact_either_binary(&mut self) -> Option<()> {
        let leader = self.cluster.leader_on_either_binary().filter(|_| self.dice.chance(50));
        let id = leader.or_else(|| self.dice.pick(&self.cluster.alive()))?;
        let keep = self.dice.of([0, 0, 3]);
        self.cluster.save_snapshot(id, self.cluster.applied(id).saturating_sub(keep)).then_some(())
    }

    fn truncate_log(&mut self) -> Option<()> {
        let id = self.dice.pick(&self.cluster.alive())?;
        self.cluster.backup(id).state?;
        if let Err(error) = self.cluster.truncate_log(id) {
            self.marks.hit_if(matches!(error, StartError::Truncated { .. }), Mark::Truncated);
            self.within(5, Later::Start(id));
        }
        Some(())
    }

    fn split_either_binary(&mut self) -> Option<()> {
        let ((left, right), spell) = (self.dice.split(self.cluster.ids()), self.spell());
        self.partition(left, right, spell);
        Some(())
    }

    fn write_a_burst(&mut self) -> Option<()> {
        (0..4).try_for_each(|_| self.call_client())
    }

    /// Counts what goes from one binary to the other.
    pub fn note_bare(&mut self, envelope: &raft_ext::Envelope) {
        let is_old = |id: MemberId| self.cluster.runs_old_binary(id.0);
        let from_old = is_old(envelope.from());
        if from_old == is_old(envelope.to()) {
            return;
        }
        self.marks.hit(match (envelope.kind(), from_old) {
            ("MsgSnapshot", true) => Mark::SnapshotFromOld,
            ("MsgSnapshot", false) => Mark::SnapshotToOld,
            ("MsgReadIndexResp", true) => Mark::ReadFromOld,
            ("MsgReadIndexResp", false) => Mark::ReadToOld,
            _ => return,
        });
    }
}
