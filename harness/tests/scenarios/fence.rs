//! Fencing, the restart gate and conflicts.

use raft_ext::{Change, Epoch, Event, MemberId, Mode, Role, Scope, Verdict};
use raft_ext_harness::{Cluster, Reply};

use crate::recovery::{await_conflict, rivals};
use crate::support::*;

/// Zone A is alive behind a partition when zone B recovers.
fn mistaken_emergency() -> Cluster {
    let mut c = start("a a b");
    c.cut_zones("a", "b");
    c.recover(3, lost("a")).unwrap();
    c
}

#[test]
fn a_fenced_leader_ends_its_requests_and_takes_no_more_even_after_a_restart() {
    let mut c = mistaken_emergency();
    c.cut(2, 1);
    let (put, get) = (c.start_put(1, "k", "v"), c.start_get(1, "k"));
    c.drop_where(|e| e.from().0 == 3 && e.kind() != "Record");
    c.reconnect(1, 3);
    c.step_until("1 is fenced", |c| c.mode(1) == Mode::Fenced);
    c.settle();
    c.isolate(3);
    assert!(matches!(c.reply(put), Reply::Unknown));
    assert!(matches!(c.reply(get), Reply::Unknown | Reply::Refused(_)));
    for _ in 0..2 {
        refused(c.put(1, "k", "w"), "fenced");
        refused(c.get(1, "k"), "fenced");
        refused(c.campaign(1), "fenced");
        c.restart(1).unwrap();
    }
    c.verify();
}

#[test]
fn a_fenced_member_passes_the_record_on() {
    let mut c = mistaken_emergency();
    c.reconnect(2, 3);
    c.run_until("1 hears of it from 2", |c| c.mode(1) == Mode::Fenced);
    c.assert_cannot_write(1);
    c.verify();
}

#[test]
fn messages_of_the_old_epoch_never_disturb_the_new_one_and_are_counted() {
    let mut c = mistaken_emergency();
    let before = c.status(3);
    c.heal();
    c.cut(3, 1);
    c.cut(3, 2);
    c.elect(2);
    c.write(2, "old-epoch");
    let after = c.status(3);
    assert_eq!((after.term, after.last_index), (before.term, before.last_index));
    assert!(after.fenced_messages > before.fenced_messages);
    c.write(3, "new-epoch");
    c.verify();
}

#[test]
fn stale_messages_are_answered_at_a_bounded_rate() {
    let mut c = mistaken_emergency();
    c.step_until("a heartbeat", |c| c.in_flight().any(|e| (e.from().0, e.to().0) == (1, 3)));
    let stale = c.take_in_flight().into_iter().find(|e| e.to().0 == 3).unwrap();
    for _ in 0..1000 {
        assert!(c.deliver(stale.clone()).is_err());
        c.pump(3);
    }
    assert!(c.in_flight().count() <= 3);
}

#[test]
fn a_fenced_member_cannot_be_promoted_before_it_has_rejoined() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    refused(c.change(3, Change::Promote(ids(&[1]))), "member_fenced");
    c.write(3, "still-alone");
}

#[test]
fn a_fenced_member_that_was_removed_while_away_is_told_so() {
    let mut c = start("a a b");
    c.lose_zone("a", 3);
    c.must(3, Change::Remove(MemberId(1)));
    c.restart_zone("a");
    c.run_until("1 stops", |c| !c.is_up(1));
    assert!(matches!(c.exclusion(1), Some(raft_ext::Exclusion::Removed)));
    c.await_role(3, &[2], Role::Learner);
    c.finish();
}

#[test]
fn a_stopped_zone_that_returns_behind_a_partition_commits_nothing() {
    let mut c = start("a a b");
    assert_eq!(c.lose_zone("a", 3).verdict(), Verdict::MayLose);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    let before = c.images();
    c.tick(20 * ELECTION);
    for id in [1, 2] {
        assert!(c.status(id).gated);
        refused(c.campaign(id), "gated");
        refused(c.put(id, "k", "v"), "gated");
    }
    assert!(c.images()[..2] == before[..2]);
    c.verify();
}

#[test]
fn the_gate_opens_on_word_from_another_zone() {
    let mut c = start("a a b");
    c.restart_all();
    assert!(c.ids().iter().all(|&id| c.status(id).gated));
    c.finish();
    assert!(c.ids().iter().all(|&id| !c.status(id).gated));
}

#[test]
fn the_gate_opens_on_word_from_a_neighbour_that_is_past_it() {
    let mut c = start("a a b");
    c.crash_zone("b");
    c.restart(2).unwrap();
    c.finish();
    c.write(2, "without-b");
    assert!(!c.status(2).gated);
}

#[test]
fn a_reply_from_before_the_restart_does_not_open_the_gate() {
    let mut c = start("a a b");
    c.intercept(|_| raft_ext_harness::Fate::Copy);
    c.restart(1).unwrap();
    c.finish();
    c.clear_filters();
    c.isolate(1);
    c.restart(1).unwrap();
    c.release_held();
    assert!(c.status(1).gated);
}

