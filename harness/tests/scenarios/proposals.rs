//! Proposals that a follower forwards: at most once, whole, and refused if they are dropped.

use raft_ext::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES};
use raft_ext::{Bytes, Change, Envelope, MemberId, Outcome};
use raft_ext_harness::{Cluster, Fate, Op, Reply};

use crate::support::*;

/// Starts a put on m2, and takes its envelope off the network.
fn forwarded(c: &mut Cluster) -> (Op, Envelope) {
    let put = c.start_append(2, "1.2", "k", "once");
    c.pump(2);
    (put, c.take_in_flight().into_iter().find(|e| e.kind() == "MsgPropose").unwrap())
}

fn deliver(c: &mut Cluster, envelope: &Envelope) {
    c.deliver(envelope.clone()).ok();
    c.settle();
}

#[test]
fn a_copy_is_not_applied_again_whatever_has_happened_to_the_leader() {
    let happenings: [fn(&mut Cluster); 4] = [
        |_| {},
        |c| c.elect(3),
        |c| [3, 1].into_iter().for_each(|id| c.elect(id)),
        |c| {
            c.restart(1).unwrap();
            c.elect(1)
        },
    ];
    for happen in happenings {
        let mut c = start("a a b");
        let (put, envelope) = forwarded(&mut c);
        deliver(&mut c, &envelope);
        assert!(c.reply(put).is_written());
        happen(&mut c);
        deliver(&mut c, &envelope);
        c.finish();
        assert_eq!(c.value(3, "k").as_deref(), Some("once"));
    }
}

#[test]
fn a_proposal_that_the_leader_drops_is_refused_and_its_copy_stays_out() {
    type Obstacle = fn(&mut Cluster, &Envelope);
    let obstacles: [(Obstacle, &str); 3] = [
        (|c, _| c.elect(3), "no_leader"),
        (|c, envelope| c.node_mut(1).decline(envelope.clone()), "busy"),
        (
            |c, _| {
                c.isolate(3);
                c.node_mut(1).transfer_leader(MemberId(3)).unwrap()
            },
            "busy",
        ),
    ];
    for (obstruct, code) in obstacles {
        let mut c = start("a a b");
        let (put, envelope) = forwarded(&mut c);
        obstruct(&mut c, &envelope);
        deliver(&mut c, &envelope);
        refused(c.reply(put).clone(), code);
        c.heal();
        c.elect(1);
        c.tick(2 * ELECTION);
        deliver(&mut c, &envelope);
        c.finish();
        assert_eq!(c.value(1, "k"), None);
    }
}

#[test]
fn a_proposal_is_appended_once_however_many_overtake_it() {
    let mut c = start("a a b");
    let (put, envelope) = forwarded(&mut c);
    c.write_many(2, "faster", 1100);
    deliver(&mut c, &envelope);
    assert!(c.reply(put).is_written(), "{:?}", c.reply(put));
    deliver(&mut c, &envelope);
    c.finish();
    assert_eq!(c.value(3, "k").as_deref(), Some("once"));
}

#[test]
fn a_proposal_for_an_earlier_term_is_refused_although_its_leader_has_led_again() {
    let mut c = start("a a b");
    let (put, envelope) = forwarded(&mut c);
    [3, 1].into_iter().for_each(|id| c.elect(id));
    c.write(2, "later");
    deliver(&mut c, &envelope);
    refused(c.reply(put).clone(), "no_leader");
}

#[test]
fn every_proposal_of_a_burst_that_the_leader_drops_is_refused() {
    let mut c = start("a a b");
    let puts: Vec<_> = (0..1100).map(|n| c.start_put(2, "k", &n.to_string())).collect();
    c.pump(2);
    c.take_in_flight().into_iter().for_each(|envelope| c.node_mut(1).decline(envelope));
    c.settle();
    puts.into_iter().for_each(|put| _ = refused(c.reply(put).clone(), "busy"));
}

