//! Admits or drops each envelope, and routes what is admitted.

use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::admission::leaders::{self, Next};
use super::recovery::fencing;
use crate::message::{BeatAnswer, Envelope, Fault, Header, Phase, Reach, Signal, validate};
use crate::node::event::{Event, Exclusion};
use crate::node::parts::Act;
use crate::node::reads::BatchName;
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::node::{Node, admission, election, greetings};
use crate::types::{MemberId, Refusal, Rule, StepError};

impl<S: Storage> Node<S> {
    /// Takes in an envelope from a peer. An error only says why it was dropped.
    #[inline]
    pub fn step(&mut self, mut envelope: Envelope) -> Result<(), StepError> {
        // It is checked where it lies, because a message is large and is moved only once.
        let word = match self.open(&mut envelope)? {
            Next::Step(word) => word,
            Next::Nothing => return Ok(()),
            Next::DiskLost => {
                self.recovering().exclude(Exclusion::DiskLost);
                return Err(Refusal::DiskLost { member: self.id() }.into());
            }
        };
        if self.parts.raft.is_stray_answer(&envelope.message) {
            return Ok(());
        }
        self.parts.raft.step_checked(envelope.message).ok();
        self.follow_leadership();
        if let Some(word) = word.filter(|_| !self.is_leader()) {
            self.parts.leadership.hear(&envelope.header, word, self.parts.clock.now());
        }
        Ok(())
    }

    /// Drops an envelope that there is no room for, in place of [`step`](Self::step). If it holds a
    /// forwarded proposal, its proposer is told that the leader is busy.
    pub fn decline(&mut self, envelope: Envelope) {
        let Envelope { header, message, .. } = &envelope;
        let is_ours = (header.cluster, header.epoch) == (self.parts.local.cluster, self.epoch())
            && envelope.to() == self.id()
            && self.parts.may(Act::Listen).is_ok();
        if is_ours && message.get_msg_type() == MessageType::MsgPropose {
            self.requests.proposals.decline(&mut self.parts, header, message);
            self.follow_leadership();
        }
    }

    /// Tells raft-rs that a message to `member` could not be delivered.
    pub fn report_unreachable(&mut self, member: MemberId) {
        if self.is_leader() {
            self.parts.raft.report_unreachable(member);
        }
    }

    /// Tells raft-rs whether a snapshot reached `member`. Until then it sends that member nothing.
    pub fn report_snapshot(&mut self, member: MemberId, status: SnapshotStatus) {
        if self.is_leader() {
            self.parts.raft.report_snapshot(member, status);
        }
    }

    #[inline]
    fn open(&mut self, envelope: &mut Envelope) -> Result<Next, StepError> {
        let (to, Envelope { header, message, signal }) = (envelope.to(), envelope);
        if to != self.id() || self.parts.may(Act::Listen).is_err() {
            return Err(self.misdelivered(header, to));
        }
        if let Some(signal) = signal.take() {
            return self.step_signal(header, signal).map(|()| Next::Nothing);
        }
        let is_known = self.parts.is_in_step(header) && self.alarms.shuns_nobody();
        if !is_known && !self.admit_raft(header, message.get_msg_type())? {
            return Ok(Next::Nothing);
        }
        self.open_raft(header, message)
    }

    /// The first checks on any sender.
    fn check_sender(&mut self, header: &Header) -> Result<(), StepError> {
        let me = self.id();
        if header.cluster != self.parts.local.cluster || header.from == me || header.from.0 == 0 {
            return Err(self.misdelivered(header, me));
        }
        self.alarms.check_level(&mut self.parts, header)?;
        if self.parts.local.is_bare() && header.phase != Phase::Bare {
            self.hear_of_founding(header)?;
        }
        Ok(())
    }

    #[cold]
    fn misdelivered(&mut self, header: &Header, to: MemberId) -> StepError {
        if header.cluster != self.parts.local.cluster {
            self.alarms.on_other_cluster(&mut self.parts, header);
            StepError::WrongCluster { from: header.from, cluster: header.cluster }
        } else if to != self.id() {
            StepError::WrongRecipient(to)
        } else {
            self.parts.may(Act::Replicate).map_or_else(StepError::Refused, |()| {
                StepError::Invalid("it comes from member 0, or from this member's own id")
            })
        }
    }

    /// The fence. Rivals use the same terms, so raft-rs could not tell their entries apart.
    #[inline]
    fn check_epoch(&mut self, header: &Header) -> Result<(), StepError> {
        if header.epoch == self.epoch() && !self.parts.local.standing().has_left_epoch() {
            return Ok(());
        }
        self.alarms.on_other_epoch(&mut self.parts, header);
        fencing::tell_epoch(&mut self.parts, header);
        Err(StepError::Fenced(header.epoch))
    }
}

