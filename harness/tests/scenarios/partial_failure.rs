//! Faults that leave members running: hung disks, single broken links, and long backlogs.

use raft_ext::raft::eraftpb::Message;
use raft_ext::{Change, MemberId, Role};
use raft_ext_harness::{Cluster, Stage};

use crate::support::*;

#[test]
fn a_majority_zone_serves_again_when_its_leader_restarts_with_an_unsent_entry() {
    let mut c = start("a a a b b");
    c.crash_zone("b");
    c.write(1, "before");
    c.start_put(1, "unsent", "unsent");
    c.pump(1);
    c.take_in_flight();
    c.restart(1).unwrap();
    let leader = c.wait_leader();
    c.write(leader, "after");
}

#[test]
fn a_plan_is_made_when_only_a_learner_saw_a_change_commit() {
    let mut c = start("a a b b b:learner");
    let commit = c.status(1).commit_index;
    c.drop_where(move |e| {
        [3, 4].contains(&e.to().0) && e.raft_message().is_some_and(|m| m.commit > commit)
    });
    c.start_change(1, Change::Demote(MemberId(2))).unwrap();
    c.step_until("5 applies it", |c| c.with_role(5, Role::Learner).contains(&2));
    c.crash_zone("a");
    c.take_in_flight();
    c.clear_filters();
    assert!(c.expect_outage());
    c.expect_recovery(3, &lost("a"));
}

#[test]
fn a_plan_is_made_when_only_a_learner_got_the_last_emergencys_entry() {
    let mut c = start("a a a b b b b:learner");
    let plan = c.plan_loss("a", 4);
    c.drop_where(|e| e.kind() == "MsgAppend" && e.to().0 != 7);
    c.start_emergency(&c.sign(&plan)).unwrap();
    c.step_until("7 has the entry", |c| c.registry(7).epoch() == plan.epoch());
    c.crash(4);
    c.take_in_flight();
    c.clear_filters();
    c.tick(20 * ELECTION);
    c.recover(5, survivors(&[5, 6, 7])).unwrap();
    let leader = c.wait_leader_among(&[5, 6, 7]);
    c.write(leader, "after");
}

