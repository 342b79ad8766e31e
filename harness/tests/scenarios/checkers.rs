//! Histories at the edge of what the checkers can follow.

use raft_ext::{Change, MemberId, Verdict};
use raft_ext_harness::{Cluster, Promise};

use crate::support::*;

/// Each plan supersedes all before it, so the ways from the last to the first double each time.
#[test]
fn a_long_line_of_emergencies_is_checked() {
    let mut c = start_cross_zone("a b");
    for round in 0..140 {
        c.write(2, &format!("round {round}"));
        c.lose_zone("a", 2);
        c.fail_back("a", 2);
    }
    c.finish();
    c.check_losses().unwrap();
}

/// Zone b stops before the source of its own emergency has written that epoch's entry.
#[test]
fn a_commit_by_a_stopped_zone_is_seen_in_an_epoch_that_had_no_entry() {
    let mut c = start("b b b b a:learner");
    [3, 4].into_iter().for_each(|id| c.crash(id));
    c.tick(3 * ELECTION);
    let first = c.plan(2, survivors(&[1, 2, 5])).unwrap();
    c.drop_where(|e| e.kind() == "Record" && e.to().0 == 1);
    c.apply_emergency(&c.sign(&first)).unwrap();
    c.crash_zone("b");
    c.clear_filters();
    assert_eq!(c.recover(5, lost("b")).unwrap().verdict(), Verdict::MayLose);
    c.cut_zones("a", "b");
    [1, 2].into_iter().for_each(|id| c.restart(id).unwrap());
    c.tick(6 * ELECTION);
    let committed = c.put(1, "doomed", "doomed").is_written();
    let broken = c.check().err().map(|violation| violation.promise);
    assert_eq!(broken, committed.then_some(Promise::P7));
}

/// m1's clock stands still through its removal and the emergency, so it leads on. Nobody elects it.
#[test]
fn a_removed_leader_that_runs_on_is_not_taken_for_a_stopped_zones_choice() {
    let run_others = |c: &mut Cluster| {
        for id in (0..5 * ELECTION).flat_map(|_| 2..=4) {
            if c.is_up(id) {
                c.tick_member(id, 1);
            }
        }
    };
    let mut c = start("a a a b");
    c.isolate(1);
    run_others(&mut c);
    c.start_change(2, Change::Remove(MemberId(1))).unwrap();
    run_others(&mut c);
    [2, 3].into_iter().for_each(|id| c.crash(id));
    let asked = c.start_plan(4, lost("a")).unwrap();
    run_others(&mut c);
    let plan = c.planned(asked).unwrap().unwrap();
    c.start_emergency(&c.sign(&plan)).unwrap();
    run_others(&mut c);
    c.tick(1);
    assert!(c.node(1).is_leader() && c.node(4).epoch() == plan.epoch());
    c.assert_cannot_write(1);
    c.verify();
}
