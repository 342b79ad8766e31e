use std::sync::Arc;

use raft::eraftpb::{Entry, Message, MessageType};

use super::*;
use crate::conformance::MemoryStorage;
use crate::emergency::{
    DecisionRecord, EmergencyRecord, Operator, PlanRequest, Scope, SecretKey, SignedPlan, decision,
};
use crate::message::{Header, Signal};
use crate::node::event::Event;
use crate::node::parts::{Act, Standing, fixture};
use crate::node::{Node, config::Config};
use crate::registry::{Control, Founder, Op};
use crate::types::{MemberId, codec};

fn key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

fn config(id: u64) -> Config {
    let mut config = fixture::config(id, "a b b");
    config.commit_rule = crate::CommitRule::Majority;
    config.operators = vec![Operator::new("ops", key().public_key())];
    config
}

/// A member whose log begins with the founding, and who has heard from nobody.
fn member(config: &Config) -> Node<MemoryStorage> {
    let logger = slog::Logger::root(slog::Discard, slog::o!());
    let mut node = Node::new(config, MemoryStorage::default(), &logger).unwrap();
    let founders = config.founders.iter().cloned();
    let founders = founders.map(|(info, role)| Founder { info, role }).collect();
    let op = Op::Genesis {
        founders,
        rule: config.commit_rule,
        adopted: false,
        level: config.founding_level(),
        stamp: Default::default(),
    };
    let genesis = Entry { index: 1, term: 1, ..Control { at: 0, op }.to_entry() };
    let append = Message {
        from: 9,
        term: 1,
        entries: codec::fit(vec![genesis]),
        ..codec::message(MessageType::MsgAppend)
    };
    node.parts.raft.step(append).unwrap();
    node.parts.take_signals();
    node
}

/// Members 2 and 3, and member 2's signed plan to go on without zone a.
fn planned() -> (Node<MemoryStorage>, Node<MemoryStorage>, SignedPlan) {
    let (mut coordinator, mut survivor) = (member(&config(2)), member(&config(3)));
    let request = PlanRequest::new(Scope::LostZone("a".parse().unwrap()), "ops", "a test").unwrap();
    let id = coordinator.plan_emergency(request).unwrap();
    coordinator.parts.pass(20);
    coordinator.recovering().on_state(id.0, survivor.recovering().report());
    let Some(Event::Planned { result, .. }) = coordinator.parts.take_events().pop() else {
        panic!("the probe has ended")
    };
    coordinator.parts.take_signals();
    (coordinator, survivor, key().sign_plan(&result.unwrap(), true).unwrap())
}

fn decided() -> Arc<DecisionRecord> {
    let (mut coordinator, mut survivor, signed) = planned();
    let reports = [coordinator.recovering().report(), survivor.recovering().report()];
    decision::decide(&signed, &reports).unwrap()
}

#[test]
fn planning_promises_nothing() {
    let (coordinator, _, signed) = planned();
    assert_eq!(signed.plan().survivor_ids().collect::<Vec<_>>(), [MemberId(2), MemberId(3)]);
    assert!(
        coordinator.parts.local.promises.is_none()
            && coordinator.parts.contacts.probed().is_empty()
    );
}

#[test]
fn a_seal_stops_a_survivor_until_the_coordinator_itself_aborts() {
    let (coordinator, mut survivor, signed) = planned();
    let (epoch, header) = (signed.plan().epoch(), coordinator.parts.header());
    survivor.recovering().on_seal(&header, signed);
    assert!(matches!(survivor.parts.take_signals()[..], [(2, Signal::Report { .. })]));

    let wiped = Header { disk: survivor.parts.local.disk, ..header };
    survivor.recovering().on_abort(&wiped, epoch);
    assert_eq!(survivor.parts.may(Act::Replicate), Err(Refusal::Sealed { epoch }));
    survivor.recovering().on_abort(&header, epoch);
    assert_eq!(survivor.parts.may(Act::Replicate), Ok(()));
}

#[test]
fn a_coordinator_aborts_when_a_survivor_never_reports() {
    let (mut coordinator, _, signed) = planned();
    let request = coordinator.apply_emergency(signed).unwrap();
    coordinator.parts.pass(30);
    coordinator.recovering().tick();
    let result = Err(Refusal::NoAnswer { member: MemberId(3) });
    assert!(coordinator.parts.take_events().contains(&Event::EmergencyEnded { request, result }));
    assert!(coordinator.parts.promises().seal().is_none());
}

#[test]
fn a_record_fences_a_member_that_can_verify_it() {
    let (mut node, record) = (member(&config(1)), decided());
    let by = record.epoch();
    node.accept_record(EmergencyRecord { record }).unwrap();
    assert_eq!(node.parts.local.standing(), Standing::Fenced { by });
    assert_eq!(node.parts.may(Act::Replicate), Err(Refusal::Fenced { epoch: by }));
    assert!(node.parts.raft.outgoing().is_empty(), "it takes back its acknowledgement");
}

#[test]
fn a_record_stops_a_member_without_the_key_and_leaves_its_disk_alone() {
    let (mut node, record) = (member(&fixture::config(1, "a b b")), decided());
    let (by, header) = (record.epoch(), node.parts.header_of(2));
    node.recovering().on_record(&header, record, true).unwrap_err();
    assert_eq!(node.parts.local.standing(), Standing::Unverified { by });
    assert!(node.parts.local.promises.is_none());
    assert_eq!(
        node.alarms.raised().collect::<Vec<_>>(),
        [Alarm::CannotVerify { member: MemberId(1), epoch: by }]
    );
}
