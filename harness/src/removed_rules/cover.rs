//! Scripts for the rules that make a covered zone's loss cost one emergency.

use raft_ext::CommitRule;
use raft_ext::autopilot::Action;
use raft_ext::driver::Options;

use super::scripts::lose;
use crate::cluster::Shell;
use crate::{Cluster, ELECTION_TICKS, Loss, Pilot};

fn with_autopilot() -> (Cluster, [Pilot; 1]) {
    let shell = Shell { options: Options::default(), reports_loss: true };
    let builder = Cluster::builder("a a b").commit_rule(CommitRule::CrossZone).autopilot(true);
    let mut c = builder.whole(Some(shell)).start();
    c.elect(1);
    c.tick(3 * ELECTION_TICKS);
    (c, [Pilot::new(None, 10)])
}

fn prove_cover(c: &mut Cluster, pilots: &mut [Pilot; 1]) {
    c.rehearse(&mut pilots[0]);
    c.cover(pilots, "b").expect("zone b is covered");
}

/// Zone b's only member answers all the while, and finishes no write.
pub(super) fn zone_keeps_restarting() -> Cluster {
    let (mut c, mut pilots) = with_autopilot();
    prove_cover(&mut c, &mut pilots);
    c.expect_failover(&mut pilots, ("b", Loss::Restarting(ELECTION_TICKS)), |_| {});
    c
}

/// Nothing commits until long after the emergency, since a survivor gets no entries.
pub(super) fn survivor_is_slow_to_catch_up() -> Cluster {
    let (mut c, mut pilots) = with_autopilot();
    lose(&mut c, |e| e.to().0 == 2 && e.raft_message().is_some_and(|m| !m.entries.is_empty()));
    prove_cover(&mut c, &mut pilots);
    let arrival = c.now() + 30 * ELECTION_TICKS;
    c.expect_failover(&mut pilots, ("b", Loss::Killed), |c| {
        if c.now() == arrival {
            c.clear_filters();
        }
    });
    c
}

/// The autopilot's host freezes just before it takes the claim, and thaws once the link is back.
pub(super) fn outage_ends_while_the_claim_is_taken() -> Cluster {
    let (mut c, [mut pilot]) = with_autopilot();
    c.cut_zones("a", "b");
    for _ in 0..10 * ELECTION_TICKS {
        if !matches!(pilot.action(), Action::SwapClaim { .. }) {
            c.fly(&mut pilot);
        }
        c.tick(1);
    }
    c.heal();
    c.tick(5 * ELECTION_TICKS);
    c.put(1, "k", "v");
    (0..3).for_each(|_| c.fly(&mut pilot));
    c
}
