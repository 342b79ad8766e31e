//! Carries each step of the registry over to raft-rs, the local record and the embedder.

use raft::eraftpb::{Entry, MessageType};

use super::Node;
use crate::control::{self, Kind};
use crate::ledger::Step;
use crate::mutants::Rule;
use crate::{Checkpoint, Event, Exclusion, MemberId, Registry, Storage, tracker};

impl<S: Storage> Node<S> {
    /// Applies the registry as far as the log is committed and durable. To raft-rs, that is the
    /// applied index: a slow state machine delays no change of configuration.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        loop {
            let log = &self.raw.raft.raft_log;
            let target = log.committed.min(log.persisted);
            if target <= log.applied {
                return;
            }
            match self.ledger.advance(target) {
                // A new layout can commit more, so the target is read again.
                Some(step) => self.on_step(step),
                None => return self.raw.advance_apply_to(target),
            }
        }
    }

    #[cold]
    fn on_step(&mut self, Step { index, before, is_control, origin, result }: Step) {
        self.chores_due = true;
        if !is_control {
            return;
        }
        self.durability.commit_due = true;
        if let Some(origin) = origin {
            if origin.member == self.id() {
                self.requests.resolve(origin.request, result.clone().map(|()| index));
            }
            if let Err(refusal) = result {
                self.emit(Event::ChangeRejected { index, refusal });
            }
        }
        let after = self.ledger.registry();
        if after.layout != before.layout || after.conf_state() != before.conf_state() {
            tracker::configure(&mut self.raw.raft, after);
            self.note_leadership();
        }
        self.on_new_registry(&before);
    }

    /// Takes the registry of a snapshot that raft-rs has just accepted.
    pub(super) fn restore(&mut self, checkpoint: &Checkpoint) {
        let before = self.ledger.restore(checkpoint.index(), checkpoint.registry().clone());
        // raft-rs has the snapshot's members now, but has forgotten their zones.
        if Rule::GroupReassignment.holds() {
            tracker::configure(&mut self.raw.raft, self.ledger.registry());
        }
        self.requests.lose_track();
        self.chores_due = true;
        self.on_new_registry(&before);
    }

    fn on_new_registry(&mut self, before: &Registry) {
        self.note_registry();
        let (me, after) = (self.id(), self.registry().clone());
        self.emit_all(after.events_since(before));
        if after.member(me) != before.member(me) {
            self.clock.next_notice = 0;
        }
        // An earlier epoch's removal of this member is undone by the entry that begins this one.
        if after.has_let_go(me) && self.is_established() && self.check_in_service().is_ok() {
            self.exclude(Exclusion::Removed);
        }
        // The commit rule and every verdict would count this member in a zone where it is not.
        let registered = after.member(me).map(|member| member.info.zone.clone());
        if let Some(registered) = registered.filter(|zone| *zone != self.settings.member.zone)
            && self.is_established()
            && Rule::OwnZone.holds()
        {
            self.exclude(Exclusion::WrongZone { registered });
        }
        self.review_voucher();
    }

    pub(super) fn note_registry(&mut self) {
        self.raw.mut_store().note_registry(self.ledger.since(), self.ledger.registry());
    }

    /// Hands out committed entries that need no change. False if they need [`Self::hand_out`].
    #[inline]
    pub(super) fn hand_out_as_is(&mut self, entries: &[Entry]) -> bool {
        let Some(last) = entries.last() else { return true };
        let is_plain = !self.has_left_epoch() && entries.iter().all(control::is_plain_write);
        if is_plain {
            self.handed = last.index;
        }
        is_plain
    }

    /// Turns committed entries into what the application proposed.
    #[cold]
    pub(super) fn hand_out(&mut self, mut entries: Vec<Entry>) -> Vec<Entry> {
        let Some(last) = entries.last() else { return entries };
        // Applying one would acknowledge a write in the old epoch. They are handed out after the
        // rejoin, if the new history has them.
        if self.has_left_epoch() {
            return Vec::new();
        }
        self.handed = last.index;
        for entry in entries.iter_mut().filter(|entry| !control::is_plain_write(entry)) {
            self.unwrap_entry(entry);
        }
        entries
    }

    #[cold]
    fn unwrap_entry(&mut self, entry: &mut Entry) {
        let index = entry.index;
        let is_active =
            |line| self.ledger.at(index).is_some_and(|registry| registry.is_active(line));
        match control::classify(entry) {
            Ok(Kind::Gated { line, context }) if is_active(line) => return entry.context = context,
            Ok(Kind::Gated { line, context } | Kind::Void { line, context }) => {
                self.emit(Event::EntryVoided { index, context, line })
            }
            _ => {}
        }
        *entry = Entry { index, term: entry.term, ..Default::default() };
    }

    /// Drops appends that would carry entries of the newer line or level to a downgraded member. It
    /// gets a snapshot instead, once this member has compacted its log.
    #[inline]
    pub(super) fn withhold_newer_entries(&mut self) {
        let registry = self.ledger.registry();
        let lowered_at = registry.versions.lowered_at;
        if lowered_at == 0 {
            return;
        }
        self.raw.raft.msgs.retain(|message| {
            let line = || {
                registry.member(MemberId(message.to))?.binary.as_ref().map(|binary| binary.line())
            };
            let is_newer = |entry| {
                control::needs(entry)
                    .is_ok_and(|needs| needs.line > line() || needs.level > registry.level())
            };
            message.msg_type != MessageType::MsgAppend
                || message.index >= lowered_at
                || !message.entries.iter().any(is_newer)
        });
    }
}
