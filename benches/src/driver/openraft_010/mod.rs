//! Three members on openraft 0.10, whose network is a direct call on the recipient.

mod store;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, StreamExt, TryStreamExt};
use openraft_next::base::{BoxFuture, BoxStream};
use openraft_next::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft_next::network::v2::RaftNetworkV2;
use openraft_next::network::{RPCOption, stream_append_sequential};
use openraft_next::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft_next::type_config::alias::{SnapshotOf, VoteOf};
use openraft_next::{Config, EmptyNode, Raft, RaftNetworkFactory, SnapshotPolicy};
use raft_ext::Bytes;

use self::store::{Counter, Log};
use super::{Leader, MAX_PAYLOAD_ENTRIES, RETAINED_ENTRIES, SNAPSHOT_ENTRIES};

/// The version that `Cargo.toml` pins.
pub const VERSION: &str = "0.10.0-alpha.37";

openraft_next::declare_raft_types!(pub Types: D = Command, R = u64, Node = EmptyNode);

type Member = Raft<Types, Counter>;

#[derive(Clone, Debug)]
pub struct Command(Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Whether a leader sends an append before the last one is answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Appends {
    OneAtATime,
    Pipelined,
}

/// Writes a second on a new cluster.
pub async fn rate(appends: Appends, pace: super::Pace) -> Result<f64> {
    let members = start(appends).await?;
    let rate = pace.rate(&members[0]).await;
    for member in members {
        member.shutdown().await?;
    }
    rate
}

/// Starts a cluster whose first member leads.
async fn start(appends: Appends) -> Result<Vec<Member>> {
    let config = Config {
        heartbeat_interval: 50,
        election_timeout_min: 500,
        election_timeout_max: 1000,
        max_payload_entries: MAX_PAYLOAD_ENTRIES,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_ENTRIES),
        replication_lag_threshold: 2 * SNAPSHOT_ENTRIES,
        max_in_snapshot_log_to_keep: RETAINED_ENTRIES,
        ..Config::default()
    };
    let config = Arc::new(config.validate()?);
    let network = Network { members: Arc::default(), appends };
    let mut members = Vec::new();
    for id in 0..3 {
        let (log, counter) = (Log::default(), Counter::default());
        members.push(Raft::new(id, config.clone(), network.clone(), log, counter).await?);
    }
    network.members.get_or_init(|| members.clone());
    members[0].initialize(BTreeSet::from([0, 1, 2])).await?;
    let election = members[0].wait(Some(Duration::from_secs(5)));
    election.applied_index_at_least(Some(1), "election").await?;
    Ok(members)
}

impl Leader for Member {
    async fn write(&self, command: Bytes) -> Result<()> {
        self.client_write(Command(command)).await?;
        Ok(())
    }
}

#[derive(Clone)]
struct Network {
    members: Arc<OnceLock<Vec<Member>>>,
    appends: Appends,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: u64, _: &EmptyNode) -> Link {
        Link { member: self.members.wait()[id as usize].clone(), appends: self.appends }
    }
}

struct Link {
    member: Member,
    appends: Appends,
}

type Answer<T> = Result<T, RPCError<Types>>;

fn unreachable(error: impl std::error::Error + 'static) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = u64;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<Types>> {
        self.member.append_entries(request).await.map_err(unreachable)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Answer<BoxStream<'s, Answer<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        match self.appends {
            Appends::OneAtATime => stream_append_sequential(self, requests, option),
            Appends::Pipelined => Box::pin(async {
                Ok(self.member.stream_append(requests).map_err(unreachable).boxed())
            }),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        self.member.vote(request).await.map_err(unreachable)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, u64>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let answer = self.member.install_full_snapshot(vote, snapshot).await;
        answer.map_err(|error| Unreachable::new(&error).into())
    }
}
