//! The cross-zone commit rule, for writes and reads.

use raft_ext::raft::eraftpb::MessageType::{MsgAppend, MsgAppendResponse};
use raft_ext::{Change, CommitRule, Config, Event, MemberId, Role, Verdict};
use raft_ext_harness::{Builder, Cluster, Reply, Stage};

use crate::support::*;

fn catch_up_by_snapshot(c: &mut Cluster, id: u64) {
    c.isolate(id);
    let last = c.write(1, "missed");
    assert!(c.compact(1));
    c.heal();
    c.run_until("it catches up", |c| c.applied(id) >= last);
    assert!(c.image(id).snapshot.is_some());
}

fn assert_leads_across_zones(mut c: Cluster, leader: u64) {
    c.elect(leader);
    c.stop(2);
    c.write(leader, "one-down");
    c.cut_zones("a", "b");
    c.assert_cannot_write(leader);
    c.verify();
}

/// In the second, zone B has a majority of its own.
const LAYOUTS: [&str; 2] = ["a a a b b", "a a b b b"];

#[test]
fn z1_a_leader_that_caught_up_by_snapshot_keeps_the_rule() {
    for zones in LAYOUTS {
        let mut c = start_cross_zone(zones);
        catch_up_by_snapshot(&mut c, 4);
        assert_leads_across_zones(c, 4);
    }
}

#[test]
fn z1_a_leader_that_restarted_from_a_snapshot_keeps_the_rule() {
    for zones in LAYOUTS {
        let mut c = start_cross_zone(zones);
        catch_up_by_snapshot(&mut c, 4);
        c.restart(4).unwrap();
        c.finish();
        assert_leads_across_zones(c, 4);
    }
}

#[test]
fn z1_a_leader_that_joined_by_snapshot_keeps_the_rule() {
    for zones in ["a a a b", "a a b b"] {
        let mut c = start_cross_zone(zones);
        assert!(c.compact(1));
        c.join(1, 5, "b", "1.2.0");
        c.promote(1, &[5]);
        assert!(c.image(5).snapshot.is_some());
        assert_leads_across_zones(c, 5);
    }
}

/// One write that must succeed, then three ticks, the delay of the slow link.
fn write_over_slow_link(c: &mut Cluster) {
    let index = c.write(3, &format!("at{}", c.now()));
    if c.status(3).protected {
        let in_a = [1, 2].map(|id| c.image(id).last_index() >= index);
        assert!(in_a.contains(&true), "protected, yet only zone B holds {index}");
    }
    c.tick(3);
}

#[test]
fn z2_writes_go_on_while_a_zone_returns_slowly_and_protection_is_never_claimed_early() {
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone);
    let mut c = builder.configure(|c| c.raft.max_size_per_msg = 4096).start();
    c.lose_zone("a", 3);
    for batch in 0..100 {
        c.write_many(3, &format!("k{batch}-"), 100);
    }
    let slow_link = c.hold_where(|e| e.from().0 == 3 || e.to().0 == 3);
    c.restart_zone("a");
    while c.applied(1).min(c.applied(2)) < 10_000 {
        assert!(!c.status(3).protected && c.now() < 5000);
        write_over_slow_link(&mut c);
        c.release_held();
    }
    c.remove_filter(slow_link);
    c.release_held();
    c.tick(2 * ELECTION);
    assert!(!c.status(3).protected);

    let promotion = c.start_change(3, Change::Promote(ids(&[1, 2]))).unwrap();
    while c.outcome(promotion).is_none() {
        write_over_slow_link(&mut c);
    }
    assert!(c.status(3).protected);
    write_over_slow_link(&mut c);
    c.finish();
}

