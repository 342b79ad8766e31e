//! Admits or drops each envelope, and routes what is admitted.

use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::recovery::fencing;
use super::{admission, election};
use crate::message::envelope::is_bulk;
use crate::message::{Envelope, Fault, Header, Phase, Reach, Signal, validate};
use crate::node::Node;
use crate::node::event::{Event, Exclusion};
use crate::node::reads::BatchName;
use crate::node::replica::gate::Witness;
use crate::node::replica::leadership::LeadersWord;
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::types::{MemberId, Refusal, Rule, StepError};

/// What is left to do with a raft-rs message that has passed its checks.
enum Next {
    /// Step it. If it comes from the leader, note what that says.
    Step(Option<LeadersWord>),
    /// It has been dealt with, or is to go unanswered.
    Nothing,
}

impl<S: Storage> Node<S> {
    /// Takes in an envelope from a peer. An error only says why it was dropped.
    #[inline]
    pub fn step(&mut self, mut envelope: Envelope) -> Result<(), StepError> {
        // It is checked where it lies, because a message is large and is moved only once.
        let Next::Step(word) = self.open(&mut envelope)? else { return Ok(()) };
        self.replica.raft.step(envelope.message).ok();
        self.follow_leadership();
        if let Some(word) = word.filter(|_| !self.is_leader()) {
            self.replica.hear_leader(&envelope.header, word);
        }
        Ok(())
    }

    /// Drops an envelope that there is no room for, in place of [`step`](Self::step). If it holds a
    /// forwarded proposal, its proposer is told that the leader is busy.
    pub fn decline(&mut self, envelope: Envelope) {
        let Envelope { header, message, .. } = &envelope;
        let is_ours = (header.cluster, header.epoch) == (self.replica.local.cluster, self.epoch())
            && envelope.to() == self.id()
            && !self.replica.is_frozen();
        if is_ours && message.get_msg_type() == MessageType::MsgPropose {
            self.requests.proposals.decline(&mut self.replica, header, message);
            self.follow_leadership();
        }
    }

    /// Tells raft-rs that a message to `member` could not be delivered.
    pub fn report_unreachable(&mut self, member: MemberId) {
        if self.is_leader() {
            self.replica.raft.report_unreachable(member);
        }
    }

    /// Tells raft-rs whether a snapshot reached `member`. Until then it sends that member nothing.
    pub fn report_snapshot(&mut self, member: MemberId, status: SnapshotStatus) {
        if self.is_leader() {
            self.replica.raft.report_snapshot(member, status);
        }
    }

    fn open(&mut self, envelope: &mut Envelope) -> Result<Next, StepError> {
        let (to, header) = (envelope.to(), &*envelope.header);
        if header.cluster != self.replica.local.cluster
            || to != self.id()
            || header.from == to
            || header.from.0 == 0
            || self.replica.is_frozen()
        {
            return Err(self.misdelivered(header, to));
        }
        self.alarms.check_level(&mut self.replica, header)?;
        if self.replica.is_bare() && header.phase != Phase::Bare {
            self.hear_of_founding(header)?;
        }
        match envelope.signal.take() {
            None => self.open_raft(header, &mut envelope.message),
            Some(signal) => self.step_signal(header, *signal).map(|()| Next::Nothing),
        }
    }

    #[cold]
    fn misdelivered(&mut self, header: &Header, to: MemberId) -> StepError {
        if header.cluster != self.replica.local.cluster {
            self.alarms.on_other_cluster(&mut self.replica, header);
            StepError::WrongCluster { from: header.from, cluster: header.cluster }
        } else if to != self.id() {
            StepError::WrongRecipient(to)
        } else {
            self.replica.check_active().map_or_else(StepError::Refused, |()| {
                StepError::Invalid("it comes from member 0, or from this member's own id")
            })
        }
    }

    /// The fence. Rivals use the same terms, so raft-rs could not tell their entries apart.
    #[inline]
    fn check_epoch(&mut self, header: &Header) -> Result<(), StepError> {
        if header.epoch == self.epoch() && !self.replica.standing().has_left_epoch() {
            return Ok(());
        }
        self.alarms.on_other_epoch(&mut self.replica, header);
        fencing::tell_epoch(&mut self.replica, header);
        Err(StepError::Fenced(header.epoch))
    }
}

/// The layer's own messages.
impl<S: Storage> Node<S> {
    fn admit_signal(&mut self, header: &Header, signal: &Signal) -> Result<(), StepError> {
        match signal.reach() {
            Reach::ThisEpoch => {
                self.alarms.check_lineage(&mut self.replica, header)?;
                self.check_epoch(header)?;
                admission::admit_signal(&mut self.replica, header, signal)
            }
            Reach::AnyEpoch => {
                self.alarms.check_lineage(&mut self.replica, header)?;
                admission::admit_from_any_epoch(&mut self.replica, header)?;
                if header.epoch != self.epoch() || self.replica.promises().fence.is_some() {
                    fencing::tell_epoch(&mut self.replica, header);
                }
                Ok(())
            }
            Reach::AnyDisk => self.alarms.check_lineage(&mut self.replica, header),
            Reach::AnyHistory => Ok(()),
        }
    }

