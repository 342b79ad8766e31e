//! Decides when a member stops, so that a clean stop leaves no request in doubt.
//!
//! The member refuses new requests and finishes those under way. A leader hands over, which loses
//! no entry, since its successor first gets all that it has. It then stays for a moment as a
//! follower, to refuse the proposals that others had already sent its way.

use std::time::{Duration, Instant};

use super::admin::Admin;
use super::context::Context;
use super::disk::Disk;
use crate::Refusal;
use crate::driver::StopReason;
use crate::driver::shared::Shared;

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
fn time_limit(shared: &Shared) -> Duration {
    shared.options.request_timeout.max(2 * shared.election_timeout)
}

impl Shutdown {
    pub fn new(began: Instant) -> Self {
        Self { began, offered: None, succeeded: None }
    }

    /// Whether it must append nothing more. raft-rs goes back to taking proposals after an election
    /// time-out, and a successor on a slow disk would then lose its election for lack of them.
    pub fn is_handing_over(&self, cx: &Context) -> bool {
        cx.node.is_leader() && self.offered.is_some()
    }

    /// Takes it a step further, with `pending` proposals and reads, and says whether it is done.
    pub fn advance(
        &mut self,
        pending: usize,
        admin: &Admin,
        disk: &Disk,
        cx: &mut Context,
    ) -> bool {
        let (node, now, election) = (&mut cx.node, cx.now, cx.shared.election_timeout);
        if node.is_leader() {
            self.succeeded = None;
        } else if node.leader().is_some() {
            self.succeeded.get_or_insert(now);
        }
        // A change of leader would leave a change under way in doubt.
        let awaits_change = !admin.is_idle() && now - self.began < election;
        // A second offer would split the vote with the first, which takes a few syncs.
        let has_offered = self.offered.is_some_and(|at| now - at < election + 4 * disk.last_sync());
        let keeps_lead = node.is_leader() && (awaits_change || has_offered);
        if node.is_leader() && !keeps_lead {
            self.offered = node.hand_over().map(|_| now);
        }
        let has_stayed =
            self.succeeded.is_some_and(|at| now - at >= LONGEST_STAY.min(election / 2));
        let is_relieved = !keeps_lead && (self.offered.is_none() || has_stayed);
        let is_idle = pending == 0 && admin.is_idle() && disk.is_idle(cx);
        // Without its disk it can finish nothing, so there is nothing to wait for.
        let is_stalled =
            cx.node.availability() == Err(Refusal::DiskStalled { member: cx.node.id() });
        now - self.began >= time_limit(&cx.shared) || is_relieved && (is_idle || is_stalled)
    }
}

/// How long to wait for a member's threads to end, and what to say if they have not. The step itself
/// may be what hangs, so it cannot keep this time.
pub struct Deadline {
    pub limit: Duration,
    pub otherwise: StopReason,
}

impl Deadline {
    /// From when it is asked to shut down.
    pub fn of_shutdown(shared: &Shared) -> Self {
        let limit = time_limit(shared).saturating_add(shared.options.stop_timeout);
        Self { limit, otherwise: StopReason::Stalled }
    }

    /// From when it stops for `reason`. A failure is of more use to the operator than the stall after it.
    pub fn of_stop(reason: &StopReason, shared: &Shared) -> Self {
        let otherwise = if reason.is_clean() { StopReason::Stalled } else { reason.clone() };
        Self { limit: shared.options.stop_timeout, otherwise }
    }
}
