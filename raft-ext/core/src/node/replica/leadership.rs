//! What a member knows of its leader.

use crate::message::{Activity, Header, Hindrance};
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::registry::Opening;
use crate::types::{MemberId, Stamp, Tick};

pub(crate) struct Leadership {
    /// The term and the leader that were last followed up.
    term: u64,
    leader: Option<MemberId>,
    /// When the leader was last different.
    pub since: Tick,
    /// What the leader says that it is doing: this member's own judgement if it leads.
    pub activity: Activity,
    pub hindrance: Option<Hindrance>,
    /// The leader says that it gets no answers from this member.
    pub is_unheard: bool,
    /// When a leader was last heard.
    pub heard: Tick,
    highest_commit: u64,
    /// The term that this run began in. What an earlier run did in it is forgotten.
    pub first_term: u64,
    /// A peer has shown that the founding has committed.
    pub is_founded: bool,
}

impl Leadership {
    pub fn new(term: u64) -> Self {
        Self {
            term,
            leader: None,
            since: 1,
            activity: Activity::Active,
            hindrance: None,
            is_unheard: false,
            heard: 0,
            highest_commit: 0,
            first_term: term,
            is_founded: false,
        }
    }
}

/// What an append or a heartbeat says about the leader that sent it.
pub(crate) struct LeadersWord {
    pub commit: u64,
    /// Only a heartbeat says so.
    pub is_unheard: Option<bool>,
    pub is_bulk: bool,
}

impl<S: Storage> Replica<S> {
    /// Whether raft-rs has a term or a leader that has not been followed up.
    #[inline]
    pub fn has_new_leadership(&self) -> bool {
        (self.term(), self.leader()) != (self.leadership.term, self.leadership.leader)
    }

    /// Whether this member led before that.
    pub fn was_leader(&self) -> bool {
        self.leadership.leader == Some(self.id())
    }

    /// Forgets what the last leader said, and takes up the lead if it is this member's.
    pub fn note_new_leadership(&mut self) {
        if self.was_leader() {
            self.leadership.highest_commit = self.highest_commit_heard();
        }
        if self.term() != self.leadership.term {
            self.term_began = self.now;
        }
        if self.leader() != self.leadership.leader {
            self.leadership.since = self.now;
        }
        self.leadership = Leadership {
            term: self.term(),
            leader: self.leader(),
            activity: Activity::Active,
            hindrance: None,
            is_unheard: false,
            ..self.leadership
        };
        self.chores_due = true;
        if self.is_leader() {
            self.leadership.heard = self.now;
            self.contacts.iter_mut().for_each(|contact| contact.caught_up = 0);
            self.pass_gate();
            if !self.is_bare() {
                self.stamp_term();
            }
        } else {
            self.ask_leader_for_word();
        }
    }

    /// Stamps the entry that raft-rs has just opened this term with. No `Ready` has handed it out,
    /// so nobody can hold it without the stamp.
    fn stamp_term(&mut self) {
        let before = self.timeline.projected(self.raft.last_index() - 1);
        let follows = before.spans.last().map(|span| span.stamp).unwrap_or_default();
        let opening = Opening { stamp: Stamp::from_nonce(self.nonces.draw()), follows };
        self.raft.edit_opening_entry(|entry| opening.put_on(entry));
    }

    #[inline]
    pub fn hear_leader(&mut self, header: &Header, word: LeadersWord) {
        let known = &mut self.leadership;
        known.heard = self.now;
        // Old news is better than none.
        if !word.is_bulk || known.activity == Activity::Active {
            known.activity = header.activity;
            known.hindrance = header.vitals.hindrance;
        }
        known.is_unheard = word.is_unheard.unwrap_or(known.is_unheard);
        known.highest_commit = known.highest_commit.max(word.commit);
    }

    /// Whether the present leader, or lack of one, has lasted long enough to judge who is silent.
    pub fn is_leadership_old(&self) -> bool {
        self.now - self.leadership.since > self.election_ticks()
    }

    /// The highest index that this member knows to be committed in its epoch.
    pub fn highest_commit_heard(&self) -> u64 {
        self.leadership.highest_commit.max(self.raft.committed())
    }
}
