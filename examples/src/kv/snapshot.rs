//! The state as a stream: a magic number, a format, its parts, and an end mark. The driver adds the
//! checksums.
//!
//! Until revisions are in use, there is one record for each key: its last operation, the index of
//! that write, the two lengths (all little-endian), the key and its whole value. Format 1 knows
//! puts and deletes; format 2, from line 1.3 on, also tells appends apart.
//!
//! After that the format is 3, on any line. Each part is a length of four bytes and a message.

use std::io::{self, Read, Write};

use bytes::Bytes;
use prost::{Message, Oneof};
use raft_ext::ReleaseLine;

use super::command::check_sizes;
use super::deletes::Deleted;
use super::notes::Notes;
use super::state::State;
use super::version::{Header, Lease, Row, Version};
use super::{DecodeError, LeaseId, Op, append_line};

const MAGIC: [u8; 3] = *b"zkv";
const END: u8 = 0;
const WITH_REVISIONS: u8 = 3;
/// No command is larger, and no value after its appends.
const MAX_PART_BYTES: usize = raft_ext::limits::MAX_ENTRY_BYTES + (1 << 10);

fn plain_format(line: ReleaseLine) -> u8 {
    if line >= append_line() { 2 } else { 1 }
}

#[derive(Clone, PartialEq, Message)]
struct Written {
    #[prost(message, required, tag = "1")]
    row: Row,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bool, tag = "3")]
    is_current: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Gone {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    index: u64,
}

#[derive(Clone, PartialEq, Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    Header(Header),
    #[prost(message, tag = "2")]
    Version(Written),
    #[prost(message, tag = "3")]
    Lease(Lease),
    #[prost(message, tag = "4")]
    Deleted(Gone),
}

#[derive(Message)]
struct Frame {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4")]
    kind: Option<Kind>,
}

/// Writes `state` so that a binary on `line` can read it.
pub(super) fn write(state: &State, line: ReleaseLine, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&MAGIC)?;
    if !state.header.is_in_use() {
        return write_plain(state, line, out);
    }
    out.write_all(&[WITH_REVISIONS])?;
    let mut write = |kind: Option<Kind>| {
        let frame = Frame { kind }.encode_to_vec();
        out.write_all(&(frame.len() as u32).to_le_bytes()).and_then(|()| out.write_all(&frame))
    };
    write(Some(Kind::Header(state.header)))?;
    for (version, is_current) in state.kept() {
        let (row, value) = (version.to_row(), state.values.load(version)?);
        write(Some(Kind::Version(Written { row, value, is_current })))?;
    }
    state.leases.iter().try_for_each(|lease| write(Some(Kind::Lease(*lease))))?;
    for Deleted { key, index } in state.deletes.oldest_first() {
        write(Some(Kind::Deleted(Gone { key: key.to_vec(), index: *index })))?;
    }
    write(None)
}

fn write_plain(state: &State, line: ReleaseLine, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[plain_format(line)])?;
    if let Some(notes) = state.header.notes.to_value() {
        // At index 0, no export takes it for a lost write.
        write_record(out, Op::Put, 0, b"", &notes)?;
    }
    for (version, _) in state.kept() {
        let op = if line < append_line() { Op::Put } else { version.op };
        write_record(out, op, version.index, &version.key, &state.values.load(version)?)?;
    }
    for Deleted { key, index } in state.deletes.oldest_first() {
        write_record(out, Op::Delete, *index, key, &[])?;
    }
    out.write_all(&[END])
}

fn write_record(
    out: &mut dyn Write,
    op: Op,
    index: u64,
    key: &[u8],
    value: &[u8],
) -> io::Result<()> {
    let mut header = [op as u8; 15];
    header[1..9].copy_from_slice(&index.to_le_bytes());
    header[9..11].copy_from_slice(&(key.len() as u16).to_le_bytes());
    header[11..].copy_from_slice(&(value.len() as u32).to_le_bytes());
    [&header[..], key, value].into_iter().try_for_each(|part| out.write_all(part))
}

/// One part of a snapshot of any format.
pub(super) enum Part {
    Header(Header),
    Version { version: Version, value: Bytes, is_current: bool },
    Lease(Lease),
    Deleted(Deleted),
}

