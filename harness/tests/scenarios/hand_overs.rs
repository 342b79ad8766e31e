//! Hand-overs in a healthy cluster, which must not look like the loss of a zone.

use raft_ext::{MemberId, Refusal};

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
