//! All that clients and operators have under way on a member, and what ends it.

use crate::message::Activity;
use crate::node::changes::Changes;
use crate::node::greetings;
use crate::node::parts::{Act, Parts};
use crate::node::proposals::Proposals;
use crate::node::reads::Reads;
use crate::node::storage::Storage;
use crate::registry::Opening;
use crate::types::Stamp;

#[derive(Default)]
pub(crate) struct Requests {
    pub proposals: Proposals,
    /// Absent until the first read.
    pub reads: Option<Box<Reads>>,
    pub changes: Changes,
    /// The embedder has asked for a snapshot, and none has come.
    pub wants_snapshot: bool,
}

impl Requests {
    pub fn open_read_round(&self) -> Option<u64> {
        self.reads.as_ref()?.open_round()
    }

    /// Follows up a change of term or leader. Call it after anything that can bring one.
    #[inline]
    pub fn follow_leadership(&mut self, parts: &mut Parts<impl Storage>) {
        if !parts.leadership.is(parts.raft.term(), parts.raft.leader()) {
            self.on_new_leadership(parts);
        }
    }

    #[cold]
    fn on_new_leadership(&mut self, parts: &mut Parts<impl Storage>) {
        if parts.leadership.was_led_by(parts.id()) {
            self.changes.end_lead(parts);
            self.reads.iter_mut().for_each(|reads| reads.abandon_rounds());
            parts.leadership.note_commit(parts.raft.committed());
        }
        parts.leadership.change(parts.raft.term(), parts.raft.leader(), parts.clock.now());
        parts.outbox.ask_for_chores();
        self.changes.hasten_notice();
        if !parts.is_leader() {
            return greetings::ask_leader_for_word(parts);
        }
        parts.leadership.lead(Activity::Active, None, parts.clock.now());
        self.changes.begin_lead();
        greetings::pass_gate(parts);
        if !parts.local.is_bare() {
            stamp_term(parts);
            Changes::found_cluster(parts);
        }
    }

    /// Stops leading, campaigning and reading, once the member is no longer active.
    pub fn withdraw(&mut self, parts: &mut Parts<impl Storage>) {
        assert!(parts.may(Act::Replicate).is_err());
        parts.raft.step_down();
        self.follow_leadership(parts);
        self.reads.iter_mut().for_each(|reads| reads.abandon(parts));
    }
}

/// Stamps the entry that raft-rs has just opened this term with, before anyone can hold it unstamped.
fn stamp_term(parts: &mut Parts<impl Storage>) {
    let before = parts.timeline.projected(parts.raft.last_index() - 1);
    let follows = before.spans.last().map(|span| span.stamp).unwrap_or_default();
    let opening = Opening { stamp: Stamp::from_nonce(parts.nonces.draw()), follows };
    parts.raft.edit_opening_entry(|entry| opening.put_on(entry));
}