/// Only zone B's clocks run, so the leader in zone A still believes that it leads.
fn recover_behind_the_leaders_back(c: &mut Cluster) {
    let tick_b = |c: &mut Cluster| [4, 5].map(|id| c.tick_member(id, 1));
    for _ in 0..3 * ELECTION {
        tick_b(c);
    }
    let planning = c.start_plan(4, survivors(&[4, 5])).unwrap();
    for _ in 0..3 * ELECTION {
        tick_b(c);
    }
    let plan = c.planned(planning).unwrap().unwrap();
    assert_eq!(plan.verdict(), Verdict::Lossless);
    c.start_emergency(&c.sign(&plan)).unwrap();
    for _ in 0..4 * ELECTION {
        tick_b(c);
    }
    let put = c.start_put(4, "k", "new");
    c.settle();
    assert!(c.reply(put).is_written() && c.node(1).is_leader());
}

#[test]
fn z3_a_zone_that_is_cut_off_serves_no_stale_read_and_acknowledges_no_write() {
    for (zones, cut_off) in [("a a a b b", &[1, 2, 3][..]), ("a a a b b b:learner", &[1, 2, 3, 6])]
    {
        let mut c = start_cross_zone(zones);
        assert!(c.put(1, "k", "old").is_written());
        c.partition(cut_off, &[4, 5]);
        recover_behind_the_leaders_back(&mut c);
        for _ in 0..2 {
            let reads: Vec<_> = cut_off.iter().map(|&id| c.start_get(id, "k")).collect();
            c.assert_cannot_write(1);
            for read in reads {
                assert!(!matches!(c.reply(read), Reply::Value { .. }));
            }
        }
        c.verify();
    }
}

#[test]
fn requests_fail_fast_and_name_the_reason_when_the_other_zone_is_gone() {
    let mut c = start_cross_zone("a a b");
    c.crash_zone("b");
    c.tick(3 * ELECTION);
    let before = c.now();
    for id in [1, 2] {
        refused(c.put(id, "k", "v"), "zone_unreachable");
        refused(c.get(id, "k"), "zone_unreachable");
    }
    assert_eq!(c.now(), before);

    c.restart_zone("b");
    c.tick(3 * ELECTION);
    c.write(2, "back");
    c.finish();
}

#[test]
fn the_rule_can_be_switched_on_and_off_online() {
    let mut c = start("a a b");
    assert!(!c.status(1).protected);
    c.must(2, Change::SetCommitRule(CommitRule::CrossZone));
    c.finish();
    assert!(c.ids().iter().all(|&id| c.status(id).protected));
    assert!(c.saw(3, |e| matches!(e, Event::CommitRuleChanged { .. })));
    c.isolate(3);
    c.assert_cannot_write(1);

    c.heal();
    c.finish();
    c.must(1, Change::SetCommitRule(CommitRule::Majority));
    assert!(!c.status(1).protected);
    c.isolate(3);
    c.write(1, "one-zone");
    c.verify();
}

#[test]
fn the_rule_protects_nothing_until_it_has_settled() {
    let mut c = start("a a b");
    c.start_change(1, Change::SetCommitRule(CommitRule::CrossZone)).unwrap();
    let last = c.status(1).last_index;
    c.drop_where(move |e| {
        let mut entries = e.raft_message().into_iter().flat_map(|m| &m.entries);
        e.to().0 == 3 && entries.any(|entry| entry.index > last + 1)
    });
    c.tick(3);
    assert!(c.image(3).last_index() > last);
    assert!(c.ids().iter().all(|&id| !c.status(id).protected));
    c.clear_filters();
    assert_eq!(c.lose_zone("a", 3).verdict(), Verdict::MayLose);
    c.finish();
}

#[test]
fn the_rule_waits_for_the_other_zones_disk() {
    let mut c = start_cross_zone("a a b");
    c.pause(3, Stage::Disk);
    let put = c.start_put(1, "k", "v");
    c.tick(3);
    assert!(matches!(c.reply(put), Reply::Pending));
    c.resume(3, Stage::Disk);
    assert!(c.wait(put).is_written());
    c.finish();
}

