//! Scripts for the rules on protocol levels.

use raft_ext::{Change, Envelope, JoinPolicy, ProtocolLevel};

use crate::{Cluster, ELECTION_TICKS, Fate, line};

pub(super) fn entry_of_a_later_release() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.intercept(|e| match e.raft_message() {
        Some(append) if append.to == 3 && !append.entries.is_empty() => Fate::Hold,
        _ => Fate::Deliver,
    });
    c.change(1, Change::HoldVersion);
    let mut frame = Vec::new();
    c.take_held()[0].encode(&mut frame);
    let tag = frame.windows(2).position(|bytes| bytes == b"\xfeC").expect("a control entry");
    frame[tag + 2] = 9;
    c.deliver(Envelope::decode(frame.into()).expect("only the entry is changed")).ok();
    c
}

pub(super) fn downgrade_to_a_line_of_level_one() -> Cluster {
    let builder = Cluster::builder("a a b").binary("1.3.0");
    let mut c = builder.configure(|config| config.founding_level = ProtocolLevel::ONE).start();
    c.change(1, Change::EnableDowngrade { target: line("1.2"), join: JoinPolicy::default() });
    c
}

pub(super) fn hold_on_level_one() -> Cluster {
    let mut c = downgrade_to_a_line_of_level_one();
    c.change(1, Change::HoldVersion);
    c.tick(ELECTION_TICKS);
    for id in 1..=3 {
        c.restart_on(id, "1.2.0").expect("it is ready");
    }
    c.tick(8 * ELECTION_TICKS);
    c
}
