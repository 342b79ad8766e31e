//! A count of the batches written, kept apart from them.
//!
//! Damage to the journal's last frame looks like an unfinished write, and a file that was cut
//! short or put back from a copy looks sound. The count shows both. It is written after a batch is
//! durable, so it may lag, but it never runs ahead of a sound store.
//!
//! The file has three slots, each in a block of its own. The first takes every count. The other
//! two take turns with the counts that are synced, so a power cut that ruins the blocks being
//! written leaves the last synced count whole. The first release knows only the first slot.

use std::io;

use super::BLOCK;
use super::volume::Device;
use crate::store::StoreError;

pub struct Witness {
    device: Device,
    /// The count in each slot, or 0 where there is none.
    slots: [u64; 3],
}

impl Witness {
    pub fn open(device: Device) -> io::Result<Self> {
        let (len, mut slots) = (device.len()?, [0; 3]);
        for (slot, count) in slots.iter_mut().enumerate() {
            let (mut bytes, at) = (encode(0), (slot * BLOCK) as u64);
            if at + bytes.len() as u64 <= len {
                device.read(at, &mut bytes)?;
            }
            *count = decode(bytes).unwrap_or(0);
        }
        Ok(Self { device, slots })
    }

    /// How many batches are known to have been durable.
    pub fn count(&self) -> u64 {
        self.slots.into_iter().fold(0, u64::max)
    }

    /// Checks the number of batches found against the count.
    pub fn check(self, found: u64) -> Result<Self, StoreError> {
        let seen = self.count();
        if seen > found {
            let message = format!("it holds {found} of the {seen} batches that were written");
            return Err(StoreError::Corrupt(message));
        }
        Ok(self)
    }

    /// Whether the file still holds the latest count. It does not once a copy is written over it.
    pub fn is_as_written(&self) -> io::Result<bool> {
        if self.slots[0] == 0 {
            return Ok(true);
        }
        let mut bytes = encode(0);
        match self.device.read(0, &mut bytes).map_err(io::Error::from) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| bytes == encode(self.slots[0])),
        }
    }

    /// Notes that this many batches are durable. Unless synced, a power cut may lose the note.
    pub fn record(&mut self, batches: u64, sync: bool) -> io::Result<()> {
        self.fill(0, batches)?;
        if sync {
            let older = if self.slots[1] <= self.slots[2] { 1 } else { 2 };
            self.fill(older, batches)?;
            self.device.sync_data()?;
        }
        Ok(())
    }

    fn fill(&mut self, slot: usize, batches: u64) -> io::Result<()> {
        self.slots[slot] = batches;
        Ok(self.device.write((slot * BLOCK) as u64, &encode(batches))?)
    }
}

fn decode(bytes: [u8; 12]) -> Option<u64> {
    let count = u64::from_le_bytes(*bytes.first_chunk()?);
    (encode(count) == bytes).then_some(count)
}

fn encode(batches: u64) -> [u8; 12] {
    let mut bytes = [0; 12];
    let (count, checksum) = bytes.split_at_mut(8);
    count.copy_from_slice(&batches.to_le_bytes());
    checksum.copy_from_slice(&crc32fast::hash(count).to_le_bytes());
    bytes
}
