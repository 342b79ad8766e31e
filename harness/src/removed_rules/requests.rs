//! Scripts for the rules on proposals, changes and settings.

use raft_ext::limits::{MAX_ENTRY_BYTES, MAX_FRAME_BYTES};
use raft_ext::{Change, Envelope, MemberId};

use crate::{Cluster, Detail, ELECTION_TICKS, Fate};

pub(super) fn change_too_large_for_an_entry() -> Cluster {
    let mut c = Cluster::builder("a a b b:learner").start();
    c.tick(2 * ELECTION_TICKS);
    c.change(1, Change::Promote(vec![MemberId(4); 600_000]));
    c.restart(1).expect("the leader can read its own log");
    c
}

/// m1 outranks m2, and is asked for its vote before anyone has a term.
pub(super) fn founder_with_a_priority() -> Cluster {
    let mut c = Cluster::builder("a a b")
        .configure(|config| config.raft.priority = (config.member.id.0 == 1).into())
        .build();
    c.elect(2);
    c
}

pub(super) fn batch_larger_than_a_frame() -> Cluster {
    let mut c = Cluster::builder("a a b").detail(Detail::Story).start();
    let value = "x".repeat(MAX_ENTRY_BYTES - 100);
    c.start_batch(2, "k", &vec![value; MAX_FRAME_BYTES / MAX_ENTRY_BYTES + 1]);
    c.pump(2);
    for envelope in c.take_in_flight() {
        let mut frame = Vec::new();
        envelope.encode(&mut frame);
        c.deliver(Envelope::decode(frame.into()).expect("it decodes")).ok();
    }
    c.put(1, "other", "after the batch");
    c
}

pub(super) fn proposal_delivered_twice() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.intercept(|e| if e.kind() == "MsgPropose" { Fate::Copy } else { Fate::Deliver });
    c.put(2, "k", "once");
    c.release_held();
    c
}

pub(super) fn proposal_during_a_hand_over() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.isolate(3);
    c.node_mut(1).transfer_leader(MemberId(3)).expect("m3 has just answered");
    c.put(2, "k", "dropped");
    c
}
