//! The only code that touches raft-rs's internals.
//!
//! raft-rs makes most of its fields public and promises nothing about them. [`Raft`] keeps the
//! `RawNode` private, so this list is all that has to be checked against a new release of it:
//!
//! **Messages and entries**
//!
//! - A message waits in `raft.msgs`, and an entry in `raft_log.unstable`, until the next `Ready`.
//!   Until then either can be changed, and a message can be withdrawn.
//! - raft-rs ignores a heartbeat's `index`, `log_term` and `reject`, and returns its `context` in
//!   the answer. It ignores that answer's `priority` and `log_term`, and a proposal's `index`, `log_term` and
//!   `commit`. The layer uses all of these, through `Beat`, `BeatAnswer` and `Ticket`.
//! - It believes a heartbeat's commit index, and panics if that is past the end of the log. Votes
//!   and pre-votes can raise the commit index too.
//! - `MsgReadIndex` has no term, and its answer returns its one entry, whose data is the context.
//! - `RawNode::step` turns away only local messages and answers, and passes the rest to `Raft::step`.
//! - With no `Ready` outstanding, one that holds nothing but messages changes only its own count.
//! - A follower panics on passing on `MsgTransferLeader`.
//! - `append_entry` skips the checks on conf changes, and never refuses an entry with no data for
//!   the limit on uncommitted bytes. `pending_conf_index` can be set from outside.
//! - `commit_to` never lowers the commit index, and the next `Ready` carries a rise as any other.
//! - `advance_apply_to` may run ahead of the entries that were handed out.
//!
//! **Elections**
//!
//! - A follower's tick does nothing but add to `election_elapsed`, and campaign when that is high
//!   enough. With `check_quorum`, a member ignores requests for votes while it has a `leader_id` and
//!   has not timed out.
//! - `become_follower` in the same term keeps the vote, and resets `election_elapsed`.
//! - A leader that keeps the lead ends a hand-over only by clearing `lead_transferee`.
//! - `MsgTimeoutNow` starts an election that skips the pre-vote, and that voters heed although they
//!   have a leader.
//! - A member does not campaign while an entry of a conf change's type is committed and unapplied.
//! - A voter refuses a candidate of lower priority whose log is no longer, and panics on refusing
//!   anyone in term 0.
//! - A new leader panics if an entry is not yet persisted. It appends one empty entry, which is then
//!   the last in its log.
//!
//! **Snapshots**
//!
//! - While a follower has a `pending_request_snapshot`, it takes no entries, and answers appends and
//!   heartbeats with that request. Any snapshot then replaces its log, even one that is shorter.
//! - A leader that has heeded a request sends that follower only snapshots, until it is told how one
//!   went. It ignores that report if the follower's answer came first.
//!
//! **The configuration**
//!
//! - The tracker of progress can be replaced whole, if `post_conf_change` follows (`configure`).
//! - Restoring a snapshot forgets the commit groups.
//!
//! The harness's differential test runs this beside a bare `RawNode`, and compares the two.

mod configure;
mod demand;
mod snapshots;
pub(crate) mod storage_view;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Message, MessageType};
use raft::{GetEntriesContext, INVALID_ID, RawNode, StateRole};

use crate::node::raft::storage_view::StorageView;
use crate::node::storage::Storage;
use crate::registry::Registry;
use crate::types::{MemberId, Refusal, codec};

/// A `RawNode`, and the ways in which the layer reads and steers it.
pub(crate) struct Raft<S: Storage> {
    raw: RawNode<StorageView<S>>,
}

/// Starting, and the storage.
impl<S: Storage> Raft<S> {
    /// The commit index is `committed` or the start of the log, whatever the stored hard state says.
    /// With `None` the storage is not whole, and only [`restart`](Self::restart) may follow.
    pub fn new(
        config: &raft::Config,
        store: S,
        committed: Option<u64>,
        logger: &slog::Logger,
    ) -> raft::Result<Self> {
        Ok(Self { raw: RawNode::new(config, StorageView::new(store, committed), logger)? })
    }

    /// Starts afresh on the same storage, which has been rewritten for a new epoch.
    pub fn restart(&mut self, config: &raft::Config, logger: &slog::Logger) {
        let store = self.storage_mut().take_store();
        let stored = store.initial_state();
        let raft = stored
            .and_then(|state| Self::new(config, store, Some(state.hard_state.commit), logger));
        *self = raft.expect("the storage reads back what it stored");
    }

