//! etcd's API. The tests that are ignored need programs that `.ci/peers` installs.

mod api_server;
mod bounds;
mod client;
mod frames;
mod hung_reads;
mod import;
mod keys;
mod kubernetes;
mod leases;
mod members;
mod outages;
mod peers;
mod requests;
mod same_answers;
mod slow_readers;
mod state;
pub mod transactions;
mod watches;

use client::Etcd;

use crate::support::Cluster;

const ALONE: &str = "--member 1:a";

/// A cluster of one member, and its client.
fn alone() -> (Cluster, Etcd) {
    let cluster = Cluster::init(ALONE, "").running();
    let etcd = cluster.etcd(1);
    (cluster, etcd)
}
