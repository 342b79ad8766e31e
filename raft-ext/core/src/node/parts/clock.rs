//! The node's time, and how long each of its waits lasts. No safety rule rests on any of them.
//!
//! Slow disks lengthen a wait in one way only. A *round* is the time that an election takes: one
//! time-out, and three syncs. Those are for the write under way, the candidate's vote, and the votes
//! of the others. With quick disks a round is a time-out.

use crate::types::Tick;

/// Something that a member waits for. The number in some is how many ticks a sync takes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    /// Between two heartbeats.
    Heartbeat,
    /// An answer that shows a member to be running right now.
    JustNow,
    /// Before an unanswered signal is sent again, or a follower asks around for a quiet leader.
    Retry,
    /// One election time-out. A sign of life counts for that long.
    Timeout,
    /// Before a leader tells a member that its answers do not arrive. One that has just come back
    /// has answered by then.
    Unheard,
    /// A write that takes longer is slow.
    SlowWrite,
    /// A write that takes longer has stalled, on a disk whose last one took this long.
    Stall(u64),
    /// For a run to count as more than a turn of a restart loop. A disk that hangs has shown by then.
    Run,

    /// For one election or hand-over. Starting the next sooner would throw its votes away.
    Round(u64),
    /// For a candidate that asked first to sync its own vote.
    Candidate(u64),
    /// For a better candidate to win, after one split vote.
    Deference(u64),
    /// For the leader to hand over when it is asked.
    Bid,
    /// Without a leader, before any member that can win will do, whatever its priority.
    Priority,

    /// Between two reviews of how fast entries commit.
    Review,
    /// For entries to commit, before the leader counts as stalled.
    Backlog(u64),
    /// From a leader's last word that it commits, before the other zone's silence is blamed. That
    /// leaves time to ask around, or for an heir to hear from that zone.
    OtherZone,
    /// Without a commit, for longer than any election or hand-over takes.
    Stuck(u64),

    /// For a read. That leaves room for one change of leader.
    Read,
    /// For the refusal of a forwarded proposal.
    Ticket,
    /// For members to answer or catch up, before a change is refused.
    Queue,
    /// For a change's outcome, before it is reported as unknown.
    Change,

    /// For answers to a probe. It outlasts a sign of life, so that a member which was silent does
    /// not count as alive at the seal.
    Probe,
    /// For a leader's word that it commits to lapse, after it has lost its quorum.
    LastCommits,
    /// For the survivors' reports.
    Seal,
    /// For a leader that was given up to act on the record.
    Fence,
    /// For another sign of an alarm, before it ends.
    Alarm,
}

pub(crate) struct Clock {
    now: Tick,
    /// The embedder's word for the seconds since 1970.
    wall: u64,
    heartbeat: u64,
    timeout: u64,
    longest_timeout: u64,
}

impl Clock {
    pub fn new(config: &raft::Config) -> Self {
        let [heartbeat, timeout, longest_timeout] =
            [config.heartbeat_tick, config.election_tick, config.max_election_tick()]
                .map(|ticks| ticks as u64);
        Self { now: 1, wall: 0, heartbeat, timeout, longest_timeout }
    }

    /// How long `wait` lasts.
    #[inline]
    pub fn ticks(&self, wait: Wait) -> u64 {
        let Self { heartbeat, timeout, .. } = *self;
        let round = |sync| timeout + 3 * sync;
        match wait {
            Wait::Heartbeat => heartbeat,
            Wait::JustNow => 2 * heartbeat,
            Wait::Retry => timeout.div_ceil(2),
            Wait::Timeout => timeout,
            Wait::OtherZone => (timeout + timeout.div_ceil(2)).max(5 * heartbeat),
            Wait::Probe => timeout + 3 * heartbeat,
            Wait::Unheard | Wait::Bid | Wait::Queue | Wait::LastCommits | Wait::Fence => {
                2 * timeout
            }
            Wait::SlowWrite | Wait::Read | Wait::Seal => 3 * timeout,
            Wait::Run | Wait::Priority => 4 * timeout,
            Wait::Review | Wait::Ticket | Wait::Change => 8 * timeout,
            Wait::Alarm => 10 * timeout,
            Wait::Stall(sync) => 3 * sync.max(timeout),
            Wait::Candidate(sync) => sync + 1,
            Wait::Round(sync) => round(sync),
            Wait::Deference(sync) => 2 * timeout + 2 * round(sync),
            Wait::Backlog(sync) => 7 * timeout + round(sync),
            Wait::Stuck(sync) => 3 * self.longest_timeout + 2 * round(sync),
        }
    }

    pub fn tick(&mut self) {
        self.now += 1;
    }

    pub fn now(&self) -> Tick {
        self.now
    }

    pub fn since(&self, then: Tick) -> u64 {
        self.now - then
    }

    /// Whether `then` happened, and no longer than `wait` ago.
    #[inline]
    pub fn is_within(&self, then: Tick, wait: Wait) -> bool {
        then != 0 && !self.is_past(then, wait)
    }

    /// Whether more than `wait` has passed since `then`.
    #[inline]
    pub fn is_past(&self, then: Tick, wait: Wait) -> bool {
        self.since(then) > self.ticks(wait)
    }

    /// Whether a wait that began at `then` has yet to end.
    pub fn is_waiting(&self, then: Tick, wait: Wait) -> bool {
        self.since(then) < self.ticks(wait)
    }

    pub fn after(&self, wait: Wait) -> Tick {
        self.now + self.ticks(wait)
    }

    pub fn before(&self, wait: Wait) -> Tick {
        self.now.saturating_sub(self.ticks(wait))
    }

    pub fn is_every(&self, wait: Wait) -> bool {
        self.now.is_multiple_of(self.ticks(wait))
    }

    pub fn wall(&self) -> u64 {
        self.wall
    }

    pub fn set_wall(&mut self, seconds: u64) {
        self.wall = seconds;
    }
}
