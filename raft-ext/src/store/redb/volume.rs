//! All that the store asks of a file system, and the operating system's answers.

use std::fmt::Debug;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use redb::StorageBackend;
use redb::backends::FileBackend;

use crate::store::StoreError;

pub const DATABASE: &str = "raft.redb";
pub const JOURNAL: &str = "journal";
pub const WITNESS: &str = "batches";
/// The files that a batch is durable in.
pub const DATA: [&str; 3] = [DATABASE, JOURNAL, WITNESS];
pub const LOCK: &str = "LOCK";
pub const SNAPSHOTS: &str = "snapshots";

/// An open file.
pub type Device = Box<dyn StorageBackend>;

/// A file system that holds a locked data directory. The simulator has one of its own.
pub trait Volume: Debug + Send + Sync {
    /// Opens a file to read and write it. With `create`, one that is missing is made.
    fn open(&self, path: &Path, create: bool) -> io::Result<Device>;
    /// Opens a file to read it from its start.
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;
    /// The device and the inode at `path`. No other file can have those of an open one.
    fn identity(&self, path: &Path) -> io::Result<(u64, u64)>;
    /// The paths in a directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>>;
    /// Gives a file another name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Takes a file's name away.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a directory durable.
    fn sync_names(&self, directory: &Path) -> io::Result<()>;
}

#[derive(Debug)]
pub struct Local {
    _lock: File,
}

impl Local {
    /// Makes the directory if need be, durably and for its owner alone, and locks it.
    pub fn lock(root: &Path) -> Result<Self, StoreError> {
        let (mut builder, snapshots) = (DirBuilder::new(), root.join(SNAPSHOTS));
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&snapshots).map_err(|error| match error.kind() {
            // A link on the way leads nowhere.
            ErrorKind::AlreadyExists => StoreError::Displaced(root.to_owned()),
            _ => at(&snapshots)(error),
        })?;
        let lock = open_private(&root.join(LOCK), true).map_err(at(&root.join(LOCK)))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(root.to_owned()),
            TryLockError::Error(error) => at(root)(error),
        })?;
        #[cfg(unix)]
        make_private(root);
        let (volume, root) = (Self { _lock: lock }, root.canonicalize().map_err(at(root))?);
        let device = |path: &Path| volume.identity(path).ok().map(|(device, _)| device);
        for parent in root.ancestors().skip(1).take_while(|up| device(up) == device(&root)) {
            match volume.sync_names(parent) {
                // A parent that cannot be read is someone else's, who made the directory beforehand.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                synced => synced.map_err(at(parent))?,
            }
        }
        Ok(volume)
    }
}

impl Volume for Local {
    fn open(&self, path: &Path, create: bool) -> io::Result<Device> {
        Ok(Box::new(FileBackend::new(open_private(path, create)?)))
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(path)?))
    }

    /// Other systems than Unix do not tell files apart, so only one that is missing shows.
    fn identity(&self, path: &Path) -> io::Result<(u64, u64)> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            // Once anyone has asked for a file's times, Linux renews them at the next write, and the
            // sync after that has the inode to write too. Some sandboxes do not allow this call.
            if let Ok(file) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
                return Ok((makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino));
            }
        }
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        #[cfg(unix)]
        return path.metadata().map(|file| (file.dev(), file.ino()));
        #[cfg(not(unix))]
        path.metadata().map(|_| (0, 0))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(directory)?.map(|file| Ok(file?.path())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    /// Only Unix offers, or needs, this.
    fn sync_names(&self, directory: &Path) -> io::Result<()> {
        if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
    }
}

fn open_private(path: &Path, create: bool) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(create).truncate(false).open(path)
}

/// Closes a directory that was made beforehand to other users, unless it holds something of theirs.
/// It may well fail on a mounted volume, which is no reason to stop: every file is private anyway.
#[cfg(unix)]
fn make_private(root: &Path) {
    use std::os::unix::fs::PermissionsExt;

    let own = || DATA.into_iter().chain([LOCK, SNAPSHOTS, "lost+found"]);
    let is_own = |file: io::Result<fs::DirEntry>| {
        file.is_ok_and(|file| own().any(|name| file.file_name() == name))
    };
    if let Ok(mode) = root.metadata().map(|metadata| metadata.permissions().mode())
        && mode & 0o077 != 0
        && mode & 0o1000 == 0
        && fs::read_dir(root).is_ok_and(|mut files| files.all(is_own))
    {
        let _ = fs::set_permissions(root, fs::Permissions::from_mode(mode & !0o077));
    }
}

/// Adds the path to an error.
pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> StoreError {
    move |error| {
        let error = error.into();
        StoreError::Io(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }
}
