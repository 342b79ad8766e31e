//! Traps in raft-rs that users of the layer must never meet. Those that concern membership
//! changes and lost disks are beside the other tests of those.

use raft_ext::raft::ReadOnlyOption;
use raft_ext::{Change, Event, MemberId, Role, limits};
use raft_ext_harness::{Cluster, Fate, Reply, Stage};

use crate::support::*;

#[test]
fn m9_delayed_confirmations_of_a_repeated_read_confirm_no_later_one() {
    let mut c = start("a a b");
    assert!(c.put(1, "k", "old").is_written());
    c.intercept(|e| if e.to().0 == 1 { Fate::Copy } else { Fate::Deliver });
    let first = c.start_get_with(1, "k", b"read 1");
    assert_eq!(c.wait(first).value(), Some("old"));
    c.clear_filters();

    c.isolate(1);
    for _ in 0..5 * ELECTION {
        c.tick_member(2, 1);
        c.tick_member(3, 1);
    }
    let put = c.start_put(2, "k", "new");
    c.settle();
    assert!(c.reply(put).is_written() && c.node(1).is_leader());

    c.start_get_with(1, "k", b"read 1");
    c.settle();
    let second = c.start_get_with(1, "k", b"read 2");
    c.settle();
    c.release_held();
    assert!(matches!(c.reply(second), Reply::Pending));
    c.heal();
    c.finish();
}

#[test]
fn a_read_that_reaches_a_leader_before_its_first_commit_is_answered() {
    let mut c = start("a a b");
    c.write(1, "k");
    let appends = c.hold_where(|e| e.kind() == "MsgAppend" && e.from().0 == 2);
    c.node_mut(1).transfer_leader(MemberId(2)).unwrap();
    c.run_until("3 follows 2", |c| c.node(3).leader() == Some(MemberId(2)));
    let reads = [2, 3].map(|id| c.start_get(id, "k"));
    c.settle();
    c.remove_filter(appends);
    c.release_held();
    for read in reads {
        assert_eq!(c.wait(read).value(), Some("k"));
    }
}

#[test]
fn a_read_is_retried_across_a_change_of_leader() {
    let mut c = start("a a b");
    c.write(1, "k");
    c.crash(1);
    c.assert_reads(2, &["k"]);
}

#[test]
fn a_read_that_cannot_be_confirmed_ends_in_a_refusal() {
    let mut c = start("a a b");
    c.isolate(1);
    assert!(c.get(1, "k").refusal().unwrap().is_transient());
    assert!(c.saw(1, |e| matches!(e, Event::ReadFailed { .. })));
}

#[test]
fn a_sole_voter_sends_nothing_of_a_term_that_is_not_on_its_disk() {
    let mut c = Cluster::builder("a b:learner").emergencies(false).start();
    c.restart(1).unwrap();
    c.pause(1, Stage::Disk);
    c.tick(5 * ELECTION);
    c.start_put(1, "k", "forgotten");
    c.tick(ELECTION);
    assert!(c.status(1).term > c.image(1).hard_state.term);
    assert!(c.status(2).term <= c.image(1).hard_state.term);

    c.restart(1).unwrap();
    c.wait_leader();
    c.write(1, "k");
    c.finish();
    assert_eq!(c.value(2, "k").as_deref(), Some("k"));
}

#[test]
fn a_member_elected_while_its_own_removal_is_pending_steps_down_and_serves_nothing() {
    for change in [Change::Remove(MemberId(3)), Change::Demote(MemberId(3))] {
        let mut c = start_cross_zone("a b b");
        let last = c.status(1).last_index;
        c.start_change(1, change).unwrap();
        c.step_until("it is appended", |c| c.status(1).last_index > last);
        c.cut(1, 2);
        c.step_until("3 holds it", |c| c.image(3).last_index() > last);
        c.cut(3, 1);
        c.take_in_flight();
        c.crash(1);
        c.heal();
        c.run_until("3 is elected", |c| c.node(3).is_leader());
        c.restart(1).unwrap();
        c.run_until("another leads", |c| matches!(c.leader(), Some(1 | 2)));
        c.write(1, "k");
        assert_eq!(c.with_role(1, Role::Voter), [1, 2]);
        assert!(!c.is_up(3) || !c.node(3).is_leader());
        c.verify();
    }
}

#[test]
fn a_seed_gives_the_same_elections_every_time() {
    let run = |seed| {
        let mut c = Cluster::builder("a a a b b").seed(seed).start();
        let leaders = (0..5).map(|_| {
            let old = c.wait_leader();
            c.restart(old).unwrap();
            (c.wait_leader(), c.now())
        });
        leaders.collect::<Vec<_>>()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn lease_reads_are_refused_at_start() {
    let builder = Cluster::builder("a").configure(|config| {
        if config.member.id.0 == 2 {
            config.raft.read_only_option = ReadOnlyOption::LeaseBased;
        }
    });
    let error = builder.build().spawn(2, "b", "1.2.0").unwrap_err();
    assert_mentions(error.to_string().to_lowercase(), &["lease"]);
}

#[test]
fn emergencies_turn_on_what_they_need_of_raft_rs_s_settings() {
    let builder = Cluster::builder("a a b").configure(|config| config.raft = Default::default());
    let mut c = builder.start();
    c.write(1, "k");
    let raw = c.node(1).raw().unwrap();
    assert!(raw.raft.pre_vote && raw.raft.check_quorum);
}

#[test]
fn an_application_can_neither_forge_a_control_entry_nor_receive_one() {
    let mut c = start("a a b");
    c.must(1, Change::HoldVersion);
    let entries = c.image(1).entries.clone();
    assert!(entries.iter().all(|entry| raft_ext::application_entry(entry.clone()).is_none()));
    // The first entry opens the term. Its stamp means nothing on an application's entry.
    let control: Vec<_> = entries.into_iter().skip(1).collect();
    assert!(!control.is_empty());
    for entry in control {
        for id in [1, 2] {
            let forged = c.node_mut(id).propose(entry.context.clone(), entry.data.clone());
            refused(forged, "reserved_context");
        }
    }
}

#[test]
fn an_entry_past_the_limit_is_refused() {
    let mut c = start("a");
    let data = vec![0; limits::MAX_ENTRY_BYTES + 1];
    refused(c.node_mut(1).propose(Vec::new(), data), "too_large");
}