/// The last write to one key in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its log index.
    pub index: u64,
    /// What it was.
    pub op: Op,
    /// The key.
    pub key: Vec<u8>,
    /// Its whole value, even if the write was an append.
    pub value: Bytes,
    /// The lease that the key ends with, or 0.
    pub lease: LeaseId,
}

/// The records of a snapshot, one in memory at a time. It ends after the first error.
pub struct SnapshotReader<R> {
    input: R,
    binary: ReleaseLine,
    has_revisions: bool,
    ended: bool,
}

impl<R: Read> SnapshotReader<R> {
    /// Starts to read a snapshot as a binary on line `binary` would.
    pub fn new(input: R, binary: ReleaseLine) -> Result<Self, DecodeError> {
        let mut reader = Self { input, binary, has_revisions: false, ended: false };
        let [magic @ .., format] = reader.array::<4>()?;
        if magic != MAGIC || format == 0 {
            return Err(DecodeError::Malformed("not a zonekv snapshot"));
        }
        reader.has_revisions = format == WITH_REVISIONS;
        if format > plain_format(binary) && !reader.has_revisions {
            return Err(DecodeError::TooNew { what: "snapshot format", number: format, binary });
        }
        Ok(reader)
    }

    /// `None` at the end.
    pub(super) fn part(&mut self) -> Result<Option<Part>, DecodeError> {
        let part = if self.has_revisions { self.framed_part()? } else { self.plain_part()? };
        if part.is_none() && self.input.read(&mut [0])? > 0 {
            return Err(DecodeError::Malformed("a snapshot goes on after its end mark"));
        }
        Ok(part)
    }

    fn framed_part(&mut self) -> Result<Option<Part>, DecodeError> {
        let damaged = || DecodeError::Malformed("a part of a snapshot is damaged");
        let len = match u32::from_le_bytes(self.array()?) as usize {
            0 => return Ok(None),
            len => Some(len).filter(|len| *len <= MAX_PART_BYTES).ok_or_else(damaged)?,
        };
        let kind = Frame::decode(self.bytes(len)?).ok().and_then(|frame| frame.kind);
        Ok(Some(match kind.ok_or_else(damaged)? {
            Kind::Header(header) => Part::Header(header),
            Kind::Version(Written { row, value, is_current }) => {
                let version = Version::from_row(0, row).filter(|it| it.len as usize == value.len());
                Part::Version { version: version.ok_or_else(damaged)?, value, is_current }
            }
            Kind::Lease(lease) => Part::Lease(lease),
            Kind::Deleted(Gone { key, index }) => Part::Deleted(Deleted { key: key.into(), index }),
        }))
    }

    fn plain_part(&mut self) -> Result<Option<Part>, DecodeError> {
        let [op] = self.array()?;
        if op == END {
            return Ok(None);
        }
        let op = Op::decode(op, self.binary)?;
        let index = u64::from_le_bytes(self.array()?);
        let key_len = u16::from_le_bytes(self.array()?).into();
        let value_len = u32::from_le_bytes(self.array()?) as usize;
        check_sizes(op, key_len, value_len)?;
        let (key, value) = (self.bytes(key_len)?[..].into(), self.bytes(value_len)?);
        Ok(Some(match op {
            _ if key_len == 0 => {
                let notes = Notes::from_value(&value).unwrap_or_default();
                Part::Header(Header { notes, ..Header::default() })
            }
            Op::Delete => Part::Deleted(Deleted { key, index }),
            Op::Put | Op::Append => {
                let version = Version::new(key, op, &value, index, index.cast_signed());
                Part::Version { version, value, is_current: true }
            }
        }))
    }

    fn record(&mut self) -> Result<Option<Record>, DecodeError> {
        while let Some(part) = self.part()? {
            let (index, op, key, value, lease) = match part {
                Part::Version { version: it, value, is_current: true } => {
                    (it.index, it.op, it.key, value, it.lease)
                }
                Part::Deleted(Deleted { key, index }) => (index, Op::Delete, key, Bytes::new(), 0),
                _ => continue,
            };
            return Ok(Some(Record { index, op, key: key.to_vec(), value, lease }));
        }
        Ok(None)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut array = [0; N];
        self.input.read_exact(&mut array)?;
        Ok(array)
    }

    fn bytes(&mut self, len: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; len];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl<R: Read> Iterator for SnapshotReader<R> {
    type Item = Result<Record, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let next = self.record().transpose();
        self.ended = !matches!(next, Some(Ok(_)));
        next
    }
}
