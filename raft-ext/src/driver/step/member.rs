//! The order of a step, and which part hears of what.

use std::time::Instant;

use raft::eraftpb::MessageType::{MsgAppend, MsgPropose};

use super::admin::Admin;
use super::apply::Applier;
use super::context::{Context, Step};
use super::disk::{AfterSync, Disk};
use super::ending::Shutdown;
use super::host::{Host, Seen, Work};
use super::input::{Input, Now, Wait};
use super::observe::{self, Observer};
use super::outbound::Outbound;
use super::proposals::Proposals;
use super::reads::Reads;
use super::retention::Retention;
use super::snapshots::Snapshots;
use super::starting_over::StartOver;
use super::transfers::Transfers;
use crate::driver::job::{Job, Notice, Restore};
use crate::driver::log::records::StoredSnapshot;
use crate::driver::{Error, StateMachine, StopReason, Uncertainty};
use crate::store::StoreError;
use crate::{Envelope, Epoch, Event, Exclusion, Ready, Refusal};

pub struct Member<M: StateMachine> {
    pub cx: Context,
    next_tick: Instant,
    /// The epoch that the requests under way were made in.
    epoch: Epoch,
    /// The state of a snapshot that the node has just been given.
    offered: Option<StoredSnapshot>,
    exclusion: Option<Exclusion>,
    shutdown: Option<Shutdown>,

    proposals: Proposals<M::Output>,
    reads: Reads<M>,
    admin: Admin,
    disk: Disk,
    applier: Applier<M>,
    outbound: Outbound,
    snapshots: Snapshots,
    transfers: Transfers,
    retention: Retention,
    start_over: StartOver,
    observer: Observer,
}

impl<M: StateMachine> Member<M> {
    pub fn new(mut cx: Context, applier: Applier<M>, seed: u64) -> Self {
        let mut observer = Observer::default();
        observer.follow_leader(cx.node.leader(), &mut cx);
        observer.follow_availability(&cx);
        Self {
            next_tick: cx.now,
            epoch: cx.node.epoch(),
            offered: None,
            exclusion: None,
            shutdown: None,
            proposals: Proposals::new(seed),
            reads: Reads::new(seed),
            admin: Admin::default(),
            disk: Disk::new(&cx),
            applier,
            outbound: Outbound::new(cx.shared.options.max_inflight_bytes),
            snapshots: Snapshots::default(),
            transfers: Transfers::default(),
            retention: Retention::default(),
            start_over: StartOver::default(),
            observer,
            cx,
        }
    }

    /// When the next step is due if no input comes. `None` if that is at once.
    pub fn idle_until(&self) -> Option<Instant> {
        let has_ready = self.cx.node.has_ready() && !self.start_over.is_waiting();
        let due = self.outbound.next_due().map_or(self.next_tick, |due| due.min(self.next_tick));
        (!has_ready && !self.disk.has_work(&self.cx)).then_some(due)
    }

    /// Whether a write will begin as soon as the one under way has ended.
    pub fn has_more_to_write(&self) -> bool {
        self.cx.log().has_changes() || self.proposals.has_queued()
    }

    /// After an error, nothing is left to do but to [stop](Self::stop).
    pub fn step(
        &mut self,
        now: Now,
        inputs: impl Iterator<Item = Input<M>>,
        mut notices: impl Iterator<Item = Notice<M>>,
        host: &mut impl Host<M>,
    ) -> Step {
        (self.cx.now, self.cx.wall) = (now.instant, now.wall);
        self.cx.node.mut_store().begin_step(now.instant);
        let is_tick = now.instant >= self.next_tick;
        // Not between the inputs and their `Ready`. One answer makes raft-rs send again what the next
        // shows to have arrived, and those copies would leave if the run were forgotten meanwhile.
        if is_tick {
            self.outbound.tick(&self.cx);
        }
        inputs.for_each(|input| self.on_input(input, host));
        notices.try_for_each(|notice| self.on_notice(notice, host))?;
        if is_tick {
            self.tick(host);
            self.applier.tick()?;
        }
        self.follow_epoch();
        self.submit_requests();
        self.handle_ready(host)?;
        // A machine that is about to start over holds the state of another epoch than the member's.
        let is_current = !self.start_over.is_waiting();
        if is_current {
            self.admin.queue_answers(&mut self.disk, &self.cx);
        }
        self.disk.write(&mut self.cx, host)?;
        self.release_synced(host)?;
        self.flush(host)?;
        let state = self.applier.current().filter(|_| is_current);
        self.reads.serve(state, &mut self.admin, &mut self.cx)?;
        if is_current {
            self.disk.purge(&mut self.cx);
            let is_requested = self.admin.wants_snapshot();
            let save = self.snapshots.consider(is_requested, &mut self.applier, &self.cx)?;
            save.into_iter().for_each(|job| host.start(job));
        }
        self.admin.follow_leader(self.cx.node.leader());
        self.observer.follow_leader(self.cx.node.leader(), &mut self.cx);
        self.observer.follow_availability(&self.cx);
        self.stop_if_done()
    }

