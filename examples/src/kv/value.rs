//! Where values live: in memory at first, then in a scratch file, so that the state can be larger
//! than memory.
//!
//! The file has no name and need not be durable, since the state is rebuilt on every start. A
//! value never changes, and gives its space back when the last table or view lets go of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::Bytes;

/// Smaller values always stay in memory, where they cost little more than their place in the table.
const MIN_SPILLED_BYTES: usize = 1 << 10;
/// The memory for larger values.
const RESIDENT_BYTES: usize = 32 << 20;
/// A value on disk has a checksum for each piece of this size, so it can be read piece by piece.
const PIECE_BYTES: usize = 32 << 10;
/// Left to the kernel, the file is written out in bursts that hold up the log's syncs.
const WRITE_BACK_BYTES: usize = 2 << 20;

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
    offset: u64,
    len: usize,
    checksums: Box<[u32]>,
    home: Arc<Values>,
}

impl Spilled {
    /// `range` must be whole pieces.
    fn load(&self, range: Range<usize>) -> io::Result<Bytes> {
        let mut bytes = vec![0; range.len()];
        self.home.file()?.read_exact_at(&mut bytes, self.offset + range.start as u64)?;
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

impl Drop for Spilled {
    fn drop(&mut self) {
        self.home.space().release(self.offset, self.len);
    }
}

/// The scratch file's extents. Each is a power of two long, so any freed one is fit for reuse.
#[derive(Default)]
struct Space {
    end: u64,
    free: BTreeMap<usize, Vec<u64>>,
}

impl Space {
    fn claim(&mut self, len: usize) -> u64 {
        let extent = len.next_power_of_two();
        self.free.get_mut(&extent).and_then(Vec::pop).unwrap_or_else(|| {
            self.end += extent as u64;
            self.end - extent as u64
        })
    }

    fn release(&mut self, offset: u64, len: usize) {
        self.free.entry(len.next_power_of_two()).or_default().push(offset);
    }
}

pub(super) struct Values {
    directory: PathBuf,
    resident: AtomicUsize,
    file: OnceLock<File>,
    /// Bytes written to the file since it was last written back.
    dirty: AtomicUsize,
    writing_back: AtomicBool,
    space: Mutex<Space>,
}

impl Values {
    pub fn new(directory: &Path) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.to_owned(),
            resident: AtomicUsize::new(0),
            file: OnceLock::new(),
            dirty: AtomicUsize::new(0),
            writing_back: AtomicBool::new(false),
            space: Mutex::default(),
        })
    }

    /// Copies `bytes`, which may be a slice of a much larger network buffer.
    pub fn store(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Value> {
        let len = bytes.len();
        if len < MIN_SPILLED_BYTES {
            return Ok(Value(Place::Small(bytes.into())));
        }
        let home = self.clone();
        if self.resident.load(Ordering::Relaxed) + len <= RESIDENT_BYTES {
            self.resident.fetch_add(len, Ordering::Relaxed);
            let bytes = bytes.into();
            return Ok(Value(Place::Resident(Arc::new(Resident { bytes, home }))));
        }
        let offset = self.space().claim(len);
        let checksums = bytes.chunks(PIECE_BYTES).map(crc32fast::hash).collect();
        let spilled = Spilled { offset, len, checksums, home };
        self.file()?.write_all_at(bytes, offset)?;
        self.dirty.fetch_add(len, Ordering::Relaxed);
        Ok(Value(Place::Spilled(Arc::new(spilled))))
    }

    fn is_dirty(&self) -> bool {
        self.dirty.load(Ordering::Relaxed) >= WRITE_BACK_BYTES
    }

    /// Waits for the disk, if enough has gathered for it.
    pub fn write_back(&self) -> io::Result<()> {
        if self.is_dirty() {
            self.dirty.store(0, Ordering::Relaxed);
            self.file()?.sync_data()?;
        }
        Ok(())
    }

    /// The same, on another thread. If it fails, a value's checksum will tell.
    pub fn write_back_soon(self: &Arc<Self>) {
        if self.is_dirty() && !self.writing_back.swap(true, Ordering::Relaxed) {
            let values = self.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = values.write_back();
                values.writing_back.store(false, Ordering::Relaxed);
            });
        }
    }

    fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = tempfile::tempfile_in(&self.directory)?;
        Ok(self.file.get_or_init(|| file))
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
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
        assert_eq!(values.space().end, 2 * 4096);
        drop(filler);
        assert!(!values.store(&[2; 3000]).unwrap().is_on_disk());
    }

    #[test]
    fn a_corrupt_value_is_never_served() {
        let directory = tempfile::tempdir().unwrap();
        let (values, _filler) = with_memory_full(directory.path());
        let value = values.store(&[1; 3000]).unwrap();
        values.file().unwrap().write_all_at(&[3], 1500).unwrap();
        assert_eq!(value.load().unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
