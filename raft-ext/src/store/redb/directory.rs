//! The data directory: which files it holds, and the order in which they come to be.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::volume::{DATA, DATABASE, Device, JOURNAL, LOCK, SNAPSHOTS, Volume, WITNESS, at};
use super::witness::Witness;
use crate::store::{NewFile, StoreError};

/// A large file is synced as it grows. One sync at its end would hold up those of the log.
const SYNC_EVERY_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct Directory {
    volume: Arc<dyn Volume>,
    /// As it was named, links and all, since that is how a restart will look for it.
    root: PathBuf,
    /// Each path with the identity that it had on opening. Those of [`DATA`] come first.
    places: Vec<(PathBuf, (u64, u64))>,
}

impl Directory {
    /// Finds the files, having made them with `initialise` as the database if there are none.
    pub fn open(
        volume: Arc<dyn Volume>,
        root: PathBuf,
        initialise: impl FnOnce(Device) -> Result<(), StoreError>,
    ) -> Result<Self, StoreError> {
        let (database, mut own) = (root.join(DATABASE), Self { volume, root, places: Vec::new() });
        if own.volume.identity(&database).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            let create = |path: PathBuf| own.volume.open(&path, true).map_err(at(&path));
            create(own.root.join(JOURNAL))?;
            let witness = Witness::open(create(own.root.join(WITNESS))?)?;
            if !own.files()?.is_empty() || witness.count() > 0 {
                return Err(missing(&database));
            }
            // Made last and under another name, so a directory that has one was once complete.
            let new = database.with_extension("new");
            initialise(own.create_empty(&new).map_err(at(&new))?)?;
            own.volume.sync_names(&own.root).map_err(at(&own.root))?;
            own.volume.rename(&new, &database).map_err(at(&database))?;
        }
        // Noted before the files are opened, so that one replaced in between fails the next check.
        for path in DATA.into_iter().chain([LOCK, SNAPSHOTS]).map(|name| own.root.join(name)) {
            let identity = found(&path, own.volume.identity(&path))?;
            own.places.push((path, identity));
        }
        // An earlier run may have made a name, and then been killed or failed to sync it.
        for directory in [&own.root.join(SNAPSHOTS), &own.root] {
            own.volume.sync_names(directory).map_err(at(directory))?;
        }
        Ok(own)
    }

    fn create_empty(&self, path: &Path) -> io::Result<Device> {
        let file = self.volume.open(path, true)?;
        file.set_len(0)?;
        Ok(file)
    }

    /// Opens one of [`DATA`].
    pub fn data(&self, name: &str) -> Result<Device, StoreError> {
        let path = self.root.join(name);
        let file = found(&path, self.volume.open(&path, false))?;
        // A killed process may have left its last write in the page cache alone.
        file.sync_data().map_err(at(&path))?;
        if name == DATABASE && file.len().map_err(at(&path))? == 0 {
            return Err(StoreError::Corrupt(format!("{} is empty", path.display())));
        }
        Ok(file)
    }

    /// Fails unless the files that hold the batches are the ones that a restart would open. An open
    /// file goes on taking writes and syncs after it is deleted, replaced or unmounted.
    pub fn check_data(&self) -> Result<(), StoreError> {
        self.places[..DATA.len()].iter().try_for_each(|place| self.check_place(place))
    }

    /// The same, for all that the directory holds.
    pub fn check(&self) -> Result<(), StoreError> {
        self.places.iter().try_for_each(|place| self.check_place(place))
    }

    fn check_place(&self, (path, identity): &(PathBuf, (u64, u64))) -> Result<(), StoreError> {
        match self.volume.identity(path) {
            Ok(found) if found == *identity => Ok(()),
            Err(e) if !matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Err(at(path)(e))
            }
            _ => Err(StoreError::Displaced(path.clone())),
        }
    }

    pub fn displaced(&self, name: &str) -> StoreError {
        StoreError::Displaced(self.root.join(name))
    }

    /// In a directory that has taken this one's place, the name would be that of another file.
    fn path(&self, id: u64) -> Result<PathBuf, StoreError> {
        self.check().map(|()| self.root.join(SNAPSHOTS).join(format!("{id}.snap")))
    }

    pub fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        let (path, directory) = (self.path(id)?, self.root.join(SNAPSHOTS));
        let (file, volume) = (self.create_empty(&path).map_err(at(&path))?, self.volume.clone());
        Ok(Box::new(GrowingFile { file, volume, directory, len: 0, synced: 0 }))
    }

    pub fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        let path = self.path(id)?;
        found(&path, self.volume.read(&path))
    }

    pub fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        let path = self.path(id)?;
        match self.volume.remove(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }

    pub fn files(&self) -> Result<Vec<u64>, StoreError> {
        let directory = self.root.join(SNAPSHOTS);
        let id = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".snap")?.parse().ok();
        Ok(self.volume.list(&directory).map_err(at(&directory))?.iter().filter_map(id).collect())
    }
}

struct GrowingFile {
    file: Device,
    volume: Arc<dyn Volume>,
    directory: PathBuf,
    len: u64,
    synced: u64,
}

impl io::Write for GrowingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.len - self.synced >= SYNC_EVERY_BYTES {
            self.file.sync_data()?;
            self.synced = self.len;
        }
        self.file.write(self.len, bytes)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for GrowingFile {
    fn finish(self: Box<Self>) -> Result<(), StoreError> {
        self.file.sync_data().map_err(at(&self.directory))?;
        self.volume.sync_names(&self.directory).map_err(at(&self.directory))
    }
}

fn found<T>(path: &Path, opened: io::Result<T>) -> Result<T, StoreError> {
    opened.map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing(path),
        _ => at(path)(error),
    })
}

fn missing(path: &Path) -> StoreError {
    StoreError::Corrupt(format!("{} is missing", path.display()))
}
