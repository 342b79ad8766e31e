//! Bytes that each protocol level wrote, which every later release must still read.
//!
//! Each line of a file is a decoder, a name and the bytes in hexadecimal. A new level or format
//! version gets a new file from `write_samples`; the old files stay.

use std::collections::BTreeMap;

use protobuf::Message;
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::{
    Bytes, Change, Checkpoint, CommitRule, Envelope, MemberId, Operator, Plan, Quarantine, Role,
    SignedPlan, Verdict,
};
use raft_ext_harness::{Cluster, Image, OPERATOR, operator_key};

use super::readers::{READERS, encode_envelope};
use super::scenes::{SCENES, play};
use crate::downgrade::downgrade;
use crate::support::*;
use crate::upgrade::swap_all;

/// Oldest first.
const FILES: [&str; 2] = ["tests/samples/format-1", "tests/samples/level-2"];
const NEWEST: &str = FILES[FILES.len() - 1];

/// The names and bytes of one decoder's samples, oldest first.
pub fn samples(decoder: &str) -> Vec<(String, Bytes)> {
    FILES.into_iter().flat_map(|file| samples_in(file, decoder)).collect()
}

fn samples_in(file: &str, decoder: &str) -> Vec<(String, Bytes)> {
    let parse = |line: &str| {
        let (name, hex) = line.strip_prefix(decoder)?.strip_prefix(' ')?.split_once(' ')?;
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        Some((name.to_owned(), (0..hex.len()).step_by(2).map(byte).collect()))
    };
    std::fs::read_to_string(file).unwrap().lines().filter_map(parse).collect()
}

pub fn sample(decoder: &str, name: &str) -> Bytes {
    samples(decoder).into_iter().find(|(own, _)| own == name).unwrap().1
}

#[test]
fn every_sample_is_accepted() {
    for (decoder, read) in READERS {
        assert!(!samples(decoder).is_empty(), "{decoder}");
        for (name, bytes) in samples(decoder) {
            assert!(read(&bytes), "{decoder} {name}");
        }
    }
}

#[test]
fn each_sample_envelope_is_of_its_kind_and_is_written_back_byte_for_byte() {
    for (kind, bytes) in samples("envelope") {
        let envelope = Envelope::decode(bytes.clone()).unwrap();
        assert_eq!((envelope.kind(), encode_envelope(&envelope)), (&*kind, bytes));
    }
}

#[test]
fn the_sample_plan_still_verifies_and_names_the_same_epoch() {
    let signed = SignedPlan::decode(sample("signed_plan", "may-lose")).unwrap();
    signed.verify(&[Operator::new(OPERATOR, operator_key().public_key())]).unwrap();
    let plan = Plan::decode(sample("plan", "may-lose")).unwrap();
    assert_eq!(*signed.plan(), plan);
    assert_eq!((survivors_of(&plan), plan.verdict()), (vec![3], Verdict::MayLose));
    let quarantine = Quarantine::decode(sample("quarantine", "one-write")).unwrap();
    assert_eq!((quarantine.epoch, quarantine.confirmed_lost), (plan.epoch(), 1));
}

#[test]
fn each_sample_log_replays_to_the_registry_in_its_snapshot() {
    FILES.into_iter().for_each(replay);
}

fn replay(file: &str) {
    let only = |decoder| samples_in(file, decoder).remove(0).1;
    let entry = |(_, bytes): (_, Bytes)| Entry::parse_from_bytes(&bytes).unwrap();
    let mut disk = Image {
        entries: samples_in(file, "log").into_iter().map(entry).collect(),
        local_record: Some(only("local_record")),
        ..Image::default()
    };
    let last = disk.entries.last().unwrap();
    (disk.hard_state.term, disk.hard_state.commit) = (last.term, last.index);
    let mut c = Cluster::builder("a a b").build();
    c.roll_back(1, disk);
    c.restart_on(1, "1.3.0").unwrap();
    c.pump(1);

    let snapshot = Snapshot { data: only("snapshot"), ..Snapshot::default() };
    let (checkpoint, _) = Checkpoint::from_snapshot(&snapshot).unwrap();
    let registry = c.registry(1);
    let [mut replayed, stored] = [c.node(1).checkpoint(checkpoint.index()).unwrap(), checkpoint]
        .map(|checkpoint| {
            let read: raft_ext_proto::Checkpoint =
                prost::Message::decode(&checkpoint.encode()[1..]).unwrap();
            read.registry.unwrap()
        });
    // A snapshot may lack a stamp that a replay works out, but may not have another.
    let spans = replayed.spans.iter_mut().zip(&stored.spans);
    let stamps = spans.map(|(replayed, stored)| (&mut replayed.stamp, stored.stamp));
    for (stamp, stored) in stamps.chain([(&mut replayed.founders, stored.founders)]) {
        if stored == 0 {
            *stamp = 0;
        }
    }
    assert_eq!(replayed, stored);
    assert_eq!(c.with_role(1, Role::Voter), [1, 2, 3]);
    assert_eq!(
        (registry.retired(), registry.commit_rule()),
        (&[MemberId(4)][..], CommitRule::CrossZone)
    );
    assert_eq!(registry.downgrade().unwrap().from.to_string(), "1.3");
    assert_eq!(registry.losses().potential, Some(1));
    assert_eq!(c.value(1, "k").as_deref(), Some("gated"));
}

