//! The state as a stream: a magic number, a format, one record for each key, and an end mark.
//!
//! A record is the key's last operation, the index of that write, the two lengths (all
//! little-endian), the key and its whole value. Format 1 knows puts and deletes; format 2, from
//! line 1.3 on, also tells appends apart. The driver adds the checksums.

use std::io::{self, Read, Write};

use raft_ext::ReleaseLine;

use super::command::check_sizes;
use super::notes::Notes;
use super::table::View;
use super::{DecodeError, Op, Value, append_line};

const MAGIC: [u8; 3] = *b"zkv";
const END: u8 = 0;

fn format_of(line: ReleaseLine) -> u8 {
    if line >= append_line() { 2 } else { 1 }
}

/// Writes `view` so that a binary on `line` can read it.
pub(super) fn write(
    view: View,
    notes: Notes,
    line: ReleaseLine,
    out: &mut dyn Write,
) -> io::Result<()> {
    out.write_all(&MAGIC)?;
    out.write_all(&[format_of(line)])?;
    if let Some(notes) = notes.encode() {
        // At index 0, no export takes it for a lost write.
        write_record(out, Op::Put, 0, b"", &notes)?;
    }
    // Each shard is released once written, after which writes to it no longer copy it.
    for shard in view {
        for (key, slot) in shard.iter() {
            let op = if slot.op == Op::Append && line < append_line() { Op::Put } else { slot.op };
            let value = slot.value.as_ref().map(Value::load).transpose()?.unwrap_or_default();
            write_record(out, op, slot.index, key, &value)?;
        }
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

/// One key in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The log index of the last write to the key.
    pub index: u64,
    /// What that write was.
    pub op: Op,
    /// The key.
    pub key: Vec<u8>,
    /// Its whole value, even if the last write was an append.
    pub value: Vec<u8>,
}

/// The records of a snapshot, one in memory at a time. It ends after the first error.
pub struct SnapshotReader<R> {
    input: R,
    binary: ReleaseLine,
    ended: bool,
}

impl<R: Read> SnapshotReader<R> {
    /// Starts to read a snapshot as a binary on line `binary` would.
    pub fn new(input: R, binary: ReleaseLine) -> Result<Self, DecodeError> {
        let mut reader = Self { input, binary, ended: false };
        let [magic @ .., format] = reader.array::<4>()?;
        if magic != MAGIC || format == 0 {
            return Err(DecodeError::Malformed("not a zonekv snapshot"));
        }
        if format > format_of(binary) {
            return Err(DecodeError::TooNew { what: "snapshot format", number: format, binary });
        }
        Ok(reader)
    }

    fn record(&mut self) -> Result<Option<Record>, DecodeError> {
        let [op] = self.array()?;
        if op == END {
            return match self.input.read(&mut [0])? {
                0 => Ok(None),
                _ => Err(DecodeError::Malformed("a snapshot goes on after its end mark")),
            };
        }
        let op = Op::decode(op, self.binary)?;
        let index = u64::from_le_bytes(self.array()?);
        let key_len = u16::from_le_bytes(self.array()?).into();
        let value_len = u32::from_le_bytes(self.array()?) as usize;
        check_sizes(op, key_len, value_len)?;
        let (mut key, mut value) = (vec![0; key_len], vec![0; value_len]);
        self.input.read_exact(&mut key)?;
        self.input.read_exact(&mut value)?;
        Ok(Some(Record { index, op, key, value }))
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut array = [0; N];
        self.input.read_exact(&mut array)?;
        Ok(array)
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
