//! Moving to a new epoch, as a survivor or as a fenced member that returns.
//!
//! It is one atomic write: the rewind, the new term, the local record and, on the source, the
//! epoch's entry. A crash leaves the member wholly in the old epoch or wholly in the new. Once the
//! write is durable, raft-rs starts afresh on the storage.

use std::sync::Arc;

use raft::eraftpb::{Entry, HardState};

use crate::emergency::{DecisionRecord, Returning, Rewind, RewindPlan};
use crate::node::event::Event;
use crate::node::recovery::{Recovering, Recovery};
use crate::node::replica::Replica;
use crate::node::replica::contacts::Contacts;
use crate::node::replica::delivery::Delivery;
use crate::node::replica::leadership::Leadership;
use crate::node::storage::{Storage, Write};
use crate::registry::{Control, Op, Registry, RegistryTimeline};
use crate::types::Rule;
use crate::wire;

pub(super) enum Entering {
    /// It waits for raft-rs to finish with the log.
    Due { record: Arc<DecisionRecord>, rewind_plan: RewindPlan },
    /// The `Ready` of this number holds the write, which leaves the log ending at `last`. The
    /// events follow when that is durable.
    Written { number: u64, last: u64, events: Vec<Event>, is_source: bool },
    /// A crash came between that write and the end of a start-over, which is to be ordered again.
    Interrupted,
}

impl Recovery {
    /// Whether the next `Ready` is to rewrite the storage.
    #[inline]
    pub fn has_write(&self, replica: &Replica<impl Storage>) -> bool {
        match self.0.as_ref().and_then(|state| state.entering.as_ref()) {
            Some(Entering::Due { record, rewind_plan }) => {
                // A state machine that starts over must not be left holding entries of the old history.
                let is_drained = !rewind_plan.starts_over()
                    || replica.delivery.applied == replica.delivery.handed;
                is_bound_for(replica, record)
                    && replica.durability.is_log_durable()
                    && !replica.raft.has_ready()
                    && is_drained
            }
            Some(Entering::Interrupted) => true,
            Some(Entering::Written { .. }) | None => false,
        }
    }
}

/// Whether the record's epoch is the one to enter next. A fenced member keeps its log while any
/// open plan counts on it.
fn is_bound_for(replica: &Replica<impl Storage>, record: &DecisionRecord) -> bool {
    let promises = replica.promises();
    let next = promises.seal().or(promises.fence.as_ref().map(|fence| fence.plan()));
    next.is_some_and(|plan| plan.epoch() == record.epoch()) && replica.exclusion.is_none()
}

/// A member has started raft-rs in a new epoch.
pub(crate) struct Entered {
    pub is_source: bool,
}