    /// Replaces the voters, the learners and the commit rule with the registry's.
    pub fn configure(&mut self, registry: &Registry) {
        configure::configure(&mut self.raw.raft, registry);
    }

    /// Commits under the cross-zone rule until the next [`configure`](Self::configure).
    pub fn commit_across_zones(&mut self) {
        self.raw.raft.enable_group_commit(true);
    }

    /// For the embedder to look at.
    #[inline]
    pub fn view(&self) -> &RawNode<StorageView<S>> {
        &self.raw
    }

    #[inline]
    pub fn storage(&self) -> &StorageView<S> {
        self.raw.store()
    }

    #[inline]
    pub fn storage_mut(&mut self) -> &mut StorageView<S> {
        self.raw.mut_store()
    }

    /// Whether the stored log still has an entry at or before `index`.
    pub fn holds_log_through(&self, index: u64) -> bool {
        !self.storage().store().first_index().is_ok_and(|first| first > index)
    }

    /// Gives back the memory that is kept for the next entry.
    pub fn free_buffers(&mut self) {
        self.storage_mut().free_snapshot();
        self.raw.raft.maybe_free_inflight_buffers();
        self.raw.raft.raft_log.unstable.entries.shrink_to_fit();
    }
}

/// The term and who leads it.
impl<S: Storage> Raft<S> {
    #[inline]
    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    /// For whom this member has voted in its term, or `INVALID_ID`.
    #[inline]
    pub fn vote(&self) -> u64 {
        self.raw.raft.vote
    }

    pub fn hard_state(&self) -> HardState {
        self.raw.raft.hard_state()
    }

    #[inline]
    pub fn leader(&self) -> Option<MemberId> {
        Some(self.raw.raft.leader_id).filter(|id| *id != INVALID_ID).map(MemberId)
    }

    #[inline]
    pub fn role(&self) -> StateRole {
        self.raw.raft.state
    }

    #[inline]
    pub fn priority(&self) -> i64 {
        self.raw.raft.priority
    }

    /// Whether this member has a vote in raft-rs's configuration.
    pub fn is_voter(&self) -> bool {
        self.raw.raft.promotable()
    }

    #[cfg(feature = "simulation")]
    pub fn has_voter(&self, id: MemberId) -> bool {
        self.raw.raft.prs().conf().voters().contains(id.0)
    }

    /// The member that this leader is handing over to.
    pub fn successor(&self) -> Option<MemberId> {
        self.raw.raft.lead_transferee.map(MemberId)
    }
}

/// The log.
impl<S: Storage> Raft<S> {
    #[inline]
    pub fn committed(&self) -> u64 {
        self.raw.raft.raft_log.committed
    }

    #[inline]
    pub fn persisted(&self) -> u64 {
        self.raw.raft.raft_log.persisted
    }

    /// How far the registry is applied. raft-rs knows nothing of the state machine.
    #[inline]
    pub fn applied(&self) -> u64 {
        self.raw.raft.raft_log.applied
    }

    #[inline]
    pub fn last_index(&self) -> u64 {
        self.raw.raft.raft_log.last_index()
    }

    /// The last term and index. Of two logs, the one with the greater is the more up to date.
    pub fn position(&self) -> (u64, u64) {
        (self.raw.raft.raft_log.last_term(), self.last_index())
    }

    pub fn has_entry(&self, index: u64, term: u64) -> bool {
        self.raw.raft.raft_log.match_term(index, term)
    }

    /// The entries that no `Ready` has handed out yet.
    #[inline]
    pub fn new_entries(&self) -> &[Entry] {
        self.raw.raft.raft_log.unstable_entries()
    }

    /// Whether the entries that have yet to commit take at most `bytes`.
    pub fn is_uncommitted_within(&self, bytes: u64) -> bool {
        let context = GetEntriesContext::empty(false);
        self.raw.raft.raft_log.entries(self.committed() + 1, bytes, context).is_ok_and(|read| {
            // The first entry is read whatever its size.
            let is_all = self.committed() + read.len() as u64 == self.last_index();
            is_all && read.first().is_none_or(|first| first.data.len() as u64 <= bytes)
        })
    }

