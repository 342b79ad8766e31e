//! What the fuzz targets call. Each function panics if a decoder misbehaves.

#[path = "../../harness/tests/scenarios/formats/readers.rs"]
mod readers;

use std::path::Path;

pub use raft_ext::fuzzing::*;
use raft_ext::ReleaseLine;
pub use readers::*;
use zonekv::config::{ClientConfig, NodeConfig, Operators};
use zonekv::credential::{Credential, OperatorKey};
use zonekv::kv::{Command, SnapshotReader};

const LINE: ReleaseLine = ReleaseLine::new(1, 3);

pub fn kv_command(bytes: &[u8]) -> bool {
    Command::decode(bytes, LINE).inspect(|command| assert_eq!(command.encode(), bytes)).is_ok()
}

pub fn kv_snapshot(bytes: &[u8]) -> bool {
    SnapshotReader::new(bytes, LINE).is_ok_and(|mut records| records.all(|record| record.is_ok()))
}

/// Every file that zonekv reads, and the header that it takes a credential from.
pub fn kv_files(bytes: &[u8]) -> bool {
    let (path, text) = (Path::new("input"), String::from_utf8_lossy(bytes));
    let accepted = [
        NodeConfig::parse(path, bytes).is_ok(),
        ClientConfig::parse(path, bytes).is_ok(),
        Operators::parse(path, bytes).is_ok(),
        OperatorKey::parse(path, &text).is_ok(),
        zonekv::plan_file::parse(path, bytes).is_ok(),
        text.parse::<Credential>().is_ok(),
    ];
    accepted.contains(&true)
}
