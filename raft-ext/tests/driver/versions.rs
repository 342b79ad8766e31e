//! What a state machine sees of upgrades and downgrades.

use raft_ext::driver::{Error, StartFailure};
use raft_ext::store::Store;
use raft_ext::{Change, JoinPolicy, MemberId, Refusal, ReleaseLine, StartError};

use crate::support::{Cluster, until};

fn snapshot_call(cluster: &Cluster, id: u64) -> String {
    cluster.write(id, &["plain".into()]);
    cluster[id].snapshot().wait().unwrap();
    cluster.machine(id).take_calls().pop().unwrap()
}

#[test]
fn snapshots_and_gates_follow_the_cluster_version_up_and_down() {
    let (target, next) = (ReleaseLine::new(1, 2), ReleaseLine::new(1, 3));
    let mut cluster = Cluster::new("aab").running();
    let gated = |cluster: &Cluster| cluster[1].propose_gated(next, "newer").wait();
    let inactive = |result| matches!(result, Err(Error::Refused(Refusal::LineInactive { .. })));

    cluster.restart_on(3, "1.3.0");
    assert_eq!(snapshot_call(&cluster, 3), "snapshot at 1.2");
    assert!(inactive(gated(&cluster)));

    cluster.stop_all();
    for id in 1..=2 {
        cluster.member(id).config.binary = "1.3.0".parse().unwrap();
    }
    cluster.start_all();
    until("1.3 is active", || cluster.status(1).registry.is_active(next));
    assert_eq!(gated(&cluster).unwrap().value, "newer");
    assert_eq!(snapshot_call(&cluster, 3), "snapshot at 1.3");

    cluster.stop(3);
    cluster.member(3).config.binary = "1.2.0".parse().unwrap();
    let failure = cluster.try_start(3).unwrap_err();
    assert!(matches!(failure, StartFailure::Node(StartError::Version { .. })));
    cluster.restart_on(3, "1.3.0");
    assert_eq!(cluster.machine(3).take_calls(), ["restore at 1.3"]);

    let join = JoinPolicy::default();
    cluster.change(1, Change::EnableDowngrade { target, join });
    assert!(inactive(gated(&cluster)));
    let is_ready = || cluster.status(1).registry.member(MemberId(3)).unwrap().downgrade_ready;
    until("member 3 is ready", is_ready);
    let log = || cluster.disk(3).memory.entries(0, 0..u64::MAX, u64::MAX).unwrap();
    until("the newer log is gone", || log().iter().all(|entry| entry.get_data() != b"newer"));
    assert_eq!(cluster.machine(3).take_calls().pop().unwrap(), "snapshot at 1.2");
    cluster.restart_on(3, "1.2.0");
    assert_eq!(cluster.machine(3).take_calls(), ["restore at 1.2"]);
    assert_eq!(cluster.read(3), ["plain", "newer", "plain"]);
}