    /// Whatever is still under way is answered as the member is dropped.
    pub fn stop(mut self, reason: &StopReason, host: &mut impl Host<M>) {
        self.snapshots.abandon();
        self.observer.follow_leader(None, &mut self.cx);
        if reason.is_clean() {
            // The followers are told what has been committed, without the usual delay.
            self.cx.now += super::commit_news::DELAY;
            self.outbound.flush(&mut self.cx, host);
        }
    }

    fn on_input(&mut self, input: Input<M>, host: &mut impl Host<M>) {
        let is_client = matches!(input, Input::Propose(_) | Input::Read(Wait::Writes, _));
        let is_too_late = is_client && self.cx.is_winding_down;
        // Proposals and reads hold their share of the budget until they end; the rest, only while queued.
        if is_too_late || !matches!(input, Input::Propose(_) | Input::Read(..)) {
            let (budget, cost) = input.price(&self.cx.shared);
            budget.release(cost);
        }
        match input {
            _ if is_too_late => input.turn_away(Error::Stopped, &self.cx.shared),
            Input::Messages(all, _) => all.into_iter().for_each(|one| self.on_envelope(one, host)),
            Input::Unreachable(peer) => {
                self.outbound.note_loss(peer);
                self.cx.node.report_unreachable(peer);
            }
            Input::Propose(proposal) => self.proposals.queue(proposal),
            Input::Read(wait, read) => self.reads.queue(wait, read, self.cx.now),
            Input::Verb(verb) => self.admin.begin(*verb, &mut self.cx),
            Input::Status(responder) => responder.send(Ok(self.cx.node.status())),
            Input::Metrics(responder) => {
                let pending = self.proposals.len() + self.reads.len();
                let busy_for = self.disk.busy_for(self.cx.now);
                responder.send(Ok(observe::metrics(pending, busy_for, &self.cx)));
            }
        }
    }

    fn on_envelope(&mut self, envelope: Envelope, host: &mut impl Host<M>) {
        self.outbound.note_arrival(&envelope, self.cx.now);
        // The node stores nothing from another epoch, and must see it to tell its sender so.
        let is_of_this_epoch = envelope.epoch() == self.cx.node.epoch();
        let with_entries = envelope.raft_message().filter(|message| !message.entries.is_empty());
        let kind = with_entries.filter(|_| is_of_this_epoch).map(|message| message.get_msg_type());
        // Heartbeats are still answered, appends are sent again, and a proposal is refused.
        let is_dropped = matches!(kind, Some(MsgAppend | MsgPropose)) && self.is_backed_up();
        let is_handing_over = || self.shutdown.iter().any(|s| s.is_handing_over(&self.cx));
        host.see(&self.cx.node, Seen::Stepping(&envelope));
        let stepped = if is_dropped || kind == Some(MsgPropose) && is_handing_over() {
            self.cx.shared.count_dropped(is_dropped.into());
            self.cx.node.decline(envelope);
            Ok(())
        } else {
            self.cx.node.step(envelope)
        };
        host.see(&self.cx.node, Seen::Stepped(&stepped));
        if let Err(error) = stepped {
            slog::debug!(self.cx.shared.options.logger, "dropped a message"; "why" => %error);
        }
    }

    /// Whether too many entries are in memory, waiting for the disk or for a restore.
    fn is_backed_up(&self) -> bool {
        let waiting = self.cx.log().unsynced_bytes() + self.applier.backlog_bytes();
        waiting > self.cx.shared.options.max_pending_bytes as u64
    }

