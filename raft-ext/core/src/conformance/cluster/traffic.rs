//! Turns of the members' loops, and the envelopes between them.

use raft::{SnapshotStatus, Storage as _};

use super::async_embedder::AsyncEmbedder;
use super::finding::{Checked, Finding, Mistake, RECOVERS};
use super::host::{Job, Turn};
use super::ledger::Upset;
use super::outside::Outside;
use super::world::{Request, World};
use crate::message::Envelope;
use crate::node::event::Event;
use crate::types::{MemberId, Tick};

/// Turns after which a loop must have dealt with all that its node had waiting.
const MAX_TURNS: usize = 1000;

impl<E: AsyncEmbedder> World<'_, E> {
    /// Brings the clients' requests to their members. A refusal is as good as any outcome.
    pub async fn bring_requests(&mut self) {
        for (id, request) in std::mem::take(&mut self.requests) {
            let Some(host) = self.hosts.get_mut(&id) else { continue };
            let Some(process) = &mut host.process else { continue };
            match request {
                Request::Write(write) => _ = process.propose(write).await,
                Request::Read(read) => {
                    if process.start_read(read).await.is_ok() {
                        host.reads.begin(read, process.node().epoch(), &self.ledger);
                    }
                }
            }
        }
    }

    pub async fn compact(&mut self, members: &[MemberId]) -> Checked {
        for &id in members {
            if self.node(id).is_some() {
                self.note(format!("member {id} compacts its log"));
            }
            self.call(id, Job::Compact).await?;
        }
        Ok(())
    }

    pub async fn work(&mut self, id: MemberId) -> Checked {
        for _ in 0..MAX_TURNS {
            if self.node(id).is_none_or(|node| !node.has_ready()) {
                return Ok(());
            }
            self.call(id, Job::Work).await?;
        }
        Err(Finding::new(RECOVERS, Mistake::Stuck, format!("member {id} always has a `Ready`")))
    }

    pub async fn call(&mut self, id: MemberId, job: Job) -> Checked {
        self.spring_trap(id);
        let ended = self.host(id).call(job).await;
        self.watch_disk(id, matches!(ended, Ok((_, Turn::StoppedByDisk))));
        let (outside, turn) = ended?;
        self.check_reads(id, &outside)?;
        self.events.extend(outside.events);
        for envelope in outside.sent {
            let storm = self.is_stormy().then_some(&mut self.dice);
            self.network.send(envelope, self.now, storm);
        }
        if matches!(turn, Turn::CutMidWork) {
            self.crashes_mid_work = true;
            self.coverage.crashes_mid_work += 1;
            let is_moving = self.node(id).is_some_and(|node| node.raw().is_none());
            self.coverage.crashes_mid_emergency += u64::from(is_moving);
        }
        match turn {
            Turn::Done => {}
            Turn::Removed => self.crash(id, Tick::MAX).await,
            Turn::CutMidWork | Turn::CutAfterwards | Turn::StoppedByDisk => {
                self.interrupt(id).await;
            }
        }
        Ok(())
    }

    fn spring_trap(&mut self, id: MemberId) {
        let Some((_, steps)) = self.trap.filter(|(victim, _)| *victim == id) else { return };
        let Some(node) = self.node(id) else { return };
        if node.store().last_index().is_ok_and(|last| last < node.status().commit_index) {
            self.host(id).fuse = Some(steps);
            self.trap = None;
        }
    }

    /// Cuts a member's power for a short while.
    pub async fn interrupt(&mut self, id: MemberId) {
        let restarts_at = self.now + self.dice.between(1..=12);
        self.crash(id, restarts_at).await;
    }

    /// A member may go on after a disk error, as it does to try again. Whether it has taken the
    /// failed write for done shows once it has lost power.
    fn watch_disk(&mut self, id: MemberId, has_stopped: bool) {
        if !self.host(id).has_disk_failed() || self.host(id).cut_at.is_some() {
            return;
        }
        self.coverage.disk_errors += 1;
        let response = if has_stopped { "stops" } else { "goes on" };
        self.note(format!("the disk of member {id} fails, and the member {response}"));
        self.host(id).cut_at = Some(self.now + self.side_dice.between(1..=8));
        self.suspects.extend((!has_stopped).then_some(Mistake::IgnoredDiskError));
    }

    /// A loop serves reads before it acts on events, so a fence binds it from its next turn.
    fn check_reads(&mut self, id: MemberId, outside: &Outside) -> Checked {
        let host = self.hosts.get_mut(&id).expect("it is a member");
        let Some(process) = &mut host.process else { return Ok(()) };
        for answer in &outside.answers {
            if host.reads.check((id, process.node().epoch()), answer, &self.ledger)? {
                self.coverage.reads += 1;
                self.serves_reads = true;
            }
        }
        if outside.events.iter().any(|event| matches!(event, Event::Fenced { .. })) {
            host.reads.fence();
            let stranded = self.stranded_read.take_if(|(reader, _)| *reader == id);
            let is_waiting = stranded.is_some_and(|(_, read)| host.reads.is_waiting(read));
            self.coverage.reads_fenced += u64::from(is_waiting);
        }
        Ok(())
    }

    /// Delivers all that is due, and only then lets the members work, so that they get batches.
    pub async fn carry(&mut self) -> Checked {
        let storm = self.is_stormy().then_some(&mut self.dice);
        for (envelope, arrives) in self.network.take_due(self.now, storm) {
            self.deliver(envelope, arrives);
        }
        for id in self.ids() {
            self.work(id).await?;
        }
        Ok(())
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
            if (is_new_epoch || is_snapshot) && self.side_dice.percent(25) {
                self.break_disk(to);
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
