//! The Raft thread. This file is its loop; each of the others is one of its duties.

mod admin;
mod appends;
mod apply;
mod backups;
mod commit_news;
mod disk;
mod idling;
mod lifecycle;
mod observe;
mod opening;
mod proposals;
mod reads;
mod ready;
mod restoring;
mod retention;
mod shutdown;
mod snapshots;
mod starting_over;
mod transfers;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::Receiver;
use raft::eraftpb::MessageType::{MsgAppend, MsgPropose};

use super::log::Log;
use super::mailbox::{Input, Mailbox, Notice};
use super::shared::Shared;
use super::{Error, Options, StateMachine, StopReason};
use crate::transport::Transport;
use crate::{ClusterId, Envelope, Epoch, Exclusion, Node, ReleaseLine};
pub use lifecycle::start;
pub use reads::Wait;

/// However busy the member is, it ticks and hands on its work after this many inputs.
const INPUTS_PER_TURN: usize = 4096;

/// `Err` stops the member.
type Step = Result<(), StopReason>;

pub struct RaftThread<M: StateMachine> {
    node: Node<Log>,
    cluster: ClusterId,
    /// The release line of this binary.
    line: ReleaseLine,
    options: Options,
    election_timeout: Duration,
    transport: Box<dyn Transport>,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox<M>>,
    notices: Receiver<Notice<M>>,
    idling: idling::Idling,
    /// Empty between turns, and kept for its room.
    spare_inputs: Vec<Input<M>>,
    /// Every other thread that the member has started and that may still be running.
    workers: Vec<JoinHandle<()>>,

    /// When this turn began.
    now: Instant,
    next_tick: Instant,
    /// The epoch that the requests under way were made in.
    epoch: Epoch,
    shutdown: Option<shutdown::Shutdown>,
    exclusion: Option<Exclusion>,
    /// While there is one, no other `Ready` is taken.
    start_over: Option<Box<starting_over::StartOver>>,

    applier: apply::Applier<M>,
    disk: disk::Disk,
    proposals: proposals::Proposals<M::Output>,
    reads: reads::Reads<M>,
    admin: admin::Admin,
    appends: appends::Appends,
    commit_news: commit_news::CommitNews,
    snapshots: snapshots::Snapshots,
    transfers: transfers::Transfers,
    retention: retention::Retention,
    figures: observe::Figures,
}

impl<M: StateMachine> RaftThread<M> {
    fn turn(&mut self) -> Step {
        self.await_input();
        self.now = Instant::now();
        self.node.store().begin_turn();
        self.take_inputs();
        while let Ok(notice) = self.notices.try_recv() {
            self.on_notice(notice)?;
        }
        if self.now >= self.next_tick {
            self.tick();
        }
        self.follow_epoch();
        self.submit_proposals();
        self.submit_reads();
        self.handle_ready()?;
        if self.start_over.is_none() {
            self.queue_admin_answers();
        }
        self.persist()?;
        while let Some(news) = self.commit_news.pop_due(self.now) {
            self.send_now(news)?;
        }
        self.transport.flush();
        self.serve_reads();
        self.consider_snapshot()?;
        self.follow_leader();
        self.publish_leadership(self.node.leader());
        self.stop_if_done()
    }

    /// Waits for input, unless there is work to do already.
    fn await_input(&mut self) {
        if self.node.has_ready() && self.start_over.is_none() || self.has_disk_work() {
            return;
        }
        let news_due = self.commit_news.next_due().unwrap_or(self.next_tick);
        self.idling.wait(&self.mailbox.inputs, news_due.min(self.next_tick));
    }

    fn take_inputs(&mut self) {
        let mut inputs = std::mem::take(&mut self.spare_inputs);
        self.mailbox.inputs.take(INPUTS_PER_TURN, &mut inputs);
        inputs.drain(..).for_each(|input| self.on_input(input));
        self.spare_inputs = inputs;
    }

    fn on_input(&mut self, input: Input<M>) {
        // A request holds its share of the budget until it ends; the rest, only while queued.
        let is_request = matches!(input, Input::Propose(_) | Input::Read(_));
        let too_late = is_request && self.shutdown.is_some();
        if too_late || !is_request {
            self.mailbox.refund(&input);
        }
        match input {
            _ if too_late => self.mailbox.turn_away(input, Error::Stopped),
            Input::Messages(envelopes, _) => envelopes.into_iter().for_each(|e| self.step(e)),
            Input::Unreachable(peer) => {
                self.appends.note_loss(peer);
                self.node.report_unreachable(peer);
            }
            Input::Propose(proposal) => self.proposals.queue(proposal),
            Input::Read(call) => self.reads.queue(call),
            Input::Admin(call) => call(Ok(self)),
            Input::Wake => {}
        }
    }

    fn on_notice(&mut self, notice: Notice<M>) -> Step {
        match notice {
            Notice::Synced(took) => self.on_synced(took)?,
            Notice::SnapshotTaken(snapshot) => self.on_snapshot_taken(snapshot)?,
            Notice::SnapshotSent(to, index, status) => self.on_snapshot_sent(to, index, status),
            Notice::SnapshotReceived(envelope, stored) => self.on_snapshot(*envelope, stored)?,
            Notice::Restored(machine, index) => self.on_restored(machine, index)?,
            Notice::Shutdown => self.begin_shutdown(),
            Notice::Stop(reason) => return Err(reason),
        }
        Ok(())
    }

    fn step(&mut self, envelope: Envelope) {
        self.appends.note_answer(&envelope, self.now);
        self.commit_news.note_arrival(&envelope, self.now);
        let carries_entries = envelope.raft_message().is_some_and(|message| {
            matches!(message.msg_type, MsgAppend | MsgPropose) && !message.entries.is_empty()
        });
        let is_proposal = envelope.raft_message().is_some_and(|m| m.msg_type == MsgPropose);
        // Heartbeats are still answered, appends are sent again, and a proposal is refused.
        if carries_entries && self.is_backed_up() {
            self.shared.dropped_messages.fetch_add(1, Relaxed);
            self.node.decline(envelope);
        } else if is_proposal && self.is_handing_over() {
            self.node.decline(envelope);
        } else if let Err(error) = self.node.step(envelope) {
            slog::debug!(self.options.logger, "dropped a message"; "why" => %error);
        }
    }

    /// Whether too many entries are in memory, waiting for the disk or for a restore.
    fn is_backed_up(&self) -> bool {
        let waiting = self.node.store().unsynced_bytes() + self.applier.backlog_bytes();
        waiting > self.options.max_pending_bytes as u64
    }

    fn tick(&mut self) {
        // Ticks missed in a stall are not made up: a burst of them would call an election
        // before the messages that queued meanwhile had been read.
        self.next_tick += self.options.tick;
        if self.next_tick <= self.now {
            self.next_tick = self.now + self.options.tick;
        }
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.node.set_wall_clock(since_1970.as_secs());
        self.node.tick();
        self.disk.tick();
        self.appends.tick(self.node.term(), |id| self.node.registry().member(id).is_some());
        self.commit_news.tick();
        self.snapshots.tick();
        self.abandon_outdated_transfers();
        self.limit_catch_up();
        self.release_log();
        self.count_degraded_time();
        self.expire_proposals();
        self.expire_reads();
        self.expire_admin();
    }
}
