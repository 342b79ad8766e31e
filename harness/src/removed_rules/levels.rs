//! Scripts for the rules on protocol levels.

use raft_ext::{Change, JoinPolicy, ProtocolLevel};

use crate::{Cluster, ELECTION_TICKS, Fate, line};

fn on_level_one() -> Cluster {
    Cluster::builder("a a b").configure(|config| config.max_level = ProtocolLevel::ONE).start()
}

fn restart_on_level(c: &mut Cluster, ids: &[u64], level: ProtocolLevel) {
    for &id in ids {
        c.stop(id);
        c.reconfigure(id, move |config| config.max_level = level);
        c.restart(id).expect("it starts");
    }
}

/// m3 is sent the entry that raises the level just after it has gone back.
pub(super) fn members_go_back_as_the_level_rises() -> Cluster {
    let mut c = on_level_one();
    restart_on_level(&mut c, &[1, 2, 3], ProtocolLevel::TWO);
    let raises = |context: &[u8]| context.starts_with(b"\xffraft-ext\xfeC\x02");
    c.intercept(move |e| match e.raft_message() {
        Some(append) if append.to == 3 && append.entries.iter().any(|e| raises(&e.context)) => {
            Fate::Hold
        }
        _ => Fate::Deliver,
    });
    c.elect(1);
    c.run_until("the level rises", |c| !c.held().is_empty());
    restart_on_level(&mut c, &[3], ProtocolLevel::ONE);
    c.release_held();
    c
}

pub(super) fn one_member_on_the_old_library() -> Cluster {
    let mut c = on_level_one();
    restart_on_level(&mut c, &[1, 2], ProtocolLevel::TWO);
    c.elect(1);
    c.tick(ELECTION_TICKS);
    c
}

pub(super) fn upgrade_under_a_hold() -> Cluster {
    let mut c = on_level_one();
    c.change(1, Change::HoldVersion);
    restart_on_level(&mut c, &[1, 2, 3], ProtocolLevel::TWO);
    c.tick(5 * ELECTION_TICKS);
    c
}

pub(super) fn downgrade_to_a_line_of_level_one() -> Cluster {
    let mut c = Cluster::builder("a a b").binary("1.3.0").start();
    c.change(1, Change::EnableDowngrade { target: line("1.2"), join: JoinPolicy::default() });
    c
}
