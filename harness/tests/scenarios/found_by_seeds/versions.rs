//! Members on binaries that the cluster does not expect.

use raft_ext::{Change, Exclusion, MemberId, Role, StartError};
use raft_ext_harness::{Cluster, Fate, Filter, binary, member_info};

use crate::support::*;

fn start_with_one_entry_a_message(zones: &str) -> Cluster {
    Cluster::builder(zones).configure(|config| config.raft.max_size_per_msg = 0).start()
}

/// Keeps the member's log from growing past `index`, if entries travel one by one.
fn hold_back(c: &mut Cluster, id: u64, index: u64) -> Filter {
    // The leader's first probe must arrive, or it never learns where the member's log ends.
    let mut is_filling = false;
    c.intercept(move |e| match e.raft_message() {
        Some(append) if append.to == id && !append.entries.is_empty() => {
            is_filling |= append.index < index;
            if is_filling && append.index == index { Fate::Drop } else { Fate::Deliver }
        }
        _ => Fate::Deliver,
    })
}

fn upgrade(c: &mut Cluster, members: &[u64], version: &str) {
    members.iter().for_each(|&id| c.swap_binary(id, version));
    let line = binary(version).line();
    c.run_until("the version rises", |c| c.registry(members[0]).cluster_version() == Some(line));
}

/// The start of the log admits 1.2 and refuses 1.4. The cluster does the opposite.
#[test]
fn a_newcomer_that_was_started_on_an_old_binary_can_go_back_to_the_right_one() {
    let mut c = start_with_one_entry_a_message("a a b");
    let founded = c.status(1).last_index;
    upgrade(&mut c, &[1, 2, 3], "1.3.0");
    upgrade(&mut c, &[1, 2, 3], "1.4.0");
    let leader = c.wait_leader();
    c.must(leader, Change::AddLearner { member: member_info(4, "b"), binary: binary("1.4.0") });
    hold_back(&mut c, 4, founded);
    c.spawn(4, "b", "1.4.0").unwrap();
    c.run_until("m4 replays the founding", |c| c.applied(4) == founded);
    assert_eq!(c.cluster_version(4), "1.2");

    c.stop(4);
    c.restart_on(4, "1.2.0").unwrap();
    c.run_until("m4 is turned away", |c| matches!(c.exclusion(4), Some(Exclusion::Version(_))));
    c.clear_filters();
    c.restart_on(4, "1.4.0").expect("the binary that the cluster asks for starts");
    c.finish();
}

/// Until it has applied its own return, a member starts on any binary that can read its data.
#[test]
fn a_voter_that_is_still_returning_says_that_its_binary_is_what_stops_the_cluster() {
    let mut c = start_with_one_entry_a_message("a b");
    c.lose_zone("a", 2);
    let before = c.status(2).last_index;
    hold_back(&mut c, 1, before);
    c.restart(1).unwrap();
    c.await_role(2, &[1], Role::Learner);
    c.promote(2, &[1]);
    assert!(c.status(1).fenced_by.is_some());

    c.stop(1);
    c.restart_on(1, "1.4.0").unwrap();
    c.run_until("the leader steps down", |c| c.leader().is_none());
    refused(c.status(1).rejoin_refusal.map_or(Ok(()), Err), "skew");
    c.stop(1);
    c.restart_on(1, "1.2.0").unwrap();
    c.clear_filters();
    c.finish();
}

/// Until every founder has published, the cluster version can still fall, and by any distance.
#[test]
fn a_founder_is_not_stranded_by_a_snapshot_of_a_version_that_was_never_confirmed() {
    let mut c = Cluster::builder("a b").binary("1.4.0").build();
    c.drop_where(|e| e.kind() == "Propose");
    c.elect(1);
    c.run_until("m2 learns the version", |c| c.cluster_version(2) == "1.4");
    c.compact(2);
    if c.restart_on(1, "1.2.0").is_err() {
        c.restart(1).unwrap();
    }
    c.tick(6 * ELECTION);

    let version = format!("{}.0", c.cluster_version(1));
    c.clear_filters();
    c.restart_on(2, &version).expect("the binary that the cluster asks for starts");
    c.finish();
}

/// Both 1.4 and 2.0 follow 1.3. m3 was away when the cluster gave up the one for the other.
#[test]
fn a_member_on_the_line_that_was_not_chosen_believes_a_leader_on_the_one_that_was() {
    let mut c = Cluster::builder("a a a").binary("1.3.0").start();
    for id in [1, 2] {
        c.swap_binary(id, "1.4.0");
        c.tick(4 * ELECTION);
    }
    c.crash(3);
    for (id, version) in [(1, "1.3.0"), (2, "1.3.0"), (1, "2.0.0/1.3"), (2, "2.0.0/1.3")] {
        c.swap_binary(id, version);
        c.tick(4 * ELECTION);
    }
    c.restart_on(3, "1.4.0").unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    // Its own registry still shuts out the line that it was told to use. The hold keeps it so.
    let leader = c.wait_leader();
    c.must(leader, Change::HoldVersion);
    c.restart_on(3, "2.0.0/1.3").unwrap();
    c.run_until("m3 catches up", |c| c.is_up(3) && c.applied(3) == c.applied(1));
}

/// The same, but m3 has stayed on 1.3, so it is right to run and must catch up.
#[test]
fn a_member_that_missed_the_change_of_next_line_follows_a_leader_on_the_new_one() {
    let mut c = Cluster::builder("a a a").binary("1.3.0").start();
    for id in [1, 2] {
        c.swap_binary(id, "1.4.0");
        c.tick(4 * ELECTION);
    }
    c.crash(3);
    for (id, version) in [(1, "1.3.0"), (2, "1.3.0"), (1, "2.0.0/1.3"), (2, "2.0.0/1.3")] {
        c.swap_binary(id, version);
        c.tick(4 * ELECTION);
    }
    c.restart(3).unwrap();
    c.run_until("m3 catches up", |c| c.applied(3) == c.applied(1));
}

