//! Time: ticks, campaigns, and changes of leader.

use raft::INVALID_ID;

use super::Node;
use crate::contacts::{Tick, is_recent};
use crate::envelope::Standing;
use crate::ids::mix;
use crate::mutants::Rule;
use crate::vitals::Hindrance;
use crate::{MemberId, Refusal, Storage};

pub(super) struct Clock {
    pub now: Tick,
    pub wall: u64,
    /// Decides the election time-out, together with the term.
    dice: u64,
    /// When this member may next ask for something for itself.
    pub next_notice: Tick,
    /// When its present term began, or its vote in it reached the disk.
    voted: Tick,
    /// Until when it leaves the election to a candidate that asked first.
    pub yields_until: Tick,
    /// For how many ticks it has been handing over the lead.
    handing_over: u64,
    /// The commit index up to an election time-out ago.
    earlier_commit: u64,
    /// The commit index at which it last fell idle.
    idle_commit: u64,
}

impl Clock {
    pub fn new(seed: u64) -> Self {
        Self {
            now: 1,
            wall: 0,
            dice: mix(mix(seed)),
            next_notice: 0,
            voted: 0,
            yields_until: 0,
            handing_over: 0,
            earlier_commit: 0,
            idle_commit: 0,
        }
    }
}

/// What is known of the leader.
pub(super) struct Leadership {
    term: u64,
    leader: u64,
    /// When the leader was last different.
    pub since: Tick,
    /// The leader's standing: this member's own if it leads.
    pub standing: Standing,
    pub hindrance: Option<Hindrance>,
    /// The leader says that it gets no answers from this member.
    pub is_unheard: bool,
    /// When a leader was last heard, and the highest commit index heard of.
    pub heard: Tick,
    pub highest_commit: u64,
    /// The term that this run began in. What an earlier run did in it is forgotten.
    pub first_term: u64,
    /// A peer has shown that the founding has committed.
    pub is_founded: bool,
}

impl Leadership {
    pub fn new(term: u64) -> Self {
        Self {
            term,
            leader: INVALID_ID,
            since: 1,
            standing: Standing::Active,
            hindrance: None,
            is_unheard: false,
            heard: 0,
            highest_commit: 0,
            first_term: term,
            is_founded: false,
        }
    }
}

impl<S: Storage> Node<S> {
    /// Gives the node the time, in seconds since 1970. It goes into plans and the audit history,
    /// and decides nothing.
    #[inline]
    pub fn set_wall_clock(&mut self, seconds: u64) {
        self.clock.wall = seconds;
    }

    /// Advances the logical clock by one tick.
    pub fn tick(&mut self) {
        self.durability.tick();
        if self.is_frozen() {
            return;
        }
        self.clock.now += 1;
        self.raw.mut_store().note_compaction();
        self.catch_up();
        if self.is_leader() {
            self.tick_leader();
        } else {
            self.tick_follower();
        }
        self.note_leadership();
        self.watch_progress();
        self.tick_bid();
        self.note_leadership();
        self.seek_contact();
        if self.is_every(self.election_ticks()) {
            self.free_idle_buffers();
            self.expire_tickets();
        }
        if self.trouble.is_some() || self.local.promises.is_some() {
            self.tick_alarms();
            self.tick_probes();
            self.tick_seals();
            self.tick_records();
        }
        self.do_chores();
    }

    /// Gives back the memory kept for the next entry, once none has come for an election time-out.
    fn free_idle_buffers(&mut self) {
        let raft = &mut self.raw.raft;
        let committed = raft.raft_log.committed;
        if std::mem::replace(&mut self.clock.earlier_commit, committed) == committed {
            raft.maybe_free_inflight_buffers();
            raft.raft_log.unstable.entries.shrink_to_fit();
            (self.spare, self.clock.idle_commit) = (None, committed);
        }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.raw.raft.raft_log.persisted == self.clock.idle_commit
    }

    fn tick_leader(&mut self) {
        let successor = self.raw.raft.lead_transferee;
        self.raw.tick();
        self.clock.handing_over = if successor.is_some() { self.clock.handing_over + 1 } else { 0 };
        // raft-rs gives up a hand-over after one time-out. On slow disks the successor has not yet
        // asked for votes by then, and one more entry would lose it the election.
        if successor.is_some()
            && self.is_leader()
            && self.clock.handing_over < 4 * self.quorum_sync_ticks()
        {
            self.raw.raft.lead_transferee = successor;
        }
        self.stamp_heartbeats();
        self.watch_learners();
    }

    /// raft-rs draws its time-out from the thread's generator, which no seed can replay.
    pub(super) fn election_spread(&self) -> u64 {
        let raft = &self.settings.raft;
        mix(self.clock.dice ^ self.term())
            % (raft.max_election_tick() - raft.min_election_tick()) as u64
    }

    /// Whether an election that this member has voted in may still be waiting for disks: its own,
    /// or those of the other voters. Starting the next would throw their votes away.
    fn awaits_votes(&mut self, timeout: u64) -> bool {
        let raft = &self.raw.raft;
        if raft.leader_id != INVALID_ID
            || raft.vote == INVALID_ID
            || !Rule::PatientElections.holds()
        {
            return false;
        }
        if self.durability.pace().waiting > 0
            && !self.durability.is_vote_durable(raft.term, raft.vote)
        {
            self.clock.voted = self.clock.now;
            return true;
        }
        let syncs = self.quorum_sync_ticks();
        syncs > 0 && self.clock.now - self.clock.voted < timeout + 2 * syncs
    }

