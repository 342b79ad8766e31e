use raft::eraftpb::MessageType::{MsgRequestPreVote, MsgRequestVote};

use super::*;
use crate::conformance::MemoryStorage;
use crate::message::{Activity, Pace, Vitals};
use crate::node::parts::{Act, Gate, Wait};
use crate::types::codec;

type Fixture = (Elections, Parts<MemoryStorage>);

fn member(id: u64) -> Fixture {
    (Elections::new(id), Parts::founder(id, "a a b"))
}

/// Ticks while its peers say that a sync takes `sync` ticks. Gives the tick at which it campaigns.
fn campaigns_at((elections, parts): &mut Fixture, sync: u32, limit: u64) -> Option<u64> {
    (1..=limit).find(|_| {
        parts.clock.tick();
        hear_peers(parts, sync);
        elections.tick_follower(parts);
        parts.raft.outgoing().drain(..).any(|sent| sent.get_msg_type() == MsgRequestPreVote)
    })
}

fn hear_peers(parts: &mut Parts<MemoryStorage>, sync: u32) {
    for id in (1..=3).filter(|id| *id != parts.id().0).collect::<Vec<_>>() {
        let mut header = parts.header_of(id);
        header.vitals = Vitals { pace: Pace { waiting: 0, last: sync }, ..Vitals::default() };
        parts.contacts.hear(&header, parts.clock.now());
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
    assert_eq!(member.1.may(Act::Campaign), Err(crate::Refusal::Gated));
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
        let (mut elections, mut parts) = member(2);
        parts.follow(1, 1);
        parts.leadership.lead(Activity::Stalled, None, 0);
        for _ in 0..parts.clock.ticks(Wait::Timeout) {
            parts.clock.tick();
            let header = parts.header_of(3);
            let greeted = if reaches_a_peer { parts.clock.now() } else { 0 };
            parts.contacts.hear(&header, parts.clock.now());
            parts.contacts.note_greeting(MemberId(3), greeted);
            elections.tick_take_over(&mut parts);
        }
        !parts.raft.outgoing().is_empty()
    };
    assert_eq!([asks(false), asks(true)], [false, true]);
}
