//! Three members on openraft 0.9, whose network is a direct call on the recipient.

mod store;

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{Config, EmptyNode, Raft, RaftNetwork, RaftNetworkFactory, SnapshotPolicy};
use raft_ext::Bytes;

use self::store::{Counter, Log};
use super::{Leader, MAX_PAYLOAD_ENTRIES, RETAINED_ENTRIES, SNAPSHOT_ENTRIES};

openraft::declare_raft_types!(pub Types: D = Bytes, R = u64, Node = EmptyNode);

/// Writes a second on a new cluster.
pub async fn rate(pace: super::Pace) -> Result<f64> {
    let members = start().await?;
    let rate = pace.rate(&members[0]).await;
    for member in members {
        member.shutdown().await?;
    }
    rate
}

/// Starts a cluster whose first member leads.
async fn start() -> Result<Vec<Raft<Types>>> {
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
    let (config, network) = (Arc::new(config.validate()?), Network::default());
    let mut members = Vec::new();
    for id in 0..3 {
        let (log, counter) = (Log::default(), Counter::default());
        members.push(Raft::new(id, config.clone(), network.clone(), log, counter).await?);
    }
    network.0.get_or_init(|| members.clone());
    members[0].initialize(BTreeSet::from([0, 1, 2])).await?;
    let election = members[0].wait(Some(Duration::from_secs(5)));
    election.current_leader(0, "election").await?;
    Ok(members)
}

impl Leader for Raft<Types> {
    async fn write(&self, command: Bytes) -> Result<()> {
        self.client_write(command).await?;
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Network(Arc<OnceLock<Vec<Raft<Types>>>>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, id: u64, _: &EmptyNode) -> Link {
        let member = self.0.wait()[id as usize].clone();
        Link { id, member }
    }
}

struct Link {
    id: u64,
    member: Raft<Types>,
}

type Answer<T, E = openraft::error::Infallible> =
    Result<T, RPCError<u64, EmptyNode, RaftError<u64, E>>>;

impl RaftNetwork<Types> for Link {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<u64>> {
        let answer = self.member.append_entries(request).await;
        answer.map_err(|error| RemoteError::new(self.id, error).into())
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Answer<InstallSnapshotResponse<u64>, InstallSnapshotError> {
        let answer = self.member.install_snapshot(request).await;
        answer.map_err(|error| RemoteError::new(self.id, error).into())
    }

    async fn vote(&mut self, request: VoteRequest<u64>, _: RPCOption) -> Answer<VoteResponse<u64>> {
        let answer = self.member.vote(request).await;
        answer.map_err(|error| RemoteError::new(self.id, error).into())
    }
}