/// A history with every kind of control entry, in which member 1 keeps its whole log.
fn eventful_cluster() -> (Cluster, Plan) {
    let mut c = start("a a b b:learner");
    c.must(1, Change::Remove(MemberId(4)));
    c.run_until("4 stops", |c| !c.is_up(4));
    c.cut_zones("a", "b");
    c.write(1, "lost");
    c.zone("a").into_iter().for_each(|id| c.stop(id));
    let plan = c.lose_zone("a", 3);
    c.heal();
    c.fail_back("a", 3);
    c.must(1, Change::SetCommitRule(CommitRule::CrossZone));
    swap_all(&mut c, "1.3.0");
    c.await_version("1.3");
    assert!(c.append(1, "1.3", "k", "gated").is_written());
    c.pause(1, raft_ext_harness::Stage::Snapshot);
    c.must(1, downgrade("1.2"));
    c.tick(ELECTION);
    c.stop(1);
    (c, plan)
}

/// The longest envelope of each kind that the scenes send.
fn envelopes() -> BTreeMap<&'static str, Bytes> {
    let mut longest = BTreeMap::<_, Bytes>::new();
    for scene in SCENES {
        play(&mut scene(), |bytes| {
            let kept = longest.entry(Envelope::decode(bytes.clone()).unwrap().kind()).or_default();
            if kept.len() < bytes.len() {
                *kept = bytes.clone();
            }
            bytes
        });
    }
    longest
}

#[test]
fn every_kind_of_envelope_that_is_sent_has_a_sample() {
    let kinds: Vec<_> = samples_in(NEWEST, "envelope").into_iter().map(|(kind, _)| kind).collect();
    assert_eq!(envelopes().into_keys().collect::<Vec<_>>(), kinds);
}

#[test]
#[ignore = "writes the samples of a new format version"]
fn write_samples() {
    let mut text = String::new();
    let mut add = |decoder: &str, name: &str, bytes: &[u8]| {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        text += &format!("{decoder} {name} {hex}\n");
    };
    envelopes().iter().for_each(|(kind, bytes)| add("envelope", kind, bytes));
    let (mut c, plan) = eventful_cluster();
    let disk = c.backup(1);
    add("plan", "may-lose", &plan.encode());
    add("signed_plan", "may-lose", &c.sign(&plan).encode());
    add("quarantine", "one-write", &disk.quarantines[0].summary.encode());
    add("local_record", "returned", disk.local_record.as_ref().unwrap());
    assert!(c.snapshot(3) || c.image(3).snapshot_index() == disk.last_index());
    let snapshot = c.image(3).snapshot.as_ref().unwrap();
    add("snapshot", "downgrading", &snapshot.data);
    add("checkpoint", "downgrading", &Checkpoint::from_snapshot(snapshot).unwrap().0.encode());
    for entry in &disk.entries {
        add("log", &entry.index.to_string(), &entry.write_to_bytes().unwrap());
    }
    // The gated entry is left out: these are read by a binary of the line before.
    for entry in disk.entries.iter().filter(|entry| entry.data.is_empty()) {
        add("entry", &entry.index.to_string(), &entry.context);
    }
    let key = operator_key().public_key().to_string();
    for word in ["v1.3.0-rc.1", "[0::1]:7001", "EU-West", "cross_zone", "target-only", "12", &key] {
        add("text", word, word.as_bytes());
    }
    std::fs::write(NEWEST, text).unwrap();
}