/// m3 can read no snapshot until the cluster version falls, and that cannot commit without m3.
#[test]
fn a_late_founder_on_the_line_before_says_so_if_it_holds_up_the_cluster() {
    let builder = Cluster::builder("a b c").binary("1.3.0");
    let mut c = builder.member_binary(3, "1.2.0").build();
    c.crash(3);
    c.run_until("there is a leader", |c| c.leader().is_some());
    let leader = c.leader().unwrap();
    c.write(leader, "kept");
    assert!(c.compact(leader));
    c.crash(3 - leader);
    c.restart(3).unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    c.restart_on(3, "1.3.0").unwrap();
    c.run_until("m3 catches up", |c| c.applied(3) == c.applied(leader));
    c.tick(ELECTION);
    c.assert_reads(3, &["kept"]);
    c.verify();
}

#[test]
fn a_founder_stranded_by_the_first_ones_change_of_binary_can_be_removed() {
    let mut c = Cluster::builder("a b").binary("1.4.0").build();
    c.drop_where(|e| e.kind() == "Propose");
    c.run_until("one has published", |c| c.registry(1).cluster_version().is_some());
    let first = c.leader().unwrap();
    let other = 3 - first;
    c.write(first, "kept");
    c.tick(2);
    assert!(c.compact(other));
    c.crash(first);
    c.restart_on(first, "1.2.0").unwrap();
    c.run_until("the first may campaign", |c| !c.status(first).gated);
    c.tick(ELECTION);
    c.node_mut(first).campaign().unwrap();
    c.run_until("the version falls", |c| c.cluster_version(first) == "1.2");
    c.clear_filters();
    c.run_until("the other stops", |c| matches!(c.exclusion(other), Some(Exclusion::Version(_))));
    assert!(matches!(c.restart_on(other, "1.2.0"), Err(StartError::Version { .. })));

    c.restart_on(other, "1.4.0").unwrap();
    c.must(first, Change::Remove(MemberId(other)));
    c.assert_reads(first, &["kept"]);
    c.verify();
}

#[test]
fn a_late_founder_that_cannot_read_an_entry_says_so_if_it_holds_up_the_cluster() {
    let builder = Cluster::builder("a b c").binary("1.4.0");
    let mut c = builder.member_binary(3, "1.2.0").build();
    c.crash(3);
    c.run_until("there is a version", |c| c.registry(1).cluster_version().is_some());
    let leader = c.leader().unwrap();
    let append = c.start_append(leader, "1.3", "k", "v");
    assert!(c.wait(append).is_written());
    c.crash(3 - leader);
    c.start_put(leader, "pending", "v");
    c.drop_where(|e| e.kind() == "Propose");
    c.restart(3).unwrap();
    c.run_until("m3 stops", |c| matches!(c.exclusion(3), Some(Exclusion::Version(_))));

    c.clear_filters();
    c.restart_on(3, "1.4.0").unwrap();
    c.tick(4 * ELECTION);
    c.write(3, "new");
    c.verify();
}

/// With the downgrade over, the cluster names 1.4 as the next line, and cannot know of m1's data.
#[test]
fn a_fenced_member_that_missed_a_downgrade_names_the_one_line_that_it_can_return_on() {
    let mut c = Cluster::builder("a a b").binary("1.3.0").start();
    upgrade(&mut c, &[1, 2, 3], "2.0.0/1.3");
    c.tick(2);
    assert!(c.compact(1));
    c.crash(1);
    c.elect(3);
    c.must(3, crate::downgrade::downgrade("1.3"));
    c.lose_zone("a", 3);
    c.tick(2 * ELECTION);
    c.swap_binary(3, "1.3.0");
    assert_eq!(c.registry(3).downgrade(), None);

    c.restart_on(1, "2.1.0").unwrap();
    c.run_until("m1 is turned away", |c| c.status(1).rejoin_refusal.is_some());
    c.stop(1);
    let refusal = c.restart_on(1, "1.3.0").unwrap_err().to_string();
    assert!(refusal.ends_with("release line 2.0"), "{refusal}");
    c.restart_on(1, "2.0.0/1.3").unwrap();
    c.await_role(1, &[1], Role::Learner);
    c.tick(2 * ELECTION);
    c.swap_binary(1, "1.3.0");
    c.verify();
}

/// Nobody turns m2 away while it has yet to publish, and the emergency leaves it alone with the log.
#[test]
fn a_late_founder_does_not_lower_the_version_out_of_a_fenced_members_reach() {
    let mut c = Cluster::builder("a b").binary("1.4.0").member_binary(2, "1.2.0").build();
    c.drop_where(|e| e.kind() == "Propose");
    c.elect(1);
    c.run_until("m2 learns the version", |c| c.cluster_version(2) == "1.4");
    assert!(c.compact(1));
    c.crash(1);
    c.clear_filters();
    let plan = c.plan(2, lost("a")).unwrap();
    c.start_emergency(&c.sign(&plan)).unwrap();
    c.run_until("m2 stops", |c| matches!(c.exclusion(2), Some(Exclusion::Version(_))));

    c.restart_on(2, "1.4.0").unwrap();
    c.restart(1).unwrap();
    c.await_role(2, &[1], Role::Learner);
    c.verify();
}
