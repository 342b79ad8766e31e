//! A claim in a file.
//!
//! A swap holds a lock on a second file, and renames a synced copy over the claim. So a reader sees
//! one value or the other, and a writer that dies leaves the old one and no lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{ClaimStore, from_line, to_line};
use crate::admin::failure::{Failure, Result};
use crate::admin::files::{NewFile, decode_text};
use crate::{Claim, ClusterId};

const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct FileClaim(pub PathBuf);

/// The claim of a new cluster.
pub(crate) fn new_file(path: PathBuf, cluster: ClusterId) -> NewFile {
    NewFile::public(path, to_line(&Claim::new(cluster).encode()))
}

impl ClaimStore for FileClaim {
    fn read(&self) -> Result<Option<Bytes>> {
        read(&self.0)
    }

    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        // Signers who come by different links must share the lock, and replace the same file.
        let path = match self.0.canonicalize() {
            Ok(path) => path,
            Err(error) if error.kind() == ErrorKind::NotFound && !self.0.is_symlink() => {
                self.0.clone()
            }
            Err(error) => return Err(Failure::file(&self.0, error)),
        };
        let lock_path = path.with_added_extension("lock");
        let _lock = lock(&lock_path).map_err(|error| Failure::file(&lock_path, error))?;
        if read(&path)?.as_deref() != expected {
            return Ok(false);
        }
        NewFile::public(path, to_line(new)).write().map(|()| true)
    }
}

fn read(path: &Path) -> Result<Option<Bytes>> {
    match fs::read(path) {
        Ok(bytes) => {
            let claim = from_line(decode_text(path, &bytes)?.as_bytes());
            claim.map(Some).map_err(|problem| Failure::file(path, problem))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Failure::file(path, error)),
    }
}

/// The file is opened for writing, since NFS gives an exclusive lock on no other.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                let problem = format!("another process has held this lock for {LOCK_PATIENCE:?}");
                return Err(io::Error::other(problem));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread opens the lock for itself, as a process would.
    #[test]
    fn writers_that_race_lose_no_update_whichever_path_they_come_by() {
        let directory = tempfile::tempdir().unwrap();
        let [real, other] = ["claim", "link"].map(|name| directory.path().join(name));
        assert!(FileClaim(real.clone()).swap(None, &[0]).unwrap());
        assert!(!FileClaim(real.clone()).swap(None, &[9]).unwrap());
        #[cfg(unix)]
        std::os::unix::fs::symlink(&real, &other).unwrap();
        #[cfg(not(unix))]
        let other = real.clone();
        let add_one = |store: &FileClaim| {
            let found = store.read().unwrap().unwrap();
            store.swap(Some(&found), &[found[0] + 1]).unwrap()
        };
        std::thread::scope(|scope| {
            for store in [&real, &real, &other, &other].map(|path| FileClaim(path.clone())) {
                scope.spawn(move || (0..10).for_each(|_| while !add_one(&store) {}));
            }
        });
        assert_eq!(read(&real).unwrap().unwrap()[..], [40]);
    }
}