#[test]
fn a_plan_made_just_after_the_zone_went_can_be_applied_at_once() {
    for (seed, delay) in (0..20).flat_map(|seed| [0, 1, 5].map(|delay| (seed, delay))) {
        let mut c = Cluster::builder("a a a b b").seed(seed).start();
        c.crash_zone("a");
        c.tick(delay);
        let plan = c.plan(4, lost("a")).unwrap();
        c.apply_emergency(&c.sign(&plan)).unwrap();
    }
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced_although_no_request_to_hand_over_arrives() {
    let mut c = start("a a a");
    c.drop_where(|e| e.kind() == "MsgTransferLeader");
    c.pause(1, Stage::Disk);
    c.start_put(1, "stuck", "stuck");
    // Three time-outs for the stall to show, and two and a half at most for the request.
    assert!(c.try_run_until(6 * ELECTION, |c| c.leader().is_some_and(|leader| leader != 1)));
}

#[test]
fn a_disk_that_has_recovered_is_not_called_stalled_by_a_member_that_no_longer_hears_it() {
    let mut c = start("a a a");
    c.pause(1, Stage::Disk);
    c.start_put(1, "stuck", "stuck");
    c.wait_leader_among(&[2, 3]);
    c.resume(1, Stage::Disk);
    c.tick(5 * ELECTION);
    for id in [2, 3] {
        assert!(c.status(id).peers.iter().all(|peer| !peer.disk_stalled), "as m{id} sees it");
    }
}

#[test]
fn a_leader_that_works_through_a_long_backlog_is_left_to_it() {
    let one_at_a_time = |config: &mut raft_ext::Config| {
        (config.raft.max_inflight_msgs, config.raft.max_size_per_msg) = (1, 0);
    };
    let mut c = Cluster::builder("a a a").configure(one_at_a_time).start();
    [2, 3].into_iter().for_each(|id| c.narrow_link(1, id, 2));
    let term = c.node(1).term();
    let writes: Vec<_> = (0..100).map(|n| c.start_put(1, &format!("k{n}"), "v")).collect();
    let last = c.status(1).commit_index + writes.len() as u64;
    let began = c.now();
    while c.status(1).commit_index < last {
        assert_eq!((c.node(1).availability(), c.node(1).term()), (Ok(()), term));
        c.tick(1);
    }
    assert!(c.now() - began > 20 * ELECTION, "the backlog must outlast the leader's patience");
}

#[test]
fn a_leader_that_never_steps_down_says_when_it_has_no_quorum() {
    let builder = Cluster::builder("a a a").emergencies(false);
    let mut c = builder.configure(|config| config.raft.check_quorum = false).start();
    c.isolate(1);
    c.tick(3 * ELECTION);
    refused(c.node(1).availability(), "not_committing");
}

#[test]
fn a_hand_over_on_slow_disks_is_not_undone_by_the_next_write() {
    let mut c = start("a a a");
    c.ids().into_iter().for_each(|id| c.slow_disk(id, ELECTION));
    c.write(1, "shows-the-pace");
    c.start_put(1, "on-its-way", "v");
    c.node_mut(1).transfer_leader(MemberId(2)).unwrap();
    let term = c.node(1).term();
    for n in 0..10 * ELECTION {
        c.start_put(1, &format!("k{n}"), "v");
        c.tick(1);
    }
    assert_eq!((c.leader(), c.node(2).term()), (Some(2), term + 1));
}

#[test]
fn entries_that_were_long_on_their_way_do_not_make_a_stalled_leader_look_healthy() {
    let mut c = start("a b c");
    c.tick(2 * ELECTION);
    c.hold_where(|e| e.raft_message().is_some_and(|m| !m.entries.is_empty()));
    c.start_put(1, "key", "value");
    c.tick(9 * ELECTION);
    let stalled = Err(raft_ext::Refusal::NotCommitting { member: raft_ext::MemberId(1) });
    assert_eq!(c.node(2).availability(), stalled);
    let oldest = c.take_held().into_iter().find(|e| e.to().0 == 2).unwrap();
    c.deliver(oldest).unwrap();
    assert_eq!(c.node(2).availability(), stalled);
}

#[test]
fn a_leader_that_commits_only_a_trickle_is_replaced() {
    let one_at_a_time = |config: &mut raft_ext::Config| {
        (config.raft.max_inflight_msgs, config.raft.max_size_per_msg) = (1, 0);
    };
    let mut c = Cluster::builder("a a a").configure(one_at_a_time).start();
    [2, 3].into_iter().for_each(|id| c.narrow_link(1, id, 3 * ELECTION));
    (0..50).for_each(|n| _ = c.start_put(1, &format!("k{n}"), "v"));
    assert!(c.writes_within(&[2, 3], 25 * ELECTION));
}

#[test]
fn a_slow_disk_that_no_quorum_needs_does_not_excuse_a_leader_behind_narrow_links() {
    let mut c = start("a a a");
    c.slow_disk(1, 4 * ELECTION);
    [2, 3].into_iter().for_each(|id| c.narrow_link(1, id, 500));
    assert!(c.writes_within(&[2, 3], 25 * ELECTION));
}

#[test]
fn a_leader_behind_narrow_links_is_given_longer_for_a_large_value_than_for_a_small_one() {
    let leads_on = |bytes| {
        let mut c = start("a a a");
        [2, 3].into_iter().for_each(|id| c.narrow_link(1, id, 500));
        c.start_put(1, "key", &"x".repeat(bytes));
        c.tick(12 * ELECTION);
        c.leader() == Some(1)
    };
    assert_eq!([10, 100_000].map(leads_on), [false, true]);
}

#[test]
fn a_leader_that_one_zone_elects_late_in_an_outage_never_claims_to_serve() {
    let mut c = Cluster::builder("a a b").commit_rule(raft_ext::CommitRule::CrossZone).start();
    c.elect(3);
    c.drop_where(|e| e.kind() == "MsgRequestPreVote");
    c.crash(3);
    c.tick(6 * ELECTION);
    c.clear_filters();
    for _ in 0..4 * ELECTION {
        c.tick(1);
        [1, 2]
            .into_iter()
            .for_each(|id| _ = refused(c.node(id).availability(), "zone_unreachable"));
    }
    assert!(c.leader().is_some());
}

/// m3 has no entry, so it cannot take over itself, and m2 is cut off from the leader.
#[test]
fn a_follower_that_cannot_replace_a_stalled_leader_votes_for_one_that_can() {
    let mut c = Cluster::builder("a a a").emergencies(false).build();
    c.narrow_link(1, 3, 5000);
    c.elect(1);
    c.write(1, "first");
    c.cut(1, 2);
    c.start_put(1, "waits", "v");
    assert!(c.writes_within(&[2, 3], 15 * ELECTION));
}

/// The hand-over that m2 asks for never ends, since it needs entries to cross.
#[test]
fn a_leader_whose_disk_is_far_slower_is_replaced_although_each_of_its_writes_ends() {
    let mut c = start("a a a");
    c.slow_disk(1, 4 * ELECTION);
    c.narrow_link(1, 2, 3 * ELECTION);
    c.cut(1, 3);
    (0..8 * ELECTION).for_each(|n| {
        c.start_put(1, &format!("k{n}"), "v");
        c.tick(1);
    });
    assert!(matches!(c.leader(), Some(2 | 3)));
}

/// Nothing commits between m3's two starts, or after them until m2 takes over.
#[test]
fn a_member_that_has_stopped_restarting_counts_again() {
    let mut c = start("a b c");
    c.tick(ELECTION);
    for _ in 0..2 {
        c.restart(3).unwrap();
        c.tick(ELECTION / 2);
    }
    c.pause(1, Stage::Disk);
    c.cut(1, 3);
    c.expect_progress(&[2, 3], 0);
    c.verify();
}

/// Every vote is needed, so any two members whose time-outs end together both lose.
#[test]
fn a_split_vote_is_not_repeated() {
    for seed in 0..30 {
        let mut c = Cluster::builder("a a b b").seed(seed).start();
        c.crash(c.leader().unwrap());
        c.drop_where(|e| e.kind() == "MsgRequestPreVote");
        c.tick(3 * ELECTION);
        c.clear_filters();
        let running = c.running();
        let term = c.node(running[0]).term();
        running[..2].iter().for_each(|&id| c.campaign(id).unwrap());
        c.settle();
        assert_eq!((c.leader(), c.node(running[0]).term()), (None, term + 1));
        let leader = c.wait_leader();
        assert_eq!(c.node(leader).term(), term + 2, "seed {seed}");
    }
}

/// m1 gets no entry through until a follower has campaigned against it, and `fault` begins meanwhile.
/// Then the links are whole again, and m1 has the longest log.
fn lead_in_vain(c: &mut Cluster, fault: impl FnOnce(&mut Cluster)) {
    c.elect(1);
    c.write(1, "before");
    c.drop_where(|e| e.raft_message().is_some_and(|m| !m.entries.is_empty()));
    c.start_put(1, "waits", "v");
    c.run_until("m1 says that it cannot commit", |c| c.node(1).availability().is_err());
    fault(c);
    c.run_until("m1 is deposed", |c| !c.node(1).is_leader());
    c.clear_filters();
}

/// m3 grants m2 its pre-vote at once and its vote too late, so m2 begins one term after another.
#[test]
fn a_member_that_has_led_in_vain_does_not_stand_aside_for_ever_beside_a_slow_disk() {
    for seed in 0..20 {
        let mut c = Cluster::builder("a a a").seed(seed).start();
        lead_in_vain(&mut c, |c| c.slow_disk(3, 5 * ELECTION / 2));
        assert!(c.writes_within(&[1, 2], 10 * ELECTION), "seed {seed}");
    }
}

/// m2 cannot win, and begins a term with each attempt.
#[test]
fn a_member_that_has_led_in_vain_does_not_stand_aside_for_ever_without_pre_votes() {
    for seed in 0..20 {
        let builder = Cluster::builder("a a a").seed(seed).emergencies(false);
        let mut c = builder.configure(|config| config.raft.pre_vote = false).start();
        lead_in_vain(&mut c, |c| c.crash(3));
        assert!(c.writes_within(&[1, 2], 10 * ELECTION), "seed {seed}");
    }
}

/// m2's last write took long, and it needs m3's vote. The election that they voted in is long over.
#[test]
fn one_long_write_does_not_put_off_the_next_election() {
    let mut c = start("a a a");
    c.pause(2, Stage::Disk);
    c.write(1, "before");
    c.tick(6 * ELECTION);
    c.resume(2, Stage::Disk);
    c.tick(ELECTION);
    c.crash(1);
    assert!(c.writes_within(&[2, 3], 10 * ELECTION));
}

/// m3's disk is paused at the start, and quick again at the end.
fn fail_an_election_while_m3_hangs(c: &mut Cluster) {
    c.crash(1);
    c.tick(6 * ELECTION);
    c.campaign(2).unwrap();
    c.drop_where(|e| e.kind() == "MsgRequestVoteResponse");
    c.tick(2 * ELECTION);
    c.resume(3, Stage::Disk);
    c.tick(2);
    c.clear_filters();
}

/// m2 has the longer log, so it must win. Its vote in an election that failed is m3's last write.
#[test]
fn a_disk_that_has_hung_once_does_not_count_as_slow_in_the_next_election() {
    let mut c = start("a a a");
    c.pause(3, Stage::Disk);
    c.write(1, "before");
    fail_an_election_while_m3_hangs(&mut c);
    assert!(c.writes_within(&[2, 3], 10 * ELECTION));
}

/// The second hang is no longer than the first, so the disk looks steadily slow. It is quick by then.
#[test]
fn an_election_does_not_wait_for_a_disk_that_has_hung_twice() {
    let mut c = start("a a a");
    c.pause(3, Stage::Disk);
    c.write(1, "first");
    c.tick(8 * ELECTION);
    c.resume(3, Stage::Disk);
    c.tick(2);
    c.pause(3, Stage::Disk);
    c.write(1, "second");
    fail_an_election_while_m3_hangs(&mut c);
    c.expect_progress(&[2, 3], 0);
    c.verify();
}

/// The driver repeats an append that is not answered, with the header that it first had.
#[test]
fn an_empty_append_that_is_repeated_does_not_say_that_the_leader_still_commits() {
    let mut c = start_cross_zone("a a b");
    c.elect(1);
    c.tick(ELECTION);
    let is_empty = |message: &Message| message.entries.is_empty();
    c.hold_where(move |e| {
        e.to().0 == 2 && e.kind() == "MsgAppend" && e.raft_message().is_some_and(is_empty)
    });
    c.write(1, "before");
    let news = c.take_held().pop().unwrap();
    c.crash(3);
    c.run_until("m2 hears of no commits", |c| !c.status(2).hears_commits);
    c.deliver(news).unwrap();
    assert!(!c.status(2).hears_commits);
    c.verify();
}

/// Every entry takes five time-outs to store, as a large one may. A sync of nothing is quick.
#[test]
fn a_disk_that_is_always_slow_to_store_entries_does_not_count_as_stalled() {
    let mut c = start("a a a");
    c.elect(1);
    let mut rounds = Vec::new();
    for round in 0..5 {
        let leader = c.wait_leader();
        let (term, mut refusing) = (c.node(leader).term(), 0);
        (1..=3).for_each(|id| c.pause(id, Stage::Disk));
        let put = c.start_put(leader, "k", &format!("{round}"));
        for _ in 0..5 * ELECTION {
            c.tick(1);
            refusing += u32::from(c.node(leader).availability().is_err());
        }
        (1..=3).for_each(|id| c.resume(id, Stage::Disk));
        c.tick(ELECTION);
        rounds.push((c.reply(put).is_written(), c.node(leader).term() - term, refusing));
    }
    assert_eq!(rounds[2..], [(true, 0, 0); 3], "written, new terms, and ticks of refusals");
}
