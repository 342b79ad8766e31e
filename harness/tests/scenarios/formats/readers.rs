//! What must hold when each decoder of the core is given any bytes at all. The fuzz targets
//! include this file. Each function says whether the bytes were accepted.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::{
    Address, Binary, Bytes, Checkpoint, ClusterId, CommitRule, DecodeError, Envelope, JoinPolicy,
    MemberId, Operator, Plan, PublicKey, Quarantine, ReleaseLine, SignedPlan, Zone,
};
use raft_ext_harness::{Cluster, ELECTION_TICKS, Image, OPERATOR, operator_key};

pub type Reader = fn(&[u8]) -> bool;

/// By the name of the fuzz target, which is also that of its samples.
pub const READERS: [(&str, Reader); 9] = [
    ("checkpoint", checkpoint),
    ("entry", entry),
    ("envelope", envelope),
    ("local_record", local_record),
    ("plan", plan),
    ("quarantine", quarantine),
    ("signed_plan", signed_plan),
    ("snapshot", snapshot),
    ("text", text),
];

/// Whatever decodes is written back as bytes that decode, and that are written back unchanged.
fn round_trip<T>(
    bytes: &[u8],
    decode: fn(Bytes) -> Result<T, DecodeError>,
    encode: fn(&T) -> Bytes,
) -> Option<T> {
    let value = decode(Bytes::copy_from_slice(bytes)).ok()?;
    let written = encode(&value);
    assert_eq!(encode(&decode(written.clone()).unwrap()), written);
    Some(value)
}

pub fn encode_envelope(envelope: &Envelope) -> Bytes {
    let mut bytes = Vec::new();
    envelope.encode(&mut bytes);
    bytes.into()
}

pub fn envelope(bytes: &[u8]) -> bool {
    round_trip(bytes, Envelope::decode, encode_envelope).is_some()
}

/// A plan is printed on an operator's terminal, so it may hold nothing but text.
pub fn plan(bytes: &[u8]) -> bool {
    let is_text = |plan: &Plan| plan.to_string().chars().all(|c| c == '\n' || !c.is_control());
    let plan = round_trip(bytes, Plan::decode, Plan::encode);
    plan.inspect(|plan| assert!(is_text(plan))).is_some()
}

/// Signing is deterministic, so a plan that verifies is exactly what the key makes of it.
pub fn signed_plan(bytes: &[u8]) -> bool {
    let Some(signed) = round_trip(bytes, SignedPlan::decode, SignedPlan::encode) else {
        return false;
    };
    let operators = [Operator::new(OPERATOR, operator_key().public_key())];
    if signed.verify(&operators).is_ok() {
        assert_eq!(operator_key().sign_plan(signed.plan(), true), Ok(signed));
    }
    true
}

pub fn quarantine(bytes: &[u8]) -> bool {
    round_trip(bytes, Quarantine::decode, Quarantine::encode).is_some()
}

pub fn checkpoint(bytes: &[u8]) -> bool {
    let Some(checkpoint) = round_trip(bytes, Checkpoint::decode, Checkpoint::encode) else {
        return false;
    };
    let registry = checkpoint.registry();
    let losses = registry.losses();
    assert!(losses.potential.is_none_or(|most| most >= losses.confirmed));
    assert!(registry.forecast().len() <= registry.members().len());
    let carried = Checkpoint::from_snapshot(&checkpoint.to_snapshot(b"state"));
    assert_eq!(carried, Ok((checkpoint, "state".into())));
    true
}

pub fn snapshot(bytes: &[u8]) -> bool {
    let decode = |data| Checkpoint::from_snapshot(&Snapshot { data, ..Snapshot::default() });
    round_trip(bytes, decode, |(checkpoint, state)| checkpoint.to_snapshot(state).data).is_some()
}

/// `context` is that of an entry. An application gets back its own context or nothing.
pub fn entry(context: &[u8]) -> bool {
    let raw =
        Entry { data: "data".into(), context: Bytes::copy_from_slice(context), ..Entry::default() };
    if let Some(seen) = raft_ext::application_entry(raw.clone()) {
        assert!(seen.data == raw.data && context.ends_with(&seen.context));
    }
    let mut disk = Image::default();
    disk.entries.push(Entry { index: 1, term: 1, ..raw });
    (disk.hard_state.term, disk.hard_state.commit) = (1, 1);
    starts_on(|fresh| Image { local_record: fresh.local_record, ..disk })
}

pub fn local_record(bytes: &[u8]) -> bool {
    // The first terms of epochs 0 and 1.
    [0, 1_000_000_000_000].into_iter().any(|term| {
        starts_on(|mut fresh| {
            fresh.hard_state.term = term;
            Image { local_record: Some(Bytes::copy_from_slice(bytes)), ..fresh }
        })
    })
}

/// Changes the disk of member 1 of a new cluster. It must refuse to start, or else run.
fn starts_on(change: impl FnOnce(Image) -> Image) -> bool {
    let mut c = Cluster::builder("a a b").build();
    c.pump(1);
    c.stop(1);
    c.roll_back(1, change(c.backup(1)));
    let started = c.restart(1).is_ok();
    c.tick_member(1, 2 * ELECTION_TICKS);
    started
}

fn spelling<T: FromStr<Err: Display + Debug> + Display + PartialEq + Debug>(text: &str) -> bool {
    let parsed = text.parse::<T>();
    let shown = parsed.as_ref().map_or_else(T::Err::to_string, T::to_string);
    assert!(!shown.chars().any(char::is_control), "{shown:?}");
    parsed.inspect(|value| assert_eq!(*value, shown.parse().unwrap())).is_ok()
}

/// What parses is shown in a spelling that parses to the same. No error echoes a control character.
pub fn text(bytes: &[u8]) -> bool {
    let parsers = [
        spelling::<Address>,
        spelling::<Binary>,
        spelling::<ClusterId>,
        spelling::<CommitRule>,
        spelling::<JoinPolicy>,
        spelling::<MemberId>,
        spelling::<PublicKey>,
        spelling::<ReleaseLine>,
        spelling::<Zone>,
    ];
    let text = String::from_utf8_lossy(bytes);
    parsers.map(|parse| parse(&text)).contains(&true)
}
