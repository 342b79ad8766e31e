//! Surroundings for the fragments in the last release's manual. `.ci/manual` puts a page's block of
//! Rust in place of each comment that names one. Those of `operator-tools.md` are lines of an example,
//! and those of the tutorial are parts of its whole program.

#[path = "raft-ext/examples/on_disk/map.rs"]
mod on_disk;

use std::fs::File;

use raft_ext::conformance::{Embedder, check_embedder, check_machine, check_machine_on_disk};
use raft_ext::driver::{self, BackupReader, BoxError, Handle, Options, SubscriptionError};
use raft_ext::store::RedbStore as MyStore;
use raft_ext::transport::TcpTransport;
use raft_ext::{Binary, Config};

async fn leadership(member: Handle<on_disk::Map>, set_janitor_running: fn(bool)) {
    // embedding-1
}

fn backup(
    member: Handle<on_disk::Map>,
    (config, options, store): (Config, Options, MyStore),
    (transport, machine): (TcpTransport, on_disk::Map),
) -> Result<(), BoxError> {
    // embedding-2
    Ok(())
}

// storage-1

mod in_memory {
    use super::check_machine;
    // tutorial-1
    // test-kit-1
}

fn machine_on_disk() {
    use on_disk::Map;
    // test-kit-2
}

fn embedder<Member: Embedder<Disk = Memory>, Memory: Default>() {
    // test-kit-3
}

fn following() -> Result<Binary, BoxError> {
    // versions-1
    Ok(binary)
}