/// The layer's own messages.
impl<S: Storage> Node<S> {
    fn admit_signal(&mut self, header: &Header, signal: &Signal) -> Result<(), StepError> {
        match signal.reach() {
            Reach::ThisEpoch => {
                self.alarms.check_lineage(&mut self.parts, header)?;
                self.check_epoch(header)?;
                admission::admit_signal(&mut self.parts, header, signal)
            }
            Reach::AnyEpoch => {
                self.alarms.check_lineage(&mut self.parts, header)?;
                admission::admit_from_any_epoch(&mut self.parts, header)?;
                if header.epoch != self.epoch() || self.parts.promises().fence.is_some() {
                    fencing::tell_epoch(&mut self.parts, header);
                }
                Ok(())
            }
            Reach::AnyDisk => self.alarms.check_lineage(&mut self.parts, header),
            Reach::AnyHistory => Ok(()),
        }
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "unboxing it would weigh on the path of every message")]
    fn step_signal(&mut self, header: &Header, signal: Box<Signal>) -> Result<(), StepError> {
        let signal = *signal;
        self.check_sender(header)?;
        // Even a sender that is not admitted is told why.
        if let Signal::Hello { sender: Some(sender), .. } = &signal
            && !self.registry().is_other_disk(header.from, header.disk)
            && !self.registry().has_other_founders(&header.lineage)
            && self.parts.contacts.note_address(header, sender)
        {
            self.parts.emit(Event::PeersChanged);
        }
        self.admit_signal(header, &signal)?;
        let (from, parts) = (header.from, &mut self.parts);
        let Requests { proposals, reads, changes, .. } = &mut self.requests;
        match signal {
            Signal::Hello { nonce, sealed_for, .. } => {
                greetings::on_hello(parts, from, nonce, sealed_for);
                // A survivor says hello on installing, and its vote may be the one that the source lacked.
                if election::awaits_first_leader(parts) {
                    self.campaign().ok();
                }
            }
            Signal::Greeting { nonce, gated, voucher, relays, last_term, last_index } => {
                let word = voucher.into_iter().chain(relays).collect();
                greetings::on_greeting(
                    parts,
                    header,
                    nonce,
                    (word, !gated),
                    (last_term, last_index),
                )
            }
            Signal::Dropped { ticket, refusal } => proposals.on_dropped(parts, ticket, refusal),
            Signal::Read { nonce } => {
                if parts.is_leader() {
                    reads.get_or_insert_default().on_read(parts, from, BatchName::Nonce(nonce))
                }
            }
            Signal::ReadAt { nonce, index } => {
                reads.iter_mut().for_each(|reads| reads.on_read_at(parts, nonce, index))
            }
            Signal::Propose { term, op } => changes.on_propose(parts, from, term, op)?,
            Signal::Rejected { request, refusal } => changes.resolve(parts, request, Err(refusal)),
            Signal::Alarm { alarm } => self.alarms.on_alarm(parts, from, alarm)?,
            Signal::TurnedAway { disk, line, refusal } => {
                self.recovering().on_turned_away(disk, line, refusal)
            }
            Signal::State { report, .. } | Signal::Report { report, .. } if report.id() != from => {
                return Err(StepError::Invalid("it reports on another member"));
            }
            Signal::Probe { nonce } => self.recovering().on_probe(from, nonce),
            Signal::State { nonce, report } => self.recovering().on_state(nonce, *report),
            Signal::Seal { signed } => self.recovering().on_seal(header, signed),
            Signal::Report { epoch, report } => self.recovering().on_report(epoch, *report),
            Signal::SealRefused { epoch, refusal } => {
                self.recovering().on_seal_refused(from, epoch, refusal)
            }
            Signal::Abort { epoch } => self.recovering().on_abort(header, epoch),
            Signal::Record { record, live } => self.recovering().on_record(header, record, live)?,
        }
        Ok(())
    }
}

/// raft-rs's messages.
impl<S: Storage> Node<S> {
    /// False if the message is to go unanswered.
    #[cold]
    fn admit_raft(&mut self, header: &Header, kind: MessageType) -> Result<bool, StepError> {
        self.check_sender(header)?;
        self.alarms.check_lineage(&mut self.parts, header)?;
        self.check_epoch(header)
            .or_else(|error| if Rule::EpochFence.holds() { Err(error) } else { Ok(()) })?;
        admission::admit(&mut self.parts, header)?;
        self.parts.note_admitted(header);
        Ok(kind == MessageType::MsgPropose || !admission::may_be_namesake(&self.parts, header))
    }

