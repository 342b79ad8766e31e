//! A snapshot of a history that was given up, which a store may still have.

use raft_ext::raft::eraftpb::{Entry, Message, MessageType, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, StorageError};
use raft_ext::{Checkpoint, Config, Node, Scope, StartError};
use raft_ext_harness::{Disk, binary, member_info};

use crate::recovery::{await_conflict, rivals};
use crate::support::*;

/// Rivals use the same terms, so the kept log has that term at that index too.
#[test]
fn a_member_that_has_started_over_takes_no_snapshot_of_the_rival_that_was_given_up() {
    let mut c = rivals();
    c.write_many(3, "kept", 9);
    c.tick(2);
    assert!(c.snapshot(1));
    let stale = c.image(1).snapshot.clone().unwrap();
    c.heal();
    await_conflict(&mut c);
    c.drop_where(|e| e.to().0 == 1 && ["MsgAppend", "MsgSnapshot"].contains(&e.kind()));
    c.recover(3, Scope::ResolveConflict).unwrap();
    c.run_until("m1 follows the kept side", |c| {
        c.status(1).epoch == c.status(3).epoch && c.node(1).leader().is_some()
    });
    c.tick(2);
    assert_eq!(c.status(1).last_index, 0, "m1 has started over");

    let leader = c.node(1).leader().unwrap().0;
    let mut message = Message { from: leader, to: 1, term: c.node(1).term(), ..Message::default() };
    message.set_msg_type(MessageType::MsgSnapshot);
    message.set_snapshot(stale);
    let envelope = c.node(leader).test_envelope(message);
    let stepped = c.node_mut(1).step(envelope);
    c.pump(1);
    assert_eq!(c.value(1, "in-a"), None, "{stepped:?}, {:?}", c.check());
}

/// A store that keeps a checkpoint alone, and gives the last copy that it made for a peer.
struct WithCopy(Disk, Option<Snapshot>);

impl raft::Storage for WithCopy {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.0.initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.0.entries(low, high, max_size, context)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        self.0.term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.0.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.0.last_index()
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        self.1.clone().ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl raft_ext::Storage for WithCopy {
    fn local_record(&self) -> raft::Result<Option<bytes::Bytes>> {
        self.0.local_record()
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        self.0.checkpoint()
    }
}

#[test]
fn a_copy_from_before_a_start_over_does_not_excuse_a_machine_that_is_behind_its_checkpoint() {
    let mut c = start("a a b");
    c.tick(2 * ELECTION);
    c.cut_zones("a", "b");
    c.write_many(1, "lost", 30);
    assert!(c.snapshot(1));
    let stale = c.image(1).snapshot.clone();
    let plan = c.recover(3, lost("a")).unwrap();
    c.heal();
    c.finish();
    assert!(c.compact(1));

    let open = |copy| {
        let mut config = Config::new(plan.cluster(), member_info(1, "a"), binary("1.2.0"), 99);
        config.applied_is_exact = true;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = Node::new(&config, WithCopy(c.node(1).store().clone(), copy), &logger);
        node.map(|node| node.status().applied_index)
    };
    assert!(matches!(open(None), Err(StartError::MachineBehind { .. })));
    let opened = open(stale);
    assert!(matches!(opened, Err(StartError::MachineBehind { .. })), "{opened:?}");
}
