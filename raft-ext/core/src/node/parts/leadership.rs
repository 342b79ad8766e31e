//! What a member knows of its leader.

use super::clock::{Clock, Wait};
use crate::message::{Activity, Header, Hindrance};
use crate::types::{MemberId, Tick};

#[derive(Default)]
pub(crate) struct Leadership {
    /// The term and the leader that were last followed up, and since when each has been the same.
    term: u64,
    leader: Option<MemberId>,
    term_since: Tick,
    leader_since: Tick,
    /// Whether any leader has been known in that term.
    was_led: bool,
    /// What the leader says that it is doing: this member's own judgement if it leads.
    activity: Activity,
    hindrance: Option<Hindrance>,
    is_unheard: bool,
    heard: Tick,
    highest_commit: u64,
    first_term: u64,
    is_founded: bool,
}

/// What an append or a heartbeat says about the leader that sent it.
pub(crate) struct LeadersWord {
    pub commit: u64,
    /// Only a heartbeat says so.
    pub is_unheard: Option<bool>,
    /// What an append says of the leader's health may be old.
    pub is_heartbeat: bool,
}

impl Leadership {
    /// Begins a run, or an epoch, in `term`.
    pub fn begin(&mut self, term: u64) {
        let term_since = self.term_since;
        *self = Self { term, term_since, leader_since: 1, first_term: term, ..Self::default() };
    }

    /// Whether these are the term and the leader that were last followed up.
    #[inline]
    pub fn is(&self, term: u64, leader: Option<MemberId>) -> bool {
        (term, leader) == (self.term, self.leader)
    }

    pub fn was_led_by(&self, id: MemberId) -> bool {
        self.leader == Some(id)
    }

    pub fn has_had_leader(&self, term: u64) -> bool {
        term == self.term && self.was_led
    }

    /// Forgets what the last leader said.
    pub fn change(&mut self, term: u64, leader: Option<MemberId>, now: Tick) {
        assert!(term >= self.term, "a term never falls within an epoch");
        if std::mem::replace(&mut self.term, term) != term {
            (self.term_since, self.was_led) = (now, false);
        }
        self.was_led |= leader.is_some();
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.leader_since = now;
        }
        (self.activity, self.hindrance, self.is_unheard) = (Activity::Active, None, false);
    }

    pub fn hear(&mut self, header: &Header, word: LeadersWord, now: Tick) {
        self.heard = now;
        // Old news is better than none.
        if word.is_heartbeat || self.activity == Activity::Active {
            (self.activity, self.hindrance) = (header.activity, header.vitals.hindrance);
        }
        self.is_unheard = word.is_unheard.unwrap_or(self.is_unheard);
        self.note_commit(word.commit);
    }

    /// Takes this member's judgement of its own lead.
    pub fn lead(&mut self, activity: Activity, hindrance: Option<Hindrance>, now: Tick) {
        (self.activity, self.hindrance, self.heard) = (activity, hindrance, now);
    }

    #[inline]
    pub fn note_commit(&mut self, index: u64) {
        self.highest_commit = self.highest_commit.max(index);
    }

    pub fn note_founding(&mut self) {
        self.is_founded = true;
    }

    pub fn activity(&self) -> Activity {
        self.activity
    }

    pub fn hindrance(&self) -> Option<Hindrance> {
        self.hindrance
    }

    /// Whether the leader says that it gets no answers from this member.
    pub fn is_unheard(&self) -> bool {
        self.is_unheard
    }

    /// When a leader was last heard.
    pub fn heard(&self) -> Tick {
        self.heard
    }

    pub fn term_since(&self) -> Tick {
        self.term_since
    }

    pub fn leader_since(&self) -> Tick {
        self.leader_since
    }

    /// Whether `term` began in this run. What an earlier run did in a term is forgotten.
    pub fn saw_all_of(&self, term: u64) -> bool {
        term > self.first_term
    }

    /// Whether a peer has shown that the founding has committed.
    pub fn is_founded(&self) -> bool {
        self.is_founded
    }

    /// Whether the present leader, or lack of one, has lasted long enough to judge who is silent.
    pub fn is_old(&self, clock: &Clock) -> bool {
        clock.is_past(self.leader_since, Wait::Timeout)
    }

    /// Whether it has just heard from a leader that can commit, or is one.
    pub fn hears_commits(&self, clock: &Clock) -> bool {
        self.activity == Activity::Committing && clock.is_within(self.heard, Wait::Timeout)
    }

    /// The highest index that is known to be committed in this epoch, given this member's `own`.
    pub fn highest_commit(&self, own: u64) -> u64 {
        self.highest_commit.max(own)
    }
}
