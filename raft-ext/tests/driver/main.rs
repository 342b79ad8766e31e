//! The driver, its stores and the ways to embed them, through the public interface.

mod adoption;
mod appends;
mod backups;
mod catch_up;
mod conformance;
mod crashes;
mod disks;
mod helpers;
mod hooks;
mod lifecycle;
mod limits;
mod machines;
mod manual;
mod on_disk;
mod partial;
mod quarantine;
mod records;
mod requests;
mod snapshots;
mod stopping;
mod subscriptions;
mod support;
mod versions;

#[allow(dead_code, reason = "these tests start their members in other ways")]
#[path = "../../examples/ready_loop/member.rs"]
mod member;
#[path = "../../examples/ready_loop/storage.rs"]
mod storage;
