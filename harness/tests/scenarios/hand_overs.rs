//! Changes of leader in a healthy cluster, which must not look like the loss of a zone.

use raft_ext::{CommitRule, MemberId, Refusal};
use raft_ext_harness::{Cluster, Reply};

use crate::support::*;

/// Moves the lead from member 1 to its neighbour, at each phase of the members' hellos. A sync takes
/// `sync` ticks, and a message between the zones takes `delay`.
fn hand_over_within_a_zone(sync: u64, delay: u64) {
    for start in 5 * ELECTION..6 * ELECTION {
        let mut c = start_cross_zone("a a b");
        c.elect(1);
        c.write(1, "before");
        c.ids().into_iter().for_each(|id| c.slow_disk(id, sync));
        c.hold_where(|envelope| envelope.from().0 == 3 || envelope.to().0 == 3);
        let mut link = Vec::new();
        for now in 0..start + 4 * ELECTION {
            if now == start {
                c.node_mut(1).transfer_leader(MemberId(2)).unwrap();
                c.settle();
            }
            link.extend(c.take_held().into_iter().map(|envelope| (now + delay - 1, envelope)));
            c.tick(1);
            for (_, envelope) in link.extract_if(.., |(due, _)| *due <= now) {
                c.deliver(envelope).ok();
            }
            c.settle();
            for id in c.ids() {
                let blames_zone = c.node(id).availability() == Err(Refusal::ZoneUnreachable);
                assert!(!blames_zone, "m{id} at {now}, after a hand-over at {start}");
            }
        }
        assert_eq!(c.leader(), Some(2));
    }
}

#[test]
fn a_hand_over_on_slow_disks_blames_no_zone() {
    hand_over_within_a_zone(4, 1);
}

#[test]
fn a_hand_over_with_a_distant_zone_blames_no_zone() {
    hand_over_within_a_zone(1, 3);
}

/// A follower learns that a new leader commits only from its next heartbeat. With heartbeats this
/// rare, it may not have asked around before the election either.
#[test]
fn an_election_with_rare_heartbeats_blames_no_zone() {
    let mut refused = Vec::new();
    for (heartbeat, seed) in (1..=7).flat_map(|beat| (50..60).map(move |seed| (beat, seed))) {
        let builder = Cluster::builder("a a a b b").seed(seed).commit_rule(CommitRule::CrossZone);
        let mut c = builder.configure(move |config| config.raft.heartbeat_tick = heartbeat).start();
        c.elect(1);
        c.write(1, "before");
        c.tick(seed);
        c.crash(1);
        c.run_until("another member leads", |c| c.leader().is_some());
        // Only a member that would refuse is asked, since a write would bring it the leader's word.
        for _ in 0..ELECTION {
            for id in c.running() {
                if c.node(id).leader().is_some()
                    && c.node(id).availability().is_err()
                    && let Reply::Refused(refusal) = c.put(id, "k", "after")
                {
                    refused.push((heartbeat, seed, id, refusal));
                }
            }
            c.tick(1);
        }
        let leader = c.leader().unwrap();
        c.write(leader, "after");
    }
    assert!(refused.is_empty(), "(heartbeat, seed, member, refusal): {refused:?}");
}
