//! A client of etcd's API that blocks, and short ways to write its requests.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status, Streaming};
use zonekv::etcd::Client;
pub use zonekv::etcd::pb::*;

use crate::support::{Cluster, eventually};

pub const ELSEWHERE: &str = "FailedPrecondition etcdserver: rpc not supported for learner";
pub const STOPPED: &str = "Unavailable etcdserver: server stopped";
pub const COMPACTED: &str = "OutOfRange etcdserver: mvcc: required revision has been compacted";

const PATIENCE: Duration = Duration::from_secs(60);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

/// An error is its code and its text.
pub type Said<T> = Result<T, String>;

fn say(status: Status) -> String {
    format!("{:?} {}", status.code(), status.message())
}

#[derive(Clone)]
pub struct Etcd {
    client: Client,
    timeout: Duration,
    /// Repeats what was refused for now, as etcd's own client does.
    repeats: bool,
}

impl Cluster {
    pub fn etcd(&self, id: u64) -> Etcd {
        Etcd::at(self.http.port(id))
    }
}

impl Etcd {
    pub fn at(port: u16) -> Self {
        Self::through(&Endpoint::try_from(format!("http://127.0.0.1:{port}")).unwrap())
    }

    pub fn through(endpoint: &Endpoint) -> Self {
        let _entered = RUNTIME.enter();
        Self { client: Client::new(endpoint.connect_lazy()), timeout: PATIENCE, repeats: true }
    }

    pub fn once(&self) -> Self {
        Self { repeats: false, ..self.clone() }
    }

    /// A client that soon gives up on a member that is paused or cut off.
    pub fn impatient(&self) -> Self {
        Self { timeout: Duration::from_millis(500), ..self.once() }
    }

    pub fn call<T>(&self, call: impl AsyncFn(Client) -> Result<Response<T>, Status>) -> Said<T> {
        eventually(|| {
            let limited =
                async { tokio::time::timeout(self.timeout, call(self.client.clone())).await };
            let late = |_| Err(Status::new(Code::DeadlineExceeded, "the client gave up"));
            match RUNTIME.block_on(limited).unwrap_or_else(late).map_err(say) {
                Err(said) if self.repeats && [ELSEWHERE, STOPPED].contains(&&*said) => Err(said),
                answer => Ok(answer.map(Response::into_inner)),
            }
        })
    }

    pub fn range(&self, request: RangeRequest) -> Said<RangeResponse> {
        self.call(async |mut client| client.kv.range(request.clone()).await)
    }

    pub fn put(&self, request: PutRequest) -> Said<PutResponse> {
        self.call(async |mut client| client.kv.put(request.clone()).await)
    }

    pub fn delete(&self, request: DeleteRangeRequest) -> Said<DeleteRangeResponse> {
        self.call(async |mut client| client.kv.delete_range(request.clone()).await)
    }

    pub fn txn(&self, request: TxnRequest) -> Said<TxnResponse> {
        self.call(async |mut client| client.kv.txn(request.clone()).await)
    }

    pub fn compact(&self, revision: i64) -> Said<CompactResponse> {
        self.call(async |mut client| client.kv.compact(CompactRequest { revision }).await)
    }

    pub fn grant(&self, id: i64, ttl: i64) -> Said<LeaseResponse> {
        self.call(async |mut client| client.leases.lease_grant(GrantRequest { id, ttl }).await)
    }

    pub fn revoke(&self, id: i64) -> Said<RevokeResponse> {
        self.call(async |mut client| client.leases.lease_revoke(LeaseRequest { id }).await)
    }

    pub fn renew(&self, id: i64) -> Said<LeaseResponse> {
        self.call(async |mut client| {
            let answers = client.leases.lease_keep_alive(stream::iter([LeaseRequest { id }]));
            let answer = answers.await?.into_inner().message().await?;
            Ok(Response::new(answer.expect("each renewal is answered")))
        })
    }

    pub fn time_to_live(&self, id: i64) -> Said<TimeToLiveResponse> {
        let request = TimeToLiveRequest { id, keys: true };
        self.call(async |mut client| client.leases.lease_time_to_live(request).await)
    }

