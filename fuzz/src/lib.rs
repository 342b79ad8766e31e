//! What the fuzz targets call. Each function panics if a decoder misbehaves.

#[path = "../../harness/tests/scenarios/formats/readers.rs"]
mod readers;

use std::path::Path;

use raft_ext::admin::client::ClientFile;
use raft_ext::admin::forms;
use raft_ext::admin::{Authenticator, OperatorKey, operators_file, plan_file};
pub use raft_ext::fuzzing::*;
use raft_ext::{Bytes, ClusterId, MemberId, ReleaseLine};
pub use readers::*;
use zonekv::PROGRAM;
use zonekv::config::NodeConfig;
use zonekv::kv::{Command, Request, SnapshotReader};

const LINE: ReleaseLine = ReleaseLine::new(1, 3);

pub fn kv_command(bytes: &[u8]) -> bool {
    let Some(request) = Request::from_command(&Bytes::copy_from_slice(bytes)) else {
        let command = Command::decode(bytes, LINE);
        return command.inspect(|command| assert_eq!(command.encode(), bytes)).is_ok();
    };
    let Ok(request) = request else { return false };
    let again = Request::from_command(&request.to_command().into());
    assert!(matches!(again, Some(Ok(again)) if again == request));
    !matches!(request, Request::Txn(txn) if txn.check().is_err())
}

pub fn kv_snapshot(bytes: &[u8]) -> bool {
    SnapshotReader::new(bytes, LINE).is_ok_and(|mut records| records.all(|record| record.is_ok()))
}

/// Every file that zonekv reads, an admin request, and the header that holds its credential.
pub fn kv_files(bytes: &[u8]) -> bool {
    let (path, text) = (Path::new("input"), String::from_utf8_lossy(bytes));
    let authenticator = Authenticator::new(PROGRAM, ClusterId(1), MemberId(1), Vec::new()).unwrap();
    assert!(authenticator.admit(&text, &[]).is_err(), "a member with no operators admits nobody");
    let accepted = [
        NodeConfig::parse(path, bytes).is_ok(),
        ClientFile::parse(PROGRAM, path, bytes).is_ok(),
        operators_file::parse(path, bytes).is_ok(),
        OperatorKey::parse(PROGRAM, path, &text).is_ok(),
        plan_file::parse(path, bytes).is_ok(),
        forms::Request::decode(bytes).is_ok(),
    ];
    accepted.contains(&true)
}
