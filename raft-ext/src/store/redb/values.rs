//! Values as stored: the body, then a CRC-32 of the key and the body.
//!
//! redb checks its own page checksums only on opening. These catch damage done since, and a
//! value that turns up under the wrong key.

use bytes::Bytes;
use protobuf::{CodedInputStream, CodedOutputStream, Message, ProtobufResult};
use raft::eraftpb::Entry;

use crate::store::StoreError;

/// Under `prost-codec` an entry has the same bytes, but its methods that take a stream panic.
/// Those that take a whole buffer work under both codecs, at the cost of a copy.
const STREAMS: bool = cfg!(feature = "protobuf-codec");

/// Writes an entry after its length.
pub fn write_entry(entry: &Entry, out: &mut CodedOutputStream) -> ProtobufResult<()> {
    match STREAMS {
        true => out.write_message_no_tag(entry),
        false => out.write_bytes_no_tag(&entry.write_to_bytes()?),
    }
}

pub fn read_entry(input: &mut CodedInputStream) -> ProtobufResult<Entry> {
    match STREAMS {
        true => input.read_message(),
        false => Entry::parse_from_bytes(&input.read_bytes()?),
    }
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

fn verified(key: &[u8], value: &[u8]) -> Option<Bytes> {
    let (body, sum) = value.split_last_chunk()?;
    (checksum(key, body) == *sum).then(|| Bytes::copy_from_slice(body))
}

fn entry_key(log: u64, index: u64) -> [u8; 16] {
    (u128::from(log) << 64 | u128::from(index)).to_be_bytes()
}

pub fn encode_entry(log: u64, entry: &Entry, value: &mut Vec<u8>) -> Result<(), StoreError> {
    value.clear();
    let written = match STREAMS {
        true => entry.write_to_vec(value),
        false => entry.write_to_bytes().map(|bytes| value.extend(bytes)),
    };
    written.map_err(std::io::Error::other)?;
    value.extend(checksum(&entry_key(log, entry.index), value));
    Ok(())
}

pub fn decode_entry((log, index): (u64, u64), value: &[u8]) -> Result<Entry, StoreError> {
    verified(&entry_key(log, index), value)
        .and_then(|body| match STREAMS {
            true => Entry::parse_from_carllerche_bytes(&body).ok(),
            false => Entry::parse_from_bytes(&body).ok(),
        })
        .ok_or_else(|| StoreError::Corrupt(format!("entry {index} fails its checksum")))
}

pub fn encode_record(name: &str, body: &[u8], value: &mut Vec<u8>) {
    value.clear();
    value.extend(body);
    value.extend(checksum(name.as_bytes(), body));
}

pub fn decode_record(name: &str, value: &[u8]) -> Result<Bytes, StoreError> {
    verified(name.as_bytes(), value)
        .ok_or_else(|| StoreError::Corrupt(format!("record {name:?} fails its checksum")))
}
