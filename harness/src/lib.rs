//! A deterministic in-memory cluster of production [`raft_ext::Node`]s, and a simulator on top.
//!
//! [`Cluster`] supplies what a node leaves to its embedder: disks, a key-value state machine, a
//! network, clocks, clients and an operator. Nothing moves until it is told to, so a script can
//! stop at any step of the protocol. Everything that clients, disks and the network see is shown
//! to one checker per [`Promise`].
//!
//! ```
//! use raft_ext::Scope;
//! use raft_ext_harness::Cluster;
//!
//! let mut cluster = Cluster::builder("a a b").start();
//! assert!(cluster.put(3, "k", "v").is_written());
//! cluster.crash_zone("a");
//! cluster.recover(3, Scope::LostZone("a".parse()?))?;
//! assert_eq!(cluster.get(3, "k").value(), Some("v"));
//! cluster.verify();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! In [`sim::Mode::Whole`] the members are whole: the driver and the durable store run too, over a
//! simulated disk. Left out are the driver's threads and the TCP transport.

mod any_node;
mod check;
mod cluster;
mod dice;
mod disk;
mod drive;
mod fixtures;
mod habits;
mod incident;
mod machine;
mod quorums;
pub mod removed_rules;
pub mod sim;
mod timeline;

pub use check::{Promise, Violation};
pub use cluster::{
    Builder, ClaimBackup, ClaimPlace, Cluster, Fate, Filter, Loss, Op, Pilot, Reply, Request, Stage,
};
pub use disk::{Disk, Image, Quarantined};
pub use fixtures::{
    AUTOPILOT, ELECTION_TICKS, OPERATOR, autopilot_key, binary, line, member_info, next_key,
    operator_key,
};
pub use habits::Habits;
pub use machine::{Command, Machine};
pub use timeline::Detail;

use any_node::Core;
use dice::Dice;
use drive::Drive;
use incident::Incident;
use quorums::Quorums;
