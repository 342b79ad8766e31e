//! Carries each step of the registry over to raft-rs, the other parts and the embedder.

use crate::node::Node;
use crate::node::event::{Event, Exclusion};
use crate::node::parts::{Act, Parts};
use crate::node::storage::Storage;
use crate::registry::{Checkpoint, Registry, RegistryStep};
use crate::types::{CommitRule, Rule};

impl<S: Storage> Node<S> {
    /// Applies the registry as far as the log is committed and durable. To raft-rs, that is the
    /// applied index: a slow state machine delays no change of configuration.
    #[inline]
    pub(super) fn apply_registry(&mut self) {
        let raft = &self.parts.raft;
        if raft.applied() < raft.persisted() {
            self.apply_what_is_durable();
        }
    }

    fn apply_what_is_durable(&mut self) {
        // A leader appends a control entry only once it has applied the one before. So each proves
        // that the one before it committed, in its own term at the latest, whatever any message or
        // disk has said. Only durable entries are taken as proof, so that term is on the disk too.
        // A member that is sealed or fenced has reported its commit index, which must now stay.
        if let Some(index) = self.parts.timeline.proven_commit(self.parts.raft.persisted())
            && self.parts.may(Act::Replicate).is_ok()
        {
            self.parts.raft.commit_to(index);
        }
        loop {
            let Parts { raft, timeline, .. } = &mut self.parts;
            let target = raft.committed().min(raft.persisted());
            if target <= raft.applied() {
                return;
            }
            match timeline.advance(target) {
                // A new layout can commit more, so the target is read again.
                Some(step) => self.on_step(step),
                None => return raft.advance_apply_to(target),
            }
        }
    }

    #[cold]
    fn on_step(
        &mut self,
        RegistryStep { index, before, is_control, origin, result }: RegistryStep,
    ) {
        let parts = &mut self.parts;
        parts.outbox.ask_for_chores();
        if !is_control {
            return;
        }
        parts.durability.ask_for_commit_sync();
        if let Some(origin) = origin {
            if origin.member == parts.id() {
                self.requests.changes.resolve(
                    parts,
                    origin.request,
                    result.clone().map(|()| index),
                );
            }
            if let Err(refusal) = result {
                parts.emit(Event::ChangeRejected { index, refusal });
            }
        }
        let after = parts.timeline.registry();
        let is_other_rule =
            parts.raft.view().raft.group_commit() != (after.commit_rule() == CommitRule::CrossZone);
        if is_other_rule
            || after.layout != before.layout
            || after.conf_state() != before.conf_state()
        {
            parts.raft.configure(after);
            self.follow_leadership();
        }
        self.on_new_registry(&before);
    }

    /// Takes the registry of a snapshot that raft-rs has just accepted.
    pub(super) fn restore(&mut self, checkpoint: &Checkpoint) {
        let parts = &mut self.parts;
        let before = parts.timeline.restore(checkpoint.index(), checkpoint.registry().clone());
        parts.timeline.take_notes(checkpoint);
        // raft-rs has the snapshot's members now, but has forgotten their zones.
        if Rule::GroupReassignment.holds() {
            parts.raft.configure(checkpoint.registry());
        }
        parts.outbox.ask_for_chores();
        self.requests.changes.lose_track();
        self.on_new_registry(&before);
    }

    fn on_new_registry(&mut self, before: &Registry) {
        let (me, after) = (self.id(), self.registry().clone());
        self.parts.raft.storage_mut().note_registry(&self.parts.timeline);
        self.parts.emit_all(after.events_since(before));
        if after.member(me) != before.member(me) {
            self.requests.changes.hasten_notice();
        }
        if let Some(exclusion) = exclusion_by_registry(&self.parts) {
            self.recovering().exclude(exclusion);
        }
        self.parts.gate.review_word(self.parts.timeline.registry().retired());
    }
}

fn exclusion_by_registry(parts: &Parts<impl Storage>) -> Option<Exclusion> {
    // What an earlier epoch says of this member is undone by the entry that begins this one.
    if !parts.is_established() {
        return None;
    }
    if parts.registry().has_let_go(parts.id()) && parts.may(Act::Serve).is_ok() {
        return Some(Exclusion::Removed);
    }
    // The commit rule and every verdict would count this member in a zone where it is not.
    let registered = &parts.registry().member(parts.id())?.info.zone;
    (*registered != parts.settings.member.zone && Rule::OwnZone.holds())
        .then(|| Exclusion::WrongZone { registered: registered.clone() })
}
