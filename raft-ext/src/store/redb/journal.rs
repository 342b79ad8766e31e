//! The batches written since the database's last commit.
//!
//! The file is written over from its start after each commit. Once it has grown, a sync thus
//! touches no metadata. Each batch is one frame. A frame has its blocks to itself, so a power cut
//! that ruins the blocks being written cannot touch a frame that was synced before.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | the store's random salt, so that nothing a client wrote can pass for a frame |
//! | 4 | the CRC-32 of the fields that follow |
//! | 8 | the batch's number |
//! | 4 | the length of its operations |
//! | | its operations |

use std::io;

use bytes::{Buf, Bytes};
use protobuf::{CodedInputStream, CodedOutputStream, ProtobufResult};

use super::BLOCK;
use super::values::{read_entry, write_entry};
use super::volume::Device;
use crate::store::{Op, StoreError, payload};

const CAPACITY: usize = if cfg!(test) { 32 << 10 } else { 4 << 20 };
/// Writes wait while the database commits, so it takes in about this much at a time.
const COMMIT_BYTES: usize = 512 << 10;
/// The file grows by this much at a time.
const GROWTH: usize = if cfg!(test) { 2 * BLOCK } else { 64 * BLOCK };
/// The format lets a frame begin on any sector, and the first release packed them that closely.
const SECTOR: usize = 512;
const MAX_FRAMES: u64 = (CAPACITY / SECTOR) as u64;
const HEADER: usize = 24;

const APPEND: u32 = 1;
const SET: u32 = 2;
const DELETE: u32 = 3;

pub struct Journal {
    device: Device,
    salt: u64,
    len: usize,
    /// Where the next frame goes.
    end: usize,
    /// The size of the batches before it, without their padding.
    held: usize,
    frame: Vec<u8>,
}

struct Frame {
    number: u64,
    /// `None` if the frame fails its checksum.
    ops: Option<Bytes>,
}

impl Journal {
    /// It starts full, so the first write commits what was replayed. That may have come from a
    /// page cache that a failed sync never wrote out.
    pub fn new(device: Device, salt: u64) -> io::Result<Self> {
        let len = device.len()?.min(CAPACITY as u64) as usize;
        Ok(Self { device, salt, len, end: CAPACITY, held: 0, frame: Vec::new() })
    }

    /// Hands over the batches after number `last`, and gives the number of the last of them.
    ///
    /// A frame is begun only once the one before is durable. So a broken frame may be an
    /// unfinished write if it is the last, but is damage if another follows it, sound or not.
    pub fn replay(&mut self, mut last: u64, mut apply: impl FnMut(Op)) -> Result<u64, StoreError> {
        let mut file = vec![0; self.len];
        self.device.read(0, &mut file).map_err(io::Error::from)?;
        let (file, committed) = (Bytes::from(file), last);
        let missing = |n| StoreError::Corrupt(format!("batch {n} is missing from the journal"));
        let sectors = (0..file.len()).step_by(SECTOR);
        let frames = sectors.filter_map(|at| self.parse(file.slice(at..)));
        for Frame { number, ops } in frames.filter(|frame| frame.number > committed) {
            match ops {
                Some(ops) if number == last + 1 && decode(&ops, &mut apply).is_some() => last += 1,
                // A broken frame's number may itself be noise, so only one within reach counts.
                None if number <= last + 1 || number - committed > MAX_FRAMES => {}
                _ => return Err(missing(last + 1)),
            }
        }
        Ok(last)
    }

    fn parse(&self, mut frame: Bytes) -> Option<Frame> {
        if frame.len() < HEADER || frame.get_u64_le() != self.salt {
            return None;
        }
        let (checksum, covered) = (frame.get_u32_le(), frame.clone());
        let (number, len) = (frame.get_u64_le(), frame.get_u32_le() as usize);
        let covered = covered.get(..len.saturating_add(12));
        let sound = covered.is_some_and(|covered| crc32fast::hash(covered) == checksum);
        Some(Frame { number, ops: sound.then(|| frame.slice(..len)) })
    }