    pub fn leases(&self) -> Said<Vec<i64>> {
        let all =
            self.call(async |mut client| client.leases.lease_leases(LeasesRequest {}).await)?;
        let mut ids: Vec<_> = all.leases.iter().map(|lease| lease.id).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn status(&self) -> Said<StatusResponse> {
        self.call(async |mut client| client.maintenance.status(StatusRequest {}).await)
    }

    /// Puts a value until that is acknowledged, and gives its revision.
    #[track_caller]
    pub fn set(&self, key: &str, value: impl AsRef<[u8]>) -> i64 {
        revision(eventually(|| self.put(put(key, &value))).header)
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<KeyValue> {
        eventually(|| self.range(one(key))).kvs.pop()
    }

    #[track_caller]
    pub fn revision(&self) -> i64 {
        revision(eventually(|| self.range(one("any"))).header)
    }

    pub fn try_stream(&self) -> Said<Watches> {
        self.call(async |mut client| {
            let (requests, mut queued) = mpsc::unbounded_channel();
            // Some servers send no headers before their first answer. This one is ignored.
            requests
                .send(WatchRequest { request: Some(watch_request::Request::Create(never())) })
                .unwrap();
            let asked = stream::poll_fn(move |context| queued.poll_recv(context));
            let mut answers = client.watches.watch(asked).await?.into_inner();
            assert!(answers.message().await?.is_some_and(|first| first.canceled));
            Ok(Response::new(Watches { requests, answers }))
        })
    }

    #[track_caller]
    pub fn stream(&self) -> Watches {
        eventually(|| self.try_stream())
    }

    /// A stream with one watch, which has been created.
    #[track_caller]
    pub fn watch(&self, watch: CreateWatch) -> Watches {
        let mut stream = self.stream();
        stream.create(watch);
        let created = stream.next();
        assert!(created.created && !created.canceled, "{created:?}");
        stream
    }
}

/// A watch that cannot be created, since its range is empty.
fn never() -> CreateWatch {
    CreateWatch { key: bytes("b"), range_end: bytes("a"), ..Default::default() }
}

pub struct Watches {
    requests: mpsc::UnboundedSender<WatchRequest>,
    answers: Streaming<WatchResponse>,
}

impl Watches {
    fn send(&self, request: watch_request::Request) {
        // If the stream has ended, its next answer says why.
        let _ = self.requests.send(WatchRequest { request: Some(request) });
    }

    pub fn create(&self, watch: CreateWatch) {
        self.send(watch_request::Request::Create(watch));
    }

    pub fn cancel(&self, watch_id: i64) {
        self.send(watch_request::Request::Cancel(CancelWatch { watch_id }));
    }

    pub fn ask_progress(&self) {
        self.send(watch_request::Request::Progress(AskProgress {}));
    }

    /// `None` if nothing came in time.
    pub fn within(&mut self, timeout: Duration) -> Said<Option<WatchResponse>> {
        let next = async { tokio::time::timeout(timeout, self.answers.message()).await };
        let Ok(answer) = RUNTIME.block_on(next) else { return Ok(None) };
        answer.map_err(say)?.map(Some).ok_or_else(|| "the stream ended".to_owned())
    }

    #[track_caller]
    pub fn next(&mut self) -> WatchResponse {
        self.within(PATIENCE).unwrap().expect("the watch is silent")
    }

    /// The events up to and including those of revision `last`.
    #[track_caller]
    pub fn events_until(&mut self, last: i64) -> Vec<Event> {
        let mut events = Vec::new();
        while events.last().is_none_or(|event| modified(event) < last) {
            let answer = self.next();
            assert!(!answer.canceled, "{answer:?}");
            events.extend(answer.events);
        }
        events
    }

    /// Why the member ends the stream.
    #[track_caller]
    pub fn end(&mut self) -> String {
        loop {
            match self.within(PATIENCE) {
                Ok(answer) => drop(answer.expect("the stream stays open")),
                Err(said) => return said,
            }
        }
    }
}

pub fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

pub fn revision(header: Option<Header>) -> i64 {
    header.expect("every answer has a header").revision
}

pub fn modified(event: &Event) -> i64 {
    event.kv.as_ref().expect("every event has a key").mod_revision
}

fn end_of(prefix: &str) -> Bytes {
    let mut end = prefix.as_bytes().to_vec();
    *end.last_mut().unwrap() += 1;
    end.into()
}

pub fn one(key: &str) -> RangeRequest {
    RangeRequest { key: bytes(key), ..Default::default() }
}

pub fn under(prefix: &str) -> RangeRequest {
    RangeRequest { range_end: end_of(prefix), ..one(prefix) }
}

pub fn put(key: &str, value: impl AsRef<[u8]>) -> PutRequest {
    PutRequest { key: bytes(key), value: bytes(value), ..Default::default() }
}

pub fn delete_under(prefix: &str) -> DeleteRangeRequest {
    DeleteRangeRequest { key: bytes(prefix), range_end: end_of(prefix), prev_kv: false }
}

/// As Kubernetes watches.
pub fn watch_under(prefix: &str, start_revision: i64) -> CreateWatch {
    let (key, range_end) = (bytes(prefix), end_of(prefix));
    CreateWatch { key, range_end, start_revision, prev_kv: true, ..Default::default() }
}

pub fn operation(request: operation::Request) -> Operation {
    Operation { request: Some(request) }
}

pub fn all_of(requests: impl IntoIterator<Item = operation::Request>) -> TxnRequest {
    TxnRequest { success: requests.into_iter().map(operation).collect(), ..Default::default() }
}

/// As Kubernetes writes: puts if the key was last modified at `seen`, and otherwise reads it.
pub fn put_if_unmodified(key: &str, seen: i64, value: impl AsRef<[u8]>) -> TxnRequest {
    let compare = Compare {
        key: bytes(key),
        field: compare::Field::Modified.into(),
        operand: Some(compare::Operand::Modified(seen)),
        ..Default::default()
    };
    TxnRequest {
        compare: vec![compare],
        success: vec![operation(operation::Request::Put(put(key, value)))],
        failure: vec![operation(operation::Request::Range(one(key)))],
    }
}
