//! Each script is the shortest timeline known in which one rule matters.

use raft_ext::raft::eraftpb::Entry;
use raft_ext::{Change, CommitRule, Envelope, MemberId, Scope};

use crate::{Cluster, ELECTION_TICKS, Fate, Filter, Stage, binary, member_info};

pub(super) fn zone_a() -> Scope {
    Scope::LostZone("a".parse().expect("a valid zone"))
}

fn cross_zone(zones: &str) -> Cluster {
    Cluster::builder(zones).commit_rule(CommitRule::CrossZone).start()
}

pub(super) fn lose(cluster: &mut Cluster, lost: impl Fn(&Envelope) -> bool + 'static) -> Filter {
    cluster.intercept(move |envelope| if lost(envelope) { Fate::Drop } else { Fate::Deliver })
}

pub(super) fn give_up_zone_a(cluster: &mut Cluster, coordinator: u64) {
    cluster.recover(coordinator, zone_a()).expect("zone b recovers");
}

/// m4 commits a write of an old term. At that index m5 holds a doomed entry of a newer term, so
/// its log looks the better one.
pub(super) fn figure_8_among_survivors() -> Cluster {
    let mut c =
        Cluster::builder("a a a b b").configure(|config| config.raft.max_size_per_msg = 0).start();
    let index = c.status(1).last_index + 1;
    c.isolate(1);
    c.start_put(1, "k", "old term");
    lose(&mut c, |e| e.from().0 == 5 && e.kind() == "MsgAppend");
    c.elect(5);
    c.heal();
    c.partition(&[1, 2, 3], &[4, 5]);
    c.isolate(5);
    c.elect(1);
    c.run_until("m1 commits the write", |c| c.applied(1) > index);

    // m4 gets the write, and nothing after it.
    let mut has_write = false;
    c.intercept(move |e| match e.raft_message() {
        Some(append) if append.to == 4 && !append.entries.is_empty() => {
            let fate = if has_write { Fate::Drop } else { Fate::Deliver };
            has_write |= append.index < index;
            fate
        }
        _ => Fate::Deliver,
    });
    c.reconnect(1, 4);
    c.run_until("m4 commits the write", |c| c.applied(4) == index);
    c.crash_zone("a");
    c.clear_filters();
    c.heal();
    give_up_zone_a(&mut c, 4);
    c
}

/// Zone b has applied the cross-zone rule. The leader has not, and commits once more by majority.
pub(super) fn leader_applies_the_rule_last() -> Cluster {
    let mut c = Cluster::builder("a a a b b").start();
    c.pause(1, Stage::Disk);
    c.start_change(1, Change::SetCommitRule(CommitRule::CrossZone))
        .expect("the leader takes the change");
    c.run_until("m4 applies the rule", |c| c.registry(4).commit_rule() == CommitRule::CrossZone);
    c.cut_zones("a", "b");
    c.start_put(1, "k", "zone a alone");
    c.settle();
    while c.persist_one(1) {}
    c.resume(1, Stage::Disk);
    give_up_zone_a(&mut c, 4);
    c
}

/// Zone a is a majority, and its leader's clock stands still while zone b recovers and writes.
pub(super) fn read_in_the_zone_given_up() -> Cluster {
    let mut c = cross_zone("a a b");
    c.put(1, "k", "old");
    c.cut_zones("a", "b");
    let planning = c.start_plan(3, zone_a()).expect("m3 plans");
    c.tick_member(3, 3 * ELECTION_TICKS);
    let plan = c.planned(planning).and_then(Result::ok).expect("a plan");
    c.start_emergency(&c.sign(&plan)).expect("m3 takes the plan");
    c.settle();
    c.put(3, "k", "new");
    c.get(1, "k");
    c
}

/// The other survivors are a majority of the old voters, and lack the entry that began the epoch.
pub(super) fn source_vanishes_after_deciding() -> Cluster {
    let mut c = Cluster::builder("a b b b b").start();
    c.crash_zone("a");
    c.crash_zone("b");
    c.restart_zone("b");
    let plan = c.plan(2, zone_a()).expect("a plan for a zone behind the gate");
    let source = plan.source().0;
    lose(&mut c, move |e| e.raft_message().is_some() && e.from().0 == source);
    c.apply_emergency(&c.sign(&plan)).expect("the plan is decided");
    c.tick(5 * ELECTION_TICKS);
    c
}

/// Zone a was down throughout the emergency. Its power returns before its link does.
pub(super) fn stopped_zone_returns_unseen() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.crash_zone("a");
    give_up_zone_a(&mut c, 3);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.tick(5 * ELECTION_TICKS);
    c.put(1, "k", "split brain");
    c
}

/// Each side begins a term at the same index.
pub(super) fn both_sides_of_a_fork_elect() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.cut_zones("a", "b");
    c.elect(2);
    give_up_zone_a(&mut c, 3);
    c
}

/// m4 learns the commit rule from a snapshot, leads, and takes a write that only zone a holds.
pub(super) fn leader_caught_up_by_snapshot() -> Cluster {
    let mut c = Cluster::builder("a b a a b").start();
    c.isolate(4);
    c.change(1, Change::SetCommitRule(CommitRule::CrossZone));
    c.compact(1);
    c.heal();
    c.run_until("m4 catches up", |c| c.applied(4) == c.applied(1));
    c.elect(4);
    c.tick(2);
    c.cut_zones("a", "b");
    c.start_put(4, "k", "zone a alone");
    give_up_zone_a(&mut c, 2);
    c
}

/// Rivals use the same terms, so raft-rs takes the entries of one for a continuation of the other's.
pub(super) fn both_sides_of_a_fork_add_one_member() -> Cluster {
    let mut c = Cluster::builder("a b").start();
    c.cut_zones("a", "b");
    give_up_zone_a(&mut c, 2);
    c.recover(1, Scope::Survivors(vec![MemberId(1)])).expect("zone a recovers too");
    c.add_learner(1, 3, "a", "1.2.0");
    c.tick(ELECTION_TICKS);
    c.isolate(1);
    c.change(2, Change::AddLearner { member: member_info(3, "a"), binary: binary("1.2.0") });
    for _ in 0..5 {
        c.put(1, "k", "zone a");
        c.put(2, "k", "zone b");
    }
    c.tick(ELECTION_TICKS);
    c
}

/// A correct leader checks a change against the very registry that it will meet. So this one is
/// taken from a cluster two lines ahead and put in every log, as a faulty leader would.
pub(super) fn unchecked_change_in_the_log() -> Cluster {
    let mut donor = Cluster::builder("a").binary("1.4.0").start();
    let position = donor.image(1).entries.len();
    donor.add_learner(1, 4, "b", "1.4.0");
    let change = donor.image(1).entries[position].clone();

    let mut c = Cluster::builder("a a b").emergencies(false).start();
    for id in c.ids() {
        let mut image = c.backup(id);
        let (index, term) = (image.last_index() + 1, image.hard_state.term);
        image.entries.push(Entry { index, term, ..change.clone() });
        c.roll_back(id, image);
    }
    c.restart_zone("a");
    c.restart_zone("b");
    c.wait_leader();
    c
}
