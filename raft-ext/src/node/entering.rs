//! Moving to a new epoch, as a survivor or as a fenced member that returns.
//!
//! It is one atomic write: the rewind, the new term, the local record and, on the source, the
//! epoch's entry. A crash leaves the member wholly in the old epoch or wholly in the new. Once the
//! write is durable, raft-rs starts afresh on the storage.

use std::sync::Arc;

use raft::RawNode;
use raft::eraftpb::{Entry, HardState};

use super::{Leadership, Node};
use crate::control::{Control, Op};
use crate::emergency::Record;
use crate::emergency::departure::Departure;
use crate::emergency::promises::Returning;
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::log::Log;
use crate::mutants::Rule;
use crate::{Event, Registry, Rewind, Storage, Write, wire};

pub(super) enum Entering {
    /// It waits for raft-rs to finish with the log.
    Due { record: Arc<Record>, departure: Departure },
    /// The `Ready` of this number holds the write. The events follow when that is durable.
    Written { number: u64, events: Vec<Event>, is_source: bool },
    /// A crash came between that write and the end of a start-over, which is to be ordered again.
    Interrupted,
}

impl<S: Storage> Node<S> {
    /// The member is sealed or fenced, so its log and commit index stay as they are now.
    pub(super) fn begin_entering(&mut self, record: Arc<Record>) {
        if self.is_bound_for(&record) {
            let departure =
                Departure::new(&self.report(), self.term(), &record, self.maybe_applied);
            self.trouble().entering = Some(Entering::Due { record, departure });
        }
    }

    /// The state machine may still hold the history that this member has left. Nothing has been
    /// stored since the write that dropped the log, so dropping it again loses nothing.
    pub(super) fn start_over_again(&mut self) {
        if Rule::RepeatStartOver.holds() {
            self.trouble().entering = Some(Entering::Interrupted);
        } else {
            self.end_start_over();
        }
    }

    /// The record says so in the next write, and so before any entry of the new history is stored.
    fn end_start_over(&mut self) {
        self.durability.record_due |= std::mem::take(&mut self.local.starting_over);
    }

    /// A fenced member keeps its log while any open plan counts on it.
    fn is_bound_for(&self, record: &Record) -> bool {
        let next = self.local.seal().or(self.local.fence.as_ref().map(|fence| fence.plan()));
        next.is_some_and(|plan| plan.epoch() == record.epoch()) && self.exclusion().is_none()
    }

    /// Whether the storage is being rewritten, so that raft-rs must not look at it.
    #[inline]
    pub(super) fn is_rewriting(&self) -> bool {
        matches!(self.entering(), Some(Entering::Written { .. } | Entering::Interrupted))
    }

    #[inline]
    fn entering(&self) -> Option<&Entering> {
        self.trouble.as_ref()?.entering.as_ref()
    }

    #[inline]
    pub(super) fn may_enter(&self) -> bool {
        let (record, departure) = match self.entering() {
            Some(Entering::Due { record, departure }) => (record, departure),
            Some(Entering::Interrupted) => return true,
            Some(Entering::Written { .. }) | None => return false,
        };
        // A state machine that starts over must not be left holding entries of the old history.
        let is_drained = !departure.starts_over() || self.applied == self.handed;
        self.is_bound_for(record)
            && self.durability.is_log_durable()
            && !self.raw.has_ready()
            && is_drained
    }

    /// The number of the `Ready` to hand out in place of raft-rs's, if any.
    #[cold]
    pub(super) fn entering_ready(&mut self) -> Option<u64> {
        let may_enter = self.may_enter();
        if self.is_rewriting() && !may_enter {
            return Some(self.durability.issue(false, false, None));
        }
        match self.trouble().entering.take_if(|_| may_enter)? {
            Entering::Due { record, departure } => Some(self.enter(record, departure)),
            Entering::Interrupted => Some(self.repeat_start_over()),
            Entering::Written { .. } => None,
        }
    }

    fn repeat_start_over(&mut self) -> u64 {
        let rewind = Some(Rewind { keep: None, quarantine: None });
        let hard_state = Some(self.raw.raft.hard_state());
        let number = self.durability.issue(true, false, hard_state.as_ref());
        self.outbox().write = Write { rewind, hard_state, must_sync: true, ..Write::default() };
        self.trouble().entering =
            Some(Entering::Written { number, events: Vec::new(), is_source: false });
        number
    }

    fn enter(&mut self, record: Arc<Record>, departure: Departure) -> u64 {
        self.catch_up();
        let survives = record.plan().survivor(self.id()).is_some();
        let is_source = record.source == self.id();
        let events = self.entry_events(&record, &departure, survives);
        let newcomer = self.is_newcomer();
        let mut write = self.rewrite(&record, &departure);
        self.local.starting_over = departure.starts_over();
        let returning = (!survives).then_some(Returning { newcomer, holders: departure.holders });
        self.promise().enter(record.clone(), departure.lost, returning);
        write.local_record = Some(wire::encode(&self.local));
        (self.durability.record_due, self.durability.commit_due) = (false, false);
        let number = self.durability.issue(true, true, write.hard_state.as_ref());
        self.trouble().entering = Some(Entering::Written { number, events, is_source });
        self.abandon_changes();
        // What is still queued was said in the old epoch.
        self.outbox().signals.clear();
        self.outbox().write = write;
        self.emit(Event::PeersChanged);
        if survives {
            self.broadcast(&self.record_signal(record));
        }
        number
    }

