//! Admits or drops each envelope, and routes what is admitted.

use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::envelope::{Header, Signal, Standing};
use crate::ids::DiskId;
use crate::mutants::Rule;
use crate::{
    Binary, Envelope, Event, Exclusion, MemberId, Refusal, ReleaseLine, StepError, Storage, screen,
};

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
        let standing = envelope.header.standing;
        // raft-rs's only errors are for a dropped proposal and an answer from a former member.
        self.raw.step(envelope.message).ok();
        self.note_leadership();
        if let Some(commit) = leaders_commit
            && !self.is_leader()
        {
            let known = &mut self.leadership;
            (known.heard, known.standing) = (self.clock.now, standing);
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
        if header.epoch == self.epoch() && self.local.fence.is_none() {
            return Ok(());
        }
        self.fenced_messages += 1;
        self.tell_epoch(header);
        Err(StepError::Fenced(header.epoch))
    }

    /// Checks the sender's disk, membership and version.
    #[inline]
    fn admit(&mut self, header: &Header) -> Result<(), StepError> {
        let registry = self.registry();
        let same_disk =
            registry.member(header.from).is_some_and(|member| member.disk == Some(header.disk));
        if same_disk && registry.cluster_version() == Some(header.line) {
            return Ok(());
        }
        let Err(refusal) = self.judge(header) else { return Ok(()) };
        // Only a leader can tell a stale binary from one that has just joined in a downgrade.
        let is_sure = !matches!(refusal, Refusal::Skew { .. })
            || self.is_leader()
            || same_disk
            || registry.layout.has_voter(header.from);
        if is_sure && header.epoch == self.epoch() && self.contacts.may_tell(header, self.clock.now)
        {
            self.send(
                header.from,
                Signal::TurnedAway {
                    disk: header.disk,
                    line: header.line,
                    refusal: refusal.clone(),
                },
            );
        }
        Err(refusal.into())
    }

    fn judge(&self, header: &Header) -> Result<(), Refusal> {
        let (registry, member) = (self.registry(), header.from);
        if registry.is_other_disk(member, header.disk) {
            return Err(Refusal::DiskLost { member });
        }
        if !self.is_established() {
            return Ok(());
        }
        if registry.member(member).is_none() && registry.has_let_go(member) {
            // It is heard until it has reported what it lost.
            let reports = header.standing == Standing::Fenced && registry.awaits(member);
            return if reports { Ok(()) } else { Err(Refusal::Retired { member }) };
        }
        // A member that is replaying the log has a cluster version of the past, and cannot judge.
        let is_current =
            registry.versions.confirmed && header.version_at <= registry.versions.changed_at;
        if is_current && !registry.admits(member, header.line, header.follows) {
            return Err(registry.skew(member, &Binary::of_lines(header.line, header.follows)));
        }
        Ok(())
    }

    fn on_turned_away(&mut self, disk: DiskId, line: ReleaseLine, refusal: Refusal) {
        if (disk, line) != (self.local.disk, self.local.line) || self.local.seal().is_some() {
            return;
        }
        let refusal = match refusal {
            Refusal::Skew { member, allowed, .. } => {
                Refusal::Skew { member, version: self.settings.binary.clone(), allowed }
            }
            refusal => refusal,
        };
        self.accept_refusal(refusal);
    }

    /// Acts on the cluster's refusal of this member.
    pub(super) fn accept_refusal(&mut self, refusal: Refusal) {
        // A removed member stays up only so that its quarantine can be exported.
        let is_done = matches!(refusal, Refusal::Retired { .. }) && self.local.lost.is_empty();
        if self.local.is_returning() && !is_done {
            if self.trouble().rejoin_refusal.replace(refusal.clone()).as_ref() != Some(&refusal) {
                self.emit(Event::RejoinRefused { refusal });
            }
            return;
        }
        match refusal {
            Refusal::DiskLost { .. } => self.exclude(Exclusion::DiskLost),
            Refusal::Retired { .. } => self.exclude(Exclusion::Removed),
            Refusal::Skew { .. } => self.exclude(Exclusion::Version(refusal)),
            _ => {}
        }
    }

    #[cold]
    fn step_signal(&mut self, header: &Header, signal: Signal) -> Result<(), StepError> {
        self.check_epoch(header)?;
        match (self.admit(header), &signal) {
            // The gate asks only whether this zone was given up, which any binary can tell.
            (
                Err(StepError::Refused(Refusal::Skew { .. })),
                Signal::Hello { .. } | Signal::Greeting { .. },
            ) => {}
            (admitted, _) => {
                admitted?;
                self.contacts.hear(header, self.clock.now);
            }
        }
        match signal {
            Signal::Hello { nonce } => self.on_hello(header.from, nonce),
            Signal::Greeting { nonce, gated, last_term, last_index } => {
                self.on_greeting(header, nonce, gated, (last_term, last_index))
            }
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
            Signal::Seal { signed } => self.on_seal(header.from, signed),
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
        let (kind, is_current, now) =
            (message.msg_type, message.term >= self.term(), self.clock.now);
        let answers = message.term == self.term()
            && matches!(kind, MsgAppendResponse | MsgHeartbeatResponse | MsgRequestVoteResponse);
        let contact = self.contacts.hear(header, now);
        if answers {
            contact.answered = now;
        }
        self.halt()?;
        screen::message(message, header, self.local.line)?;
        match kind {
            MsgAppendResponse
                if answers
                    && message.index > self.raw.raft.raft_log.last_index()
                    && self.is_leader() =>
            {
                return Err(StepError::Invalid("it acknowledges an entry that was never sent"));
            }
            MsgHeartbeat if is_current => self.check_own_log(message)?,
            MsgHeartbeatResponse if answers => {
                self.on_heartbeat_response(header.from, &message.context)
            }
            MsgPropose if self.is_leader() => self.void_inactive(message),
            MsgRequestVote | MsgRequestPreVote if self.gate.is_some() => return Ok(None),
            MsgTransferLeader if !self.is_leader() || message.term != self.term() => {
                return Ok(None);
            }
            MsgTimeoutNow if !self.may_take_over() => return Ok(None),
            MsgSnapshot => return self.step_snapshot(std::mem::take(message)).map(|()| None),
            _ => {}
        }
        let commit = if kind == MsgHeartbeat { message.index } else { message.commit };
        let is_leaders = is_current && matches!(kind, MsgAppend | MsgHeartbeat);
        Ok(Some(ForRaft { leaders_commit: is_leaders.then_some(commit) }))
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
    fn step_snapshot(&mut self, message: Message) -> Result<(), StepError> {
        let checkpoint = screen::snapshot(&message, self.local.line)?;
        let committed = self.raw.raft.raft_log.committed;
        if checkpoint.index() == committed
            && !self.raw.raft.raft_log.match_term(committed, checkpoint.term())
        {
            return Err(StepError::Invalid("its snapshot contradicts a committed entry"));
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
