//! Carries each step of the registry over to raft-rs, the other parts and the embedder.

use crate::node::Node;
use crate::node::event::{Event, Exclusion};
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::{Checkpoint, Registry, RegistryStep};
use crate::types::{CommitRule, Rule};

impl<S: Storage> Node<S> {
    /// Applies the registry as far as the log is committed and durable. To raft-rs, that is the
    /// applied index: a slow state machine delays no change of configuration.
    #[inline]
    pub(super) fn apply_registry(&mut self) {
        self.replica.commit_what_is_proven();
        loop {
            let Replica { raft, timeline, .. } = &mut self.replica;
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
        let replica = &mut self.replica;
        replica.chores_due = true;
        if !is_control {
            return;
        }
        replica.durability.commit_due = true;
        if let Some(origin) = origin {
            if origin.member == replica.id() {
                self.requests.changes.resolve(
                    replica,
                    origin.request,
                    result.clone().map(|()| index),
                );
            }
            if let Err(refusal) = result {
                replica.emit(Event::ChangeRejected { index, refusal });
            }
        }
        let after = replica.timeline.registry();
        let is_other_rule = replica.raft.view().raft.group_commit()
            != (after.commit_rule() == CommitRule::CrossZone);
        if is_other_rule
            || after.layout != before.layout
            || after.conf_state() != before.conf_state()
        {
            replica.raft.configure(after);
            self.follow_leadership();
        }
        self.on_new_registry(&before);
    }

    /// Takes the registry of a snapshot that raft-rs has just accepted.
    pub(super) fn restore(&mut self, checkpoint: &Checkpoint) {
        let replica = &mut self.replica;
        let before = replica.timeline.restore(checkpoint.index(), checkpoint.registry().clone());
        replica.timeline.take_notes(checkpoint);
        // raft-rs has the snapshot's members now, but has forgotten their zones.
        if Rule::GroupReassignment.holds() {
            replica.raft.configure(checkpoint.registry());
        }
        replica.chores_due = true;
        self.requests.changes.lose_track();
        self.on_new_registry(&before);
    }

    fn on_new_registry(&mut self, before: &Registry) {
        let (me, after) = (self.id(), self.registry().clone());
        self.replica.note_registry();
        self.replica.emit_all(after.events_since(before));
        if after.member(me) != before.member(me) {
            self.requests.changes.hasten_notice();
        }
        if let Some(exclusion) = exclusion_by_registry(&self.replica) {
            self.recovering().exclude(exclusion);
        }
        self.replica.review_word();
    }
}

fn exclusion_by_registry(replica: &Replica<impl Storage>) -> Option<Exclusion> {
    // What an earlier epoch says of this member is undone by the entry that begins this one.
    if !replica.is_established() {
        return None;
    }
    if replica.registry().has_let_go(replica.id()) && replica.check_in_service().is_ok() {
        return Some(Exclusion::Removed);
    }
    // The commit rule and every verdict would count this member in a zone where it is not.
    let registered = &replica.registry().member(replica.id())?.info.zone;
    (*registered != replica.settings.member.zone && Rule::OwnZone.holds())
        .then(|| Exclusion::WrongZone { registered: registered.clone() })
}
