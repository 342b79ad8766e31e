use raft::eraftpb::MessageType::{MsgRequestPreVote, MsgRequestVote};
use raft::storage::MemStorage;

use super::*;
use crate::message::{Activity, Pace, Vitals};
use crate::node::replica::gate::Gate;
use crate::types::codec;

type Fixture = (Elections, Replica<MemStorage>);

fn member(id: u64) -> Fixture {
    (Elections::new(id), Replica::founder(id, "a a b"))
}

/// Ticks while its peers say that a sync takes `sync` ticks. Gives the tick at which it campaigns.
fn campaigns_at((elections, replica): &mut Fixture, sync: u32, limit: u64) -> Option<u64> {
    (1..=limit).find(|_| {
        replica.now += 1;
        hear_peers(replica, sync);
        elections.tick_follower(replica);
        replica.raft.outgoing().drain(..).any(|sent| sent.get_msg_type() == MsgRequestPreVote)
    })
}

fn hear_peers(replica: &mut Replica<MemStorage>, sync: u32) {
    for id in (1..=3).filter(|id| *id != replica.id().0).collect::<Vec<_>>() {
        let mut header = replica.header_of(id);
        header.vitals = Vitals { pace: Pace { waiting: 0, last: sync }, ..Vitals::default() };
        replica.contacts.hear(&header, replica.now);
    }
}

fn pre_vote(from: u64) -> Message {
    Message { from, term: 1, ..codec::message(MsgRequestPreVote) }
}

#[test]
fn the_time_out_comes_from_the_seed_and_lies_within_raft_rs_s_range() {
    let timeout = |seed| campaigns_at(&mut (Elections::new(seed), member(1).1), 0, 50).unwrap();
    let timeouts: Vec<_> = (0..20).map(timeout).collect();
    assert!(timeouts.iter().all(|ticks| (10..20).contains(ticks)), "{timeouts:?}");
    assert!(timeouts.iter().any(|ticks| *ticks != timeouts[0]));
    assert_eq!(timeouts, (0..20).map(timeout).collect::<Vec<_>>());
}

#[test]
fn a_member_behind_the_gate_neither_campaigns_nor_votes() {
    let mut member = member(1);
    member.1.gate = Gate::new(true, 1);
    assert_eq!(campaigns_at(&mut member, 0, 100), None);
    assert_eq!(check_may_campaign(&member.1), Err(Refusal::Gated));
    assert!(!member.0.on_vote(&mut member.1, &mut codec::message(MsgRequestVote)));
}

#[test]
fn on_slow_disks_of_two_that_ask_for_pre_votes_together_the_lower_id_goes_on() {
    let roles = [(1, 2), (2, 1)].map(|(id, other)| {
        let mut member = member(id);
        campaigns_at(&mut member, 3, 50).unwrap();
        assert!(member.0.on_pre_vote(&mut member.1, &mut pre_vote(other)));
        member.1.raft.role()
    });
    assert_eq!(roles, [StateRole::PreCandidate, StateRole::Follower]);
}

#[test]
fn on_slow_disks_a_member_waits_one_sync_for_a_candidate_and_only_once() {
    let mut member = member(1);
    hear_peers(&mut member.1, 30);
    member.0.on_pre_vote(&mut member.1, &mut pre_vote(2));
    assert_eq!(campaigns_at(&mut member, 30, 31), None);
    member.0.on_pre_vote(&mut member.1, &mut pre_vote(2));
    assert_eq!(campaigns_at(&mut member, 30, 31), Some(1));
}

#[test]
fn a_follower_asks_a_stalled_leader_for_the_lead_only_if_it_could_commit() {
    let asks = |reaches_a_peer: bool| {
        let (mut elections, mut replica) = member(2);
        replica.follow(1, 1);
        replica.leadership.activity = Activity::Stalled;
        for _ in 0..replica.election_ticks() {
            replica.now += 1;
            let header = replica.header_of(3);
            let greeted = if reaches_a_peer { replica.now } else { 0 };
            replica.contacts.hear_without_vitals(&header, replica.now).greeted = greeted;
            elections.tick_take_over(&mut replica);
        }
        !replica.raft.outgoing().is_empty()
    };
    assert_eq!([asks(false), asks(true)], [false, true]);
}
