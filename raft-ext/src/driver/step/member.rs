//! The order of a step, and which part hears of what.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use raft::eraftpb::Entry;
use raft::eraftpb::MessageType::{MsgAppend, MsgPropose};

use super::admin::Admin;
use super::apply::Applier;
use super::disk::{AfterSync, Disk};
use super::ending::Shutdown;
use super::host::{Host, Seen, Work};
use super::input::{Input, Now, Wait};
use super::observe::Observer;
use super::outbound::Outbound;
use super::proposals::Proposals;
use super::reads::Reads;
use super::snapshots::Snapshots;
use super::starting_over::StartOver;
use super::transfers::Transfers;
use super::{commit_news, opening};
use crate::driver::job::{Job, Notice, Restore};
use crate::driver::log::Log;
use crate::driver::log::records::StoredSnapshot;
use crate::driver::shared::Shared;
use crate::driver::{Error, Metrics, Options, StartFailure, StateMachine, StopReason, Uncertainty};
use crate::store::{Store, StoreError};
use crate::{Config, Envelope, Epoch, Event, Exclusion, Node, Ready, Refusal};

/// `Err` stops the member.
type Step = Result<(), StopReason>;

pub struct Member<M: StateMachine> {
    node: Node<Log>,
    shared: Arc<Shared>,
    now: Now,
    next_tick: Instant,
    /// The epoch that the requests under way were made in.
    epoch: Epoch,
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
    start_over: StartOver,
    observer: Observer,
}

