//! Protocol levels: new clusters, the logs of earlier releases, and builds that are too old or too new.

use prost::Message;
use raft_ext::{Alarm, Change, Envelope, MemberId, ProtocolLevel, Refusal, Role};
use raft_ext_harness::Cluster;

use crate::downgrade::downgrade;
use crate::support::*;

const ONE: ProtocolLevel = ProtocolLevel::ONE;
const TWO: ProtocolLevel = ProtocolLevel::TWO;

fn level_after_a_while(c: &mut Cluster) -> ProtocolLevel {
    c.tick(5 * ELECTION);
    c.finish();
    c.registry(c.leader().unwrap()).level()
}

/// An earlier release founded it on 1.3, and it has begun a downgrade to 1.2.
pub fn fallen_to_level_one(builder: raft_ext_harness::Builder) -> Cluster {
    let mut c = builder.binary("1.3.0").configure(|config| config.founding_level = ONE).start();
    assert_eq!(level_after_a_while(&mut c), TWO);
    c.must(1, downgrade("1.2"));
    assert_eq!(level_after_a_while(&mut c), ONE);
    c
}

#[test]
fn no_downgrade_takes_a_new_cluster_below_the_newest_level() {
    let mut c = Cluster::builder("a a b").binary("1.3.0").start();
    c.must(1, downgrade("1.2"));
    assert_eq!(level_after_a_while(&mut c), ProtocolLevel::LATEST);
    assert!(c.registry(1).members().iter().all(|member| member.keys.is_some()));
    (1..=3).for_each(|id| c.swap_binary(id, "1.2.0"));
    c.join(3, 4, "b", "1.2.0");
    assert_eq!(level_after_a_while(&mut c), ProtocolLevel::LATEST);
}

/// Earlier releases read formats 1 and 2, and would otherwise take the cluster to be on level 1.
#[test]
fn the_founding_of_a_new_cluster_is_in_a_format_of_its_own() {
    let c = start("a a b");
    assert!(c.image(1).entries[1].context.starts_with(b"\xffraft-ext\xfeC\x03"));
}

#[test]
fn the_level_of_an_older_cluster_rises_again_once_no_hold_is_in_force() {
    let mut c = fallen_to_level_one(Cluster::builder("a a b"));
    c.must(1, Change::HoldVersion);
    (1..=3).for_each(|id| c.swap_binary(id, "1.2.0"));
    assert_eq!(level_after_a_while(&mut c), ONE);
    c.must(1, Change::ReleaseVersion);
    assert_eq!(level_after_a_while(&mut c), TWO);
}

#[test]
fn a_downgrade_takes_an_older_cluster_back_to_the_level_that_its_target_ran_with() {
    let builder = Cluster::builder("a a b").binary("1.3.0");
    let mut c = builder.configure(|config| config.founding_level = ONE).start();
    assert_eq!(level_after_a_while(&mut c), TWO);
    (1..=3).for_each(|id| c.swap_binary(id, "1.4.0"));
    c.finish();
    c.lose_zone("a", 3);
    c.fail_back("a", 3);
    for (target, level) in [("1.3", TWO), ("1.2", ONE)] {
        c.must(3, downgrade(target));
        assert_eq!(level_after_a_while(&mut c), level);
        assert_eq!(c.registry(1).emergencies()[0].applied_at.is_some(), level == TWO);
        (1..=3).for_each(|id| c.swap_binary(id, target));
        assert_eq!(level_after_a_while(&mut c), TWO);
    }
}

#[test]
fn the_level_waits_for_fenced_members_so_that_they_can_return_as_they_were() {
    let mut c = fallen_to_level_one(Cluster::builder("a a b"));
    c.swap_binary(3, "1.2.0");
    c.finish();
    c.lose_zone("a", 3);
    assert_eq!(level_after_a_while(&mut c), ONE);
    c.fail_back("a", 3);
    assert_eq!(c.with_role(3, Role::Voter), [1, 2, 3]);
    c.check_losses().unwrap();
}

/// The first release names no level in its envelopes.
fn as_first_release(envelope: &Envelope) -> Envelope {
    let mut frame = Vec::new();
    envelope.encode(&mut frame);
    let mut body = &frame[1..];
    let mut head = raft_ext_proto::Head::decode_length_delimited(&mut body).unwrap();
    head.header.as_mut().unwrap().max_level = 0;
    Envelope::decode([&frame[..1], &head.encode_length_delimited_to_vec(), body].concat().into())
        .unwrap()
}

#[test]
fn a_member_of_the_first_release_is_refused_with_an_alarm_that_names_the_way_out() {
    let mut c = start("a a b");
    c.hold_where(|e| e.to().0 == 3);
    c.write(1, "k");
    let before = c.backup(3);
    for envelope in c.take_held() {
        let refusal = Refusal::LevelTooLow { member: MemberId(1), level: TWO };
        assert_eq!(c.deliver(as_first_release(&envelope)), Err(refusal.into()));
    }
    c.settle();
    assert_eq!(c.image(3).entries, before.entries);
    assert_eq!(c.status(3).alarms, [Alarm::TooOld { member: MemberId(1) }]);
    assert_mentions(c.status(3).explanation(), &["first release", "stop all members"]);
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
