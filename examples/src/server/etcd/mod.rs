//! etcd's v3 API: gRPC on the client port.
//!
//! A call is decoded, made into a request of [`kv`](crate::kv), and answered from a view of the
//! state, off the Raft thread. [`errors`] and [`standing`] decide what a member that cannot serve
//! says, which is what makes etcd's clients move to another.

mod connection;
mod corked;
mod countdowns;
mod errors;
mod framing;
mod keys;
mod leases;
mod members;
mod share;
mod standing;
mod translate;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use axum::extract::Request;
use axum::response::Response;
use hyper::body::Incoming;
use prost::Message;
use raft_ext::admin::Report;
use tokio::sync::Semaphore;
use tonic::Status;

pub(super) use connection::{PREFACE, converse};
pub(super) use members::version;

use super::Member;
use crate::etcd::pb::Header;
use crate::kv::{Revision, View};
use crate::limits::{MAX_CALLS, MAX_STREAMS, MAX_WATCHES};
use share::Share;

type Result<T, E = Status> = std::result::Result<T, E>;

/// What all of a member's calls share.
pub(super) struct Api {
    term: AtomicU64,
    standing: standing::Gate,
    hub: watch::Hub,
    countdowns: countdowns::Countdowns,
    readers: keys::Readers,
    /// Each kind has a limit of its own, so that streams never keep other calls out.
    calls: Semaphore,
    streams: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    /// The bytes of large answers that clients have yet to take.
    unsent: Arc<AtomicUsize>,
}

impl Api {
    pub fn new() -> Self {
        Self {
            term: AtomicU64::new(0),
            standing: standing::Gate::new(),
            hub: watch::Hub::default(),
            countdowns: countdowns::Countdowns::default(),
            readers: keys::Readers::new(),
            calls: Semaphore::new(MAX_CALLS),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
            unsent: Arc::default(),
        }
    }

    /// Adds how much of its limits is in use to the metrics.
    pub fn reporter(&self) -> impl Fn(&mut Report) + Send + Sync + use<> {
        let (streams, watches) = (self.streams.clone(), self.watches.clone());
        move |report| {
            let taken = |places: &Semaphore, all: usize| (all - places.available_permits()) as f64;
            let open = taken(&streams, MAX_STREAMS);
            report.add_gauge("streams", "Open streams of watches or of renewals.", open);
            report.add_gauge("watches", "Watches on those streams.", taken(&watches, MAX_WATCHES));
        }
    }

    /// Ends every stream, now and from now on, since none would end by itself.
    pub fn dismiss(&self) {
        self.standing.close();
    }
}

/// Starts the work that no call drives.
pub(super) fn start(member: &Arc<Member>) {
    tokio::spawn(standing::follow(member.clone()));
    tokio::spawn(standing::follow_progress(member.clone()));
    tokio::spawn(countdowns::run(member.clone()));
    tokio::spawn(watch::follow(member.clone()));
}

/// One connection's side of the API.
struct Session {
    member: Arc<Member>,
    share: Arc<Share>,
}

impl Session {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response> {
        let uri = request.uri().clone();
        match uri.path().strip_prefix("/etcdserverpb.").unwrap_or(uri.path()) {
            "KV/Range" => self.call(request, |range| keys::range(&self, range)).await,
            "KV/Txn" => self.call(request, |txn| keys::txn(&self, txn)).await,
            "KV/Put" => self.call(request, |put| keys::put(&self, put)).await,
            "KV/DeleteRange" => self.call(request, |delete| keys::delete(&self, delete)).await,
            "KV/Compact" => self.call(request, |compact| keys::compact(&self, compact)).await,
            "Watch/Watch" => watch::serve(self, request).await,
            "Lease/LeaseKeepAlive" => leases::keep_alive(self, request).await,
            "Lease/LeaseGrant" => self.call(request, |grant| leases::grant(&self, grant)).await,
            "Lease/LeaseRevoke" => self.call(request, |lease| leases::revoke(&self, lease)).await,
            "Lease/LeaseTimeToLive" => self.call(request, |ask| leases::inspect(&self, ask)).await,
            "Lease/LeaseLeases" => self.call(request, |()| leases::list(&self)).await,
            "Cluster/MemberList" => self.call(request, |ask| members::list(&self, ask)).await,
            "Maintenance/Status" => self.call(request, |()| members::status(&self)).await,
            "Maintenance/Alarm" => self.call(request, |ask| members::alarms(&self, ask)).await,
            "Maintenance/Hash" | "Maintenance/HashKV" => {
                self.call(request, |ask| members::hash(&self, ask)).await
            }
            other => Err(errors::unimplemented(other)),
        }
    }

    /// A call of one request and one answer, which `handle` has [framed](Share::frame).
    async fn call<R: Message + Default, F: Future<Output = Result<bytes::Bytes>>>(
        &self,
        request: Request<Incoming>,
        handle: impl FnOnce(R) -> F,
    ) -> Result<Response> {
        let _place = self.member.etcd.calls.try_acquire().map_err(|_| errors::too_many())?;
        let request = framing::only_message(&self.member.uploads, request).await?;
        let answer = std::future::ready(Ok(handle(request).await?));
        Ok(framing::respond(self.share.clone(), futures_util::stream::once(answer)))
    }

    fn header(&self, revision: Revision) -> Option<Header> {
        let Member { config, etcd, .. } = &*self.member;
        let (cluster, member) = (config.cluster.0, config.member.id.0);
        Some(Header { cluster, member, revision, term: etcd.term.load(Relaxed) })
    }

    /// Comes before each call that goes through the driver.
    async fn prepare(&self) -> Result<()> {
        self.member.etcd.standing.check_caught_up()?;
        self.member.store.enable().await.map_err(errors::of_store)
    }

    /// A view with every write that was acknowledged before this call.
    async fn current_view(&self) -> Result<View> {
        self.prepare().await?;
        let read = self.member.driver.read(crate::kv::Machine::view);
        Ok(read.await.map_err(errors::of_driver)?.value)
    }

    async fn submit(&self, request: crate::kv::Request) -> Result<crate::kv::Answer> {
        self.prepare().await?;
        Ok(self.member.store.submit(request).await.map_err(errors::of_store)?.value)
    }
}