impl<M: StateMachine> Member<M> {
    pub fn open(
        config: &Config,
        options: Options,
        store: Arc<dyn Store>,
        machine: M,
        now: Now,
    ) -> Result<Self, StartFailure> {
        let (node, applier, shared) = opening::open(config, options, store, machine)?;
        let mut observer = Observer::new(shared.clone(), &node);
        observer.follow_leader(node.leader(), &node);
        Ok(Self {
            now,
            next_tick: now.instant,
            epoch: node.epoch(),
            exclusion: None,
            shutdown: None,
            proposals: Proposals::new(shared.clone(), config.seed),
            reads: Reads::new(shared.clone(), config.seed),
            admin: Admin::new(shared.clone()),
            disk: Disk::new(node.store(), shared.options.cache_bytes as u64, now.instant),
            applier,
            outbound: Outbound::new(shared.options.max_inflight_bytes),
            snapshots: Snapshots::new(shared.clone()),
            transfers: Transfers::new(shared.clone()),
            start_over: StartOver::default(),
            observer,
            node,
            shared,
        })
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn node(&self) -> &Node<Log> {
        &self.node
    }

    #[cfg(feature = "simulation")]
    pub fn node_mut(&mut self) -> &mut Node<Log> {
        &mut self.node
    }

    /// When the next step is due if no input comes. `None` if that is at once.
    pub fn idle_until(&self) -> Option<Instant> {
        let has_ready = self.node.has_ready() && !self.start_over.is_waiting();
        let due = self.outbound.next_due().map_or(self.next_tick, |due| due.min(self.next_tick));
        (!has_ready && !self.disk.has_work(self.node.store())).then_some(due)
    }

    /// Empties `inputs` and `notices`. After an error, nothing is left to do but to [stop](Self::stop).
    pub fn step(
        &mut self,
        now: Now,
        inputs: &mut Vec<Input<M>>,
        notices: &mut Vec<Notice<M>>,
        host: &mut impl Host<M>,
    ) -> Step {
        self.now = now;
        self.node.mut_store().begin_step(now.instant);
        inputs.drain(..).for_each(|input| self.on_input(input, host));
        notices.drain(..).try_for_each(|notice| self.on_notice(notice, host))?;
        if now.instant >= self.next_tick {
            self.tick(host);
        }
        self.follow_epoch();
        self.submit_proposals();
        self.reads.submit(&mut self.node);
        self.handle_ready(&mut None, host)?;
        if !self.start_over.is_waiting() {
            self.admin.queue_answers(&mut self.disk, self.node.store());
        }
        self.disk.write(self.node.mut_store(), now.instant, host)?;
        self.release_synced(host)?;
        for envelope in self.outbound.take_snapshots() {
            if self.transfers.send(envelope, &mut self.node, now.instant, host)? {
                self.snapshots.note_sent();
            }
        }
        self.outbound.flush(&mut self.node, now.instant, host);
        // A machine that is about to start over holds the state of another epoch than the member's.
        let state = self.applier.current().filter(|_| !self.start_over.is_waiting());
        self.reads.serve(state, &mut self.node, &mut self.admin, now)?;
        if !self.start_over.is_waiting() {
            self.purge();
            let is_requested = self.admin.wants_snapshot();
            self.snapshots.consider(
                is_requested,
                &mut self.applier,
                &self.node,
                now.instant,
                host,
            )?;
        }
        self.admin.follow_leader(self.node.leader());
        self.observer.follow_leader(self.node.leader(), &self.node);
        self.stop_if_done()
    }

    /// Whatever is still under way is answered as the member is dropped.
    pub fn stop(mut self, reason: &StopReason, host: &mut impl Host<M>) {
        self.observer.follow_leader(None, &self.node);
        if reason.is_clean() {
            // The followers are told what has been committed, without the usual delay.
            self.outbound.flush(&mut self.node, self.now.instant + commit_news::DELAY, host);
        }
    }

    fn on_input(&mut self, input: Input<M>, host: &mut impl Host<M>) {
        let is_client = matches!(input, Input::Propose(_) | Input::Read(Wait::Writes, _));
        let is_too_late = is_client && self.shutdown.is_some();
        // Proposals and reads hold their share of the budget until they end; the rest, only while queued.
        if is_too_late || !matches!(input, Input::Propose(_) | Input::Read(..)) {
            let (budget, cost) = input.price(&self.shared);
            budget.release(cost);
        }
        match input {
            _ if is_too_late => input.turn_away(Error::Stopped, &self.shared),
            Input::Messages(all, _) => all.into_iter().for_each(|one| self.on_envelope(one, host)),
            Input::Unreachable(peer) => {
                self.outbound.note_loss(peer);
                self.node.report_unreachable(peer);
            }
            Input::Propose(proposal) => self.proposals.queue(proposal),
            Input::Read(wait, read) => self.reads.queue(wait, read, self.now.instant),
            Input::Verb(verb) => self.admin.begin(*verb, &mut self.node, self.now.instant),
            Input::Status(responder) => responder.send(Ok(self.node.status())),
            Input::Metrics(responder) => responder.send(Ok(self.metrics())),
        }
    }

    fn on_envelope(&mut self, envelope: Envelope, host: &mut impl Host<M>) {
        self.outbound.note_arrival(&envelope, self.now.instant);
        let (kind, has_entries) =
            envelope.raft_message().map(|m| (m.get_msg_type(), !m.entries.is_empty())).unzip();
        let is_bulk = matches!(kind, Some(MsgAppend | MsgPropose)) && has_entries == Some(true);
        let is_handing_over =
            || self.shutdown.as_ref().is_some_and(|s| s.is_handing_over(&self.node));
        // Heartbeats are still answered, appends are sent again, and a proposal is refused.
        if is_bulk && self.is_backed_up() {
            self.shared.count_dropped(1);
            return self.node.decline(envelope);
        }
        if kind == Some(MsgPropose) && is_handing_over() {
            return self.node.decline(envelope);
        }
        host.see(&self.node, Seen::Stepping(&envelope));
        let stepped = self.node.step(envelope);
        host.see(&self.node, Seen::Stepped(&stepped));
        if let Err(error) = stepped {
            slog::debug!(self.shared.options.logger, "dropped a message"; "why" => %error);
        }
    }

    /// Whether too many entries are in memory, waiting for the disk or for a restore.
    fn is_backed_up(&self) -> bool {
        let waiting = self.node.store().unsynced_bytes() + self.applier.backlog_bytes();
        waiting > self.shared.options.max_pending_bytes as u64
    }

    fn on_notice(&mut self, notice: Notice<M>, host: &mut impl Host<M>) -> Step {
        let now = self.now.instant;
        self.observer.on_notice(&notice);
        match notice {
            Notice::Synced(took) => {
                self.disk.on_synced(took, self.node.mut_store());
                self.release_synced(host)?;
            }
            Notice::Checked => self.disk.on_checked(now),
            Notice::Saved(saved) => {
                let took = self.snapshots.on_saved(saved, self.node.mut_store(), now, host);
                if let Some(ticks) = took.filter(|_| !self.start_over.is_waiting()) {
                    self.transfers.compact_log(ticks, &mut self.node);
                }
            }
            Notice::Restored(machine, index) => {
                self.node.advance_apply_to(index);
                host.see(&self.node, Seen::Restored(index));
                let backlog = self.applier.on_restored(machine, index, host);
                self.apply(backlog, host)?;
            }
            Notice::Removed => {}
            Notice::SnapshotSent(to, status) => self.node.report_snapshot(to, status),
            // The node takes a snapshot in its next `Ready`, or not at all.
            Notice::SnapshotReceived(envelope, stored) => {
                let mut offered = Some(stored);
                self.on_envelope(*envelope, host);
                self.handle_ready(&mut offered, host)?;
                if let Some(declined) = offered {
                    host.start(Job::Remove(vec![declined.file.id]));
                }
            }
            Notice::Shutdown => {
                self.shutdown.get_or_insert(Shutdown::new(now));
                self.admin.close();
                self.disk.close();
            }
            Notice::Stop(reason) => return Err(reason),
        }
        Ok(())
    }

    fn tick(&mut self, host: &mut impl Host<M>) {
        // Ticks missed in a stall are not made up: a burst of them would call an election
        // before the messages that queued meanwhile had been read.
        let (now, tick) = (self.now.instant, self.shared.options.tick);
        self.next_tick = if self.next_tick + tick > now { self.next_tick } else { now } + tick;
        let since_1970 = self.now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.node.set_wall_clock(since_1970.as_secs());
        self.node.tick();
        self.disk.tick(now, host);
        self.outbound.tick(&self.node);
        self.snapshots.tick();
        self.transfers.tick(&self.node, self.applier.last_change(), now);
        if !self.start_over.is_waiting() {
            self.transfers.release_log(self.node.mut_store());
        }
        self.observer.tick(&self.node, now);
        self.proposals.expire(now);
        self.reads.expire(now);
        self.admin.expire(now);
    }

    fn submit_proposals(&mut self) {
        let (now, tick) = (self.now.instant, self.shared.options.tick);
        // They cannot be answered before the next sync anyway. Meanwhile more arrive, and all
        // cost the followers one message and one sync.
        let gathers = self.node.is_leader()
            && self.shutdown.is_none()
            && self.disk.busy_for(now).is_some_and(|busy| busy < tick);
        if self.proposals.has_queued() && !gathers {
            let is_backed_up = self.is_backed_up();
            self.proposals.submit(&mut self.node, is_backed_up, now);
        }
    }

    /// `offered` is the state of a snapshot that the node has just been given. It is taken if the node took that.
    fn handle_ready(
        &mut self,
        offered: &mut Option<StoredSnapshot>,
        host: &mut impl Host<M>,
    ) -> Step {
        if !self.start_over.is_waiting() {
            if !self.node.has_ready() {
                return Ok(());
            }
            // Asked first, since a `Ready` that starts over makes the node forget the old registry.
            let is_uncopied = self.node.store().relies_on_machine();
            let uncopied = is_uncopied.then(|| self.node.checkpoint(self.applier.applied()));
            let mut ready = self.node.ready();
            let work = Work::take_from(&mut ready);
            host.see(&self.node, Seen::Ready(&work));
            if work.write.rewind.as_ref().is_none_or(|rewind| rewind.keep.is_some()) {
                return self.carry_out(work, Some(ready), offered, host);
            }
            self.node.advance_append_async(ready);
            self.snapshots.abandon();
            self.start_over = StartOver::new(work, uncopied.flatten());
        }
        let disk = (&self.disk, self.node.store());
        let order = self.start_over.advance(disk, &mut self.snapshots, &mut self.applier, host)?;
        let Some(work) = order else { return Ok(()) };
        self.admin.abandon_snapshots(Uncertainty::EpochChanged);
        self.carry_out(work, None, offered, host)
    }

    /// `ready` is the one that the work came from, unless the node has it back already.
    fn carry_out(
        &mut self,
        work: Work,
        ready: Option<Ready>,
        offered: &mut Option<StoredSnapshot>,
        host: &mut impl Host<M>,
    ) -> Step {
        let Work { number, write, messages, persisted, events, committed, reads } = work;
        let (now, needs_sync, mut snapshot) = (self.now.instant, write.must_sync, None);
        if let Some(taken) = &write.snapshot {
            self.snapshots.abandon();
            let lacking =
                || StoreError::Corrupt("a snapshot was accepted without its state".into());
            snapshot = Some(offered.take_if(|stored| stored.is_of(taken)).ok_or_else(lacking)?);
        }
        self.node.mut_store().stage(write, snapshot.clone());
        host.see(&self.node, Seen::Staged(number));
        self.disk.write(self.node.mut_store(), now, host)?;
        if let Some(ready) = ready {
            self.node.advance_append_async(ready);
        }

        if self.disk.holds_messages() {
            self.disk.after_sync(AfterSync::Send(messages), self.node.store());
        } else {
            self.outbound.send(messages, &mut self.node, now, host);
        }
        events.into_iter().for_each(|event| self.on_event(event, host));
        self.follow_epoch();
        if let Some(snapshot) = snapshot {
            self.proposals.abandon(Uncertainty::SnapshotSkipped);
            self.disk.after_sync(AfterSync::Restore(snapshot), self.node.store());
        }
        match AfterSync::Ready(number, persisted) {
            done if needs_sync => self.disk.after_sync(done, self.node.store()),
            done => self.disk.after_earlier_readies(done),
        }
        self.reads.confirm(reads);
        self.apply(committed, host)
    }

    fn on_event(&mut self, event: Event, host: &mut impl Host<M>) {
        self.observer.on_event(event.clone(), self.now.wall);
        match event {
            Event::PeersChanged => host.set_peers(&self.node.peers()),
            Event::ReadFailed { context, refusal } => self.reads.refuse(&context, refusal),
            Event::EntryVoided { context, line, .. } => {
                self.proposals.refuse(&context, Refusal::LineInactive { line });
            }
            // Only the first entry of a batch has a tag.
            Event::ProposalRefused { contexts, refusal } if !contexts.is_empty() => {
                self.proposals.refuse(&contexts[0], refusal);
            }
            Event::Fenced { .. } => self.abandon_requests(Uncertainty::Fenced),
            Event::Excluded(exclusion) => self.exclusion = Some(exclusion),
            event => self.admin.on_event(event),
        }
    }

    /// An index, or a read confirmed at one, means nothing in another epoch.
    fn follow_epoch(&mut self) {
        if self.epoch != self.node.epoch() {
            self.epoch = self.node.epoch();
            self.abandon_requests(Uncertainty::EpochChanged);
        }
    }

    fn abandon_requests(&mut self, why: Uncertainty) {
        self.proposals.abandon(why);
        self.reads.abandon(why);
        self.admin.abandon_snapshots(why);
    }

    fn apply(&mut self, entries: Vec<Entry>, host: &mut impl Host<M>) -> Step {
        let proposer_of = |entry: &Entry| self.proposals.proposer_of(entry, self.now.instant);
        Ok(self.applier.apply(entries, self.epoch, proposer_of, &mut self.node, host)?)
    }

    fn release_synced(&mut self, host: &mut impl Host<M>) -> Step {
        let now = self.now.instant;
        while let Some(action) = self.disk.pop_synced() {
            match action {
                AfterSync::Ready(number, messages) => {
                    self.node.on_persist_ready(number);
                    host.see(&self.node, Seen::Persisted(number));
                    self.outbound.send(messages, &mut self.node, now, host);
                }
                AfterSync::Send(messages) => {
                    self.outbound.send(messages, &mut self.node, now, host)
                }
                // Opened now, since a newer snapshot may remove the file before its turn comes.
                AfterSync::Restore(snapshot) => {
                    self.applier.restore(Restore::open(&snapshot, &self.node, &self.shared)?, host);
                }
                AfterSync::RemoveFiles(files) => host.start(Job::Remove(files)),
                AfterSync::Answer(answer) => answer(),
            }
        }
        Ok(())
    }

    /// Drops entries that an older binary must never meet. The node sees that at once and says
    /// it is ready, which nobody may hear until it is true of the disk.
    fn purge(&mut self) {
        let Some(wanted) = self.node.snapshot_wanted().filter(|w| w.compact) else { return };
        let log = self.node.mut_store();
        if log.outline().compacted() < wanted.index && wanted.index <= log.copied_index() {
            log.compact(wanted.index);
            self.disk.hold_messages(log);
        }
    }

    fn stop_if_done(&mut self) -> Step {
        // An exclusion is for good, so its record reaches the disk first.
        if let Some(exclusion) = self.exclusion.take_if(|_| self.disk.is_idle(self.node.store())) {
            return Err(StopReason::Excluded(exclusion));
        }
        let Some(shutdown) = &mut self.shutdown else { return Ok(()) };
        let left = (self.proposals.len() + self.reads.len(), &self.admin, &self.disk);
        let is_done = shutdown.advance(left, &mut self.node, &self.shared, self.now.instant);
        if is_done { Err(StopReason::Shutdown) } else { Ok(()) }
    }

    fn metrics(&self) -> Metrics {
        let mut metrics = self.observer.metrics(&self.node);
        metrics.sync_stalled_for = self.disk.busy_for(self.now.instant).unwrap_or_default();
        self.proposals.report(&mut metrics);
        self.reads.report(&mut metrics);
        self.snapshots.report(&mut metrics);
        metrics
    }
}