impl<S: Storage> Recovering<'_, S> {
    /// The member is sealed or fenced, so its log and commit index stay as they are now.
    pub(super) fn begin_entering(&mut self, record: Arc<DecisionRecord>) {
        if is_bound_for(self.replica, &record) {
            let rewind_plan = RewindPlan::new(
                &self.report(),
                self.replica.term(),
                &record,
                self.replica.delivery.maybe_applied,
            );
            self.state.entering = Some(Entering::Due { record, rewind_plan });
        }
    }

    /// The state machine may still hold the history that this member has left. Nothing has been
    /// stored since the write that dropped the log, so dropping it again loses nothing.
    pub(super) fn start_over_again(&mut self) {
        if Rule::RepeatStartOver.holds() {
            self.state.entering = Some(Entering::Interrupted);
            self.replica.is_rewriting = true;
        } else {
            self.end_start_over();
        }
    }

    /// The record says so in the next write, and so before any entry of the new history is stored.
    fn end_start_over(&mut self) {
        self.replica.durability.record_due |= std::mem::take(&mut self.replica.local.starting_over);
    }

    /// Queues the write that [`Recovery::has_write`] has announced, and returns its `Ready`'s number.
    pub fn write(&mut self) -> u64 {
        match self.state.entering.take() {
            Some(Entering::Due { record, rewind_plan }) => self.enter(record, rewind_plan),
            Some(Entering::Interrupted) => self.repeat_start_over(),
            Some(Entering::Written { .. }) | None => unreachable!("no write was announced"),
        }
    }

    fn repeat_start_over(&mut self) -> u64 {
        let rewind = Some(Rewind { keep: None, quarantine: None });
        let hard_state = Some(self.replica.raft.hard_state());
        let number = self.replica.durability.issue(true, false, hard_state.as_ref());
        self.replica.outbox().write =
            Write { rewind, hard_state, must_sync: true, ..Write::default() };
        self.state.entering =
            Some(Entering::Written { number, last: 0, events: Vec::new(), is_source: false });
        number
    }

    fn enter(&mut self, record: Arc<DecisionRecord>, rewind_plan: RewindPlan) -> u64 {
        let survives = record.plan().survivor(self.replica.id()).is_some();
        let is_source = record.source == self.replica.id();
        let events = self.entry_events(&record, &rewind_plan, survives);
        let newcomer = self.is_newcomer();
        let mut write = self.rewrite(&record, &rewind_plan);
        self.replica.local.starting_over = rewind_plan.starts_over();
        let returning = (!survives).then_some(Returning { newcomer, holders: rewind_plan.holders });
        self.replica.promise().enter(
            record.clone(),
            rewind_plan.lost,
            rewind_plan.lost_changes,
            returning,
        );
        write.local_record = Some(wire::encode(&self.replica.local));
        self.replica.durability.record_due = false;
        self.replica.durability.commit_due = false;
        let number = self.replica.durability.issue(true, true, write.hard_state.as_ref());
        let kept = write
            .rewind
            .as_ref()
            .map_or(self.replica.raft.last_index(), |rewind| rewind.keep.unwrap_or(0));
        let last = kept + write.entries.len() as u64;
        self.state.entering = Some(Entering::Written { number, last, events, is_source });
        self.replica.is_rewriting = true;
        self.requests.changes.abandon(self.replica);
        // What is still queued was said in the old epoch.
        self.replica.outbox().signals.clear();
        self.replica.outbox().write = write;
        self.replica.emit(Event::PeersChanged);
        if survives {
            self.broadcast_record(record);
        }
        number
    }

    /// A survivor that was sealed in this run cannot be in a zone that was given up since. A seal
    /// from before a restart shows nothing, and neither does what was learnt in the old epoch.
    pub fn review_gate(&mut self) {
        let survives = self.replica.promises().returning.is_none();
        let number = self.replica.epoch().number();
        let is_fresh = self.state.first_seal.is_some_and(|first| first.number() <= number);
        if survives && (is_fresh || !Rule::FreshSeal.holds()) {
            self.replica.pass_gate();
        } else if survives || self.replica.gate.is_closed() {
            self.replica.reset_gate();
        } else {
            self.replica.forget_word(false);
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
        let fence = self.replica.promises().fence.as_ref().map(|fence| fence.epoch());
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

    /// Makes the write, and brings the timeline to where the storage will be.
    fn rewrite(&mut self, record: &Arc<DecisionRecord>, rewind_plan: &RewindPlan) -> Write {
        // An entry is known by its term and index, so no term may be used on both sides of a fork.
        let term = if Rule::EpochTerms.holds() {
            record.epoch().first_term()
        } else {
            record.log.last_term() + 1
        };
        let mut commit = self.replica.raft.committed();
        match rewind_plan.rewind.as_ref().map(|rewind| rewind.keep) {
            Some(Some(index)) => {
                self.replica.timeline.truncate(index);
                self.replica.delivery.maybe_applied =
                    self.replica.delivery.maybe_applied.min(index);
            }
            Some(None) => {
                // The new history has the same founders, and no other may take this member over.
                let empty =
                    Registry { founders: self.replica.registry().founders, ..Registry::default() };
                self.replica.timeline = RegistryTimeline::new(0, Arc::new(empty));
                self.replica.delivery = Delivery::default();
                commit = 0;
            }
            None => {}
        }
        let mut entries = Vec::new();
        if record.source == self.replica.id() {
            // The forced commit. Every survivor is sealed, and none has committed what this log lacks.
            commit = self.replica.raft.last_index() + 1;
            let control = Control {
                at: self.replica.wall_clock,
                op: Op::EmergencyReconfigure(record.clone()),
            };
            entries.push(Entry { index: commit, term, ..control.to_entry() });
            self.replica.timeline.observe(&entries);
        }
        let hard_state = Some(HardState { term, commit, ..Default::default() });
        Write {
            rewind: rewind_plan.rewind.clone(),
            entries,
            hard_state,
            must_sync: true,
            ..Default::default()
        }
    }

    /// Starts raft-rs in the new epoch, if the write is durable.
    pub fn restart_raft(&mut self) -> Option<Entered> {
        let replica = &mut *self.replica;
        let is_durable = |entering: &mut Entering| match entering {
            Entering::Written { number, .. } => replica.durability.is_persisted(*number),
            Entering::Due { .. } | Entering::Interrupted => false,
        };
        let Entering::Written { last, events, is_source, .. } =
            self.state.entering.take_if(is_durable)?
        else {
            return None;
        };
        let store = replica.raft.storage().store();
        let keeps_snapshot = || store.checkpoint().is_ok_and(|kept| kept.is_some());
        if store.last_index().is_ok_and(|found| found != last) || last == 0 && keeps_snapshot() {
            self.stop_for_misuse(
                "it must carry out `Write::rewind`, and start over if `keep` is `None`",
            );
            return None;
        }
        let config =
            raft::Config { applied: replica.delivery.handed, ..replica.settings.raft.clone() };
        replica.raft.restart(&config, &replica.settings.logger);
        replica.durability.restart_raft_numbers();
        replica.is_rewriting = false;
        // All that it knew of its peers, and held against them, was about the history that it has left.
        replica.leadership = Leadership::new(replica.term());
        replica.contacts = Contacts::default();
        replica.unverified = None;
        self.alarms.clear();
        self.state.rejoin_refusal = None;
        self.requests.changes.hasten_notice();
        replica.chores_due = true;
        replica.emit_all(events);
        replica.attach_raft();
        self.end_start_over();
        Some(Entered { is_source })
    }
}
