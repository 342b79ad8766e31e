//! Wire and disk formats: samples of this version, damaged input, and the limits.

mod damage;
mod readers;
mod samples;
mod scenes;

use std::collections::BTreeSet;

use raft_ext::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES};
use raft_ext::{Bytes, Checkpoint, DecodeError, Envelope, Plan, Quarantine, SignedPlan};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::cases;
use damage::{damage, damage_envelope};
use readers::READERS;
use samples::{sample, samples};
use scenes::{SCENES, play};

#[test]
fn every_decoder_refuses_damaged_input_or_reads_a_value_that_it_can_write_back() {
    for (name, read) in READERS {
        let samples = samples(name);
        let harm = if name == "envelope" { damage_envelope } else { damage };
        let mut outcomes = BTreeSet::new();
        for seed in 0..cases(2000) {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let (_, sample) = &samples[random.random_range(0..samples.len())];
            let bytes = harm(sample, &mut random);
            let outcome = std::panic::catch_unwind(|| read(&bytes));
            outcomes.insert(outcome.unwrap_or_else(|_| panic!("{name}, seed {seed}")));
        }
        assert_eq!(outcomes.len(), 2, "{name} never accepts, or never refuses");
    }
}

#[test]
fn no_damaged_envelope_makes_a_node_panic() {
    let panics = |&seed: &u64| {
        let run = || {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let rate = [0.02, 0.1, 0.3][random.random_range(0..3)];
            play(&mut SCENES[seed as usize % SCENES.len()](), |bytes| {
                match random.random_bool(rate) {
                    true => damage_envelope(&bytes, &mut random).into(),
                    false => bytes,
                }
            });
        };
        std::panic::catch_unwind(run).is_err()
    };
    let failed: Vec<_> = (0..cases(1000)).filter(panics).collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
}

#[test]
fn every_scene_keeps_the_promises_over_an_honest_wire() {
    for scene in SCENES {
        let mut c = scene();
        play(&mut c, |bytes| bytes);
        c.verify();
    }
}

/// What each public decoder says of `bytes`, with the name of its samples.
fn errors(bytes: impl Fn(&str) -> Bytes) -> [Option<DecodeError>; 5] {
    [
        Checkpoint::decode(bytes("checkpoint")).err(),
        Envelope::decode(bytes("envelope")).err(),
        Plan::decode(bytes("plan")).err(),
        Quarantine::decode(bytes("quarantine")).err(),
        SignedPlan::decode(bytes("signed_plan")).err(),
    ]
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let newer = |name: &str| [&[3], &samples(name)[0].1[1..]].concat().into();
    for (error, supported) in errors(newer).into_iter().zip([2, 1, 1, 1, 1]) {
        assert_eq!(error, Some(DecodeError::NewerFormat { found: 3, supported }));
    }
}

/// `protobuf` 2.28 skips unknown groups by recursion (RUSTSEC-2024-0437).
#[test]
fn a_million_nested_groups_are_an_error_and_not_a_stack_overflow() {
    const START_GROUP: u8 = 15 << 3 | 3;
    let nested = |head: &[u8], depth| [head, &vec![START_GROUP; depth]].concat();
    // The smaller depth is within the size limit of every decoder.
    for depth in [100_000, 1_000_000] {
        let refused = errors(|name| nested(&samples(name)[0].1, depth).into());
        assert!(refused.iter().all(Option::is_some));
        for (kind, envelope) in samples("envelope") {
            assert!(Envelope::decode(nested(&envelope, depth).into()).is_err(), "{kind}");
        }
        // The durable store parses its entries with `protobuf` itself.
        let entry: Result<raft_ext::raft::eraftpb::Entry, _> =
            protobuf::Message::parse_from_carllerche_bytes(&nested(&[], depth).into());
        assert!(entry.is_err());
    }
}

#[test]
fn a_frame_past_a_limit_is_refused_before_it_is_parsed() {
    const EMPTY_ENTRY: [u8; 2] = [6 << 3 | 2, 0];
    let heartbeat = sample("envelope", "MsgHeartbeat");
    let with_entries =
        |count| Envelope::decode([&heartbeat[..], &EMPTY_ENTRY.repeat(count)].concat().into());
    let full = with_entries(MAX_FRAME_ENTRIES).unwrap();
    assert_eq!(full.raft_message().unwrap().entries.len(), MAX_FRAME_ENTRIES);
    for (count, what) in [(MAX_FRAME_ENTRIES + 1, "entries"), (MAX_FRAME_BYTES / 2, "bytes")] {
        let error = with_entries(count).unwrap_err();
        assert!(matches!(error, DecodeError::TooLarge { unit, .. } if unit == what), "{error}");
    }
}
