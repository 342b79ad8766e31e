//! Moving to a new epoch, as a survivor or as a fenced member that returns.
//!
//! It is one write: the local record, the rewind, the new term and, on the source, the epoch's
//! entry. The record describes all the rest, so a member whose record is durable is in the new epoch,
//! and finishes the write at its next start. Once that is durable, raft-rs starts afresh on the storage.

use std::sync::Arc;

use crate::emergency::{DecisionRecord, Passage, Returning, Rewind, RewindPlan};
use crate::node::event::Event;
use crate::node::greetings;
use crate::node::load::Unfinished;
use crate::node::parts::{Act, Parts};
use crate::node::recovery::{Recovering, Recovery};
use crate::node::storage::{Storage, Write};
use crate::types::Rule;

pub(super) enum Entering {
    /// It waits for raft-rs to finish with the log.
    Due { record: Arc<DecisionRecord>, rewind_plan: RewindPlan },
    /// The `Ready` of this number holds the write, which leaves the log ending at `last`. The
    /// events follow when that is durable.
    Written { number: u64, last: u64, events: Vec<Event>, is_source: bool },
    /// A crash has left a write, or a start-over, to be finished before anything else.
    Interrupted(Unfinished),
}

impl Recovery {
    /// Whether the next `Ready` is to rewrite the storage.
    #[inline]
    pub fn has_write(&self, parts: &Parts<impl Storage>) -> bool {
        let entering = self.0.as_ref().and_then(|state| state.entering.as_ref());
        entering.is_some_and(|entering| entering.has_write(parts))
    }
}

impl Entering {
    pub(super) fn has_write(&self, parts: &Parts<impl Storage>) -> bool {
        match self {
            Self::Due { record, rewind_plan } => {
                // A state machine that starts over must not be left holding entries of the old history.
                let is_drained = !rewind_plan.starts_over()
                    || parts.delivery.applied() == parts.delivery.handed();
                is_bound_for(parts, record)
                    && parts.durability.is_log_durable()
                    && !parts.raft.has_ready()
                    && is_drained
            }
            Self::Interrupted(_) => true,
            Self::Written { .. } => false,
        }
    }
}

/// Whether the record's epoch is the one to enter next. A fenced member keeps its log while any
/// open plan counts on it.
fn is_bound_for(parts: &Parts<impl Storage>, record: &DecisionRecord) -> bool {
    let promises = parts.promises();
    let next = promises.seal().or(promises.fence.as_ref().map(|fence| fence.plan()));
    // Entering ends a stop for a record that it cannot verify, which may supersede this one.
    next.is_some_and(|plan| plan.epoch() == record.epoch())
        && !parts.local.is_said_to_be_over(record.epoch())
        && parts.local.exclusion().is_none()
}

/// A member has started raft-rs in a new epoch.
pub(crate) struct Entered {
    pub is_source: bool,
}

