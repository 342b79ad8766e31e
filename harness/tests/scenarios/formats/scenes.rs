//! Clusters in which something is about to happen, and a network that carries bytes. Between
//! them the scenes send every kind of envelope. The `step` fuzz target includes this file.

use raft_ext::{Bytes, Change, CommitRule, Envelope, MemberId, Scope};
use raft_ext_harness::{Cluster, ELECTION_TICKS, Fate, Stage};

use super::readers::encode_envelope;

pub const SCENES: [fn() -> Cluster; 12] = [
    founding,
    serving,
    handing_over,
    changing,
    catching_up,
    wiped,
    planning,
    applying,
    aborting,
    returning,
    refusing,
    disputing,
];

fn zone_a() -> Scope {
    Scope::LostZone("a".parse().unwrap())
}

fn founding() -> Cluster {
    let mut c = Cluster::builder("a a b").build();
    c.campaign(1).ok();
    c
}

fn serving() -> Cluster {
    let mut c = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).start();
    c.start_put(1, "k", "v");
    c.start_append(2, "1.2", "k", "w");
    c.start_get(3, "k");
    c
}

fn handing_over() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.node_mut(2).transfer_leader(MemberId(3)).unwrap();
    c
}

fn changing() -> Cluster {
    let mut c = Cluster::builder("a a b a:learner b:learner").start();
    c.tick(2 * ELECTION_TICKS);
    for via in [2, 3] {
        c.start_change(via, Change::Promote(vec![MemberId(4), MemberId(5)])).unwrap();
    }
    c
}

fn catching_up() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.crash(3);
    c.put(1, "k", "v");
    c.compact(1);
    c.restart(3).unwrap();
    // The state in a snapshot is the application's to decode.
    c.pause(3, Stage::Apply);
    c
}

fn wiped() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.wipe(3);
    c.restart(3).unwrap();
    c
}

fn zone_a_lost() -> Cluster {
    let mut c = Cluster::builder("a a a b b").start();
    c.isolate(4);
    c.put(1, "k", "v");
    c.crash_zone("a");
    c.heal();
    c.tick(2 * ELECTION_TICKS);
    c
}

fn planning() -> Cluster {
    let mut c = zone_a_lost();
    c.start_plan(4, zone_a()).unwrap();
    c
}

fn applying() -> Cluster {
    let mut c = zone_a_lost();
    let plan = c.plan(4, zone_a()).unwrap();
    c.start_emergency(&c.sign(&plan)).unwrap();
    c
}

/// Two operators at once.
fn aborting() -> Cluster {
    let mut c = zone_a_lost();
    for plan in [4, 5].map(|id| c.plan(id, zone_a()).unwrap()) {
        c.start_emergency(&c.sign(&plan)).unwrap();
    }
    c
}

fn returning() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.cut_zones("a", "b");
    c.put(1, "lost", "v");
    c.recover(3, zone_a()).unwrap();
    c.heal();
    c
}

/// A proposal reaches a leader that is handing over.
fn refusing() -> Cluster {
    let mut c = Cluster::builder("a a b").start();
    c.start_put(2, "k", "v");
    c.node_mut(1).transfer_leader(MemberId(3)).unwrap();
    c
}

fn disputing() -> Cluster {
    let forgets_2 = |config: &mut raft_ext::Config| {
        config.founders.retain(|(founder, _)| config.member.id.0 != 3 || founder.id.0 != 2)
    };
    Cluster::builder("a a b").configure(forgets_2).build()
}

/// Lets the scene play out, with each envelope encoded and passed through `wire` on its way.
pub fn play(c: &mut Cluster, mut wire: impl FnMut(Bytes) -> Bytes) {
    c.intercept(|_| Fate::Hold);
    for _ in 0..3 * ELECTION_TICKS {
        c.tick(1);
        // Bounded, since members that were told different lies need never agree.
        for _ in 0..8 {
            for envelope in c.take_held() {
                if let Ok(arrived) = Envelope::decode(wire(encode_envelope(&envelope))) {
                    c.deliver(arrived).ok();
                }
            }
            c.settle();
        }
    }
}
