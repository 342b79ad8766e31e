//! Whether this member keeps streams open.
//!
//! A watch on a member that is cut off is silent, and its client cannot tell that from a quiet
//! store. So the member ends it, and the client resumes it on another from the revision that it has.

use std::sync::Arc;

use raft_ext::Refusal;
use raft_ext::driver::SubscriptionError;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout_at};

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

pub struct Gate(watch::Sender<Standing>);

impl Gate {
    pub fn new() -> Self {
        Self(watch::Sender::new(Standing::Unavailable))
    }

    pub fn close(&self) {
        self.set(Standing::Stopping);
    }

    fn get(&self) -> Standing {
        *self.0.borrow()
    }

    fn set(&self, new: Standing) {
        self.0.send_if_modified(|old| {
            *old != Standing::Stopping && std::mem::replace(old, new) != new
        });
    }

    pub fn is_serving(&self) -> bool {
        self.get() == Standing::Serving
    }

    /// Whether its state, however stale, is part of the cluster's history as far as it knows.
    pub fn may_read_locally(&self) -> bool {
        self.get() < Standing::Superseded
    }

    /// Resolves when streams must end.
    pub fn ending(&self) -> impl Future<Output = ()> + Send + 'static {
        let mut standing = self.0.subscribe();
        async move { drop(standing.wait_for(|now| *now >= Standing::Unavailable).await) }
    }
}

/// Gives a new stream its place.
pub async fn admit_stream(member: &Member) -> Result<OwnedSemaphorePermit> {
    if !member.etcd.standing.is_serving() {
        return Err(errors::stopped());
    }
    let place = member.etcd.streams.clone().try_acquire_owned().map_err(|_| errors::too_many())?;
    member.store.enable().await.map_err(errors::of_store).map_err(resumable)?;
    Ok(place)
}

/// Clients give a stream up for good on the error that sends their other calls elsewhere.
pub fn resumable(error: tonic::Status) -> tonic::Status {
    if error.message() == errors::elsewhere().message() { errors::stopped() } else { error }
}

pub async fn follow(member: Arc<Member>) {
    let election_timeout =
        member.node.driver_options().tick * member.config.raft.election_tick as u32;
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
                deadline = Instant::now() + election_timeout * PATIENCE;
                Standing::Faltering
            }
            Ok(Ok(Some(_)) | Err(SubscriptionError::Gap { .. })) => continue,
            Ok(Err(_)) => return gate.close(),
        });
    }
}
