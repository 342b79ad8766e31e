//! Stores with a `Ready` loop of their own. CI runs these under each of raft-rs's codecs.

// The examples are written against `raft-ext`, which re-exports this crate.
extern crate raft_ext_core as raft_ext;

mod batches;
mod groups;
mod loops;
mod on_disk;
mod orders;
mod piecemeal;
mod service;
mod services;

#[path = "../../../examples/sharded/fleet.rs"]
mod fleet;
#[allow(dead_code, reason = "the tests carry the messages")]
#[path = "../../../examples/ready_loop/member.rs"]
mod member;
#[path = "../../../examples/sharded/recovery.rs"]
mod recovery;
#[path = "../../../examples/ready_loop/storage.rs"]
mod storage;
