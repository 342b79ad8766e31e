//! Turns of the members' loops, and the envelopes between them.

use raft::SnapshotStatus;

use super::embedder::{Embedder, Outside};
use super::finding::{Checked, Finding, Mistake, RECOVERS};
use super::host::Turn;
use super::ledger::Upset;
use super::world::World;
use crate::conformance::support::BoxError;
use crate::message::Envelope;
use crate::types::{MemberId, Tick};

/// Turns after which a loop must have dealt with all that its node had waiting.
const MAX_TURNS: usize = 1000;

impl<E: Embedder> World<'_, E> {
    pub fn compact(&mut self, id: MemberId) -> Checked {
        if self.node(id).is_some() {
            self.note(format!("member {id} compacts its log"));
        }
        self.call(id, E::compact)
    }

    pub fn work(&mut self, id: MemberId) -> Checked {
        for _ in 0..MAX_TURNS {
            if self.node(id).is_none_or(|node| !node.has_ready()) {
                return Ok(());
            }
            self.call(id, E::work)?;
        }
        Err(Finding::new(RECOVERS, Mistake::Stuck, format!("member {id} always has a `Ready`")))
    }

    pub fn call(
        &mut self,
        id: MemberId,
        job: fn(&mut E, &mut Outside) -> Result<(), BoxError>,
    ) -> Checked {
        let (outside, turn) = self.host(id).call(job)?;
        self.events.extend(outside.events);
        for envelope in outside.sent {
            let storm = self.is_stormy().then_some(&mut self.dice);
            self.network.send(envelope, self.now, storm);
        }
        if matches!(turn, Turn::CutMidWork) {
            self.coverage.crashes_mid_work += 1;
            let is_moving = self.node(id).is_some_and(|node| node.raw().is_none());
            self.coverage.crashes_mid_emergency += u64::from(is_moving);
        }
        match turn {
            Turn::Done => {}
            Turn::Removed => self.crash(id, Tick::MAX),
            Turn::CutMidWork | Turn::CutAfterwards => {
                let restarts_at = self.now + self.dice.between(1..=12);
                self.crash(id, restarts_at);
            }
        }
        Ok(())
    }

    /// Delivers all that is due, and only then lets the members work, so that they get batches.
    pub fn carry(&mut self) -> Checked {
        let storm = self.is_stormy().then_some(&mut self.dice);
        for (envelope, arrives) in self.network.take_due(self.now, storm) {
            self.deliver(envelope, arrives);
        }
        self.ids().into_iter().try_for_each(|id| self.work(id))
    }

    fn deliver(&mut self, envelope: Envelope, arrives: bool) {
        let (from, to, epoch) = (envelope.from(), envelope.to(), envelope.epoch());
        let (kind, is_snapshot) = (envelope.kind(), envelope.snapshot().is_some());
        let mut status = SnapshotStatus::Failure;
        if let Some(node) = self.node(to).filter(|_| arrives) {
            let is_new_epoch = kind == "Record" && epoch > node.epoch();
            // An error only says why the envelope was dropped.
            if node.step(envelope).is_ok() && is_snapshot {
                status = SnapshotStatus::Finish;
                self.note(format!("member {to} is sent a snapshot"));
                self.host(to).upset = Upset { at: self.now, mistake: Mistake::Snapshot };
                self.coverage.snapshots += 1;
            }
            if is_new_epoch {
                self.host(to).upset = Upset { at: self.now, mistake: Mistake::StartOver };
            }
            if is_new_epoch || is_snapshot || kind == "Seal" {
                self.ambush(to);
            }
        }
        if let Some(sender) = self.node(from).filter(|_| is_snapshot) {
            sender.report_snapshot(to, status);
        }
    }

    fn ambush(&mut self, id: MemberId) {
        if self.ambushes > 0 && self.host(id).fuse.is_none() && self.dice.percent(60) {
            self.ambushes -= 1;
            self.light_fuse(id);
        }
    }
}
