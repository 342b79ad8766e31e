//! The restart gate.

use raft_ext::{Change, Exclusion, MemberId};
use raft_ext_harness::{Stage, binary, member_info};

use crate::support::*;

/// m1 has heard that its removal is committed. m2 crashes before its own disk says so.
#[test]
fn a_sole_voter_gated_by_a_member_that_it_removed_recovers_by_a_lossless_emergency() {
    let mut c = start("b a:learner");
    c.write(1, "kept");
    c.start_change(1, Change::Remove(MemberId(2))).unwrap();
    c.step_until("m1 applies the removal", |c| c.registry(1).member(MemberId(2)).is_none());
    c.pause(1, Stage::Disk);
    c.run_until("m2 stops", |c| matches!(c.exclusion(2), Some(Exclusion::Removed)));
    c.restart(1).unwrap();
    c.tick(5 * ELECTION);
    assert_mentions(refused(c.put(1, "k", "v"), "gated"), &["plan an emergency"]);

    let plan = c.recover(1, survivors(&[1])).unwrap();
    assert_eq!(plan.verdict(), raft_ext::Verdict::Lossless);
    c.assert_reads(1, &["kept"]);
    c.finish();
}

#[test]
fn a_neighbour_does_not_vouch_on_entries_that_it_has_not_read() {
    let mut c = start("a a a");
    c.tick(2 * ELECTION);
    c.hold_where(|e| e.kind() == "MsgAppend" && e.to().0 == 3);
    c.add_learner(1, 4, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.clear_filters();
    c.recover(4, lost("a")).unwrap();
    c.cut_zones("a", "b");
    c.hold_where(|e| e.kind() == "Hello" && e.to().0 == 3);
    c.restart_zone("a");
    c.tick(4);
    c.clear_filters();
    // The delayed appends and the hellos all arrive before one `Ready`.
    for envelope in c.take_held() {
        c.node_mut(3).step(envelope).ok();
    }
    c.tick(5 * ELECTION);
    assert!(c.status(1).gated && c.status(2).gated);
}

/// m4 and m5 lack the entries that add zone b, so neither has a gate, and neither has found out anything.
#[test]
fn two_neighbours_that_know_of_no_other_zone_do_not_vouch_on_each_others_word() {
    let mut c = start("a a a a a");
    c.tick(2 * ELECTION);
    c.partition(&[4, 5], &[1, 2, 3]);
    c.add_learner(1, 6, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.heal();
    c.recover(6, lost("a")).unwrap();
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.tick(5 * ELECTION);
    assert_eq!([1, 2, 3].map(|id| c.status(id).gated), [true; 3]);
}

/// m4's addition is in every log and known to be committed in none. It was down, so it was given up.
#[test]
fn a_newcomer_that_was_given_up_too_does_not_open_the_gate() {
    let mut c = start("a a b");
    c.tick(2 * ELECTION);
    c.drop_where(|e| e.kind() == "MsgAppendResponse");
    let (member, binary) = (member_info(4, "c"), binary("1.2.0"));
    c.start_change(1, Change::AddLearner { member, binary }).unwrap();
    c.tick(2);
    c.crash_zone("a");
    c.clear_filters();
    c.recover(3, lost("a")).unwrap();
    c.crash(3);
    c.spawn(4, "c", "1.2.0").unwrap();
    c.restart_zone("a");
    c.tick(5 * ELECTION);
    assert_eq!([1, 2].map(|id| c.status(id).gated), [true; 2]);
}

/// For all m1 knows, m2's removal has committed, and m3 has since given up zone a without m2.
#[test]
fn a_gate_that_only_a_member_being_removed_could_open_is_passed_by_an_emergency() {
    let mut c = start("a b b:learner");
    c.write(1, "kept");
    c.drop_where(|e| e.kind() == "MsgAppendResponse");
    c.start_change(1, Change::Remove(MemberId(2))).unwrap();
    c.tick(2);
    c.crash(3);
    c.crash(1);
    c.clear_filters();
    c.restart(1).unwrap();
    c.tick(5 * ELECTION);
    assert!(c.status(1).gated);

    c.recover(1, survivors(&[1, 2])).unwrap();
    c.assert_reads(1, &["kept"]);
    c.verify();
}
