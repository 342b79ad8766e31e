//! Whether this member keeps streams open.
//!
//! A watch on a member that is cut off, or far behind, is silent, and its client cannot tell that
//! from a quiet store. So the member ends it, and the client resumes it on another from the revision
//! that it has.

use std::sync::Arc;
use std::time::Duration;

use raft_ext::Refusal;
use raft_ext::driver::SubscriptionError;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Member, Result, errors};

/// An election, or an emergency by the autopilot, ends sooner than this many election time-outs.
const PATIENCE: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Serving,
    /// It opens no streams.
    Faltering,
    /// It has ended them.
    Unavailable,
    /// Its state may hold writes that the cluster's history lacks.
    Superseded,
    Stopping,
}

pub struct Gate {
    standing: watch::Sender<Standing>,
    /// It has a leader, but has long lacked what that has committed.
    is_behind: watch::Sender<bool>,
}

impl Gate {
    pub fn new() -> Self {
        Self { standing: watch::Sender::new(Standing::Unavailable), is_behind: Default::default() }
    }

    pub fn close(&self) {
        self.set(Standing::Stopping);
    }

    fn get(&self) -> Standing {
        *self.standing.borrow()
    }

    fn set(&self, new: Standing) {
        self.standing.send_if_modified(|old| {
            *old != Standing::Stopping && std::mem::replace(old, new) != new
        });
    }

    pub fn is_serving(&self) -> bool {
        self.get() == Standing::Serving
    }

    /// Sends a call elsewhere that would only time out here.
    pub fn check_caught_up(&self) -> Result<()> {
        if *self.is_behind.borrow() { Err(errors::elsewhere()) } else { Ok(()) }
    }

    /// Whether its state, however stale, is part of the cluster's history as far as it knows.
    pub fn may_read_locally(&self) -> bool {
        self.get() < Standing::Superseded
    }

    /// Resolves when streams must end.
    pub fn ending(&self) -> impl Future<Output = ()> + Send + 'static {
        let (mut standing, mut is_behind) = (self.standing.subscribe(), self.is_behind.subscribe());
        async move {
            tokio::select! {
                _ = standing.wait_for(|now| *now >= Standing::Unavailable) => {}
                _ = is_behind.wait_for(|is_behind| *is_behind) => {}
            }
        }
    }
}

/// Gives a new stream its place.
pub async fn admit_stream(member: &Member) -> Result<OwnedSemaphorePermit> {
    if !member.etcd.standing.is_serving() {
        return Err(errors::stopped());
    }
    member.etcd.standing.check_caught_up().map_err(resumable)?;
    let place = member.etcd.streams.clone().try_acquire_owned().map_err(|_| errors::too_many())?;
    member.store.enable().await.map_err(errors::of_store).map_err(resumable)?;
    Ok(place)
}

/// Clients give a stream up for good on the error that sends their other calls elsewhere.
pub fn resumable(error: tonic::Status) -> tonic::Status {
    if error.message() == errors::elsewhere().message() { errors::stopped() } else { error }
}

fn election_timeout(member: &Member) -> Duration {
    member.node.driver_options().tick * member.config.raft.election_tick as u32
}

/// Notes how far the cluster has committed, and counts the time-outs until this member has applied
/// that. It does not read the clock, so being frozen for a while counts as one.
pub async fn follow_progress(member: Arc<Member>) {
    let (period, tick) = (election_timeout(&member), member.node.driver_options().tick);
    let (mut goal, mut waits) = (0, 0u32);
    loop {
        sleep(if waits < PATIENCE { period } else { tick }).await;
        let status = timeout(period, member.driver.status()).await;
        match status.map(|status| status.map(|it| (it.applied_index, it.highest_commit_heard))) {
            // After an emergency, the log can end before the goal.
            Ok(Ok((applied, heard))) if applied >= heard.min(goal) => (goal, waits) = (heard, 0),
            Ok(Err(_)) => {}
            Ok(Ok(_)) | Err(_) => waits = waits.saturating_add(1),
        }
        let is_behind = waits >= PATIENCE;
        let flag = &member.etcd.standing.is_behind;
        flag.send_if_modified(|old| std::mem::replace(old, is_behind) != is_behind);
    }
}

pub async fn follow(member: Arc<Member>) {
    let (gate, mut changes) = (&member.etcd.standing, member.driver.subscribe_availability());
    let mut deadline = Instant::now();
    loop {
        let change = match gate.get() {
            Standing::Faltering => timeout_at(deadline, changes.recv_async()).await,
            _ => Ok(changes.recv_async().await),
        };
        gate.set(match change.map(|change| change.map(|change| change.unavailable)) {
            Err(_) => Standing::Unavailable,
            Ok(Ok(None)) => Standing::Serving,
            Ok(Ok(Some(Refusal::Fenced { .. } | Refusal::CannotVerify { .. }))) => {
                Standing::Superseded
            }
            Ok(Ok(Some(_))) if gate.is_serving() => {
                deadline = Instant::now() + election_timeout(&member) * PATIENCE;
                Standing::Faltering
            }
            Ok(Ok(Some(_)) | Err(SubscriptionError::Gap { .. })) => continue,
            Ok(Err(_)) => return gate.close(),
        });
    }
}
