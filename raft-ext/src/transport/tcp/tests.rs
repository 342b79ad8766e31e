//! Properties of the decoders that face the network.

use std::io::{self, Read};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::body::{Body, CHUNK_BYTES, write_body};
use super::frame::{self, Kind};
use super::handshake::{Hello, Purpose};
use crate::{ClusterId, MemberId};

const LIMIT: usize = 512;

fn framed(kind: Kind, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    frame::append(&mut out, kind, usize::MAX, |out| out.extend(payload)).unwrap();
    out
}

fn frames() -> impl Strategy<Value = (Kind, Vec<u8>)> {
    (select(Vec::from_iter((0..=u8::MAX).filter_map(Kind::from_repr))), vec(any::<u8>(), 0..=LIMIT))
}

fn flip(mut bytes: Vec<u8>, bit: Index) -> Vec<u8> {
    let bit = bit.index(bytes.len() * 8);
    bytes[bit / 8] ^= 1 << (bit % 8);
    bytes
}

fn body_frames(body: &[u8]) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    let send = |frame| {
        frames.push(frame);
        Ok(())
    };
    write_body(&mut { body }, CHUNK_BYTES, send).unwrap();
    frames
}

/// What a reader gets before the end or an error, and which of the two it was.
fn read_body(mut wire: &[u8]) -> (Vec<u8>, bool) {
    let (mut body, mut got) = (Body::new(&mut wire), Vec::new());
    let whole = body.read_to_end(&mut got).is_ok();
    assert_eq!(body.read(&mut [0]).ok(), whole.then_some(0), "both are final");
    (got, whole)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}

/// Yields at most `.1` bytes a read.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = buf.len().min(self.1);
        self.0.read(&mut buf[..len])
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_any_splitting(frames in vec(frames(), 0..8), step in 1..64usize) {
        let wire: Vec<u8> = frames.iter().flat_map(|(kind, p)| framed(*kind, p)).collect();
        let mut input = Trickle(&wire, step);
        for expected in frames {
            prop_assert_eq!(frame::read(&mut input, LIMIT)?, expected);
        }
        prop_assert!(input.0.is_empty());
    }

    #[test]
    fn a_flipped_bit_never_passes((kind, payload) in frames(), bit: Index) {
        let mut wire = flip(framed(kind, &payload), bit);
        wire.extend([0; LIMIT]);
        prop_assert!(frame::read(&mut &wire[..], LIMIT).is_err());
    }

    #[test]
    fn a_frame_is_whole_exactly_when_it_can_be_read((kind, payload) in frames(), cut: Index) {
        let wire = framed(kind, &payload);
        let part = &wire[..cut.index(wire.len())];
        prop_assert!(frame::is_whole(&wire) && !frame::is_whole(part));
        prop_assert!(frame::read(&mut &part[..], LIMIT).is_err());
    }

    #[test]
    fn an_overlong_frame_is_refused_at_its_header(length in LIMIT as u32 + 1..) {
        let wire = [&[0; 4][..], &length.to_le_bytes(), &[2], b"unread"].concat();
        let mut input = &wire[..];
        let error = frame::read(&mut input, LIMIT).unwrap_err();
        prop_assert!(error.to_string().contains("over the limit"));
        prop_assert_eq!(input, b"unread");
    }

    #[test]
    fn noise_is_refused_by_every_decoder(noise in vec(any::<u8>(), 0..64)) {
        prop_assert!(frame::read(&mut &noise[..], LIMIT).is_err());
        prop_assert!(Hello::read(&mut b"RAFTEXT\x01".chain(&noise[..])).is_err());
        prop_assert_eq!(read_body(&noise), (Vec::new(), false));
    }

    #[test]
    fn a_hello_round_trips_and_notices_damage(ids: [u64; 3], host in "[a-z.]{1,250}", bit: Index) {
        let hello = Hello {
            cluster: ClusterId(ids[0]),
            from: MemberId(ids[1]),
            to: MemberId(ids[2]),
            purpose: Purpose::Snapshot,
            address: format!("{host}:7001").parse()?,
        };
        let wire = hello.encode()?;
        prop_assert_eq!(Hello::read(&mut &wire[..])?, hello);
        prop_assert!(Hello::read(&mut &flip(wire, bit)[..]).is_err());
    }

    #[test]
    fn a_well_framed_hello_needs_a_purpose_and_an_address(payload in vec(0..40u8, 0..28)) {
        let wire = [&b"RAFTEXT\x01"[..], &framed(Kind::Hello, &payload)].concat();
        if Hello::read(&mut &wire[..]).is_ok() {
            prop_assert!(matches!(payload[24..], [1..=4, _, ..]));
        }
    }
}

#[test]
fn an_overlong_frame_is_not_written() {
    let mut out = b"earlier".to_vec();
    assert!(frame::append(&mut out, Kind::Chunk, 3, |out| out.extend(b"four")).is_err());
    assert_eq!(out, b"earlier");
}

#[test]
fn a_body_arrives_whole_at_sizes_around_a_chunk() {
    for len in [0, 1, (256 << 10) - 1, 256 << 10, (256 << 10) + 1] {
        let body = pattern(len);
        assert!(read_body(&body_frames(&body).concat()) == (body, true), "{len}");
    }
}

#[test]
fn a_body_that_lacks_any_frame_is_not_whole() {
    let frames = body_frames(&pattern(600_000));
    for lost in 0..frames.len() {
        let wire = [&frames[..lost], &frames[lost + 1..]].concat().concat();
        assert!(!read_body(&wire).1, "frame {lost}");
    }
}

#[test]
fn no_byte_of_a_damaged_chunk_is_handed_out() {
    let body = pattern(600_000);
    let mut frames = body_frames(&body);
    frames[1][1000] ^= 1;
    assert!(read_body(&frames.concat()) == (body[..256 << 10].to_vec(), false));
}
