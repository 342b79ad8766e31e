//! Survivors of an emergency that have had to start over.

use raft_ext::{Exclusion, MemberId, Refusal};
use raft_ext_harness::{Cluster, binary, line};

use crate::support::*;

/// m3 has no registry to publish its version from, so the leader has no reason to turn it away.
#[test]
fn a_founder_that_has_started_over_on_too_old_a_binary_stops_at_the_snapshot() {
    let builder = Cluster::builder("a b c b a a").binary("1.3.0").member_binary(3, "1.2.0");
    let mut c = builder.windows(2, 128).durable_state(true).tells_applied(false).build();
    c.drop_where(|e| e.kind() == "Propose" && e.from().0 == 3);
    c.elect(1);
    c.write(1, "kept");
    c.tick(2);
    assert!(c.status(3).last_index > 0);

    // It misses so many terms that nobody can find where its log forks.
    c.crash(3);
    for id in [2, 1, 2, 1, 2] {
        c.elect(id);
        c.tick(2);
    }
    assert!(c.compact(2));
    c.crash_zone("a");
    c.drop_where(|e| e.to().0 == 3 && ["MsgAppend", "MsgSnapshot"].contains(&e.kind()));
    c.restart(3).unwrap();
    c.tick(2 * ELECTION);
    let plan = c.plan(2, lost("a")).unwrap();
    assert_eq!(survivors_of(&plan), [2, 3, 4]);
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.run_until("m3 starts over", |c| c.status(3).last_index == 0);
    assert!(c.registry(3).member(MemberId(3)).is_none());
    assert_eq!(c.registry(2).member(MemberId(3)).unwrap().binary, None);
    assert_eq!((c.cluster_version(2).as_str(), c.exclusion(3)), ("1.3", None));

    c.clear_filters();
    c.run_until("m3 stops", |c| c.exclusion(3).is_some());
    let (member, version) = (MemberId(3), binary("1.2.0"));
    let skew = Refusal::Skew { member, version, allowed: vec![line("1.3")] };
    assert_eq!(c.exclusion(3), Some(Exclusion::Version(skew)));

    c.restart_on(3, "1.3.0").unwrap();
    c.finish();
    c.write(3, "new");
    c.assert_reads(3, &["kept", "new"]);
    c.verify();
}
