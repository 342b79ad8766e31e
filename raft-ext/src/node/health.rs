//! Whether this member and its leader can commit, and what stands in the way if they cannot.

use super::Node;
use crate::contacts::{Contact, Tick};
use crate::envelope::Standing;
use crate::mutants::Rule;
use crate::vitals::{Hindrance, Pace, Vitals};
use crate::{CommitRule, MemberId, Refusal, Storage};

/// Election time-outs for which entries may wait, beyond the disks' own time, before it counts as a fault.
const PATIENCE: u64 = 8;

/// What a member has seen of the cluster's progress.
#[derive(Default)]
pub(super) struct Progress {
    /// On a leader: its commit index, and since when entries have waited for that to rise.
    waiting: (u64, Tick),
    /// When it last knew of a leader that could commit.
    pub committing: Tick,
    /// How far it was behind its leader at the last review, and whether that was more than before.
    lag: u64,
    pub is_losing_ground: bool,
    pub could_lead: bool,
}

impl<S: Storage> Node<S> {
    #[inline]
    pub(super) fn vitals(&self) -> Vitals {
        Vitals {
            pace: self.durability.pace(),
            could_lead: self.progress.could_lead,
            hindrance: self.leadership.hindrance.filter(|_| self.is_leader()),
        }
    }

    /// The pace of a member's disk, as it last said.
    pub(super) fn pace_of(&self, id: MemberId) -> Pace {
        let of_peer =
            || self.contacts.get(id).map(|contact| contact.vitals.pace).unwrap_or_default();
        if id == self.id() { self.durability.pace() } else { of_peer() }
    }

    /// How long a member's next write is likely to take.
    pub(super) fn sync_ticks_of(&self, id: MemberId) -> u64 {
        self.pace_of(id).expected(self.election_ticks())
    }

    #[inline]
    pub(super) fn is_stalled(&self, pace: Pace) -> bool {
        pace.is_stalled(self.election_ticks()) && Rule::StalledDisks.holds()
    }

    pub(super) fn has_stalled(&self, id: MemberId) -> bool {
        self.is_stalled(self.pace_of(id))
    }

    /// The ticks in which the quickest majority of the voters that are heard from could each sync.
    /// A slow disk that no majority needs makes nobody wait.
    pub(super) fn quorum_sync_ticks(&self) -> u64 {
        let layout = &self.registry().layout;
        let is_heard = |contact: &Contact| self.is_fresh(contact.heard);
        let ticks = |id| {
            let is_present = id == self.id() || self.contacts.get(id).is_some_and(is_heard);
            (is_present && !self.has_stalled(id)).then(|| self.sync_ticks_of(id))
        };
        let suffices = |most: &u64| {
            layout.satisfies(CommitRule::Majority, |voter| {
                ticks(voter.id).is_some_and(|own| own <= *most)
            })
        };
        layout.voters().filter_map(|voter| ticks(voter.id)).filter(suffices).min().unwrap_or(0)
    }

    /// Notes how the cluster is getting on. A leader also works out its own standing.
    pub(super) fn watch_progress(&mut self) {
        let (log, now) = (&self.raw.raft.raft_log, self.clock.now);
        let commit = log.committed;
        if commit != self.progress.waiting.0 || commit == log.last_index() || !self.is_leader() {
            self.progress.waiting = (commit, now);
        }
        if self.is_leader() {
            (self.leadership.standing, self.leadership.hindrance) = self.judge_own_lead();
            self.leadership.heard = now;
        }
        if self.hears_commits() {
            self.progress.committing = now;
        }
        if self.is_every(PATIENCE * self.election_ticks()) {
            let lag = self.highest_commit_heard() - commit;
            let before = std::mem::replace(&mut self.progress.lag, lag);
            self.progress.is_losing_ground = before > self.settings.promotion_lag && lag > before;
        }
    }

    fn judge_own_lead(&self) -> (Standing, Option<Hindrance>) {
        let layout = &self.registry().layout;
        let answering = || layout.voters().map(|voter| voter.id).filter(|id| self.answers(*id));
        // A leader applies only what is on its own disk, so it can do nothing without that.
        if self.has_stalled(self.id()) {
            (Standing::Stalled, Some(Hindrance::Disk(self.id())))
        } else if layout.can_commit(|voter| self.answers(voter.id) && !self.has_stalled(voter.id)) {
            let waited = self.clock.now - self.progress.waiting.1;
            let syncs = || {
                answering()
                    .filter(|id| !self.has_stalled(*id))
                    .map(|id| self.sync_ticks_of(id))
                    .max()
            };
            match waited.checked_sub(PATIENCE * self.election_ticks()) {
                Some(over) if over > 3 * syncs().unwrap_or(0) => {
                    (Standing::Stalled, Some(Hindrance::Backlog))
                }
                _ => (Standing::Committing, None),
            }
        } else if layout.can_commit(|voter| self.answers(voter.id)) {
            (Standing::Stalled, answering().find(|id| self.has_stalled(*id)).map(Hindrance::Disk))
        } else if layout.rule == CommitRule::CrossZone && self.is_leadership_old() {
            (Standing::Stalled, None)
        } else if !self.settings.raft.check_quorum && self.is_leadership_old() {
            // Nothing will make it step down.
            (Standing::Stalled, Some(Hindrance::Backlog))
        } else {
            (Standing::Active, None)
        }
    }

    /// Whether it has just heard from a leader that can commit, or is one.
    pub(super) fn hears_commits(&self) -> bool {
        self.leadership.standing == Standing::Committing && self.is_fresh(self.leadership.heard)
    }

    /// Whether it has known no such leader for longer than any election or hand-over takes.
    pub(super) fn is_stuck(&self) -> bool {
        let elections = PATIENCE * self.settings.raft.max_election_tick() as u64 / 2;
        let patience = elections + 4 * self.quorum_sync_ticks();
        self.clock.now - self.progress.committing > patience
    }

    /// Why requests to the leader that this member knows would come to nothing, if they would.
    #[inline]
    pub(super) fn check_leader(&self, leader: MemberId) -> Result<(), Refusal> {
        match (self.leadership.standing, self.leadership.hindrance) {
            (Standing::Stalled, Some(Hindrance::Disk(member))) => {
                Err(Refusal::DiskStalled { member })
            }
            (Standing::Stalled, Some(Hindrance::Backlog)) => {
                Err(Refusal::NotCommitting { member: leader })
            }
            (Standing::Stalled, None) => Err(Refusal::ZoneUnreachable),
            _ if self.leadership.is_unheard => Err(Refusal::Unheard { member: leader }),
            _ => Ok(()),
        }
    }
}