    #[inline]
    fn open_raft(&mut self, header: &Header, message: &mut Message) -> Result<Next, StepError> {
        use MessageType::*;
        let (parts, kind) = (&mut self.parts, message.get_msg_type());
        let is_answer = message.term == parts.raft.term()
            && matches!(kind, MsgAppendResponse | MsgHeartbeatResponse | MsgRequestVoteResponse);
        parts.contacts.hear_raft(header, message, is_answer, parts.clock.now());
        // A proposal is answered even so, with a refusal.
        if kind != MsgPropose {
            parts.may(Act::Replicate)?;
        }
        if let Err(fault) = validate::message(message, header, parts.local.line) {
            return Err(self.on_fault(fault, header, message));
        }
        self.route_raft(header, message)
    }

    #[inline]
    fn route_raft(&mut self, header: &Header, message: &mut Message) -> Result<Next, StepError> {
        use MessageType::*;
        if message.request_snapshot != 0 && !self.heeds_snapshot_request(message) {
            return Ok(Next::Nothing);
        }
        let Self { parts, alarms, .. } = self;
        let is_this_term = message.term == parts.raft.term();
        let is_heeded = match message.get_msg_type() {
            MsgAppend => return leaders::check_append(parts, alarms, header, message),
            MsgHeartbeat => return leaders::check_heartbeat(parts, alarms, header, message),
            MsgSnapshot if parts.local.is_bare() => {
                self.step_bare_snapshot(std::mem::take(message)).map(|()| false)?
            }
            MsgSnapshot => self.step_snapshot(header, std::mem::take(message)).map(|()| false)?,
            MsgAppendResponse => {
                return leaders::check_acknowledgement(parts, alarms, header, message);
            }
            MsgHeartbeatResponse if is_this_term => {
                parts.contacts.note_priority(header.from, BeatAnswer::read(message).priority);
                if let Some(reads) = &mut self.requests.reads {
                    reads.on_heartbeat_response(parts, message);
                }
                true
            }
            MsgHeartbeatResponse => true,
            MsgRequestVoteResponse | MsgRequestPreVoteResponse => {
                leaders::drop_early_hint(parts, message);
                true
            }
            MsgPropose => {
                self.requests.proposals.on_forwarded(parts, header, std::mem::take(message));
                self.follow_leadership();
                false
            }
            MsgRequestPreVote => {
                leaders::drop_early_hint(parts, message);
                self.elections.on_pre_vote(parts, message)
            }
            MsgRequestVote => {
                leaders::drop_early_hint(parts, message);
                self.elections.on_vote(parts, message)
            }
            // Any other member would pass it on with its term set, and raft-rs panics on that.
            MsgTransferLeader => parts.is_leader() && is_this_term,
            MsgTimeoutNow => {
                self.apply_registry();
                self.parts.may(Act::Campaign).is_ok()
            }
            // `validate` lets no other kind through, so one that raft-rs adds is dropped there.
            _ => false,
        };
        Ok(if is_heeded { Next::Step(None) } else { Next::Nothing })
    }

    #[cold]
    fn step_snapshot(&mut self, header: &Header, message: Message) -> Result<(), StepError> {
        self.alarms.check_sole_leader(&mut self.parts, header, message.term)?;
        let checkpoint = validate::snapshot(&message, self.parts.local.line)
            .map_err(|fault| self.on_fault(fault, header, &message))?;
        let Self { parts, alarms, .. } = self;
        if !leaders::check_snapshot(parts, alarms, header, message.term, &checkpoint)? {
            return Ok(());
        }
        if self.take_snapshot(message) {
            self.restore(&checkpoint);
        }
        Ok(())
    }

    /// A member that went on answering heartbeats would pass for healthy, and could hold up every
    /// commit. A delayed message, from an earlier leader or with entries that it has, stops nobody.
    #[cold]
    fn on_fault(&mut self, fault: Fault, header: &Header, message: &Message) -> StepError {
        let term = message.term;
        match fault {
            Fault::Dropped(error) => {
                if let StepError::Refused(Refusal::LineInactive { line }) = error
                    && term >= self.term()
                {
                    self.recovering().on_data_of_newer_line(header, message.get_msg_type(), line);
                }
                error
            }
            Fault::Unreadable(index, error) => {
                if term >= self.term()
                    && index > self.parts.raft.committed()
                    && Rule::Unreadable.holds()
                {
                    self.recovering().exclude(Exclusion::Unreadable(error));
                }
                Refusal::Unreadable.into()
            }
        }
    }
}
