//! When a member campaigns, and when it leaves that to another.
//!
//! Whether a candidate wins is raft-rs's affair, and any election is safe whoever starts it, as
//! long as [`check_may_campaign`] allows it. All else here is about getting a leader that can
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
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{MemberId, Refusal, Rule, Tick};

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
    bid: Bid,
}

impl Elections {
    pub fn new(seed: u64) -> Self {
        Self {
            dice: mix(mix(seed)),
            vote_unsynced: 0,
            yields_until: 0,
            handing_over: 0,
            bid: Bid::default(),
        }
    }

    pub fn tick_leader(&mut self, replica: &mut Replica<impl Storage>) {
        let successor = replica.raft.successor();
        replica.raft.tick_leader();
        self.handing_over = if successor.is_some() { self.handing_over + 1 } else { 0 };
        // raft-rs gives up a hand-over after one time-out. On slow disks the successor has not yet
        // asked for votes by then, and one more entry would lose it the election.
        if let Some(successor) = successor
            && replica.is_leader()
            && self.handing_over < 4 * replica.quorum_sync_ticks()
        {
            replica.raft.keep_handing_over(successor);
        }
    }

    pub fn tick_follower(&mut self, replica: &mut Replica<impl Storage>) {
        let timeout = replica.settings.raft.min_election_tick() as u64 + self.spread(replica);
        let waits = self.awaits_votes(replica, timeout) || replica.now <= self.yields_until;
        if replica.raft.tick_follower() < timeout {
            return;
        }
        if waits || check_may_campaign(replica).is_err() || self.stands_aside(replica) {
            replica.raft.forget_leader();
        } else {
            self.dice = mix(self.dice);
            replica.raft.time_out();
        }
    }

    /// How much longer than the shortest this member's time-out is.
    fn spread(&self, replica: &Replica<impl Storage>) -> u64 {
        let raft = &replica.settings.raft;
        mix(self.dice ^ replica.term())
            % (raft.max_election_tick() - raft.min_election_tick()) as u64
    }

    /// Whether an election that this member has voted in may still be waiting for disks: its own,
    /// or those of the other voters. Starting the next would throw their votes away.
    fn awaits_votes(&mut self, replica: &Replica<impl Storage>, timeout: u64) -> bool {
        let (term, vote) = (replica.term(), replica.raft.vote());
        if replica.leader().is_some() || vote == INVALID_ID || !Rule::PatientElections.holds() {
            return false;
        }
        if replica.durability.pace().waiting > 0 && !replica.durability.is_vote_durable(term, vote)
        {
            self.vote_unsynced = replica.now;
            return true;
        }
        let syncs = replica.quorum_sync_ticks();
        let voted = self.vote_unsynced.max(replica.term_began);
        syncs > 0 && replica.now - voted < timeout + 2 * syncs
    }

    /// Looks at a request for a vote before raft-rs does. False if it is to go unanswered.
    #[cold]
    pub fn on_vote(&self, replica: &mut Replica<impl Storage>, request: &mut Message) -> bool {
        // Its zone may have been given up, and a vote would help the old epoch to a leader.
        let is_heeded = !replica.gate.is_closed() && succession::weigh_priority(replica, request);
        if is_heeded && request.term > replica.term() {
            self.open_to_candidates(replica);
        }
        is_heeded
    }

    /// The same for a request for a pre-vote.
    #[cold]
    pub fn on_pre_vote(
        &mut self,
        replica: &mut Replica<impl Storage>,
        request: &mut Message,
    ) -> bool {
        let priority = request.priority;
        let is_heeded = self.on_vote(replica, request);
        if is_heeded && Rule::OneCandidate.holds() {
            self.avoid_split_vote(replica, request, priority);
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
        replica: &mut Replica<impl Storage>,
        request: &Message,
        priority: i64,
    ) {
        let (from, log) = (MemberId(request.from), (request.log_term, request.index));
        let is_led = replica.leader().is_some() && replica.is_fresh(replica.leadership.heard);
        if request.term <= replica.term() || log < replica.raft.position() || is_led {
            return;
        }
        let syncs = replica.quorum_sync_ticks();
        if syncs == 0 {
            return;
        }
        // Of two that began together, both can tell which is to go on.
        let own_rank = (replica.raft.position(), replica.raft.priority(), Reverse(replica.id()));
        if replica.raft.role() == StateRole::PreCandidate
            && (log, priority, Reverse(from)) > own_rank
        {
            replica.raft.drop_pre_vote();
        }
        // Only once for each candidate and term, since one that cannot win asks for ever.
        if let Some(contact) = replica.contacts.get_mut(from)
            && std::mem::replace(&mut contact.favoured_for, request.term) != request.term
        {
            self.yields_until = replica.now + syncs + 1;
        }
    }
}

/// A member campaigns only under the configuration that its log has committed, and only in an
/// epoch whose entry it has applied: before that it would count the votes of the old one.
pub(crate) fn check_may_campaign(replica: &Replica<impl Storage>) -> Result<(), Refusal> {
    let raft = &replica.raft;
    replica.check_in_service()?;
    if !raft.is_voter() {
        return Err(Refusal::NotVoter { member: replica.id() });
    }
    if replica.gate.is_closed() {
        return Err(Refusal::Gated);
    }
    // raft-rs panics on winning with an entry that is not yet durable.
    let is_durable = replica.durability.is_log_durable()
        && raft.persisted() == raft.last_index()
        && raft.new_snapshot().is_none();
    // The quorums of two layouts are sure to meet only if they are one change apart.
    let is_one_change_behind = replica.timeline.proven_commit(u64::MAX).is_none();
    let is_current =
        replica.is_established() && raft.applied() == raft.committed() && is_one_change_behind
            || !Rule::CampaignBlock.holds();
    // Founders whose disks were emptied could elect one of their own, and found it again.
    let is_left_out = replica.leadership.is_founded && raft.last_index() == 0;
    if is_durable && is_current && !is_left_out { Ok(()) } else { Err(Refusal::Busy) }
}

/// Whether this member is in an epoch that an emergency began, and that has had no election yet.
pub(crate) fn awaits_first_leader(replica: &Replica<impl Storage>) -> bool {
    let epoch = replica.epoch();
    epoch.number() > 0 && replica.term() == epoch.first_term() && !replica.is_leader()
}