    /// Makes a batch durable, or says that it must go to the database instead.
    pub fn try_append(&mut self, number: u64, ops: &[Op]) -> io::Result<bool> {
        let room = CAPACITY - self.end;
        let least = ops.iter().map(least_size).sum::<Option<u64>>();
        let Some(least) = least.filter(|least| *least <= room as u64) else { return Ok(false) };
        if self.held >= COMMIT_BYTES {
            return Ok(false);
        }
        self.build_frame(number, ops)?;
        if self.frame.len() > room {
            return Ok(false);
        }
        let end = self.end + self.frame.len();
        if end > self.len {
            self.len = end.next_multiple_of(GROWTH);
            self.frame.resize(self.len - self.end, 0);
        }
        self.device.write(self.end as u64, &self.frame)?;
        self.device.sync_data()?;
        (self.end, self.held) = (end, self.held + least as usize);
        Ok(true)
    }

    fn build_frame(&mut self, number: u64, ops: &[Op]) -> io::Result<()> {
        let frame = &mut self.frame;
        frame.clear();
        frame.resize(HEADER, 0);
        encode(ops, &mut CodedOutputStream::vec(frame)).map_err(io::Error::other)?;
        let len = (frame.len() - HEADER) as u32;
        frame[..8].copy_from_slice(&self.salt.to_le_bytes());
        frame[12..20].copy_from_slice(&number.to_le_bytes());
        frame[20..HEADER].copy_from_slice(&len.to_le_bytes());
        let checksum = crc32fast::hash(&frame[12..]);
        frame[8..12].copy_from_slice(&checksum.to_le_bytes());
        frame.resize(frame.len().next_multiple_of(BLOCK), 0);
        Ok(())
    }

    /// Notes that the database holds every batch so far.
    pub fn restart(&mut self) {
        (self.end, self.held) = (0, 0);
    }
}

/// `None` for what only the database can do.
fn least_size(op: &Op) -> Option<u64> {
    match op {
        Op::Append { entries, .. } => Some(entries.iter().map(payload).sum()),
        Op::Set { value, .. } => Some(value.as_ref().map_or(0, |value| value.len() as u64)),
        Op::Remove { .. } | Op::Copy { .. } => None,
    }
}

fn encode(ops: &[Op], out: &mut CodedOutputStream) -> ProtobufResult<()> {
    for op in ops {
        match op {
            Op::Append { log, entries } => {
                out.write_uint32_no_tag(APPEND)?;
                out.write_uint64_no_tag(*log)?;
                out.write_uint64_no_tag(entries.len() as u64)?;
                (entries.iter()).try_for_each(|entry| write_entry(entry, out))?;
            }
            Op::Set { name, value } => {
                out.write_uint32_no_tag(if value.is_some() { SET } else { DELETE })?;
                out.write_string_no_tag(name)?;
                (value.iter()).try_for_each(|value| out.write_bytes_no_tag(value))?;
            }
            Op::Remove { .. } | Op::Copy { .. } => unreachable!("neither has a size"),
        }
    }
    out.flush()
}

pub fn decode(ops: &Bytes, apply: &mut impl FnMut(Op)) -> Option<()> {
    let mut input = CodedInputStream::from_carllerche_bytes(ops);
    while !input.eof().ok()? {
        apply(match input.read_uint32().ok()? {
            APPEND => {
                let (log, count) = (input.read_uint64().ok()?, input.read_uint64().ok()?);
                let entries = (0..count).map(|_| read_entry(&mut input).ok());
                Op::Append { log, entries: entries.collect::<Option<_>>()? }
            }
            kind @ (SET | DELETE) => {
                let name = input.read_string().ok()?.into();
                let value = (kind == SET).then(|| input.read_bytes().map(Bytes::from));
                Op::Set { name, value: value.transpose().ok()? }
            }
            _ => return None,
        });
    }
    Some(())
}
