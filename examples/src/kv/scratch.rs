//! The file that values overflow into.
//!
//! It has no name and need not be durable, since the state is rebuilt on every start.
//!
//! An embedded database such as redb would not keep its bound. It rounds a large value up to a
//! power of two, and gives back only the free space at the end of its file unless it is compacted,
//! which shuts out readers. Its transactions would also run on the thread that applies writes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::space::{Extent, Space};

/// Left to the kernel, the file is written out in bursts that hold up the log's syncs.
const WRITE_BACK_BYTES: usize = 2 << 20;
/// This much free space is kept for the next values, and an eighth of what is in use.
const SPARE_BYTES: u64 = 8 << 20;

pub(super) struct Scratch {
    directory: PathBuf,
    file: OnceLock<File>,
    /// Bytes written to the file since it was last written back.
    dirty: AtomicUsize,
    is_tidying: AtomicBool,
    space: Mutex<Space>,
}

/// Bytes in the file. Dropping this frees their space.
pub(super) struct Stored {
    extents: Box<[Extent]>,
    scratch: Arc<Scratch>,
}

impl Stored {
    pub fn read(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (self.scratch.file()?, vec![0; range.len()]);
        for (offset, part) in self.locate(range) {
            file.read_exact_at(&mut bytes[part], offset)?;
        }
        Ok(bytes)
    }

    /// Splits `range` into parts, each with its offset in the file and its place within `range`.
    fn locate(&self, range: Range<usize>) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut next = 0;
        self.extents.iter().filter_map(move |extent| {
            let first = next;
            next += (extent.end - extent.start) as usize;
            let (start, end) = (first.max(range.start), next.min(range.end));
            let offset = extent.start + (start - first) as u64;
            (start < end).then(|| (offset, start - range.start..end - range.start))
        })
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.scratch.space().release(&self.extents);
        if self.scratch.has_too_much_spare() {
            self.scratch.tidy_soon();
        }
    }
}

impl Scratch {
    pub fn new(directory: &Path) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.to_owned(),
            file: OnceLock::new(),
            dirty: AtomicUsize::new(0),
            is_tidying: AtomicBool::new(false),
            space: Mutex::default(),
        })
    }

    pub fn store(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Stored> {
        let extents = self.space().claim(bytes.len()).into();
        let stored = Stored { extents, scratch: self.clone() };
        for (offset, part) in stored.locate(0..bytes.len()) {
            self.file()?.write_all_at(&bytes[part], offset)?;
        }
        self.dirty.fetch_add(bytes.len(), Ordering::Relaxed);
        Ok(stored)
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
        if self.is_dirty() {
            self.tidy_soon();
        }
    }

    fn tidy_soon(self: &Arc<Self>) {
        if self.is_tidying.swap(true, Ordering::SeqCst) {
            return;
        }
        let scratch = self.clone();
        let tidy = move || {
            let _ = scratch.write_back();
            scratch.give_back_spare();
            scratch.is_tidying.store(false, Ordering::SeqCst);
            // Whoever freed space a moment ago has left it to this thread.
            if scratch.has_too_much_spare() {
                scratch.tidy_soon();
            }
        };
        if std::thread::Builder::new().name("scratch".into()).spawn(tidy).is_err() {
            self.is_tidying.store(false, Ordering::SeqCst);
        }
    }

    fn has_too_much_spare(&self) -> bool {
        let space = self.space();
        space.spare_bytes() > SPARE_BYTES + space.used_bytes() / 8
    }

    /// An extent belongs to nobody while it is punched, so no value can be written to it meanwhile.
    fn give_back_spare(&self) {
        while self.has_too_much_spare() {
            let Some(extent) = self.space().take_spare() else { return };
            // A file system that cannot punch holes keeps the space, and it is used again.
            let _ = self.file().and_then(|file| punch(file, &extent));
            self.space().add_hole(extent);
        }
    }

    pub(super) fn file(&self) -> io::Result<&File> {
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

#[cfg(target_os = "linux")]
fn punch(file: &File, extent: &Extent) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, flags, extent.start, extent.end - extent.start)?)
}

#[cfg(not(target_os = "linux"))]
fn punch(_: &File, _: &Extent) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(len: usize) -> Vec<u8> {
        (0..len).map(|i| (i % 251) as u8).collect()
    }

    #[test]
    fn any_range_of_a_scattered_value_reads_back() {
        let directory = tempfile::tempdir().unwrap();
        let scratch = Scratch::new(directory.path());
        let mut others: Vec<_> =
            (0..20).map(|_| Some(scratch.store(&[7; 1100]).unwrap())).collect();
        others.iter_mut().step_by(2).for_each(|other| *other = None);
        let (bytes, mut random) = (pattern(20_000), fastrand::Rng::with_seed(1));
        let stored = scratch.store(&bytes).unwrap();
        assert_eq!(stored.extents.len(), 11);
        for _ in 0..100 {
            let start = random.usize(..bytes.len());
            let range = start..random.usize(start..=bytes.len());
            assert_eq!(stored.read(range.clone()).unwrap(), bytes[range]);
        }
        assert!(others.iter().flatten().all(|other| other.read(0..1100).unwrap() == [7; 1100]));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn freed_space_goes_back_to_the_file_system() {
        use std::os::unix::fs::MetadataExt;
        use std::time::{Duration, Instant};

        let directory = tempfile::tempdir().unwrap();
        let (scratch, bytes) = (Scratch::new(directory.path()), pattern(1_000_000));
        let mut stored: Vec<_> = (0..40).map(|_| scratch.store(&bytes).unwrap()).collect();
        let kept = [stored.remove(39), stored.remove(20)];
        drop(stored);
        let start = Instant::now();
        while scratch.file().unwrap().metadata().unwrap().blocks() * 512 > SPARE_BYTES + 3_000_000 {
            assert!(start.elapsed() < Duration::from_secs(60), "the file does not shrink");
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(kept.iter().all(|kept| kept.read(0..bytes.len()).unwrap() == bytes));
    }
}
