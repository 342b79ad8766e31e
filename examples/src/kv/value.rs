//! Where values live: in memory at first, then in a scratch file, so that the state can be larger
//! than memory.
//!
//! A value never changes, and gives its space back when the last table, view or reader lets go of it.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::condition::hash;
use super::scratch::{Scratch, Stored};

/// Smaller values always stay in memory, where they cost little more than their place in the table.
const MIN_SPILLED_BYTES: usize = 1 << 10;
/// The memory for larger values.
const RESIDENT_BYTES: usize = 32 << 20;
/// A value on disk has a checksum for each piece of this size, so it can be read piece by piece.
const PIECE_BYTES: usize = 32 << 10;

/// A handle on one value.
#[derive(Clone)]
pub struct Value(Place);

#[derive(Clone)]
enum Place {
    Small(Arc<[u8]>),
    Resident(Arc<Resident>),
    Spilled(Arc<Spilled>),
}

impl Value {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        match &self.0 {
            Place::Small(bytes) => bytes.len(),
            Place::Resident(resident) => resident.bytes.len(),
            Place::Spilled(spilled) => spilled.len,
        }
    }

    pub(super) fn hash(&self) -> u64 {
        match &self.0 {
            Place::Small(bytes) => hash(bytes),
            Place::Resident(resident) => resident.hash,
            Place::Spilled(spilled) => spilled.hash,
        }
    }

    /// Whether [`load`](Self::load) may block.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.0, Place::Spilled(_))
    }

    /// Its bytes, or an error if the disk gave back others.
    pub fn load(&self) -> io::Result<Bytes> {
        match &self.0 {
            Place::Small(bytes) => Ok(Bytes::from_owner(bytes.clone())),
            Place::Resident(resident) => Ok(Bytes::from_owner(Shared(resident.clone()))),
            Place::Spilled(spilled) => spilled.load(0..spilled.len),
        }
    }

    /// Its bytes from `offset` on. If it is on disk, only to the end of the piece that they start in.
    pub(crate) fn load_from(&self, offset: usize) -> io::Result<Bytes> {
        let Place::Spilled(spilled) = &self.0 else {
            return Ok(self.load()?.slice(offset..));
        };
        let start = offset - offset % PIECE_BYTES;
        Ok(spilled.load(start..spilled.len.min(start + PIECE_BYTES))?.slice(offset - start..))
    }
}

struct Resident {
    bytes: Box<[u8]>,
    hash: u64,
    home: Arc<Values>,
}

/// Keeps a value counted as resident for as long as a reader has its bytes.
struct Shared(Arc<Resident>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.home.resident.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

struct Spilled {
    stored: Stored,
    len: usize,
    hash: u64,
    checksums: Box<[u32]>,
}

impl Spilled {
    /// `range` must be whole pieces.
    fn load(&self, range: Range<usize>) -> io::Result<Bytes> {
        let bytes = self.stored.read(range.clone())?;
        let mut pieces =
            bytes.chunks(PIECE_BYTES).zip(&self.checksums[range.start / PIECE_BYTES..]);
        if pieces.any(|(piece, checksum)| crc32fast::hash(piece) != *checksum) {
            let problem =
                "a value in the scratch file is corrupt; check the disk and restart this member";
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        Ok(bytes.into())
    }
}

pub(super) struct Values {
    resident: AtomicUsize,
    pub scratch: Arc<Scratch>,
}

impl Values {
    pub fn new(directory: &Path) -> Arc<Self> {
        Arc::new(Self { resident: AtomicUsize::new(0), scratch: Scratch::new(directory) })
    }

    /// Copies `bytes`, which may be a slice of a much larger network buffer.
    pub fn store(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Value> {
        let len = bytes.len();
        if len < MIN_SPILLED_BYTES {
            return Ok(Value(Place::Small(bytes.into())));
        }
        let hash = hash(bytes);
        if self.resident.load(Ordering::Relaxed) + len <= RESIDENT_BYTES {
            self.resident.fetch_add(len, Ordering::Relaxed);
            let resident = Resident { bytes: bytes.into(), hash, home: self.clone() };
            return Ok(Value(Place::Resident(Arc::new(resident))));
        }
        let checksums = bytes.chunks(PIECE_BYTES).map(crc32fast::hash).collect();
        let spilled = Spilled { stored: self.scratch.store(bytes)?, len, hash, checksums };
        Ok(Value(Place::Spilled(Arc::new(spilled))))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn with_memory_full(directory: &Path) -> (Arc<Values>, Value) {
        let values = Values::new(directory);
        let filler = values.store(&vec![0; RESIDENT_BYTES]).unwrap();
        (values, filler)
    }

    #[test]
    fn space_is_reused_only_once_no_view_holds_the_value() {
        let directory = tempfile::tempdir().unwrap();
        let (values, filler) = with_memory_full(directory.path());
        let held = values.store(&[1; 3000]).unwrap();
        for round in 0..100 {
            assert_eq!(values.store(&[round; 4000]).unwrap().load().unwrap(), [round; 4000][..]);
        }
        assert!(held.is_on_disk());
        assert_eq!(held.load().unwrap(), [1; 3000][..]);
        assert!(values.scratch.file().unwrap().metadata().unwrap().len() <= 2 * 4096);
        drop(filler);
        assert!(!values.store(&[2; 3000]).unwrap().is_on_disk());
    }

    #[test]
    fn a_value_that_is_still_being_read_stays_counted() {
        let directory = tempfile::tempdir().unwrap();
        let (values, filler) = with_memory_full(directory.path());
        let _being_sent = filler.load().unwrap();
        drop(filler);
        assert!(values.store(&[1; 3000]).unwrap().is_on_disk());
    }

    #[test]
    fn each_piece_is_checked_by_itself() {
        let directory = tempfile::tempdir().unwrap();
        let (values, _filler) = with_memory_full(directory.path());
        let value = values.store(&[1; 2 * PIECE_BYTES + 5]).unwrap();
        values.scratch.file().unwrap().write_all_at(&[3], PIECE_BYTES as u64).unwrap();
        let lengths = [0, 1, 2].map(|n| value.load_from(n * PIECE_BYTES).ok().map(|b| b.len()));
        assert_eq!(lengths, [Some(PIECE_BYTES), None, Some(5)]);
    }

    #[test]
    fn a_corrupt_value_is_never_served() {
        let directory = tempfile::tempdir().unwrap();
        let (values, _filler) = with_memory_full(directory.path());
        let value = values.store(&[1; 3000]).unwrap();
        values.scratch.file().unwrap().write_all_at(&[3], 1500).unwrap();
        assert_eq!(value.load().unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
