//! Scripts for the rules on what a member takes to be committed.

use raft_ext::{Change, MemberId};

use super::scripts::lose;
use crate::{Cluster, ELECTION_TICKS, Stage};

/// m2 restarts with all the entries of a change, and a commit index from before it.
pub(super) fn whole_change_with_no_commit_index() -> Cluster {
    let mut c = Cluster::builder("a a a a:learner a:learner").emergencies(false).start();
    c.tick(2 * ELECTION_TICKS);
    let before = c.status(2).commit_index;
    c.change(1, Change::Promote(vec![MemberId(4), MemberId(5)]));
    c.tick(ELECTION_TICKS);
    c.stop(2);
    let mut image = c.backup(2);
    image.hard_state.commit = before;
    c.swap_disk(2, image);
    c.isolate(2);
    c.restart(2).expect("m2 starts");
    c
}

/// m2 holds a write that only the next term commits, and its disk hangs before it has that term.
pub(super) fn commit_in_a_term_that_is_not_on_disk() -> Cluster {
    let mut c = Cluster::builder("a a a").durable_state(true).tells_applied(false).start();
    let answers = lose(&mut c, |e| e.kind() == "MsgAppendResponse");
    c.start_put(1, "k", "v");
    c.settle();
    c.isolate(1);
    c.remove_filter(answers);
    c.pause(2, Stage::Disk);
    c.restart(1).expect("m1 starts");
    c.partition(&[2], &[1, 3]);
    c.reconnect(1, 3);
    c.elect(3);
    c.heal();
    c.tick(2 * ELECTION_TICKS);
    c
}