    fn on_notice(&mut self, notice: Notice<M>, host: &mut impl Host<M>) -> Step {
        let cx = &mut self.cx;
        match notice {
            Notice::Synced(took) => {
                cx.metrics.sync_latency.record(took, 1);
                self.disk.on_synced(took, cx);
                self.release_synced(host)?;
            }
            Notice::Checked => self.disk.on_checked(cx.now),
            Notice::Saved(saved) => {
                let took = self.snapshots.on_saved(saved, cx, host);
                if let Some(ticks) = took.filter(|_| !self.start_over.is_waiting()) {
                    self.retention.on_saved(ticks, &mut self.transfers, cx);
                }
            }
            Notice::Restored(machine, index) => {
                let backlog = self.applier.on_restored(machine, index, cx, host);
                self.applier.apply(backlog, &mut self.proposals, self.epoch, cx, host)?;
            }
            Notice::Applied(machine, output) => {
                let (applier, proposals) = (&mut self.applier, &mut self.proposals);
                applier.on_applied((machine, output), proposals, self.epoch, cx, host)?;
            }
            Notice::Removed => {}
            Notice::SnapshotSent(to, status) => {
                cx.metrics.snapshots_sent += u64::from(status == raft::SnapshotStatus::Finish);
                cx.node.report_snapshot(to, status);
            }
            // The node takes a snapshot in its next `Ready`, or not at all.
            Notice::SnapshotReceived(envelope, stored) => {
                self.offered = Some(stored);
                self.on_envelope(*envelope, host);
                self.handle_ready(host)?;
                if let Some(declined) = self.offered.take() {
                    host.start(Job::Remove(vec![declined.file.id]));
                }
            }
            Notice::Shutdown => {
                self.shutdown.get_or_insert(Shutdown::new(cx.now));
                cx.is_winding_down = true;
            }
            Notice::Stop(reason) => return Err(reason),
        }
        Ok(())
    }

    fn tick(&mut self, host: &mut impl Host<M>) {
        // Ticks missed in a stall are not made up: a burst of them would call an election
        // before the messages that queued meanwhile had been read.
        let (tick, cx) = (self.cx.shared.options.tick, &mut self.cx);
        self.next_tick =
            if self.next_tick + tick > cx.now { self.next_tick } else { cx.now } + tick;
        cx.tell_time();
        cx.node.tick();
        self.disk.tick(cx.now, host);
        self.snapshots.tick();
        self.transfers.tick(self.applier.last_change(), cx);
        if !self.start_over.is_waiting() {
            self.retention.tick(&mut self.transfers, cx);
        }
        self.observer.tick(cx);
        self.proposals.expire(cx);
        self.reads.expire(cx);
        self.admin.expire(cx.now, &cx.shared);
    }

    fn submit_requests(&mut self) {
        // Proposals cannot be answered before the next sync anyway. Meanwhile more arrive, and all
        // cost the followers one message and one sync.
        let gathers = self.cx.node.is_leader()
            && !self.cx.is_winding_down
            && self.disk.busy_for(self.cx.now).is_some_and(|t| t < self.cx.shared.options.tick);
        if !gathers {
            self.proposals.submit(self.is_backed_up(), &mut self.cx);
        }
        self.reads.submit(&mut self.cx);
    }

    fn handle_ready(&mut self, host: &mut impl Host<M>) -> Step {
        let node = &mut self.cx.node;
        if !self.start_over.is_waiting() {
            if !node.has_ready() {
                return Ok(());
            }
            // Asked first, since a `Ready` that starts over makes the node forget the old registry.
            let is_uncopied = node.store().relies_on_machine();
            let uncopied = is_uncopied.then(|| node.checkpoint(self.applier.applied()));
            let mut ready = node.ready();
            let work = Work::take_from(&mut ready);
            host.see(node, Seen::Ready(&work));
            if work.write.rewind.as_ref().is_none_or(|rewind| rewind.keep.is_some()) {
                return self.carry_out(work, Some(ready), host);
            }
            node.advance_append_async(ready);
            self.snapshots.abandon();
            self.start_over = StartOver::new(work, uncopied.flatten());
        }
        let (snapshots, applier) = (&mut self.snapshots, &mut self.applier);
        let order = self.start_over.advance(&self.disk, snapshots, applier, &self.cx, host)?;
        let Some(work) = order else { return Ok(()) };
        self.admin.abandon_snapshots(Uncertainty::EpochChanged, &self.cx.shared);
        self.carry_out(work, None, host)
    }