    #[cold]
    fn step_signal(&mut self, header: &Header, signal: Signal) -> Result<(), StepError> {
        // Even a sender that is not admitted is told why.
        if let Signal::Hello { sender: Some(sender), .. } = &signal
            && !self.registry().is_other_disk(header.from, header.disk)
            && !self.registry().has_other_founders(&header.lineage)
            && self.replica.contacts.note_address(header, sender)
        {
            self.replica.emit(Event::PeersChanged);
        }
        self.admit_signal(header, &signal)?;
        let (from, replica) = (header.from, &mut self.replica);
        let Requests { proposals, reads, changes } = &mut self.requests;
        match signal {
            Signal::Hello { nonce, sealed_for, .. } => {
                replica.on_hello(from, nonce, sealed_for);
                // A survivor says hello on installing, and its vote may be the one that the source lacked.
                if election::awaits_first_leader(replica) {
                    self.campaign().ok();
                }
            }
            Signal::Greeting { nonce, gated, voucher, relays, last_term, last_index } => {
                let word = voucher.into_iter().chain(relays).collect();
                let is_up_to_date = (last_term, last_index) >= replica.raft.position();
                let witness = Witness { id: from, word, is_cleared: !gated, is_up_to_date };
                replica.on_greeting(header, nonce, witness)
            }
            Signal::Dropped { ticket, refusal } => proposals.on_dropped(replica, ticket, refusal),
            Signal::Read { nonce } => {
                if replica.is_leader() {
                    reads.get_or_insert_default().on_read(replica, from, BatchName::Nonce(nonce))
                }
            }
            Signal::ReadAt { nonce, index } => {
                reads.iter_mut().for_each(|reads| reads.on_read_at(replica, nonce, index))
            }
            Signal::Propose { term, op } => changes.on_propose(replica, from, term, op)?,
            Signal::Rejected { request, refusal } => {
                changes.resolve(replica, request, Err(refusal))
            }
            Signal::Alarm { alarm } => self.alarms.on_alarm(replica, from, alarm)?,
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
    #[inline]
    fn open_raft(&mut self, header: &Header, message: &mut Message) -> Result<Next, StepError> {
        use MessageType::*;
        self.alarms.check_lineage(&mut self.replica, header)?;
        self.check_epoch(header)
            .or_else(|error| if Rule::EpochFence.holds() { Err(error) } else { Ok(()) })?;
        let replica = &mut self.replica;
        admission::admit(replica, header)?;
        let kind = message.get_msg_type();
        // A namesake's acknowledgements must not be booked to the id's new owner.
        if replica.may_be_namesake(header) && replica.is_leader() && kind != MsgPropose {
            return Ok(Next::Nothing);
        }
        let is_answer = message.term == replica.term()
            && matches!(kind, MsgAppendResponse | MsgHeartbeatResponse | MsgRequestVoteResponse);
        let contact = replica.contacts.hear_without_vitals(header, replica.now);
        if !is_bulk(message) {
            contact.vitals = header.vitals;
        }
        if is_answer {
            contact.answered = replica.now;
        }
        // A proposal is answered even so, with a refusal.
        if kind != MsgPropose {
            replica.check_active()?;
        }
        if let Err(fault) = validate::message(message, header, replica.local.line) {
            return Err(self.on_fault(fault, header, message.term));
        }
        self.route_raft(header, message)
    }

    #[inline]
    fn route_raft(&mut self, header: &Header, message: &mut Message) -> Result<Next, StepError> {
        use MessageType::*;
        let Self { replica, alarms, .. } = self;
        let is_this_term = message.term == replica.term();
        let is_heeded = match message.get_msg_type() {
            MsgAppend => return self.open_append(header, message),
            MsgHeartbeat => return self.open_heartbeat(header, message),
            MsgSnapshot if replica.is_bare() => {
                self.step_bare_snapshot(std::mem::take(message)).map(|()| false)?
            }
            MsgSnapshot => self.step_snapshot(header, std::mem::take(message)).map(|()| false)?,
            MsgAppendResponse
                if is_this_term
                    && message.index > replica.raft.last_index()
                    && replica.is_leader() =>
            {
                // It has committed more than this leader holds, so the leader's disk went back.
                alarms.shun(replica, header)?;
                return Err(StepError::Invalid("it acknowledges an entry that was never sent"));
            }
            MsgHeartbeatResponse if is_this_term => {
                if let Some(contact) = replica.contacts.get_mut(header.from) {
                    contact.priority = message.priority;
                }
                if let Some(reads) = &mut self.requests.reads {
                    reads.on_heartbeat_response(replica, message);
                }
                true
            }
            MsgAppendResponse | MsgHeartbeatResponse => true,
            MsgRequestVoteResponse | MsgRequestPreVoteResponse => {
                replica.drop_early_hint(message);
                true
            }
            MsgPropose => {
                self.requests.proposals.on_forwarded(replica, header, std::mem::take(message));
                self.follow_leadership();
                false
            }
            MsgRequestPreVote => {
                replica.drop_early_hint(message);
                self.elections.on_pre_vote(replica, message)
            }
            MsgRequestVote => {
                replica.drop_early_hint(message);
                self.elections.on_vote(replica, message)
            }
            // Any other member would pass it on with its term set, and raft-rs panics on that.
            MsgTransferLeader => replica.is_leader() && is_this_term,
            MsgTimeoutNow => {
                self.apply_registry();
                election::check_may_campaign(&self.replica).is_ok()
            }
            // `validate` lets no other kind through, so one that raft-rs adds is dropped there.
            _ => false,
        };
        Ok(if is_heeded { Next::Step(None) } else { Next::Nothing })
    }

    #[inline]
    fn open_append(&mut self, header: &Header, append: &Message) -> Result<Next, StepError> {
        let Self { replica, alarms, .. } = self;
        // raft-rs answers a deposed leader with the present term, and reads nothing of its message.
        if append.term < replica.term() {
            return Ok(Next::Step(None));
        }
        alarms.check_sole_leader(replica, header, append.term)?;
        if append.index <= replica.timeline.index() {
            alarms.check_against_committed(replica, header, append)?;
        }
        if replica.is_early_commit(append.term, append.commit) {
            return Ok(Next::Nothing);
        }
        let is_bulk = is_bulk(append);
        Ok(Next::Step(Some(LeadersWord { commit: append.commit, is_unheard: None, is_bulk })))
    }

    #[inline]
    fn open_heartbeat(&mut self, header: &Header, beat: &Message) -> Result<Next, StepError> {
        let Self { replica, alarms, .. } = self;
        if beat.term < replica.term() {
            return Ok(Next::Step(None));
        }
        alarms.check_sole_leader(replica, header, beat.term)?;
        alarms.check_against_committed(replica, header, beat)?;
        if replica.has_lost_acknowledged(beat) {
            self.recovering().exclude(Exclusion::DiskLost);
            return Err(Refusal::DiskLost { member: self.id() }.into());
        }
        Ok(Next::Step(Some(LeadersWord {
            commit: beat.index,
            is_unheard: Some(beat.reject),
            is_bulk: false,
        })))
    }

    #[cold]
    fn step_snapshot(&mut self, header: &Header, message: Message) -> Result<(), StepError> {
        self.alarms.check_sole_leader(&mut self.replica, header, message.term)?;
        let checkpoint = validate::snapshot(&message, self.replica.local.line)
            .map_err(|fault| self.on_fault(fault, header, message.term))?;
        let replica = &mut self.replica;
        let (index, committed) = (checkpoint.index(), replica.raft.committed());
        let matches_log = replica.raft.has_entry(index, checkpoint.term());
        if index == committed && !matches_log {
            return Err(StepError::Invalid("its snapshot contradicts a committed entry"));
        }
        if message.term >= replica.term() {
            self.alarms.check_replacement(replica, header, &checkpoint)?;
        }
        // All that raft-rs takes from a snapshot that matches the log is a commit index.
        if matches_log && replica.is_early_commit(message.term, index) {
            return Ok(());
        }
        replica.raft.step(message).ok();
        self.follow_leadership();
        if index > committed && self.replica.raft.new_snapshot() == Some(index) {
            self.restore(&checkpoint);
        }
        Ok(())
    }

    /// A member that went on answering heartbeats would pass for healthy, and could hold up every
    /// commit. A delayed message, from an earlier leader or with entries that it has, stops nobody.
    #[cold]
    fn on_fault(&mut self, fault: Fault, header: &Header, term: u64) -> StepError {
        match fault {
            Fault::Dropped(error) => {
                if let StepError::Refused(Refusal::LineInactive { line }) = error
                    && term >= self.term()
                {
                    self.recovering().on_data_of_newer_line(header, line);
                }
                error
            }
            Fault::Unreadable(index, error) => {
                if term >= self.term()
                    && index > self.replica.raft.committed()
                    && Rule::Unreadable.holds()
                {
                    self.recovering().exclude(Exclusion::Unreadable(error));
                }
                Refusal::Unreadable.into()
            }
        }
    }
}