impl<S: Storage> Recovering<'_, S> {
    /// The member is sealed or fenced, so its log and commit index stay as they are now.
    pub(super) fn begin_entering(&mut self, record: Arc<DecisionRecord>) {
        if is_bound_for(self.parts, &record) {
            let rewind_plan = RewindPlan::new(&self.report(), &record);
            self.state.entering = Some(Entering::Due { record, rewind_plan });
        }
    }

    /// Keeps raft-rs from the storage until the first `Ready` has made that whole.
    pub fn finish_first(&mut self, unfinished: Unfinished) {
        self.state.entering = Some(Entering::Interrupted(unfinished));
        self.parts.local.begin_rewrite();
    }

    /// The record says so in the next write, and so before any entry of the new history is stored.
    pub(super) fn end_start_over(&mut self) {
        self.parts.local.set_starting_over(false);
    }

    /// Queues the write that [`Recovery::has_write`] has announced, and returns its `Ready`'s number.
    pub fn write(&mut self) -> u64 {
        match self.state.entering.take() {
            Some(Entering::Due { record, rewind_plan }) => self.enter(record, rewind_plan),
            Some(Entering::Interrupted(unfinished)) => self.finish(unfinished),
            Some(Entering::Written { .. }) | None => unreachable!("no write was announced"),
        }
    }

    fn finish(&mut self, Unfinished { write, last }: Unfinished) -> u64 {
        let number = self.parts.durability.issue(true, false, write.hard_state.as_ref());
        self.parts.outbox.store(write);
        self.state.entering =
            Some(Entering::Written { number, last, events: Vec::new(), is_source: false });
        number
    }

    fn enter(&mut self, record: Arc<DecisionRecord>, rewind_plan: RewindPlan) -> u64 {
        // The rewind was worked out from the log as it is, and as the disk has it.
        assert!(self.parts.may(Act::Replicate).is_err() && self.parts.durability.is_log_durable());
        let survives = record.plan().survivor(self.parts.id()).is_some();
        let is_source = record.source == self.parts.id();
        let events = self.entry_events(&record, &rewind_plan, survives);
        let newcomer = self.is_newcomer();
        let passage = self.rewind(rewind_plan.rewind.clone(), is_source);
        let mut write = Write::entering(self.parts.id(), &record, &passage);
        self.parts.timeline.observe(&write.entries);
        let last = passage.kept + write.entries.len() as u64;
        self.parts.local.set_starting_over(rewind_plan.starts_over());
        let returning = (!survives).then_some(Returning { newcomer, holders: rewind_plan.holders });
        self.parts.promise().enter(
            record.clone(),
            rewind_plan.lost,
            rewind_plan.lost_changes,
            returning,
            passage,
        );
        write.local_record = self.parts.local.take_change();
        self.parts.durability.note_commit_sync();
        let number = self.parts.durability.issue(true, true, write.hard_state.as_ref());
        self.state.entering = Some(Entering::Written { number, last, events, is_source });
        self.parts.local.begin_rewrite();
        self.requests.changes.abandon(self.parts);
        // What is still queued was said in the old epoch.
        self.parts.outbox.withdraw_signals(|_| true);
        self.parts.outbox.store(write);
        self.parts.emit(Event::PeersChanged);
        if survives {
            self.broadcast_record(record);
        }
        number
    }

    /// A survivor that was sealed in this run cannot be in a zone that was given up since. A seal
    /// from before a restart shows nothing, and neither does what was learnt in the old epoch.
    pub fn review_gate(&mut self) {
        let survives = self.parts.promises().returning.is_none();
        let number = self.parts.epoch().number();
        let is_fresh = self.state.first_seal.is_some_and(|first| first.number() <= number);
        if survives && (is_fresh || !Rule::FreshSeal.holds()) {
            greetings::pass_gate(self.parts);
        } else if survives || self.parts.gate.is_closed() {
            greetings::reset_gate(self.parts);
        } else {
            greetings::forget_word(self.parts, false);
        }
    }

    fn entry_events(
        &mut self,
        record: &DecisionRecord,
        rewind_plan: &RewindPlan,
        survives: bool,
    ) -> Vec<Event> {
        let epoch = record.epoch();
        let quarantine = rewind_plan.rewind.as_ref().and_then(|rewind| rewind.quarantine.clone());
        let mut events = Vec::from_iter(quarantine.map(Event::Quarantined));
        events.extend(survives.then_some(Event::Installed { epoch, verdict: record.verdict }));
        events.extend(
            (survives && record.plan().is_automatic()).then_some(Event::Automatic { epoch }),
        );
        let fence = self.parts.promises().fence.as_ref().map(|fence| fence.epoch());
        events.extend(
            fence
                .filter(|fence| *fence != epoch && !record.plan().supersedes(*fence))
                .map(|rival| Event::Conflict { rival }),
        );
        events.extend(
            self.state.sealing.take().into_iter().flat_map(|sealing| sealing.end(Ok(epoch))),
        );
        events
    }

    /// Takes the timeline back to where the rewind leaves the storage.
    fn rewind(&mut self, rewind: Option<Rewind>, is_source: bool) -> Passage {
        let (mut kept, mut commit) = (self.parts.raft.last_index(), self.parts.raft.committed());
        if let Some(Rewind { keep, .. }) = rewind {
            self.parts.delivery.rewind(keep);
            if let Some(index) = keep {
                assert!(
                    index >= commit,
                    "a rewind that keeps the state keeps all that is committed"
                );
                self.parts.timeline.truncate(index);
                kept = index;
            } else {
                self.parts.timeline.start_over();
                (kept, commit) = (0, 0);
            }
        }
        if is_source {
            // The forced commit. Every survivor is sealed, and none has committed what this log lacks.
            commit = kept + 1;
        }
        Passage { rewind, kept, commit, at: self.parts.clock.wall() }
    }

    /// Starts raft-rs in the new epoch, if the write is durable.
    pub fn restart_raft(&mut self) -> Option<Entered> {
        let parts = &mut *self.parts;
        let is_durable = |entering: &mut Entering| match entering {
            Entering::Written { number, .. } => parts.durability.is_persisted(*number),
            Entering::Due { .. } | Entering::Interrupted(_) => false,
        };
        let Entering::Written { last, events, is_source, .. } =
            self.state.entering.take_if(is_durable)?
        else {
            return None;
        };
        let store = parts.raft.storage().store();
        let keeps_snapshot = || store.checkpoint().is_ok_and(|kept| kept.is_some());
        if store.last_index().is_ok_and(|found| found != last) || last == 0 && keeps_snapshot() {
            self.stop_for_misuse(
                "it must carry out `Write::rewind`, and start over if `keep` is `None`",
            );
            return None;
        }
        let config =
            raft::Config { applied: parts.delivery.handed(), ..parts.settings.raft.clone() };
        parts.raft.restart(&config, &parts.settings.logger);
        parts.durability.restart_raft_numbers();
        parts.local.end_rewrite();
        // All that it knew of its peers, and held against them, was about the history that it has left.
        parts.leadership.begin(parts.raft.term());
        parts.contacts.forget();
        self.alarms.clear();
        self.state.rejoin_refusal = None;
        self.requests.changes.hasten_notice();
        parts.outbox.ask_for_chores();
        parts.emit_all(events);
        parts.attach_raft();
        self.end_start_over();
        Some(Entered { is_source })
    }
}
