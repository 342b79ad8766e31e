//! The messages of etcd's v3 API, and a client of it.

/// What `proto/etcd` compiles to.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod pb {
    tonic::include_proto!("etcdserverpb");
}

use tonic::transport::Channel;

/// Every service, on one connection to etcd or to zonekv.
#[derive(Clone)]
pub struct Client {
    /// Keys, transactions and compaction.
    pub kv: pb::kv_client::KvClient<Channel>,
    /// Watches.
    pub watches: pb::watch_client::WatchClient<Channel>,
    /// Leases.
    pub leases: pb::lease_client::LeaseClient<Channel>,
    /// The list of members.
    pub cluster: pb::cluster_client::ClusterClient<Channel>,
    /// Status, alarms and hashes.
    pub maintenance: pb::maintenance_client::MaintenanceClient<Channel>,
}

impl Client {
    /// A client that takes answers of any size, as etcd's own does.
    pub fn new(channel: Channel) -> Self {
        let any = usize::MAX;
        Self {
            kv: pb::kv_client::KvClient::new(channel.clone()).max_decoding_message_size(any),
            watches: pb::watch_client::WatchClient::new(channel.clone())
                .max_decoding_message_size(any),
            leases: pb::lease_client::LeaseClient::new(channel.clone())
                .max_decoding_message_size(any),
            cluster: pb::cluster_client::ClusterClient::new(channel.clone()),
            maintenance: pb::maintenance_client::MaintenanceClient::new(channel),
        }
    }
}
