//! The data directory: its lock, its permissions and its plain files.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use redb::backends::FileBackend;

use super::place::{Place, is_same_device};
use super::witness::Witness;
use crate::store::{NewFile, StoreError};

const DATABASE: &str = "raft.redb";
const JOURNAL: &str = "journal";
pub const WITNESS: &str = "batches";
const LOCK: &str = "LOCK";
const SNAPSHOTS: &str = "snapshots";
/// A large file is synced as it grows. One sync at its end would hold up those of the log.
const SYNC_EVERY_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub struct Directory {
    /// As it was named, links and all, since that is how a restart will look for it.
    root: PathBuf,
    snapshots: PathBuf,
    /// The files that a batch is durable in.
    data: Vec<Place>,
    others: [Place; 2],
    _lock: File,
}

impl Directory {
    pub fn lock(root: &Path) -> Result<Self, StoreError> {
        let root = std::path::absolute(root).map_err(at(root))?;
        let snapshots = root.join(SNAPSHOTS);
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&snapshots).map_err(|error| match error.kind() {
            // A link on the way leads nowhere.
            ErrorKind::AlreadyExists => StoreError::Displaced(root.clone()),
            _ => at(&snapshots)(error),
        })?;
        let lock = open_private(&root.join(LOCK), false)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(root.clone()),
            TryLockError::Error(error) => at(&root)(error),
        })?;
        #[cfg(unix)]
        make_private(&root);
        let others = [
            Place::of(root.join(LOCK), lock.metadata())?,
            Place::of(snapshots.clone(), snapshots.metadata())?,
        ];
        Ok(Self { root, snapshots, data: Vec::new(), others, _lock: lock })
    }

    /// Makes every name durable that leads to a file. An earlier run may have made one, and then
    /// been killed or failed to sync it.
    pub fn sync_names(&self) -> Result<(), StoreError> {
        let root = self.root.canonicalize().map_err(at(&self.root))?;
        sync_directory(&self.snapshots)?;
        sync_directory(&root)?;
        let mut parents = root.ancestors().skip(1).take_while(|up| is_same_device(up, &root));
        parents.try_for_each(sync_parent)
    }

    /// Fails unless the files that hold the batches are the ones that a restart would open.
    pub fn check_data(&self) -> Result<(), StoreError> {
        self.data.iter().try_for_each(Place::check)
    }

    /// The same, for all that the directory holds.
    pub fn check(&self) -> Result<(), StoreError> {
        self.data.iter().chain(&self.others).try_for_each(Place::check)
    }

    pub fn displaced(&self, name: &str) -> StoreError {
        StoreError::Displaced(self.root.join(name))
    }

    /// Opens the database's file, having made it if the directory is new.
    pub fn database(
        &mut self,
        initialise: impl FnOnce(File) -> Result<(), StoreError>,
    ) -> Result<File, StoreError> {
        let path = self.root.join(DATABASE);
        if !path.try_exists().map_err(at(&path))? {
            open_private(&self.root.join(JOURNAL), false)?;
            let witness = open_private(&self.root.join(WITNESS), false)?;
            let witness = Witness::open(FileBackend::new(witness))?;
            if !self.files()?.is_empty() || witness.count() > 0 {
                return Err(missing(&path));
            }
            // Made last and under another name, so a directory that has one was once complete.
            let new = path.with_extension("new");
            initialise(open_private(&new, true)?)?;
            sync_directory(&self.root)?;
            fs::rename(&new, &path).map_err(at(&path))?;
        }
        let file = self.existing(DATABASE)?;
        if file.metadata().map_err(at(&path))?.len() == 0 {
            return Err(StoreError::Corrupt(format!("{} is empty", path.display())));
        }
        Ok(file)
    }

    pub fn journal(&mut self) -> Result<File, StoreError> {
        self.existing(JOURNAL)
    }

    pub fn witness(&mut self) -> Result<File, StoreError> {
        self.existing(WITNESS)
    }

    fn existing(&mut self, name: &str) -> Result<File, StoreError> {
        let path = self.root.join(name);
        let file = found(&path, File::options().read(true).write(true).open(&path))?;
        // A killed process may have left its last write in the page cache alone.
        file.sync_data().map_err(at(&path))?;
        self.data.push(Place::of(path, file.metadata())?);
        Ok(file)
    }

    fn path(&self, id: u64) -> PathBuf {
        self.snapshots.join(format!("{id}.snap"))
    }

    pub fn create_file(&self, id: u64) -> Result<Box<dyn NewFile>, StoreError> {
        self.check()?;
        Ok(Box::new(GrowingFile {
            file: open_private(&self.path(id), true)?,
            directory: self.snapshots.clone(),
            unsynced: 0,
        }))
    }

    pub fn open_file(&self, id: u64) -> Result<Box<dyn Read + Send>, StoreError> {
        self.check()?;
        let path = self.path(id);
        Ok(Box::new(found(&path, File::open(&path))?))
    }

    pub fn remove_file(&self, id: u64) -> Result<(), StoreError> {
        // In a directory that has taken this one's place, the name is that of another file.
        self.check()?;
        let path = self.path(id);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(&path)(error)),
            _ => Ok(()),
        }
    }

    pub fn files(&self) -> Result<Vec<u64>, StoreError> {
        let mut ids = Vec::new();
        for file in fs::read_dir(&self.snapshots).map_err(at(&self.snapshots))? {
            let name = file.map_err(at(&self.snapshots))?.file_name();
            let id = name.to_str().and_then(|name| name.strip_suffix(".snap"));
            ids.extend(id.and_then(|id| id.parse::<u64>().ok()));
        }
        Ok(ids)
    }
}