#[test]
fn a_batch_past_the_limit_on_uncommitted_bytes_is_refused_whole() {
    let limit = |config: &mut raft_ext::Config| {
        (config.raft.max_size_per_msg, config.raft.max_uncommitted_size) = (0, 100)
    };
    let mut c = Cluster::builder("a a b").configure(limit).start();
    c.drop_where(|e| e.kind() == "MsgAppend");
    c.start_put(1, "k", "uncommitted");
    let puts = c.start_batch(2, "k", &["x".repeat(10), "y".repeat(100)]);
    c.settle();
    assert!(puts.iter().all(|&put| matches!(c.reply(put), Reply::Refused(_))));
}

#[test]
fn a_follower_refuses_a_batch_that_one_frame_cannot_carry() {
    let mut c = start("a a b");
    let batch = |count, size| vec![(Bytes::new(), Bytes::from(vec![0xff; size])); count];
    for (count, size) in [(MAX_FRAME_ENTRIES + 1, 1), (MAX_FRAME_BYTES >> 20, 1 << 20)] {
        refused(c.node_mut(2).propose_batch(batch(count, size)), "batch_too_large");
        c.node_mut(2).propose_batch(batch(count - 1, size)).unwrap();
        c.pump(2);
        let mut frame = Vec::new();
        c.take_in_flight()[0].encode(&mut frame);
        let arrived = Envelope::decode(frame.into()).unwrap();
        assert_eq!(arrived.raft_message().unwrap().entries.len(), count - 1);
    }
}

#[test]
fn a_change_too_large_for_an_entry_is_refused() {
    let mut c = start("a a b b:learner");
    for via in [1, 2] {
        refused(c.change(via, Change::Promote(vec![MemberId(4); 530_000])), "too_large");
    }
    c.write(2, "k");
}

/// If it refused a copy of that attempt, the proposer would make another.
#[test]
fn a_change_that_its_leader_has_forgotten_is_not_applied_again() {
    let mut c = start("a a a");
    let move_to = |to: &str| Change::SetAddress { id: MemberId(3), address: to.parse().unwrap() };
    let address = |c: &Cluster| c.registry(1).member(MemberId(3)).unwrap().info.address.to_string();
    c.elect(1);
    c.tick(ELECTION);

    // m2 asks, and gets no entries for a while. The network keeps a copy of what it asked.
    let no_entries = c.drop_where(|e| e.to() == MemberId(2) && e.raft_message().is_some());
    let copying = c.intercept(|e| match e.from() == MemberId(2) && e.raft_message().is_none() {
        true => Fate::Copy,
        false => Fate::Deliver,
    });
    let (began, request) = (c.now(), c.start_change(2, move_to("first:1")).unwrap());
    c.run_until("the change is applied", |c| address(c) == "first:1");
    c.remove_filter(copying);

    // These use up the term, and one more in the next makes m1 forget the first.
    for port in 1..1024 {
        c.must(1, move_to(&format!("other:{port}")));
    }
    c.run_until("m1 steps down", |c| !c.node(1).is_leader());
    c.elect(1);
    c.must(1, move_to("last:1"));
    assert!(c.now() - began < 6 * ELECTION, "m2 must still be waiting");

    c.release_held();
    c.settle();
    c.remove_filter(no_entries);
    c.tick(8 * ELECTION);
    let outcome = c.outcome(request).unwrap();
    assert!(!matches!(outcome, Outcome::Refused(_)), "{outcome:?}, although it was applied");
    assert_eq!(address(&c), "last:1", "applied twice, and ended as {outcome:?}");
}

/// m1 has stepped down for want of a quorum, and m2 does not know it yet. No later term can commit.
#[test]
fn a_change_that_reaches_a_leader_just_after_it_stepped_down_is_refused() {
    let mut c = start("a a a a a");
    c.elect(1);
    (3..=5).for_each(|id| c.crash(id));
    c.step_until("m1 steps down", |c| !c.node(1).is_leader());
    let request = c.start_change(2, Change::HoldVersion).unwrap();
    c.tick(10 * ELECTION);
    let outcome = c.outcome(request).unwrap();
    assert!(matches!(outcome, Outcome::Refused(_)), "{outcome:?}");
}
