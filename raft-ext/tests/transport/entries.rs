//! Entries travel apart from heartbeats and votes.

use std::sync::atomic::Ordering::SeqCst;

use raft_ext::raft::eraftpb::MessageType::*;
use raft_ext::transport::Transport;

use crate::proxy::Proxy;
use crate::support::{Member, info, message};

#[test]
fn heartbeats_and_votes_overtake_entries_and_an_empty_append_does_not() {
    for large in [MsgAppend, MsgPropose] {
        let (mut one, two) = (Member::new(1), Member::new(2));
        let proxy = Proxy::to(two.address());
        proxy.faults.stall_after.store(100_000, SeqCst);
        one.transport.set_peers(&[info(2, proxy.address)]);
        let small = [MsgHeartbeat, MsgRequestPreVote, MsgRequestVoteResponse, MsgAppendResponse];
        one.transport.send(message(large, 1, 2, 10, 4 << 20));
        one.transport.send(message(large, 1, 2, 11, 0));
        for (kind, number) in small.into_iter().zip(1..) {
            one.transport.send(message(kind, 1, 2, number, 0));
        }
        one.transport.flush();
        two.receives(&[1, 2, 3, 4]);
        proxy.faults.stall_after.store(0, SeqCst);
        two.receives(&[1, 2, 3, 4, 10, 11]);
    }
}