    /// `ready` is the one that the work came from, unless the node has it back already.
    fn carry_out(&mut self, work: Work, ready: Option<Ready>, host: &mut impl Host<M>) -> Step {
        let Work { number, write, messages, persisted, events, committed, reads } = work;
        let (needs_sync, mut snapshot) = (write.must_sync, None);
        if let Some(taken) = &write.snapshot {
            self.snapshots.abandon();
            let lacking = StoreError::Corrupt("a snapshot was accepted without its state".into());
            snapshot = Some(self.offered.take_if(|stored| stored.is_of(taken)).ok_or(lacking)?);
        }
        self.cx.node.mut_store().stage(write, snapshot.clone());
        host.see(&self.cx.node, Seen::Staged(number));
        self.disk.write(&mut self.cx, host)?;
        if let Some(ready) = ready {
            self.cx.node.advance_append_async(ready);
        }

        if self.disk.holds_messages() {
            self.disk.after_sync(AfterSync::Send(messages), &self.cx);
        } else {
            self.outbound.send(messages, &mut self.cx, host);
        }
        events.into_iter().for_each(|event| self.on_event(event, host));
        self.follow_epoch();
        if let Some(snapshot) = snapshot {
            self.proposals.abandon(Uncertainty::SnapshotSkipped, &self.cx);
            self.disk.after_sync(AfterSync::Restore(snapshot), &self.cx);
        }
        match AfterSync::Ready(number, persisted) {
            done if needs_sync => self.disk.after_sync(done, &self.cx),
            done => self.disk.after_earlier_readies(done),
        }
        self.reads.confirm(reads);
        Ok(self.applier.apply(committed, &mut self.proposals, self.epoch, &mut self.cx, host)?)
    }

    fn on_event(&mut self, event: Event, host: &mut impl Host<M>) {
        let cx = &mut self.cx;
        if !self.admin.is_routine(&event) {
            observe::record(event.clone(), cx);
        }
        match event {
            Event::PeersChanged => host.set_peers(&cx.node.peers()),
            Event::ReadFailed { context, refusal } => self.reads.refuse(&context, refusal, cx),
            Event::EntryVoided { context, line, .. } => {
                self.proposals.refuse(&context, Refusal::LineInactive { line }, cx);
            }
            // Only the first entry of a batch has a tag.
            Event::ProposalRefused { contexts, refusal } if !contexts.is_empty() => {
                self.proposals.refuse(&contexts[0], refusal, cx);
            }
            Event::Fenced { .. } => self.abandon_requests(Uncertainty::Fenced),
            Event::Excluded(exclusion) => self.exclusion = Some(exclusion),
            event => self.admin.on_event(event, &cx.shared),
        }
    }

    /// An index, or a read confirmed at one, means nothing in another epoch.
    fn follow_epoch(&mut self) {
        if self.epoch != self.cx.node.epoch() {
            self.epoch = self.cx.node.epoch();
            self.abandon_requests(Uncertainty::EpochChanged);
        }
    }

    fn abandon_requests(&mut self, why: Uncertainty) {
        self.proposals.abandon(why, &self.cx);
        self.reads.abandon(why, &self.cx);
        self.admin.abandon_snapshots(why, &self.cx.shared);
    }

    fn release_synced(&mut self, host: &mut impl Host<M>) -> Step {
        let cx = &mut self.cx;
        while let Some(action) = self.disk.pop_synced() {
            match action {
                AfterSync::Ready(number, messages) => {
                    cx.node.on_persist_ready(number);
                    host.see(&cx.node, Seen::Persisted(number));
                    self.outbound.send(messages, cx, host);
                }
                AfterSync::Send(messages) => self.outbound.send(messages, cx, host),
                // Opened now, since a newer snapshot may remove the file before its turn comes.
                AfterSync::Restore(snapshot) => {
                    self.applier.restore(Restore::open(&snapshot, &cx.node, &cx.shared)?, host);
                }
                AfterSync::RemoveFiles(files) => host.start(Job::Remove(files)),
                AfterSync::Answer(answer) => answer(),
            }
        }
        Ok(())
    }

    fn flush(&mut self, host: &mut impl Host<M>) -> Step {
        for envelope in self.outbound.take_snapshots() {
            let to = envelope.to();
            if self.transfers.send(envelope, &mut self.cx, host)? {
                self.snapshots.note_sent();
                self.retention.claim(to, &self.cx);
            }
        }
        self.outbound.flush(&mut self.cx, host);
        Ok(())
    }

    fn stop_if_done(&mut self) -> Step {
        // An exclusion is for good, so its record reaches the disk first.
        if let Some(exclusion) = self.exclusion.take_if(|_| self.disk.is_idle(&self.cx)) {
            return Err(StopReason::Excluded(exclusion));
        }
        let Some(shutdown) = &mut self.shutdown else { return Ok(()) };
        let pending = self.proposals.len() + self.reads.len();
        let is_done = shutdown.advance(pending, &self.admin, &self.disk, &mut self.cx);
        if is_done { Err(StopReason::Shutdown) } else { Ok(()) }
    }
}
