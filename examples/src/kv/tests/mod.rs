mod model;
mod plain;
mod revisions;
mod storage;

use bytes::Bytes;
use raft_ext::Position;
use raft_ext::driver::{OnDisk, SnapshotWriter, StateMachine};

use super::*;

const OLD: ReleaseLine = ReleaseLine::new(1, 2);
const NEW: ReleaseLine = ReleaseLine::new(1, 3);
const BEGIN: Request = Request::Begin(Begin { now: 1000, follows_loss: false });

fn machine(binary: ReleaseLine) -> Machine {
    Machine::scratch(binary, &std::env::temp_dir()).unwrap()
}

fn command(op: Op, key: &[u8], value: &[u8]) -> Bytes {
    Command::new(op, key, value).encode().into()
}

fn written(snapshot: SnapshotWriter) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot(&mut bytes).unwrap();
    bytes
}

fn restored(machine: &mut Machine, index: u64) -> Machine {
    let mut copy = self::machine(NEW);
    copy.restore(index, OLD, &mut &written(machine.snapshot(OLD).unwrap())[..]).unwrap();
    copy
}

/// That entry of the first term, which only a node can otherwise name.
fn position(index: u64) -> Position {
    let mut bytes = vec![1, 0x18, 1, 0x10];
    prost::encoding::encode_varint(index, &mut bytes);
    Position::decode(bytes.into()).unwrap()
}

fn ask(machine: &mut Machine, index: u64, request: &Request) -> Result<Answer, Refused> {
    machine.apply(index, request.to_command().into()).unwrap()
}

fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Action {
    Action::Put(Put { key: key.into(), value: value.into(), ..Put::default() })
}

fn only(action: Action) -> Request {
    Request::Txn(Txn::of(action))
}

fn keys(view: &View, revision: Revision) -> Vec<KeyValue> {
    view.range(&Range { span: Span::all(), revision, ..Range::default() }).unwrap().kvs
}

/// Each write that can be watched, with what it replaced.
fn history(view: &View) -> Vec<(KeyValue, Option<KeyValue>)> {
    let changes = view.changes(view.compacted()).unwrap();
    changes.map(|change| (change.kv().unwrap(), change.prev().unwrap())).collect()
}
