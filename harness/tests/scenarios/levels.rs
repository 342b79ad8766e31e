//! Protocol levels: members whose libraries differ.

use raft_ext::{
    Change, DecodeError, Envelope, Exclusion, MemberId, ProtocolLevel, Role, StartError,
};
use raft_ext_harness::{Cluster, line};

use crate::downgrade::downgrade;
use crate::support::*;

const ONE: ProtocolLevel = ProtocolLevel::ONE;
const TWO: ProtocolLevel = ProtocolLevel::TWO;

/// Line 1.2 is built with a library of level 1, and later lines with this one.
fn start_on_level_one(zones: &str) -> Cluster {
    let by_line = |config: &mut raft_ext::Config| {
        config.max_level = if config.binary.line() <= line("1.2") { ONE } else { TWO }
    };
    Cluster::builder(zones).configure(by_line).start()
}

fn set_library(c: &mut Cluster, id: u64, level: ProtocolLevel) -> Result<(), StartError> {
    c.stop(id);
    c.reconfigure(id, move |config| config.max_level = level);
    c.restart(id)
}

fn level_after_a_while(c: &mut Cluster) -> ProtocolLevel {
    c.tick(5 * ELECTION);
    c.finish();
    c.registry(c.leader().unwrap()).level()
}

#[test]
fn the_level_rises_with_the_last_member_and_then_shuts_out_the_old_library() {
    let mut c = start_on_level_one("a a b:learner");
    for id in [1, 2] {
        set_library(&mut c, id, TWO).unwrap();
        assert_eq!(level_after_a_while(&mut c), ONE);
    }
    let leader = c.leader().unwrap();
    let peers = c.status(leader).peers;
    assert_eq!(peers.iter().map(|peer| peer.max_level).collect::<Vec<_>>(), [Some(TWO), Some(ONE)]);
    set_library(&mut c, 3, TWO).unwrap();
    assert_eq!(level_after_a_while(&mut c), TWO);

    for compacted in [false, true] {
        let error = set_library(&mut c, 3, ONE).unwrap_err();
        let newer = DecodeError::NewerFormat { found: 2, supported: 1 };
        assert!(matches!(error, StartError::Decode(found) if found == newer), "{compacted}");
        set_library(&mut c, 3, TWO).unwrap();
        c.finish();
        c.compact(3);
    }
    c.add_learner(leader, 4, "b", "1.2.0");
    c.run_until("4 is turned away", |c| !c.is_up(4));
    assert_mentions(c.exclusion(4).unwrap(), &["newer"]);
    c.verify();
}

#[test]
fn under_a_hold_a_member_can_go_back() {
    let mut c = start_on_level_one("a a b");
    c.must(1, Change::HoldVersion);
    (1..=3).for_each(|id| set_library(&mut c, id, TWO).unwrap());
    assert_eq!(level_after_a_while(&mut c), ONE);
    set_library(&mut c, 2, ONE).unwrap();
    c.finish();
    set_library(&mut c, 2, TWO).unwrap();
    c.finish();
    c.must(1, Change::ReleaseVersion);
    assert_eq!(level_after_a_while(&mut c), TWO);
}

#[test]
fn a_downgrade_takes_the_level_back_to_what_its_target_ran_with() {
    let mut c = start_on_level_one("a a b");
    for version in ["1.3.0", "1.4.0"] {
        (1..=3).for_each(|id| c.swap_binary(id, version));
        assert_eq!(level_after_a_while(&mut c), TWO);
    }
    c.lose_zone("a", 3);
    c.fail_back("a", 3);
    for (target, level) in [("1.3", TWO), ("1.2", ONE)] {
        c.must(3, downgrade(target));
        assert_eq!(level_after_a_while(&mut c), level);
        (1..=3).for_each(|id| c.swap_binary(id, target));
        assert_eq!(level_after_a_while(&mut c), level);
        assert_eq!(c.registry(1).emergencies()[0].applied_at.is_some(), level == TWO);
    }
    c.join(3, 4, "b", "1.2.0");
    c.finish();
}

#[test]
fn the_level_waits_for_fenced_members_so_that_they_can_return_as_they_were() {
    let mut c = start_on_level_one("a a b");
    set_library(&mut c, 3, TWO).unwrap();
    c.finish();
    c.lose_zone("a", 3);
    assert_eq!(level_after_a_while(&mut c), ONE);
    c.fail_back("a", 3);
    assert_eq!(c.with_role(3, Role::Voter), [1, 2, 3]);
    c.check_losses().unwrap();
}

#[test]
fn a_member_that_was_down_for_the_rise_and_went_back_is_told_why_it_stops() {
    let mut c = start_on_level_one("a a b");
    c.must(1, Change::HoldVersion);
    (1..=3).for_each(|id| set_library(&mut c, id, TWO).unwrap());
    c.elect(1);
    c.finish();
    c.drop_where(|e| e.kind() == "MsgAppend" && e.to().0 == 3);
    c.must(1, Change::ReleaseVersion);
    c.run_until("the level rises", |c| c.registry(1).level() == TWO);
    set_library(&mut c, 3, ONE).unwrap();
    c.run_until("3 stops", |c| !c.is_up(3));
    let Some(Exclusion::Version(refusal)) = c.exclusion(3) else { panic!("{:?}", c.exclusion(3)) };
    assert_eq!(refusal, raft_ext::Refusal::LevelTooLow { member: MemberId(3), level: TWO });
}

/// The envelope with `to` in place of the first `from` in its bytes.
fn altered(envelope: &Envelope, from: &[u8], to: &[u8]) -> Envelope {
    let mut bytes = Vec::new();
    envelope.encode(&mut bytes);
    let at = bytes.windows(from.len()).position(|window| window == from).unwrap();
    bytes[at..at + to.len()].copy_from_slice(to);
    Envelope::decode(bytes.into()).unwrap()
}

fn assert_stops_at(mut c: Cluster, kind: &'static str, alter: impl Fn(&Envelope) -> Envelope) {
    c.hold_where(move |e| e.kind() == kind && e.to().0 == 3);
    c.heal();
    let carries =
        |e: &Envelope| e.snapshot().is_some() || !e.raft_message().unwrap().entries.is_empty();
    c.run_until("it is on its way", |c| c.held().iter().any(carries));
    let (before, envelope) = (c.backup(3), c.take_held().into_iter().find(carries).unwrap());
    c.deliver(alter(&envelope)).unwrap_err();
    c.settle();
    assert_mentions(c.exclusion(3).unwrap(), &["cannot read", "newer binary"]);
    assert_eq!((&c.image(3).entries, &c.image(3).snapshot), (&before.entries, &before.snapshot));
}

#[test]
fn a_member_stops_at_an_entry_of_a_later_level() {
    let mut c = start("a a b");
    c.start_change(1, Change::HoldVersion).unwrap();
    assert_stops_at(c, "MsgAppend", |e| altered(e, b"\xfeC\x01", b"\xfeC\x09"));
}

#[test]
fn a_member_stops_at_a_snapshot_of_a_later_level() {
    let mut c = start("a a b");
    c.isolate(3);
    c.write(1, "k");
    c.compact(1);
    let checkpoint = c.node(1).checkpoint(c.applied(1)).unwrap().encode();
    assert_stops_at(c, "MsgSnapshot", |e| altered(e, &checkpoint, &[9]));
}
