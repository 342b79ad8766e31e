//! Values as stored: the body, then a CRC-32 of the key and the body.
//!
//! redb checks its own page checksums only on opening. These catch damage done since, and a
//! value that turns up under the wrong key.

use bytes::Bytes;
use protobuf::{CodedInputStream, CodedOutputStream, Message, ProtobufResult};
use raft::eraftpb::Entry;

use crate::store::StoreError;

/// Under `prost-codec` an entry has the same bytes, but its methods that take a stream panic.
/// `write_to_bytes` and `merge_from_bytes` work under both codecs, at the cost of a copy.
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
        false => parse_whole(&input.read_bytes()?),
    }
}

/// `Entry::parse_from_bytes` would make a stream of them.
fn parse_whole(bytes: &[u8]) -> ProtobufResult<Entry> {
    let mut entry = Entry::default();
    entry.merge_from_bytes(bytes).map(|()| entry)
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
            false => parse_whole(&body).ok(),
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

#[cfg(test)]
mod tests {
    use raft::eraftpb::EntryType;

    use super::*;

    /// CI runs this under each codec.
    #[test]
    fn an_entry_is_stored_as_the_same_bytes_under_either_codec() {
        const BYTES: &[u8] = b"\x08\x02\x10\x07\x18\xac\x02\x22\x04data\x32\x07context";
        let mut entry = Entry { term: 7, index: 300, ..Entry::default() };
        entry.set_entry_type(EntryType::EntryConfChangeV2);
        entry.set_data(b"data"[..].into());
        entry.set_context(b"context"[..].into());

        let mut value = Vec::new();
        encode_entry(1, &entry, &mut value).unwrap();
        assert_eq!(value[..value.len() - 4], *BYTES);
        assert_eq!(decode_entry((1, 300), &value).unwrap(), entry);

        let mut journal = Vec::new();
        let mut out = CodedOutputStream::vec(&mut journal);
        write_entry(&entry, &mut out).and_then(|()| out.flush()).unwrap();
        assert_eq!(journal, [&[BYTES.len() as u8], BYTES].concat());
        assert_eq!(read_entry(&mut CodedInputStream::from_bytes(&journal)).unwrap(), entry);
    }
}