    /// The last index that a member is known to hold. It means something only on a leader.
    pub fn matched(&self, id: MemberId) -> Option<u64> {
        self.raw.raft.prs().get(id.0).map(|progress| progress.matched)
    }

    /// Raises the commit index to an entry of this log that is known to have committed.
    pub fn commit_to(&mut self, index: u64) {
        assert!(index <= self.persisted(), "only what is on the disk is taken as proof");
        self.raw.raft.raft_log.commit_to(index);
    }

    /// Whether this leader has appended a control entry that it has yet to apply.
    pub fn has_pending_control(&self) -> bool {
        self.raw.raft.has_pending_conf()
    }

    /// Appends a control entry on a leader, and sends it.
    pub fn append_control(&mut self, entry: Entry) {
        assert_eq!(self.role(), StateRole::Leader);
        let raft = &mut self.raw.raft;
        if raft.append_entry(&mut [entry]) {
            raft.pending_conf_index = raft.raft_log.last_index();
            raft.bcast_append();
        }
    }

    /// Appends an empty entry on a leader, unless it is handing over.
    pub fn append_blank(&mut self) {
        let raft = &mut self.raw.raft;
        if raft.lead_transferee.is_none() && raft.append_entry(&mut [Entry::default()]) {
            raft.bcast_append();
        }
    }

    /// Changes the entry that a new leader has just opened its term with, and the copies of it that
    /// wait to be sent.
    pub fn edit_opening_entry(&mut self, edit: impl FnMut(&mut Entry)) {
        let opening = (self.term(), self.last_index());
        let last_new = self.new_entries().last().map(|entry| (entry.term, entry.index));
        assert_eq!(last_new, Some(opening), "no `Ready` has handed it out unchanged");
        let raft = &mut self.raw.raft;
        let copies = raft.msgs.iter_mut().flat_map(|message| message.entries.iter_mut());
        let entries = raft.r.raft_log.unstable.entries.iter_mut().chain(copies);
        entries.filter(|entry| (entry.term, entry.index) == opening).for_each(edit);
    }
}

/// Time and elections. The layer decides when to campaign, because raft-rs draws its time-out from
/// the thread's generator, which no seed can replay.
impl<S: Storage> Raft<S> {
    /// Sends heartbeats, checks the quorum, and ends a hand-over that has taken a time-out.
    pub fn tick_leader(&mut self) {
        debug_assert_eq!(self.role(), StateRole::Leader);
        self.raw.tick();
    }

    /// Goes on with a hand-over that [`tick_leader`](Self::tick_leader) may have ended.
    pub fn keep_handing_over(&mut self, successor: MemberId) {
        self.raw.raft.lead_transferee = Some(successor.0);
    }

    /// Lets a tick pass, and returns how many have since this member heard a leader, voted or
    /// campaigned.
    pub fn tick_follower(&mut self) -> u64 {
        debug_assert_ne!(self.role(), StateRole::Leader);
        self.raw.raft.election_elapsed += 1;
        self.raw.raft.election_elapsed as u64
    }

    /// Gives up on a silent leader. Otherwise this member would refuse votes for its sake.
    pub fn forget_leader(&mut self) {
        self.raw.raft.leader_id = INVALID_ID;
    }

    /// Campaigns, and starts the next time-out.
    pub fn time_out(&mut self) {
        self.raw.raft.election_elapsed = 0;
        self.campaign().ok();
    }

    pub fn campaign(&mut self) -> Result<(), Refusal> {
        self.raw.campaign().map_err(|_| Refusal::Busy)
    }

    /// Campaigns as if `leader` had handed over.
    pub fn campaign_against(&mut self, leader: MemberId) {
        let order = Message {
            from: leader.0,
            to: self.raw.raft.id,
            term: self.term(),
            ..codec::message(MessageType::MsgTimeoutNow)
        };
        self.step(order).ok();
    }

    /// Stops leading or campaigning. The term and the vote stay as they are.
    pub fn step_down(&mut self) {
        self.raw.raft.become_follower(self.term(), INVALID_ID);
    }

    /// Stops asking for pre-votes, without putting off the next time-out.
    pub fn drop_pre_vote(&mut self) {
        let elapsed = self.raw.raft.election_elapsed;
        self.step_down();
        self.raw.raft.election_elapsed = elapsed;
    }