    fn tick_follower(&mut self) {
        let timeout = self.settings.raft.min_election_tick() + self.election_spread() as usize;
        self.raw.raft.set_randomized_election_timeout(timeout);
        let times_out = self.raw.raft.election_elapsed + 1 >= timeout;
        let waits = self.awaits_votes(timeout as u64) || self.clock.now <= self.clock.yields_until;
        if times_out && !waits && self.campaign_block().is_ok() && !self.stands_aside() {
            self.clock.dice = mix(self.clock.dice);
            self.raw.tick();
            return;
        }
        // Time passes even so. Otherwise this member would refuse votes for a dead leader's sake.
        self.raw.raft.election_elapsed += 1;
        if times_out {
            self.raw.raft.leader_id = INVALID_ID;
        }
    }

    /// Starts an election without waiting for a time-out.
    pub fn campaign(&mut self) -> Result<(), Refusal> {
        self.halt()?;
        self.catch_up();
        self.campaign_block()?;
        self.raw.campaign().map_err(|_| Refusal::Busy)?;
        self.note_leadership();
        Ok(())
    }

    /// A member campaigns only under the configuration that its log has committed, and only in an
    /// epoch whose entry it has applied: before that it would count the votes of the old one.
    pub(super) fn campaign_block(&self) -> Result<(), Refusal> {
        self.check_in_service()?;
        if !self.raw.raft.promotable() {
            return Err(Refusal::NotVoter { member: self.id() });
        }
        if self.gate.is_closed() {
            return Err(Refusal::Gated);
        }
        let log = &self.raw.raft.raft_log;
        // raft-rs panics on winning with an entry that is not yet durable.
        let durable = self.durability.is_log_durable()
            && log.persisted == log.last_index()
            && self.raw.snap().is_none();
        let current =
            self.is_established() && log.applied == log.committed || !Rule::CampaignBlock.holds();
        // Founders whose disks were emptied could elect one of their own, and found it again.
        let is_left_out = self.leadership.is_founded && log.last_index() == 0;
        if durable && current && !is_left_out { Ok(()) } else { Err(Refusal::Busy) }
    }

    /// Follows up a change of term or leader. Call it after anything that can bring one.
    #[inline]
    pub(super) fn note_leadership(&mut self) {
        if (self.raw.raft.term, self.raw.raft.leader_id)
            != (self.leadership.term, self.leadership.leader)
        {
            self.change_leadership();
        }
    }

    #[cold]
    fn change_leadership(&mut self) {
        let (term, leader, now) = (self.term(), self.raw.raft.leader_id, self.clock.now);
        if self.leadership.leader == self.id().0 {
            self.leadership.highest_commit = self.highest_commit_heard();
            self.abandon_backlog();
            self.abandon_rounds();
        }
        let since = if leader == self.leadership.leader { self.leadership.since } else { now };
        if term != self.leadership.term {
            self.clock.voted = now;
        }
        let (standing, hindrance, is_unheard) = (Standing::Active, None, false);
        self.leadership =
            Leadership { term, leader, since, standing, hindrance, is_unheard, ..self.leadership };
        (self.chores_due, self.clock.next_notice) = (true, 0);
        if self.is_leader() {
            self.leadership.heard = now;
            self.contacts.iter_mut().for_each(|contact| contact.caught_up = 0);
            self.pass_gate();
            self.stamp_term();
            self.found_cluster();
        }
    }

    /// Whether the present leader, or lack of one, has lasted long enough to judge who is silent.
    pub(super) fn is_leadership_old(&self) -> bool {
        self.clock.now - self.leadership.since > self.election_ticks()
    }

    /// The highest index that this member knows to be committed in its epoch.
    pub(super) fn highest_commit_heard(&self) -> u64 {
        self.leadership.highest_commit.max(self.raw.raft.raft_log.committed)
    }

    /// Whether a member has answered this leader within an election time-out.
    pub(super) fn answers(&self, id: MemberId) -> bool {
        id == self.id()
            || self.contacts.get(id).is_some_and(|contact| self.is_fresh(contact.answered))
    }

    pub(super) fn is_fresh(&self, then: Tick) -> bool {
        is_recent(then, self.clock.now, self.election_ticks())
    }

    pub(super) fn election_ticks(&self) -> u64 {
        self.settings.raft.election_tick as u64
    }

    pub(super) fn heartbeat_ticks(&self) -> u64 {
        self.settings.raft.heartbeat_tick as u64
    }

    /// How long an unanswered signal waits before it is sent again.
    pub(super) fn retry_ticks(&self) -> u64 {
        self.election_ticks().div_ceil(2)
    }

    pub(super) fn is_every(&self, ticks: u64) -> bool {
        self.clock.now.is_multiple_of(ticks)
    }

    pub(super) fn log_position(&self) -> (u64, u64) {
        let log = &self.raw.raft.raft_log;
        (log.last_term(), log.last_index())
    }
}
