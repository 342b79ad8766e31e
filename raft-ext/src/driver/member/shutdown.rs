//! Winding down, so that a clean stop leaves no request in doubt.
//!
//! The member refuses new requests and finishes those under way. A leader hands over, which loses
//! no entry, since its successor first gets all that it has. It then stays for a moment as a
//! follower, to refuse the proposals that others had already sent its way.

use std::time::{Duration, Instant};

use super::{RaftThread, Step};
use crate::Refusal;
use crate::driver::{Options, StateMachine, StopReason};

/// The longest that a former leader stays on, however long an election time-out is.
const LONGEST_STAY: Duration = Duration::from_secs(1);

pub struct Shutdown {
    began: Instant,
    /// When it last offered the lead to another member.
    offered: Option<Instant>,
    /// When it first knew of a successor.
    succeeded: Option<Instant>,
}

/// How long winding down may take. By then every proposal and read has had its time.
pub fn time_limit(options: &Options, election_timeout: Duration) -> Duration {
    options.request_timeout.max(2 * election_timeout)
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn begin_shutdown(&mut self) {
        self.shutdown.get_or_insert(Shutdown { began: self.now, offered: None, succeeded: None });
    }

    /// Whether it must append nothing more. raft-rs goes back to taking proposals after an election
    /// time-out, and a successor on a slow disk would then lose its election for lack of them.
    pub(super) fn is_handing_over(&self) -> bool {
        self.node.is_leader() && self.shutdown.as_ref().is_some_and(|own| own.offered.is_some())
    }

    pub(super) fn stop_if_done(&mut self) -> Step {
        // An exclusion is for good, so its record reaches the disk first.
        if self.is_synced()
            && let Some(exclusion) = self.exclusion.take()
        {
            return Err(StopReason::Excluded(exclusion));
        }
        let Some(mut shutdown) = self.shutdown.take() else {
            return Ok(());
        };
        let is_relieved = self.give_up_lead(&mut shutdown);
        let is_late = self.now - shutdown.began >= time_limit(&self.options, self.election_timeout);
        self.shutdown = Some(shutdown);
        let is_idle = self.proposals.len() + self.reads.len() == 0 && self.admin.is_idle();
        // Without its disk it can finish nothing, so there is nothing to wait for.
        let is_stalled =
            self.node.availability() == Err(Refusal::DiskStalled { member: self.node.id() });
        if is_late || is_relieved && (is_idle && self.is_synced() || is_stalled) {
            return Err(StopReason::Shutdown);
        }
        Ok(())
    }

    /// Takes the hand-over a step further, and says whether the others can do without this member.
    fn give_up_lead(&mut self, shutdown: &mut Shutdown) -> bool {
        if self.node.is_leader() {
            shutdown.succeeded = None;
            // A change of leader would leave a change under way in doubt.
            let awaits_change =
                !self.admin.is_idle() && self.now - shutdown.began < self.election_timeout;
            // A second offer would split the vote with the first, which takes a few syncs.
            let patience = self.election_timeout + 4 * self.disk.last_sync;
            if awaits_change || shutdown.offered.is_some_and(|at| self.now - at < patience) {
                return false;
            }
            shutdown.offered = self.node.hand_over().map(|_| self.now);
        } else if self.node.leader().is_some() {
            shutdown.succeeded.get_or_insert(self.now);
        }
        let stay = LONGEST_STAY.min(self.election_timeout / 2);
        shutdown.offered.is_none() || shutdown.succeeded.is_some_and(|at| self.now - at >= stay)
    }
}