    pub fn transfer_leader(&mut self, to: MemberId) {
        self.raw.transfer_leader(to.0);
    }
}

/// Messages, and the `Ready` cycle.
impl<S: Storage> Raft<S> {
    /// The only errors are for a dropped proposal, and for an answer from a former member.
    #[inline]
    pub fn step(&mut self, message: Message) -> raft::Result<()> {
        self.raw.step(message)
    }

    /// The same without `RawNode`'s checks, and the copy of the message that they cost. It must be
    /// of a kind that members send, and no [answer from a stranger](Self::is_stray_answer).
    #[inline]
    pub fn step_checked(&mut self, message: Message) -> raft::Result<()> {
        self.raw.raft.step(message)
    }

    /// Whether it is an answer from a member that raft-rs does not have.
    #[inline]
    pub fn is_stray_answer(&self, message: &Message) -> bool {
        use MessageType::*;
        let answers = [
            MsgAppendResponse,
            MsgHeartbeatResponse,
            MsgRequestVoteResponse,
            MsgRequestPreVoteResponse,
        ];
        answers.contains(&message.get_msg_type()) && self.raw.raft.prs().get(message.from).is_none()
    }

    /// The messages that no `Ready` has handed out yet.
    #[inline]
    pub fn outgoing(&mut self) -> &mut Vec<Message> {
        &mut self.raw.raft.msgs
    }

    /// Those of one kind.
    pub fn outgoing_of(&mut self, kind: MessageType) -> impl Iterator<Item = &mut Message> {
        self.outgoing().iter_mut().filter(move |message| message.get_msg_type() == kind)
    }

    /// Asks a leader for a read index as a `RawNode` does.
    pub fn send_read_index(&mut self, leader: MemberId, context: Bytes) {
        let request = self.read_message(MessageType::MsgReadIndex, leader, context);
        self.outgoing().push(request);
    }

    /// Answers such a request.
    pub fn answer_read_index(&mut self, reader: MemberId, context: Bytes, index: u64) {
        let answer = self.read_message(MessageType::MsgReadIndexResp, reader, context);
        let term = self.term();
        self.outgoing().push(Message { term, index, ..answer });
    }

    fn read_message(&self, kind: MessageType, to: MemberId, context: Bytes) -> Message {
        let entries = codec::fit(vec![Entry { data: codec::fit(context), ..Entry::default() }]);
        Message { from: self.raw.raft.id, to: to.0, entries, ..codec::message(kind) }
    }

    pub fn set_batch_append(&mut self, batches: bool) {
        self.raw.set_batch_append(batches);
    }

    /// Takes on the settings that raft-rs lets change while it runs, but for batching.
    pub fn tune(&mut self, config: &raft::Config) {
        self.raw.set_priority(config.priority);
        self.raw.skip_bcast_commit(config.skip_bcast_commit);
        self.raw.raft.set_max_committed_size_per_ready(config.max_committed_size_per_ready);
    }

    pub fn adjust_max_inflight_msgs(&mut self, member: MemberId, cap: usize) {
        self.raw.raft.adjust_max_inflight_msgs(member.0, cap);
    }

    pub fn send_heartbeats(&mut self) {
        self.raw.ping();
    }

    pub fn report_unreachable(&mut self, member: MemberId) {
        self.raw.report_unreachable(member.0);
    }

    pub fn on_entries_fetched(&mut self, context: GetEntriesContext) {
        self.raw.on_entries_fetched(context);
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.raw.has_ready()
    }

    #[inline]
    pub fn ready(&mut self) -> raft::Ready {
        self.raw.ready()
    }

    #[inline]
    pub fn advance_append(&mut self, ready: raft::Ready) -> raft::LightReady {
        self.raw.advance_append(ready)
    }

    #[inline]
    pub fn advance_append_async(&mut self, ready: raft::Ready) {
        self.raw.advance_append_async(ready);
    }

    #[inline]
    pub fn on_persist_ready(&mut self, number: u64) {
        self.raw.on_persist_ready(number);
    }

    #[inline]
    pub fn advance_apply_to(&mut self, index: u64) {
        self.raw.advance_apply_to(index);
    }
}
