//! Members that come back after an emergency which left out more than one zone, or part of one.

use raft_ext::{MemberId, Mode, ProtocolLevel, Role, Verdict};
use raft_ext_harness::Cluster;

use crate::support::*;

#[test]
fn a_member_that_was_down_for_maintenance_does_not_let_the_lost_zone_through() {
    let mut c = start("a a a b b");
    c.stop(5);
    assert_eq!(c.lose_zone("a", 4).verdict(), Verdict::MayLose);
    c.isolate(4);
    [1, 2, 3, 5].into_iter().for_each(|id| c.restart(id).unwrap());
    c.tick(5 * ELECTION);
    c.assert_cannot_write(1);
    c.heal();
    c.await_role(4, &[1, 2, 3, 5], Role::Learner);
    c.finish();
}

/// Nobody can tell this from the last case: m2 may have gone on alone.
#[test]
fn members_that_have_all_restarted_name_the_one_that_they_wait_for() {
    let mut c = start_cross_zone("a a b");
    c.write(1, "kept");
    c.crash(2);
    c.restart_all();
    c.assert_cannot_write(1);
    assert_eq!(c.status(3).gate_awaits, [MemberId(2)]);
    assert_mentions(c.status(3).explanation(), &["have not answered (2)", "plan an emergency"]);
    assert_eq!(c.recover(1, survivors(&[1, 3])).unwrap().verdict(), Verdict::Lossless);
    c.assert_reads(3, &["kept"]);
    c.finish();
}

#[test]
fn one_member_that_stays_up_lets_the_others_restart_in_turn_while_a_third_is_dead() {
    let mut c = start_cross_zone("a a b");
    c.crash(2);
    for id in [1, 3, 1, 3] {
        c.crash(id);
        c.tick(3 * ELECTION);
        c.restart(id).unwrap();
        let leader = c.wait_leader();
        c.write(leader, "k");
    }
    c.finish();
}

/// m1 is taken back into an epoch of which it has no entry, so its log shows one zone. m3 has less
/// still and believes it. Its neighbour, the sole voter, must not believe m3 in turn.
#[test]
fn members_that_are_still_returning_do_not_vouch_for_the_survivor_that_took_them_back() {
    let builder = Cluster::builder("a b a a");
    let mut c = builder.configure(|config| config.founding_level = ProtocolLevel::ONE).start();
    c.isolate(4);
    c.recover(4, survivors(&[4])).unwrap();
    c.drop_where(|e| e.raft_message().is_some() && [1, 3].contains(&e.to().0));
    c.heal();
    c.await_role(4, &[1, 2, 3], Role::Learner);
    c.await_role(2, &[2], Role::Learner);
    c.lose_zone("a", 2);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.tick(5 * ELECTION);
    c.assert_cannot_write(4);
    c.verify();
}

/// A survivor that is alone must be able to restart. So it cannot wait for members that it has
/// fenced, even though they may have given it up in turn. What it then takes is handed back.
#[test]
fn a_survivor_that_the_fenced_gave_up_is_fenced_in_turn_and_its_writes_are_counted() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    let record = c.node(3).latest_record().unwrap();
    c.crash(3);
    c.restart_zone("a");
    [1, 2].into_iter().for_each(|id| c.node_mut(id).accept_record(record.clone()).unwrap());
    assert_eq!(c.recover(1, survivors(&[1, 2])).unwrap().verdict(), Verdict::MayLose);
    c.cut_zones("a", "b");
    c.restart(3).unwrap();
    c.wait_leader_among(&[3]);
    c.write(3, "late");
    c.heal();
    c.await_role(1, &[3], Role::Learner);
    assert_eq!(c.quarantined_keys(3), ["late"]);
    assert_eq!(c.status(1).losses.confirmed, 1);
    c.finish();
}

#[test]
fn a_fenced_zone_keeps_its_data_until_the_survivors_have_heard_it() {
    for is_carried_by_hand in [true, false] {
        let mut c = start("a a b");
        c.write(1, "old");
        c.cut_zones("a", "b");
        c.write(1, "lost");
        c.recover(3, lost("a")).unwrap();
        if is_carried_by_hand {
            let record = c.node(3).latest_record().unwrap();
            [1, 2].into_iter().for_each(|id| c.node_mut(id).accept_record(record.clone()).unwrap());
        } else {
            c.heal();
            [1, 2].into_iter().for_each(|id| c.cut(id, 3));
        }
        c.tick(5 * ELECTION);
        assert_eq!([1, 2].map(|id| c.mode(id)), [Mode::Fenced; 2]);
        c.crash(3);
        c.recover(1, survivors(&[1, 2])).unwrap();
        c.assert_reads(1, &["old", "lost"]);
        c.finish();
    }
}
