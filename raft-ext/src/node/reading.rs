//! Carries reads to the leader, and the leader's rounds to its followers.

use bytes::Bytes;
use raft::ReadState;
use raft::eraftpb::{Message, MessageType};

use super::Node;
use crate::contacts::{Contact, Tick};
use crate::envelope::Signal;
use crate::mutants::Rule;
use crate::{CommitRule, Event, MemberId, Refusal, Storage};

/// Election time-outs after which a read fails. That leaves room for one change of leader.
const PATIENCE: u64 = 3;

impl<S: Storage> Node<S> {
    /// Starts a linearizable read. It ends with a read state that carries `context`, or with
    /// [`Event::ReadFailed`]. Contexts may repeat.
    pub fn read_index(&mut self, context: Vec<u8>) -> Result<(), Refusal> {
        self.availability()?;
        self.chores_due = true;
        self.reading.get_or_insert_default().0.add(context)
    }

    pub(super) fn serve_reads(&mut self) {
        let (me, leader, term, now) = (self.id(), self.leader(), self.term(), self.clock.now);
        let (retry, cutoff) =
            (self.retry_ticks(), now.saturating_sub(PATIENCE * self.election_ticks()));
        let Some((reads, rounds)) = self.reading.as_deref_mut() else { return };
        rounds.expire(cutoff);
        let expired = reads.expire(cutoff);
        reads.close_batch(self.nonces.draw(), now);
        if let Some(leader) = leader {
            for nonce in reads.due(term, now, retry) {
                if leader == me {
                    self.on_read(me, nonce)
                } else {
                    self.send(leader, Signal::Read { nonce })
                }
            }
        }
        self.fail_reads(expired);
        self.begin_round();
    }

    /// A leader's commit index is the cluster's only once it has committed in its own term.
    fn begin_round(&mut self) {
        let (is_current, commit) = (
            self.is_leader() && self.registry().term() == self.term(),
            self.raw.raft.raft_log.committed,
        );
        if is_current && self.reading.as_mut().is_some_and(|reading| reading.1.begin(commit)) {
            self.raw.ping();
            self.stamp_heartbeats();
            self.confirm_reads();
        }
    }

    /// Fills in fields that raft-rs leaves empty in a heartbeat: the round of reads, the leader's
    /// own commit index, the term at the commit index that it sends, and whether answers are missing.
    pub(super) fn stamp_heartbeats(&mut self) {
        let round = self.reading.as_ref().and_then(|reading| reading.1.open());
        let context =
            round.map(|round| Bytes::copy_from_slice(&round.to_be_bytes())).unwrap_or_default();
        // Twice the time after which the leader stops counting on a member, so that one which has
        // just come back is seldom told so before its first answer arrives.
        let (now, patience) = (self.clock.now, 2 * self.election_ticks());
        let is_unheard =
            |contact: &Contact| now - contact.answered.max(self.leadership.since) > patience;
        let unheard = |to| {
            self.contacts
                .get(MemberId(to))
                .map_or(now - self.leadership.since > patience, is_unheard)
        };
        let (raft, ledger) = (&mut self.raw.raft, &self.ledger);
        let (term, commit) = (raft.term, raft.raft_log.committed);
        for beat in raft
            .msgs
            .iter_mut()
            .filter(|message| message.msg_type == MessageType::MsgHeartbeat && message.term == term)
        {
            let known_term =
                ledger.registry().term_at(beat.commit).filter(|_| beat.commit <= ledger.index());
            (beat.index, beat.log_term, beat.context) =
                (commit, known_term.unwrap_or(0), context.clone());
            beat.reject = unheard(beat.to);
        }
    }

    pub(super) fn on_read(&mut self, reader: MemberId, nonce: u64) {
        if self.is_leader() {
            self.reading.get_or_insert_default().1.ask(reader, nonce, self.clock.now);
            self.chores_due = true;
        }
    }

    /// Takes an answer, in this term, to a heartbeat.
    #[inline]
    pub(super) fn on_heartbeat_response(&mut self, from: MemberId, response: &Message) {
        let Some(contact) = self.contacts.get_mut(from) else { return };
        contact.priority = response.priority;
        let Ok(round) = response.context[..].try_into().map(u64::from_be_bytes) else { return };
        if Some(round) <= self.reading.as_ref().and_then(|reading| reading.1.open()) {
            contact.read_round = contact.read_round.max(round);
            self.confirm_reads();
        }
    }

    /// Those who confirm a read must be able to commit. A mere majority could all be in a zone
    /// that a lossless emergency has already left behind.
    fn confirm_reads(&mut self) {
        let me = self.id();
        loop {
            let (layout, contacts) = (&self.ledger.registry().layout, &self.contacts);
            let rule =
                if Rule::CrossZoneReads.holds() { layout.rule } else { CommitRule::Majority };
            let has_seen = |id, round| {
                id == me || contacts.get(id).is_some_and(|contact| contact.read_round >= round)
            };
            let is_confirmed = |round| layout.satisfies(rule, |voter| has_seen(voter.id, round));
            match self.reading.as_mut().and_then(|reading| reading.1.next_confirmed(is_confirmed)) {
                Some(query) if query.reader == me => self.on_read_at(query.nonce, query.index),
                Some(query) => self
                    .send(query.reader, Signal::ReadAt { nonce: query.nonce, index: query.index }),
                None => return,
            }
        }
    }

    pub(super) fn on_read_at(&mut self, nonce: u64, index: u64) {
        let contexts =
            self.reading.as_mut().map(|reading| reading.0.answer(nonce)).unwrap_or_default();
        if !contexts.is_empty() {
            self.outbox()
                .read_states
                .extend(contexts.into_iter().map(|request_ctx| ReadState { index, request_ctx }));
        }
    }

    /// Fails every read that has not been handed out, confirmed or not.
    pub(super) fn abandon_reads(&mut self) {
        let confirmed = self
            .outbox
            .as_mut()
            .map(|outbox| std::mem::take(&mut outbox.read_states))
            .unwrap_or_default();
        let waiting = self.reading.as_mut().map(|reading| reading.0.abandon()).unwrap_or_default();
        self.fail_reads(confirmed.into_iter().map(|state| state.request_ctx).chain(waiting));
    }

    pub(super) fn abandon_rounds(&mut self) {
        if let Some(reading) = &mut self.reading {
            reading.1.expire(Tick::MAX);
        }
    }

    fn fail_reads(&mut self, contexts: impl IntoIterator<Item = Vec<u8>>) {
        for context in contexts {
            let refusal = self.availability().err().unwrap_or(Refusal::Unconfirmed);
            self.emit(Event::ReadFailed { context, refusal });
        }
    }
}
