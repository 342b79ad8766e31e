//! A count of the batches written, kept apart from them.
//!
//! Damage to the journal's last frame looks like an unfinished write, and a file that was cut
//! short or put back from a copy looks sound. The count shows both. It is written after a batch is
//! durable, so it may lag, but it never runs ahead of a sound store.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use crate::store::StoreError;

pub struct Witness(File);

impl Witness {
    /// Checks the number of batches found against the count in `file`.
    pub fn check(file: File, found: u64) -> Result<Self, StoreError> {
        let seen = Self::count(&file)?;
        if seen > found {
            let message = format!("it holds {found} of the {seen} batches that were written");
            return Err(StoreError::Corrupt(message));
        }
        Ok(Self(file))
    }

    /// The count in `file`, or 0 if it holds none.
    pub fn count(mut file: &File) -> io::Result<u64> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(12).read_to_end(&mut bytes)?;
        let count = bytes.first_chunk().map(|count| u64::from_le_bytes(*count));
        Ok(count.filter(|count| encode(*count) == *bytes).unwrap_or(0))
    }

    /// Notes that this many batches are durable. Unless synced, a power cut may lose the note.
    pub fn record(&mut self, batches: u64, sync: bool) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(&encode(batches))?;
        if sync { self.0.sync_data() } else { Ok(()) }
    }
}

fn encode(batches: u64) -> [u8; 12] {
    let mut bytes = [0; 12];
    let (count, checksum) = bytes.split_at_mut(8);
    count.copy_from_slice(&batches.to_le_bytes());
    checksum.copy_from_slice(&crc32fast::hash(count).to_le_bytes());
    bytes
}
