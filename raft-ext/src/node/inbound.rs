//! Admits or drops each envelope, and routes what is admitted.

use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::control::Op;
use crate::envelope::{Header, Signal, Standing};
use crate::mutants::Rule;
use crate::screen::{self, Abilities, Fault};
use crate::{Envelope, Event, Exclusion, MemberId, Refusal, StepError, Storage};

/// A raft-rs message has passed its checks.
struct ForRaft {
    /// The sender's commit index, if it speaks as the leader.
    leaders_commit: Option<u64>,
}

impl<S: Storage> Node<S> {
    /// Takes in an envelope from a peer. An error only says why it was dropped.
    #[inline]
    pub fn step(&mut self, mut envelope: Envelope) -> Result<(), StepError> {
        let Some(ForRaft { leaders_commit }) = self.open(&mut envelope)? else { return Ok(()) };
        let (standing, hindrance) = (envelope.header.standing, envelope.header.vitals.hindrance);
        let is_heartbeat = envelope.message.msg_type == MessageType::MsgHeartbeat;
        let is_unheard = is_heartbeat.then_some(envelope.message.reject);
        let is_bulk = is_bulk(&envelope.message);
        // raft-rs's only errors are for a dropped proposal and an answer from a former member.
        self.raw.step(envelope.message).ok();
        self.note_leadership();
        if let Some(commit) = leaders_commit
            && !self.is_leader()
        {
            let known = &mut self.leadership;
            known.heard = self.clock.now;
            if !is_bulk || known.standing == Standing::Active {
                (known.standing, known.hindrance) = (standing, hindrance);
            }
            known.is_unheard = is_unheard.unwrap_or(known.is_unheard);
            known.highest_commit = known.highest_commit.max(commit);
        }
        Ok(())
    }

    /// Checks an envelope where it lies, and deals with all but a message that raft-rs can step.
    fn open(&mut self, envelope: &mut Envelope) -> Result<Option<ForRaft>, StepError> {
        let (to, header) = (envelope.to(), &envelope.header);
        if header.cluster != self.local.cluster
            || to != self.id()
            || header.from == to
            || header.from.0 == 0
            || self.is_frozen()
        {
            return Err(self.misdelivered(header, to));
        }
        // Whoever sends an alarm has another history, so it comes before that check.
        if let Some(&Signal::Alarm { alarm }) = envelope.signal.as_deref() {
            return self.on_alarm(header.from, alarm).map(|()| None);
        }
        self.check_lineage(header)?;
        match envelope.signal.take() {
            None => return self.open_raft(header, &mut envelope.message),
            Some(signal) if signal.crosses_epochs() => self.step_emergency(header, *signal)?,
            Some(signal) => self.step_signal(header, *signal)?,
        }
        Ok(None)
    }

    /// Tells raft-rs that a message to `member` could not be delivered.
    pub fn report_unreachable(&mut self, member: MemberId) {
        if self.is_leader() {
            self.raw.report_unreachable(member.0);
        }
    }

    /// Tells raft-rs whether a snapshot reached `member`. Until then it sends that member nothing.
    pub fn report_snapshot(&mut self, member: MemberId, status: SnapshotStatus) {
        if self.is_leader() {
            self.raw.report_snapshot(member.0, status);
        }
    }

    #[cold]
    fn misdelivered(&mut self, &Header { from, cluster, .. }: &Header, to: MemberId) -> StepError {
        if cluster != self.local.cluster {
            let warned = self.trouble().warned;
            if !self.is_fresh(warned) {
                self.trouble().warned = self.clock.now;
                self.emit(Event::ForeignCluster { from, cluster });
            }
            StepError::WrongCluster { from, cluster }
        } else if to != self.id() {
            StepError::WrongRecipient(to)
        } else {
            self.halt().map_or_else(StepError::Refused, |()| {
                StepError::Invalid("it comes from member 0, or from this member's own id")
            })
        }
    }

    #[inline]
    fn check_epoch(&mut self, header: &Header) -> Result<(), StepError> {
        if header.epoch == self.epoch() && !self.has_left_epoch() {
            return Ok(());
        }
        self.fenced_messages += 1;
        self.watch_superseded(header);
        self.tell_epoch(header);
        Err(StepError::Fenced(header.epoch))
    }

