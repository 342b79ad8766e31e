//! When a member campaigns, and when it leaves that to another.
//!
//! Whether a candidate wins is raft-rs's affair, and any election is safe whoever starts it, as
//! long as [`Act::Campaign`] is permitted. All else here is about getting a leader that can
//! commit, soon, when disks are slow and links are broken:
//!
//! - This file times a member's campaigns, so that they wait for slow disks and do not collide.
//! - `take_over` replaces a leader that keeps its majority and cannot commit.
//! - `succession` chooses whom a leader hands over to, and weighs priorities.

pub(crate) mod succession;

mod take_over;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use raft::eraftpb::Message;
use raft::{INVALID_ID, StateRole};

use self::take_over::Bid;
use crate::node::parts::{Act, Parts, PerPeer, Wait};
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{MemberId, Rule, Tick};

/// One member's part in elections.
pub(crate) struct Elections {
    /// Decides the election time-out, together with the term.
    dice: u64,
    /// The last tick at which its vote was on its way to the disk.
    vote_unsynced: Tick,
    /// Until when it leaves the election to a candidate that asked first.
    yields_until: Tick,
    /// For how many ticks it has been handing over the lead.
    handing_over: u64,
    /// The last term for which it held back its own campaign in each candidate's favour.
    favoured: PerPeer<u64>,
    bid: Bid,
}

impl Elections {
    pub fn new(seed: u64) -> Self {
        Self {
            dice: mix(mix(seed)),
            vote_unsynced: 0,
            yields_until: 0,
            handing_over: 0,
            favoured: PerPeer::default(),
            bid: Bid::default(),
        }
    }

    pub fn tick_leader(&mut self, parts: &mut Parts<impl Storage>) {
        let successor = parts.raft.successor();
        parts.raft.tick_leader();
        self.handing_over = if successor.is_some() { self.handing_over + 1 } else { 0 };
        // raft-rs gives up a hand-over after one time-out. On slow disks the successor has not yet
        // asked for votes by then, and one more entry would lose it the election.
        if let Some(successor) = successor
            && parts.is_leader()
            && self.handing_over
                < parts.clock.ticks(Wait::Round(parts.liveness().quorum_sync_ticks()))
        {
            parts.raft.keep_handing_over(successor);
        }
    }

    pub fn tick_follower(&mut self, parts: &mut Parts<impl Storage>) {
        // A follower that has just heard its leader has nothing to decide.
        let elapsed = parts.raft.tick_follower();
        if parts.raft.leader().is_some() && elapsed < parts.clock.ticks(Wait::Timeout) {
            return;
        }
        let spread = self.spread(parts);
        let timeout = parts.settings.raft.min_election_tick() as u64 + spread;
        let waits = self.awaits_votes(parts, spread) || parts.clock.now() <= self.yields_until;
        if elapsed < timeout {
            return;
        }
        if waits || parts.may(Act::Campaign).is_err() || self.stands_aside(parts) {
            parts.raft.forget_leader();
        } else {
            self.dice = mix(self.dice);
            parts.raft.time_out();
        }
    }

    /// How much longer than the shortest this member's time-out is.
    ///
    /// Chance can split the vote any number of times in a row. But a split leaves the voters in one
    /// term with their timers in step, so in a term that has had no leader each takes its own slot.
    fn spread(&self, parts: &Parts<impl Storage>) -> u64 {
        let (raft, term) = (&parts.settings.raft, parts.raft.term());
        let range = (raft.max_election_tick() - raft.min_election_tick()) as u64;
        let voters = &parts.registry().layout.incoming;
        let is_retry = parts.leadership.heard() < parts.leadership.term_since();
        let (place, count) =
            (voters.iter().position(|one| one.id == parts.id()), voters.len() as u64);
        match place.filter(|_| is_retry && count <= range) {
            Some(place) => (term % count + place as u64) % count * (range / count),
            None => mix(self.dice ^ term) % range,
        }
    }

    /// Whether an election that this member has voted in may still be waiting for disks: its own,
    /// or those of the other voters. Starting the next would throw their votes away.
    fn awaits_votes(&mut self, parts: &Parts<impl Storage>, spread: u64) -> bool {
        let (term, vote) = (parts.raft.term(), parts.raft.vote());
        // That election is over once its winner is known, even if it has gone since.
        let has_ended = parts.raft.leader().is_some() || parts.leadership.has_had_leader(term);
        if has_ended || vote == INVALID_ID || !Rule::PatientElections.holds() {
            return false;
        }
        if parts.durability.pace().waiting > 0 && !parts.durability.is_vote_durable(term, vote) {
            self.vote_unsynced = parts.clock.now();
            return true;
        }
        let syncs = parts.liveness().quorum_sync_ticks();
        let voted = self.vote_unsynced.max(parts.leadership.term_since());
        syncs > 0 && parts.clock.since(voted) < spread + parts.clock.ticks(Wait::Round(syncs))
    }

    /// Looks at a request for a vote before raft-rs does. False if it is to go unanswered.
    #[cold]
    pub fn on_vote(&self, parts: &mut Parts<impl Storage>, request: &mut Message) -> bool {
        let is_heeded = parts.may(Act::Vote).is_ok() && succession::weigh_priority(parts, request);
        if is_heeded && request.term > parts.raft.term() {
            self.open_to_candidates(parts);
        }
        is_heeded
    }

    /// The same for a request for a pre-vote.
    #[cold]
    pub fn on_pre_vote(&mut self, parts: &mut Parts<impl Storage>, request: &mut Message) -> bool {
        let priority = request.priority;
        let is_heeded = self.on_vote(parts, request);
        if is_heeded && Rule::OneCandidate.holds() {
            self.avoid_split_vote(parts, request, priority);
        }
        is_heeded
    }

    /// Makes way for a member that asks for a pre-vote and is about to get it.
    ///
    /// raft-rs grants a pre-vote to any number of candidates, which then split the real vote. That is
    /// rare and cheap when disks are quick. But a candidate asks for votes only once its own is on its disk, and
    /// during a slow sync another is likely to begin, in every round.
    fn avoid_split_vote(
        &mut self,
        parts: &mut Parts<impl Storage>,
        request: &Message,
        priority: i64,
    ) {
        let (from, log) = (MemberId(request.from), (request.log_term, request.index));
        let is_led = parts.raft.leader().is_some()
            && parts.clock.is_within(parts.leadership.heard(), Wait::Timeout);
        if request.term <= parts.raft.term() || log < parts.raft.position() || is_led {
            return;
        }
        let syncs = parts.liveness().quorum_sync_ticks();
        if syncs == 0 {
            return;
        }
        // Of two that began together, both can tell which is to go on.
        let own_rank = (parts.raft.position(), parts.raft.priority(), Reverse(parts.id()));
        if parts.raft.role() == StateRole::PreCandidate && (log, priority, Reverse(from)) > own_rank
        {
            parts.raft.drop_pre_vote();
        }
        // Only once for each candidate and term, since one that cannot win asks for ever.
        if self.favoured.set(from, request.term) != request.term {
            self.yields_until = parts.clock.after(Wait::Candidate(syncs));
        }
    }
}

/// Whether this member is in an epoch that an emergency began, and that has had no election yet.
pub(crate) fn awaits_first_leader(parts: &Parts<impl Storage>) -> bool {
    let epoch = parts.epoch();
    epoch.number() > 0 && parts.raft.term() == epoch.first_term() && !parts.is_leader()
}