struct GrowingFile {
    file: File,
    directory: PathBuf,
    unsynced: usize,
}

impl io::Write for GrowingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY_BYTES {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        let written = self.file.write(bytes)?;
        self.unsynced += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for GrowingFile {
    fn finish(self: Box<Self>) -> Result<(), StoreError> {
        self.file.sync_all().map_err(at(&self.directory))?;
        sync_directory(&self.directory)
    }
}

fn open_private(path: &Path, truncate: bool) -> Result<File, StoreError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(truncate);
    options.open(path).map_err(at(path))
}

/// Makes the names in a directory durable. Only Unix offers, or needs, this.
fn sync_directory(path: &Path) -> Result<(), StoreError> {
    if cfg!(unix) {
        let synced = File::open(path).and_then(|directory| directory.sync_all());
        synced.map_err(at(path))?;
    }
    Ok(())
}

/// A parent that may be entered but not read cannot be synced. Such a parent is someone else's, who
/// made the directory in it beforehand.
fn sync_parent(path: &Path) -> Result<(), StoreError> {
    match sync_directory(path) {
        Err(StoreError::Io(error)) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
    }
}

/// Closes a directory that was made beforehand to other users, unless it holds something of theirs.
/// It may well fail on a mounted volume, which is no reason to stop: every file is private anyway.
#[cfg(unix)]
fn make_private(root: &Path) {
    use std::os::unix::fs::PermissionsExt;

    let own = [DATABASE, JOURNAL, WITNESS, LOCK, SNAPSHOTS, "lost+found"];
    let is_own = |file: io::Result<fs::DirEntry>| {
        file.is_ok_and(|file| own.iter().any(|name| file.file_name() == *name))
    };
    if let Ok(mode) = root.metadata().map(|metadata| metadata.permissions().mode())
        && mode & 0o077 != 0
        && mode & 0o1000 == 0
        && fs::read_dir(root).is_ok_and(|mut files| files.all(is_own))
    {
        let _ = fs::set_permissions(root, fs::Permissions::from_mode(mode & !0o077));
    }
}

fn found(path: &Path, opened: io::Result<File>) -> Result<File, StoreError> {
    opened.map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing(path),
        _ => at(path)(error),
    })
}

fn missing(path: &Path) -> StoreError {
    StoreError::Corrupt(format!("{} is missing", path.display()))
}

/// Adds the path to an error.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| {
        let message = format!("{}: {error}", path.display());
        StoreError::Io(io::Error::new(error.kind(), message))
    }
}