    #[cold]
    fn step_signal(&mut self, header: &Header, signal: Signal) -> Result<(), StepError> {
        self.check_epoch(header)?;
        match (self.admit(header), &signal) {
            // The gate asks only whether this zone was given up, which any binary can tell.
            (
                Err(StepError::Refused(Refusal::Skew { .. } | Refusal::LevelTooLow { .. })),
                Signal::Hello { .. } | Signal::Greeting { .. },
            ) => {}
            // What it lost is counted even if its id is another member's now.
            (Err(StepError::Refused(Refusal::DiskLost { .. })), Signal::Propose { op, .. })
                if matches!(op, Op::Rejoin { .. }) && self.awaits_report(header) => {}
            (admitted, _) => {
                admitted?;
                self.contacts.hear(header, self.clock.now);
            }
        }
        match signal {
            Signal::Hello { nonce, sealed_for } => self.on_hello(header.from, nonce, sealed_for),
            Signal::Greeting { nonce, gated, voucher, last_term, last_index } => {
                self.on_greeting(header, nonce, (gated, voucher), (last_term, last_index))
            }
            Signal::Dropped { ticket, refusal } => self.on_dropped(ticket, refusal),
            Signal::Read { nonce } => self.on_read(header.from, nonce),
            Signal::ReadAt { nonce, index } => self.on_read_at(nonce, index),
            Signal::Propose { term, op } => return self.on_propose(header.from, term, op),
            Signal::Rejected { request, refusal } => self.on_rejected(request, refusal),
            Signal::TurnedAway { disk, line, refusal } => self.on_turned_away(disk, line, refusal),
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn step_emergency(&mut self, header: &Header, signal: Signal) -> Result<(), StepError> {
        if let Signal::Record { record, live } = signal {
            return self.on_record(header, record, live);
        }
        // A wiped disk has forgotten its acknowledgements, and must not pass for a survivor.
        if self.registry().is_other_disk(header.from, header.disk) {
            return Err(Refusal::DiskLost { member: header.from }.into());
        }
        if header.epoch == self.epoch() {
            self.contacts.hear(header, self.clock.now);
        }
        if header.epoch != self.epoch() || self.local.fence.is_some() {
            self.tell_epoch(header);
        }
        match signal {
            Signal::State { report, .. } | Signal::Report { report, .. }
                if report.id() != header.from =>
            {
                return Err(StepError::Invalid("it reports on another member"));
            }
            Signal::Probe { nonce } => self.on_probe(header.from, nonce),
            Signal::State { nonce, report } => self.on_state(nonce, *report),
            Signal::Seal { signed } => self.on_seal(header, signed),
            Signal::Report { epoch, report } => self.on_report(epoch, *report),
            Signal::SealRefused { epoch, refusal } => {
                self.on_seal_refused(header.from, epoch, refusal)
            }
            Signal::Abort { epoch } => self.on_abort(header, epoch),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn open_raft(
        &mut self,
        header: &Header,
        message: &mut Message,
    ) -> Result<Option<ForRaft>, StepError> {
        use MessageType::*;
        self.check_epoch(header)
            .or_else(|error| if Rule::EpochFence.holds() { Err(error) } else { Ok(()) })?;
        self.admit(header)?;
        let is_proposal = message.msg_type == MsgPropose;
        // A namesake's acknowledgements must not be booked to the id's new owner.
        if self.may_be_namesake(header) && self.is_leader() && !is_proposal {
            return Ok(None);
        }
        let (kind, is_current, now) =
            (message.msg_type, message.term >= self.term(), self.clock.now);
        let answers = message.term == self.term()
            && matches!(kind, MsgAppendResponse | MsgHeartbeatResponse | MsgRequestVoteResponse);
        let contact = self.contacts.hear_without_vitals(header, now);
        if !is_bulk(message) {
            contact.vitals = header.vitals;
        }
        if answers {
            contact.answered = now;
        }
        if !is_proposal {
            self.halt()?;
        }
        if let Err(fault) = screen::message(message, header, self.abilities()) {
            return Err(self.on_fault(fault, is_current));
        }
        if matches!(kind, MsgAppend | MsgHeartbeat | MsgSnapshot) {
            self.check_sole_leader(header, message.term)?;
        }
        self.limit_commit(message);
        let priority = message.priority;
        match kind {
            MsgAppendResponse
                if answers
                    && message.index > self.raw.raft.raft_log.last_index()
                    && self.is_leader() =>
            {
                // It has committed more than this leader holds, so the leader's disk went back.
                self.shun(header)?;
                return Err(StepError::Invalid("it acknowledges an entry that was never sent"));
            }
            MsgAppend if is_current && message.index <= self.ledger.index() => {
                self.check_against_committed(header, message)?
            }
            MsgHeartbeat if is_current => {
                self.check_against_committed(header, message)?;
                self.check_own_log(message)?
            }
            MsgHeartbeatResponse if answers => self.on_heartbeat_response(header.from, message),
            MsgPropose => {
                self.on_forwarded(header, std::mem::take(message));
                return Ok(None);
            }
            MsgRequestVote | MsgRequestPreVote
                if self.gate.is_closed() || !self.weigh_priority(message) =>
            {
                return Ok(None);
            }
            MsgRequestPreVote => self.avoid_split_vote(header.from, message, priority),
            MsgTransferLeader if !self.is_leader() || message.term != self.term() => {
                return Ok(None);
            }
            MsgTimeoutNow if !self.may_take_over() => return Ok(None),
            MsgSnapshot => {
                return self.step_snapshot(header, std::mem::take(message)).map(|()| None);
            }
            _ => {}
        }
        let commit = if kind == MsgHeartbeat { message.index } else { message.commit };
        let is_leaders = is_current && matches!(kind, MsgAppend | MsgHeartbeat);
        Ok(Some(ForRaft { leaders_commit: is_leaders.then_some(commit) }))
    }

    /// Whether the sender is returning under an id whose disk is not on record. It may be from
    /// another history, in which that id belonged to another member.
    #[inline]
    pub(super) fn may_be_namesake(&self, header: &Header) -> bool {
        header.standing == Standing::Fenced
            && self.registry().member(header.from).is_some_and(|member| member.disk.is_none())
    }

    /// Keeps this member from knowing of a commit in a term that it has not reached.
    ///
    /// raft-rs takes a commit index from a request for a pre-vote, which does not raise the term.
    /// A deposed leader would then seem to contradict a committed entry. And where a state machine
    /// may outlive the commit index, the term on disk is all that shows what it can have applied.
    #[inline]
    fn limit_commit(&self, message: &mut Message) {
        use MessageType::*;
        let is_early = match message.msg_type {
            MsgRequestPreVote if message.term > self.term() + 1 => true,
            // A heartbeat's commit index is at most what this member has acknowledged in its term.
            _ if self.settings.applied_is_exact || message.msg_type == MsgHeartbeat => false,
            MsgRequestPreVote => !self.has_on_disk(self.term()),
            _ => !self.has_on_disk(message.term),
        };
        if is_early {
            message.commit = 0;
        }
    }

    /// Whether the term on this member's disk is at least `term`.
    #[inline]
    fn has_on_disk(&self, term: u64) -> bool {
        term <= self.term() && self.durability.is_term_durable(self.term())
    }

    #[inline]
    fn abilities(&self) -> Abilities {
        Abilities { line: self.local.line, level: self.settings.max_level }
    }

    /// A member that went on answering heartbeats would pass for healthy, and could hold up every
    /// commit. A delayed message, from an earlier leader or with entries that it has, stops nobody.
    #[cold]
    fn on_fault(&mut self, fault: Fault, is_current: bool) -> StepError {
        match fault {
            Fault::Dropped(error) => error,
            Fault::Unreadable(index, error) => {
                if is_current
                    && index > self.raw.raft.raft_log.committed
                    && Rule::Unreadable.holds()
                {
                    self.exclude(Exclusion::Unreadable(error));
                }
                Refusal::Unreadable.into()
            }
        }
    }

    fn may_take_over(&mut self) -> bool {
        self.catch_up();
        self.campaign_block().is_ok()
    }

    /// A heartbeat's commit index is one that this member has acknowledged. If the entry there is
    /// missing or another, the disk has gone back in time, and raft-rs would panic or apply it.
    fn check_own_log(&mut self, heartbeat: &Message) -> Result<(), StepError> {
        let log = &self.raw.raft.raft_log;
        let differs =
            || heartbeat.log_term != 0 && !log.match_term(heartbeat.commit, heartbeat.log_term);
        if heartbeat.commit > log.committed && (heartbeat.commit > log.last_index() || differs()) {
            self.exclude(Exclusion::DiskLost);
        }
        Ok(self.halt()?)
    }

    #[cold]
    fn step_snapshot(&mut self, header: &Header, message: Message) -> Result<(), StepError> {
        let checkpoint = screen::snapshot(&message, self.abilities())
            .map_err(|fault| self.on_fault(fault, message.term >= self.term()))?;
        let committed = self.raw.raft.raft_log.committed;
        if checkpoint.index() == committed
            && !self.raw.raft.raft_log.match_term(committed, checkpoint.term())
        {
            return Err(StepError::Invalid("its snapshot contradicts a committed entry"));
        }
        if message.term >= self.term() {
            self.check_replacement(header, &checkpoint)?;
        }
        // All that raft-rs takes from a snapshot that matches the log is a commit index.
        if !self.settings.applied_is_exact
            && !self.has_on_disk(message.term)
            && self.raw.raft.raft_log.match_term(checkpoint.index(), checkpoint.term())
        {
            return Ok(());
        }
        self.raw.step(message).ok();
        self.note_leadership();
        if checkpoint.index() > committed
            && self
                .raw
                .snap()
                .is_some_and(|pending| pending.get_metadata().index == checkpoint.index())
        {
            self.restore(&checkpoint);
        }
        Ok(())
    }
}

/// Entries and snapshots can queue for long on a narrow link, while heartbeats overtake them. So
/// what they say of their sender's health may be old news.
#[inline]
fn is_bulk(message: &Message) -> bool {
    !message.entries.is_empty() || message.msg_type == MessageType::MsgSnapshot
}
