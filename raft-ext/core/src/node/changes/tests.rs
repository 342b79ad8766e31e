use super::*;
use crate::conformance::MemoryStorage;
use crate::emergency::ClaimMark;
use crate::message::Header;
use crate::node::event::Event;
use crate::registry::{Outcome, Registry};
use crate::types::Epoch;

const CHANGE: Change = Change::Demote(MemberId(3));

/// A follower of member 1 that has a change under way. Its registry is not asked about it.
fn proposer() -> (Changes, Parts<MemoryStorage>) {
    let (mut changes, mut parts) = (Changes::default(), Parts::founder(2, "a a b"));
    parts.follow(1, 1);
    changes.pending.add(RequestId(7), CHANGE, 100).unwrap();
    (changes, parts)
}

/// The attempts that it sends now, each with its recipient.
fn attempts(changes: &mut Changes, parts: &mut Parts<MemoryStorage>) -> Vec<(u64, RequestId)> {
    changes.follow(parts);
    let attempt = |(to, signal)| match signal {
        Signal::Propose { op: Op::Requested { origin, .. }, .. } => (to, origin.request),
        other => panic!("{other:?} is no attempt"),
    };
    parts.take_signals().into_iter().map(attempt).collect()
}

#[test]
fn an_attempt_is_repeated_to_its_leader_and_never_taken_to_another_while_it_may_commit() {
    let (mut changes, mut parts) = proposer();
    let first = attempts(&mut changes, &mut parts);
    parts.pass(5);
    assert_eq!((first.len(), attempts(&mut changes, &mut parts)), (1, first));
    parts.follow(3, 2);
    parts.pass(5);
    assert_eq!(attempts(&mut changes, &mut parts), []);
}

#[test]
fn an_attempt_that_its_leader_gave_back_is_made_anew_for_the_next() {
    let (mut changes, mut parts) = proposer();
    let (_, first) = attempts(&mut changes, &mut parts)[0];
    changes.resolve(&mut parts, first, Err(Refusal::NoLeader));
    assert_eq!(attempts(&mut changes, &mut parts), []);
    parts.follow(3, 2);
    assert!(matches!(attempts(&mut changes, &mut parts)[..], [(3, second)] if second != first));
}

#[test]
fn a_snapshot_makes_the_outcome_of_an_attempt_unknown() {
    let (mut changes, mut parts) = proposer();
    attempts(&mut changes, &mut parts);
    changes.lose_track();
    changes.follow(&mut parts);
    let ended = Event::ChangeEnded { request: RequestId(7), outcome: Outcome::Unknown };
    assert_eq!(parts.take_events(), [ended]);
}

#[test]
fn a_member_gives_back_an_attempt_only_if_it_cannot_have_appended_and_forgotten_it() {
    let (mut changes, mut parts) = proposer();
    parts.leadership.begin(1);
    let answers = [(1, 1), (2, 2), (2, 3)].map(|(term, present)| {
        parts.follow(1, present);
        let origin = Origin { member: MemberId(3), request: RequestId(present) };
        changes
            .on_propose(&mut parts, MemberId(3), term, Op::Requested { origin, change: CHANGE })
            .unwrap();
        parts.take_signals().len()
    });
    assert_eq!(answers, [0, 1, 0]);
}

#[test]
fn a_layout_is_live_only_on_answers_from_after_the_request() {
    let mut parts = Parts::founder(1, "a a b");
    parts.pass(4);
    parts.contacts.hear_raft(&parts.header_of(2), &Default::default(), true, 5);
    let check = |arrived| quorum::check_live(&parts, &parts.registry().layout, arrived);
    assert_eq!(check(4), Ok(()));
    assert_eq!(check(5), Err(Refusal::NoLiveQuorum { members: vec![MemberId(2), MemberId(3)] }));
}

fn mark(replaces: u64, serial: u64) -> ClaimMark {
    ClaimMark { epoch: Epoch::FIRST, serial, replaces, nonce: 0 }
}

#[test]
fn the_first_mark_waits_until_every_member_has_said_that_it_knows_of_marks() {
    let (mut parts, member) = (Parts::founder(1, "a a b"), MemberId(3));
    parts.contacts.hear(&parts.header_of(2), 1);
    assert_eq!(leading::check_mark(&parts, &mark(0, 1)), Err(Refusal::NoAnswer { member }));
    parts.contacts.hear(&Header { knows_marks: false, ..parts.header_of(3) }, 1);
    assert_eq!(leading::check_mark(&parts, &mark(0, 1)), Err(Refusal::MarksUnknown { member }));
    parts.contacts.hear(&parts.header_of(3), 2);
    assert_eq!(leading::check_mark(&parts, &mark(0, 1)), Ok(()));
}

#[test]
fn a_mark_is_applied_alike_whichever_mark_a_registry_had_before() {
    let parts = Parts::founder(1, "a a b");
    let origin = Origin { member: MemberId(1), request: RequestId(1) };
    let op = Op::Requested { origin, change: Change::MarkClaim(mark(5, 9)) };
    for claim_mark in [None, Some(mark(0, 2)), Some(mark(2, 5))] {
        let before = Registry { founded: true, claim_mark, ..Registry::clone(parts.registry()) };
        assert_eq!(before.trial(&op).unwrap().claim_mark(), Some(mark(5, 9)));
    }
}

#[test]
fn nothing_for_the_board_is_asked_of_an_earlier_release_or_begun_beside_one() {
    let (mut parts, member) = (Parts::founder(2, "a a b"), MemberId(1));
    parts.follow(1, 1);
    parts.contacts.hear(&parts.header_of(1), 1);
    assert_eq!(leader_without_board(&parts), None);
    assert_eq!(leading::check_all_know_board(&parts), Ok(()));
    parts.contacts.hear(&Header { knows_marks: false, ..parts.header_of(1) }, 2);
    let refused = Err(Refusal::MarksUnknown { member });
    assert_eq!(check(&parts, &Change::Pause { until_ms: 1 }), refused);
    assert_eq!(leading::check_all_know_board(&parts), refused);
}
