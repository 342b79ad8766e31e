//! Scripts for the rules on verdicts, the gate, the count of lost writes and starting over.

use raft_ext::{Change, MemberId, Mode, Scope};

use super::scripts::{give_up_zone_a, lose, zone_a};
use crate::{Cluster, ELECTION_TICKS, Fate, Stage, binary, member_info};

fn zone_b() -> Scope {
    Scope::LostZone("b".parse().expect("a valid zone"))
}

fn bring_back(c: &mut Cluster, ids: &[u64]) {
    ids.iter().for_each(|&id| c.restart(id).expect("it starts"));
    c.tick(10 * ELECTION_TICKS);
}

/// Zone b has recovered and taken a write. In zone a only learner m5 has heard of that.
pub(super) fn epoch_known_only_to_a_fenced_learner() -> Cluster {
    let mut c = Cluster::builder("a a b b a:learner").start();
    c.partition(&[1, 2], &[3, 4]);
    c.isolate(5);
    give_up_zone_a(&mut c, 3);
    c.put(3, "k", "zone b");
    c.reconnect(3, 5);
    c.step_until("m5 is fenced", |c| c.status(5).mode == Mode::Fenced);
    c.isolate(5);
    c.tick(ELECTION_TICKS);
    lose(&mut c, |e| e.kind() == "Record" && e.from().0 == 5);
    c.reconnect(1, 5);
    c.recover(1, zone_b()).expect("zone a recovers too");
    c
}

/// m3 alone in its zone holds the last write. Its log is one term further on than m4's, and so no
/// longer remembers the term in which m5 stopped.
pub(super) fn survivor_behind_the_remembered_terms() -> Cluster {
    let mut c = Cluster::builder("a a b b b:learner").windows(2, 128).start();
    c.stop(5);
    c.elect(2);
    c.tick(2);
    c.isolate(4);
    c.intercept(|e| {
        if e.kind() == "MsgAppendResponse" && e.from().0 == 2 { Fate::Hold } else { Fate::Deliver }
    });
    c.elect(1);
    c.start_put(1, "k", "acknowledged");
    c.settle();
    c.cut(1, 3);
    c.clear_filters();
    c.release_held();
    c.crash_zone("a");
    c.heal();
    c.restart(5).expect("m5 starts");
    give_up_zone_a(&mut c, 3);
    c
}

/// m1 goes down sealed, before it hears that its plan was decided. Its zone is then given up, and
/// on its return it installs the old plan.
pub(super) fn seal_from_before_the_restart() -> Cluster {
    let mut c = Cluster::builder("a a a a b:learner").start();
    [3, 4].into_iter().for_each(|id| c.crash(id));
    c.tick(3 * ELECTION_TICKS);
    let plan = c.plan(2, Scope::Survivors([1, 2, 5].map(MemberId).into())).expect("a plan");
    lose(&mut c, |e| e.kind() == "Record" && e.to().0 == 1);
    c.apply_emergency(&c.sign(&plan)).expect("the plan is decided");
    c.crash_zone("a");
    c.clear_filters();
    give_up_zone_a(&mut c, 5);
    c.cut_zones("a", "b");
    bring_back(&mut c, &[1, 2]);
    c
}

/// m3 starts with a log that shows one zone, so it has no gate. Delayed appends then make its log
/// as good as its neighbours'.
pub(super) fn neighbour_that_never_saw_the_gate() -> Cluster {
    let mut c = Cluster::builder("a a a").start();
    c.intercept(
        |e| if e.kind() == "MsgAppend" && e.to().0 == 3 { Fate::Hold } else { Fate::Deliver },
    );
    c.add_learner(1, 4, "b", "1.2.0");
    c.tick(3);
    c.crash_zone("a");
    c.clear_filters();
    give_up_zone_a(&mut c, 4);
    c.cut_zones("a", "b");
    c.restart_zone("a");
    c.release_held();
    c.tick(6 * ELECTION_TICKS);
    c
}

/// Cut off, zone a hands its votes to a new m4, which takes a write alone. Zone b has given that id
/// to a member of its own, whose report says nothing of that write.
pub(super) fn one_id_in_both_histories() -> Cluster {
    let mut c = Cluster::builder("a b:learner").start();
    c.cut_zones("a", "b");
    c.add_learner(1, 3, "a", "1.2.0");
    c.isolate(2);
    c.tick(2 * ELECTION_TICKS);
    c.change(1, Change::Promote(vec![MemberId(3)]));
    c.change(1, Change::Demote(MemberId(1)));
    c.crash(1);
    c.put(3, "k", "held by one m3 only");
    c.crash(3);
    let first = c.backup(3);
    give_up_zone_a(&mut c, 2);
    c.heal();
    c.change(2, Change::AddLearner { member: member_info(3, "a"), binary: binary("1.2.0") });
    c.swap_disk(3, Default::default());
    bring_back(&mut c, &[3, 1]);
    c.stop(3);
    c.swap_disk(3, first);
    bring_back(&mut c, &[3]);
    c
}

/// m1 reports and is removed. m2 comes later, and names it as one that may hold lost writes.
pub(super) fn member_reports_and_is_removed() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.cut_zones("a", "b");
    c.put(1, "k", "lost");
    c.crash_zone("a");
    give_up_zone_a(&mut c, 3);
    c.heal();
    bring_back(&mut c, &[1]);
    c.crash(1);
    c.change(3, Change::Remove(MemberId(1)));
    bring_back(&mut c, &[2]);
    c
}

pub(super) fn plan_kept_for_the_next_outage() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.crash_zone("a");
    let plan = c.plan(3, zone_a()).expect("a plan");
    bring_back(&mut c, &[1, 2]);
    c.put(3, "k", "between the outages");
    c.crash_zone("a");
    c.tick(3 * ELECTION_TICKS);
    c.apply_emergency(&c.sign(&plan)).ok();
    c
}

/// m1 applies a write, and loses power before its commit index is on disk.
pub(super) fn state_machine_outlives_the_commit_index() -> Cluster {
    let mut c = Cluster::builder("a a b").durable_state(true).tells_applied(false).start();
    c.cut_zones("a", "b");
    c.put(1, "k", "lost");
    c.crash_zone("a");
    give_up_zone_a(&mut c, 3);
    c.heal();
    bring_back(&mut c, &[1]);
    c.put(3, "other", "kept");
    c
}

/// The log is dropped, and the power fails before the state machine is emptied.
pub(super) fn crash_in_the_middle_of_a_start_over() -> Cluster {
    let mut c = Cluster::builder("a a b").durable_state(true).start();
    c.cut_zones("a", "b");
    c.put(1, "k", "lost");
    give_up_zone_a(&mut c, 3);
    c.heal();
    c.step_until("m1 writes its way into the epoch", |c| c.node(1).epoch().number() == 1);
    c.pause(1, Stage::Disk);
    c.crash_after(1, usize::MAX);
    bring_back(&mut c, &[1]);
    c
}
