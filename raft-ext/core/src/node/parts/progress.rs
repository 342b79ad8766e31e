//! What a member has seen of the cluster's progress.

use super::clock::{Clock, Wait};
use crate::types::Tick;

/// At fewer ticks than this between two reviews, a rising commit index is only a trickle.
const STEADY_RISES: u64 = 4;

#[derive(Default)]
pub(crate) struct Progress {
    backlog: Backlog,
    committing: Tick,
    last_word: Tick,
    followed: Tick,
    /// How far it was behind its leader at the last review, and whether that was more than before.
    lag: u64,
    lag_grows: bool,
    could_lead: bool,
}

/// On a leader: the entries at the end of its log that wait to commit.
#[derive(Default)]
struct Backlog {
    since: Tick,
    /// Where the log ended then.
    awaited: u64,
    /// The commit index at the last tick.
    commit: u64,
    /// At how many ticks that has risen, since when.
    rises: u64,
    counted_from: Tick,
}

impl Progress {
    /// A leader's tick. Says since when its entries have waited to commit. A leader that works
    /// through a long backlog is doing its job, so that wait also ends on steady commits.
    pub fn lead(&mut self, clock: &Clock, commit: u64, last: u64) -> Tick {
        let (backlog, now) = (&mut self.backlog, clock.now());
        if clock.is_past(backlog.counted_from, Wait::Review) {
            (backlog.rises, backlog.counted_from) = (0, now);
        }
        backlog.rises += u64::from(std::mem::replace(&mut backlog.commit, commit) != commit);
        if commit >= backlog.awaited || backlog.rises >= STEADY_RISES {
            *backlog = Backlog { since: now, awaited: last, commit, rises: 0, counted_from: now };
        }
        backlog.since
    }

    /// Any other member's tick.
    pub fn follow(&mut self, now: Tick, doubts_leader: bool) {
        self.backlog = Backlog::default();
        if !doubts_leader {
            self.followed = now;
        }
    }

    /// A leader said at `word` that it can commit, and that still counts.
    pub fn note_commits(&mut self, now: Tick, word: Tick) {
        (self.committing, self.last_word) = (now, word);
    }

    pub fn review_lag(&mut self, lag: u64, allowed: u64) {
        let before = std::mem::replace(&mut self.lag, lag);
        self.lag_grows = before > allowed && lag > before;
    }

    pub fn set_could_lead(&mut self, could_lead: bool) {
        self.could_lead = could_lead;
    }

    /// When it last knew of a leader that could commit.
    pub fn committing(&self) -> Tick {
        self.committing
    }

    /// When that leader last said so, which is up to a time-out earlier.
    pub fn last_word(&self) -> Tick {
        self.last_word
    }

    /// When it last followed a leader without doubt. Since then it has kept calling every member,
    /// with heartbeats or with hellos.
    pub fn followed(&self) -> Tick {
        self.followed
    }

    pub fn lag_grows(&self) -> bool {
        self.lag_grows
    }

    /// Whether it could commit if it led. It finds that out only while it doubts its leader.
    pub fn could_lead(&self) -> bool {
        self.could_lead
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how long a backlog has waited after 400 ticks, if one entry commits every `interval`.
    fn waited(interval: u64) -> u64 {
        let mut clock = Clock::new(&raft::Config { election_tick: 10, ..Default::default() });
        let mut progress = Progress::default();
        while clock.now() < 400 {
            progress.lead(&clock, clock.now() / interval, 1000);
            clock.tick();
        }
        clock.since(progress.lead(&clock, 400 / interval, 1000))
    }

    #[test]
    fn a_trickle_never_ends_the_wait_and_steady_commits_do() {
        assert_eq!(waited(30), 399);
        assert!(waited(15) < 80);
    }
}