#[test]
fn a_sealed_member_opens_no_gate() {
    let mut c = start("a a a b b");
    let plan = c.plan_loss("a", 4);
    c.start_emergency(&c.sign(&plan)).unwrap();
    c.step_until("5 has sealed", |c| c.in_flight().any(|e| e.kind() == "Report"));
    c.isolate(4);
    c.restart_zone("a");
    c.tick(20 * ELECTION);
    assert!([1, 2, 3].iter().all(|&id| c.status(id).gated));
}

#[test]
fn restarting_a_whole_zone_while_the_other_is_down_needs_a_lossless_emergency() {
    let mut c = start("a a b");
    c.write(1, "k");
    c.crash_zone("b");
    c.restart_all();
    c.assert_cannot_write(1);
    assert_eq!(c.recover(1, lost("b")).unwrap().verdict(), Verdict::Lossless);
    c.assert_reads(1, &["k"]);
    c.finish();
}

#[test]
fn there_is_no_gate_with_emergencies_off_or_in_one_zone() {
    for (zones, emergencies) in [("a a b", false), ("a a a", true)] {
        let mut c = Cluster::builder(zones).emergencies(emergencies).start();
        c.crash(3);
        c.restart_all();
        assert!(!c.status(1).gated);
        c.finish();
        c.write(1, "k");
    }
}

#[test]
fn a_remote_learner_is_enough_for_a_gate() {
    let mut c = start("a a a b:learner");
    c.lose_zone("a", 4);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.assert_cannot_write(1);
    c.verify();
}

#[test]
fn a_degraded_cluster_restarts_without_the_lost_zone() {
    let mut c = start("a a a b b");
    c.lose_zone("a", 4);
    c.finish();
    c.restart_all();
    c.finish();
    c.write(5, "k");
}

#[test]
fn rivals_both_go_on_and_remember_the_conflict_across_restarts() {
    let mut c = rivals();
    c.heal();
    await_conflict(&mut c);
    let (in_a, in_b) = (c.status(1).epoch, c.status(3).epoch);
    assert!(c.saw(1, |e| matches!(e, Event::Conflict { rival } if *rival == in_b)));
    c.write(2, "more-in-a");
    c.write(4, "more-in-b");
    assert_eq!((c.value(1, "more-in-b"), c.value(3, "more-in-a")), (None, None));

    c.cut_zones("a", "b");
    c.restart_all();
    assert_eq!((c.status(1).rivals, c.status(3).rivals), (vec![in_b], vec![in_a]));
    c.verify();
}

#[test]
fn a_rival_with_a_higher_number_does_not_win() {
    let mut c = rivals();
    c.crash(4);
    assert_eq!(c.recover(3, survivors(&[3])).unwrap().epoch().number(), 2);
    c.heal();
    await_conflict(&mut c);
    assert_eq!(c.status(1).epoch.number(), 1);
    c.write(1, "still-here");

    let plan = c.recover(1, Scope::ResolveConflict).unwrap();
    assert_eq!(plan.epoch().number(), 3);
    c.restart(4).unwrap();
    c.await_role(1, &[3, 4], Role::Learner);
    c.finish();
    c.assert_reads(3, &["in-a", "still-here"]);
    c.check_losses().unwrap();
}

#[test]
fn two_resolutions_at_once_are_rivals_in_their_turn() {
    let mut c = rivals();
    c.heal();
    await_conflict(&mut c);
    c.cut_zones("a", "b");
    let epochs: [Epoch; 2] =
        [1, 3].map(|id| c.recover(id, Scope::ResolveConflict).unwrap().epoch());
    c.heal();
    await_conflict(&mut c);
    assert_eq!([c.status(1).epoch, c.status(3).epoch], epochs);
    c.recover(1, Scope::ResolveConflict).unwrap();
    c.finish();
}

#[test]
fn a_member_that_has_started_over_takes_no_snapshot_of_the_history_that_was_given_up() {
    use raft_ext::raft::eraftpb::{Message, MessageType};
    let mut c = start("a a b");
    c.tick(2 * ELECTION);
    c.cut_zones("a", "b");
    c.write_many(1, "lost", 9);
    assert!(c.snapshot(1));
    let stale = c.image(1).snapshot.clone().unwrap();
    c.recover(3, lost("a")).unwrap();
    let entries = c.drop_where(|e| ["MsgAppend", "MsgSnapshot"].contains(&e.kind()));
    c.heal();
    c.run_until("m1 follows m3", |c| c.node(1).leader().is_some_and(|leader| leader.0 == 3));
    c.tick(2);

    let mut message = Message { from: 3, to: 1, term: c.node(3).term(), ..Message::default() };
    message.set_msg_type(MessageType::MsgSnapshot);
    message.set_snapshot(stale);
    let envelope = c.node(3).test_envelope(message);
    assert_mentions(c.node_mut(1).step(envelope).unwrap_err(), &["gave up"]);
    c.remove_filter(entries);
    c.finish();
}