#[test]
fn a_learner_in_the_other_zone_is_no_protection() {
    let mut c = start_cross_zone("a a a b:learner");
    assert!(!c.status(1).protected);
    c.crash(4);
    c.write(1, "one-zone");
    c.restart(4).unwrap();
    c.promote(1, &[4]);
    assert!(c.status(1).protected);
    c.must(1, Change::Demote(MemberId(4)));
    assert_eq!(c.with_role(1, Role::Learner), [4]);
    assert!(!c.status(1).protected);
    c.finish();
}

#[test]
fn three_zones_carry_on_without_any_one_of_them() {
    let mut c = start_cross_zone("a b c");
    c.crash_zone("a");
    let leader = c.wait_leader();
    c.write(leader, "two-zones");
    c.assert_reads(leader, &["two-zones"]);
    c.finish();
}

/// Founders that name no rule, but for those in `majority`.
fn unnamed(zones: &str, majority: &'static [u64]) -> Builder {
    let usual = |config: &Config| {
        Config::new(config.cluster, config.member.clone(), config.binary.clone(), 0)
    };
    Cluster::builder(zones).configure(move |config| {
        if !majority.contains(&config.member.id.0) {
            config.commit_rule = usual(config).commit_rule;
        }
    })
}

#[test]
fn it_is_the_default_where_emergencies_are_on() {
    let rule = |c: Cluster| c.registry(1).commit_rule();
    assert_eq!(rule(unnamed("a a b", &[]).start()), CommitRule::CrossZone);
    assert_eq!(rule(unnamed("a a b", &[]).emergencies(false).start()), CommitRule::Majority);
    assert_eq!(rule(unnamed("a a b", &[1, 2, 3]).start()), CommitRule::Majority);
}

#[test]
fn by_default_a_zone_that_is_added_later_gets_every_write() {
    let mut c = unnamed("a a", &[]).start();
    c.join(1, 3, "b", "1.2.0");
    c.promote(1, &[3]);
    c.finish();
    c.isolate(3);
    c.assert_cannot_write(1);
    assert_eq!(c.lose_zone("a", 3).verdict(), Verdict::Lossless);
    c.verify();
}

#[test]
fn a_founder_that_comes_late_or_restarts_takes_the_rule_of_the_cluster() {
    let mut c = unnamed("a a b b:learner", &[1, 2, 3]).build();
    c.crash(4);
    c.elect(1);
    c.write(1, "early");
    c.restart(4).unwrap();
    for id in 1..=3 {
        c.reconfigure(id, |config| config.commit_rule = CommitRule::CrossZone);
    }
    c.restart_all();
    c.finish();
    assert!(c.ids().iter().all(|&id| c.registry(id).commit_rule() == CommitRule::Majority));
}

/// Member 1 founds under the cross-zone rule, and member 2 would have by majority. The founding
/// reaches `holder`, and nobody hears that it did.
fn found_unheard(holder: u64) -> Cluster {
    let mut c = unnamed("a a b", &[2]).build();
    c.drop_where(move |e| {
        e.raft_message().is_some_and(|m| match m.get_msg_type() {
            MsgAppend => e.to().0 != holder,
            kind => kind == MsgAppendResponse,
        })
    });
    c.elect(1);
    c.run_until("the founding is passed on", |c| c.image(holder).last_index() >= 2);
    c.cut_zones("a", "b");
    c
}

#[test]
fn a_leader_keeps_the_rule_of_a_founding_that_it_has_yet_to_apply() {
    let mut c = found_unheard(2);
    c.clear_filters();
    c.elect(2);
    c.tick(5);
    assert_eq!(c.status(2).commit_index, 0);
}

#[test]
fn a_founding_that_may_never_have_committed_protects_nothing() {
    let mut c = found_unheard(3);
    c.reconfigure(3, |config| config.commit_rule = CommitRule::CrossZone);
    c.stop(3);
    c.restart(3).unwrap();
    assert_eq!(c.plan_loss("a", 3).verdict(), Verdict::MayLose);
}
