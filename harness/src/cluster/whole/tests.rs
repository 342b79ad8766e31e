//! Scripts that need a driver at a chosen step.

use raft_ext::driver::Options;
use raft_ext::{Change, MemberId, Scope};

use super::Shell;
use crate::{Cluster, ELECTION_TICKS, Fate};

#[test]
fn a_leader_that_is_handing_over_tells_a_proposer_from_an_old_epoch_of_its_fence() {
    let shell = Shell { options: Options::default(), reports_loss: true };
    let mut c = Cluster::builder("a a b").whole(Some(shell)).start();
    c.elect(1);
    c.tick(3 * ELECTION_TICKS);
    c.intercept(|e| if e.kind() == "MsgPropose" { Fate::Hold } else { Fate::Deliver });
    c.start_put(3, "k", "late");
    c.tick(1);
    let [late] = c.take_held().try_into().expect("one proposal");
    c.isolate(3);
    c.crash(2);
    c.recover(1, Scope::Survivors(vec![MemberId(1)])).unwrap();
    c.restart(2).unwrap();
    c.run_until("m2 returns", |c| c.status(2).epoch.number() == 1 && c.applied(2) == c.applied(1));
    c.tick(2 * ELECTION_TICKS);
    c.change(1, Change::Promote(vec![MemberId(2)]));
    c.tick(2 * ELECTION_TICKS);

    c.isolate(2);
    c.shut_down(1);
    c.pump(1);
    c.take_in_flight();
    c.deliver(late).unwrap();
    c.pump(1);
    assert!(c.in_flight().any(|e| e.kind() == "Record" && e.to().0 == 3), "{}", c.timeline());
    c.check().unwrap();
}