    /// A survivor that was sealed in this run cannot be in a zone that was given up since. A seal
    /// from before a restart shows nothing, and neither does what was learnt in the old epoch.
    fn review_gate(&mut self) {
        let survives = self.local.returning.is_none();
        let number = self.epoch().number();
        let is_fresh = self.trouble().first_seal.is_some_and(|first| first.number() <= number);
        if survives && (is_fresh || !Rule::FreshSeal.holds()) {
            self.pass_gate();
        } else if survives || self.gate.is_closed() {
            self.reset_gate();
        } else {
            self.gate = Gate::Unproven { nonce: self.nonces.draw() };
        }
    }

    fn entry_events(
        &mut self,
        record: &Record,
        departure: &Departure,
        survives: bool,
    ) -> Vec<Event> {
        let epoch = record.epoch();
        let quarantine = departure.rewind.as_ref().and_then(|rewind| rewind.quarantine.clone());
        let mut events = Vec::from_iter(quarantine.map(Event::Quarantined));
        events.extend(survives.then_some(Event::Installed { epoch, verdict: record.verdict }));
        let fence = self.local.fence.as_ref().map(|fence| fence.epoch());
        events.extend(
            fence
                .filter(|fence| *fence != epoch && !record.plan().supersedes(*fence))
                .map(|rival| Event::Conflict { rival }),
        );
        events.extend(
            self.trouble().sealing.take().into_iter().flat_map(|sealing| sealing.end(Ok(epoch))),
        );
        events
    }

    /// Makes the write, and brings the ledger to where the storage will be.
    fn rewrite(&mut self, record: &Arc<Record>, departure: &Departure) -> Write {
        // An entry is known by its term and index, so no term may be used on both sides of a fork.
        let term = if Rule::EpochTerms.holds() {
            record.epoch().first_term()
        } else {
            record.log.last_term() + 1
        };
        let mut commit = self.raw.raft.raft_log.committed;
        match departure.rewind.as_ref().map(|rewind| rewind.keep) {
            Some(Some(index)) => {
                self.ledger.truncate(index);
                self.maybe_applied = self.maybe_applied.min(index);
            }
            Some(None) => {
                self.maybe_applied = 0;
                // The new history has the same founders, and no other may take this member over.
                let empty = Registry { founders: self.registry().founders, ..Registry::default() };
                self.ledger = Ledger::new(0, Arc::new(empty));
                (self.handed, self.applied, commit) = (0, 0, 0);
            }
            None => {}
        }
        let mut entries = Vec::new();
        if record.source == self.id() {
            // The forced commit. Every survivor is sealed, and none has committed what this log lacks.
            commit = self.raw.raft.raft_log.last_index() + 1;
            let control =
                Control { at: self.clock.wall, op: Op::EmergencyReconfigure(record.clone()) };
            entries.push(Entry { index: commit, term, ..control.to_entry() });
            self.ledger.observe(&entries);
        }
        let hard_state = Some(HardState { term, commit, ..Default::default() });
        Write {
            rewind: departure.rewind.clone(),
            entries,
            hard_state,
            must_sync: true,
            ..Default::default()
        }
    }

    /// Starts raft-rs in the new epoch, if the write is durable.
    #[cold]
    pub(super) fn finish_entering(&mut self) {
        let durability = &self.durability;
        let is_durable = |entering: &mut Entering| matches!(entering, Entering::Written { number, .. } if durability.is_persisted(*number));
        let entering =
            self.trouble.as_mut().and_then(|trouble| trouble.entering.take_if(is_durable));
        let Some(Entering::Written { events, is_source, .. }) = entering else { return };

        let config = raft::Config { applied: self.handed, ..self.settings.raft.clone() };
        let log = Log::new(self.raw.mut_store().take_store(), 0);
        self.raw = RawNode::new(&config, log, &self.settings.logger)
            .expect("the storage reads back what it stored");
        self.durability.restart_raft_numbers();
        (self.leadership, self.contacts) = (Leadership::new(self.term()), Default::default());
        (self.trouble().rejoin_refusal, self.clock.next_notice, self.chores_due) = (None, 0, true);
        self.emit_all(events);
        // What it held against others was about the history that it has left.
        (self.trouble().unverified, self.trouble().alarms) = Default::default();
        self.end_start_over();
        self.attach_raft();
        self.review_gate();
        self.say_hello();
        if is_source {
            self.campaign().ok();
        }
    }
}
