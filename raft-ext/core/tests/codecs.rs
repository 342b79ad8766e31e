//! What must be the same under both of raft-rs's codecs. CI runs this under each.

mod support;

use std::path::Path;

use raft_ext_core::{
    Change, Checkpoint, Envelope, Event, MemberId, PlanRequest, ReleaseLine, Role, Scope,
};
use support::Cluster;

const CODEC: &str = if cfg!(feature = "prost-codec") { "prost" } else { "protobuf" };

/// It leaves all the bytes that it sent and stored in a file, which CI compares with the other codec's.
#[test]
fn a_cluster_takes_writes_and_lives_through_the_loss_of_a_zone() {
    let mut cluster = Cluster::start(&["a", "a", "b"]);
    for id in 1..=3 {
        cluster.node(id).propose("context", format!("from {id}")).unwrap();
        cluster.node(id).read_index(vec![1]).unwrap();
        cluster.run(1);
    }
    cluster.node(2).propose_gated(ReleaseLine::new(1, 0), "context", "gated").unwrap();
    cluster.run(2);

    cluster.lose_zone("a");
    let scope = Scope::LostZone("a".parse().unwrap());
    cluster.node(3).plan_emergency(PlanRequest::new(scope, "ops", "a test").unwrap()).unwrap();
    let plan = cluster.run_until(|event| match event {
        Event::Planned { result, .. } => Some(result.unwrap()),
        _ => None,
    });
    cluster.node(3).apply_emergency(support::key().sign_plan(&plan, true).unwrap()).unwrap();
    cluster.run(2);
    cluster.node(3).propose("", "alone").unwrap();

    cluster.down.clear();
    cluster.run(40);
    cluster.node(1).propose_change(Change::Promote(vec![MemberId(1), MemberId(2)])).unwrap();
    cluster.run(20);
    let writes = ["from 1", "from 2", "from 3", "gated", "alone"].map(str::as_bytes);
    for id in 1..=3 {
        assert_eq!(cluster.applied[&id], writes);
        assert!(cluster.node(id).registry().members().iter().all(|m| m.role == Role::Voter));
    }

    let applied = cluster.node(1).status().applied_index;
    let checkpoint = cluster.node(1).checkpoint(applied).unwrap();
    let snapshot = checkpoint.to_snapshot(b"state");
    assert_eq!(Checkpoint::from_snapshot(&snapshot).unwrap(), (checkpoint, "state".into()));
    cluster.bytes.push(snapshot.get_data().to_vec());
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bytes-under-{CODEC}"));
    std::fs::write(file, cluster.bytes.concat()).unwrap();
}

/// The samples hold every kind of envelope, snapshots among them.
#[test]
fn released_envelopes_are_written_back_as_they_were_read() {
    let samples = [
        include_str!("../../../harness/tests/samples/format-1"),
        include_str!("../../../harness/tests/samples/level-2"),
    ];
    let envelopes =
        samples.into_iter().flat_map(str::lines).filter_map(|line| line.strip_prefix("envelope "));
    let mut kinds = Vec::new();
    for (kind, hex) in envelopes.map(|sample| sample.rsplit_once(' ').unwrap()) {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let frame: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        let (envelope, mut again) = (Envelope::decode(frame.clone().into()).unwrap(), Vec::new());
        envelope.encode(&mut again);
        assert_eq!(again, frame, "{kind}");
        kinds.push(envelope.kind());
    }
    assert!(kinds.contains(&"MsgSnapshot") && kinds.contains(&"MsgAppend"));
}
