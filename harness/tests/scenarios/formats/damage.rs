//! Seeded damage to encoded bytes. Most of it alters one protobuf field and keeps the framing, so
//! that it gets past the parser to the code behind.

use prost::encoding::{decode_varint, encode_varint};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// How far into a byte string a nested message may begin: after a format version or a prefix.
const MAX_PREFIX: usize = 12;

#[derive(Clone)]
enum Value {
    Varint(u64),
    Fixed(Vec<u8>),
    Nested(Vec<u8>),
}

type Fields = Vec<(u64, Value)>;

pub fn damage(bytes: &[u8], random: &mut ChaCha8Rng) -> Vec<u8> {
    let altered = random.random_bool(0.85).then(|| alter_message(bytes, random));
    altered.flatten().unwrap_or_else(|| scratch(bytes, random))
}

/// An envelope is a format version, a head with its length, and a body.
pub fn damage_envelope(bytes: &[u8], random: &mut ChaCha8Rng) -> Vec<u8> {
    let mut rest = &bytes[1..];
    let length = decode_varint(&mut rest).unwrap();
    let (head, body) = rest.split_at(length as usize);
    let (head, body) = match random.random_range(0..10) {
        0 => return scratch(bytes, random),
        1 | 2 => (damage(head, random), body.to_vec()),
        _ => (head.to_vec(), damage(body, random)),
    };
    let mut damaged = vec![bytes[0]];
    encode_varint(head.len() as u64, &mut damaged);
    [damaged, head, body].concat()
}

fn scratch(bytes: &[u8], random: &mut ChaCha8Rng) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), random.random_range(0..=bytes.len()));
    match random.random_range(0..4) {
        0 => bytes.truncate(at),
        1 | 2 if at < bytes.len() => bytes[at] ^= 1 << random.random_range(0..8),
        _ => bytes.insert(at, random.random()),
    }
    bytes
}

fn alter_message(bytes: &[u8], random: &mut ChaCha8Rng) -> Option<Vec<u8>> {
    let mut starts = 0..bytes.len().min(MAX_PREFIX + 1);
    let (start, mut fields) = starts.find_map(|start| Some((start, parse(&bytes[start..])?)))?;
    let at = random.random_range(0..fields.len());
    match (random.random_range(0..12), &mut fields[at].1) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.push(fields[at].clone()),
        // A field that was 0, and so absent.
        (2, _) => fields.push((random.random_range(1..16) << 3, Value::Varint(near(0, random)))),
        (_, Value::Varint(number)) => *number = near(*number, random),
        (_, Value::Fixed(bytes)) => bytes[0] ^= 1,
        (_, Value::Nested(bytes)) => *bytes = damage(bytes, random),
    }
    Some([&bytes[..start], &write(fields)].concat())
}

fn near(number: u64, random: &mut ChaCha8Rng) -> u64 {
    let edges = [u32::MAX.into(), 1_000_000_000_000, (1 << 62) - 1, 1 << 62, u64::MAX];
    match random.random_range(0..4) {
        0 => edges[random.random_range(0..edges.len())],
        1 => random.random_range(0..20),
        _ => number.wrapping_add_signed(random.random_range(-3..=3)),
    }
}

fn parse(mut bytes: &[u8]) -> Option<Fields> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| (1..64).contains(&(key >> 3)))?;
        let value = match key & 7 {
            0 => Value::Varint(decode_varint(&mut bytes).ok()?),
            1 => Value::Fixed(bytes.split_off(..8)?.to_vec()),
            2 => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                Value::Nested(bytes.split_off(..length)?.to_vec())
            }
            _ => return None,
        };
        fields.push((key, value));
    }
    Some(fields)
}

fn write(fields: Fields) -> Vec<u8> {
    let mut out = Vec::new();
    for (key, value) in fields {
        encode_varint(key, &mut out);
        match value {
            Value::Varint(number) => encode_varint(number, &mut out),
            Value::Fixed(bytes) => out.extend(bytes),
            Value::Nested(bytes) => {
                encode_varint(bytes.len() as u64, &mut out);
                out.extend(bytes);
            }
        }
    }
    out
}
