//! Whether a name still leads to the file that was opened under it.
//!
//! An open file goes on taking writes and syncs after it is deleted, replaced or unmounted. A member
//! would then vouch for entries that no restart can find.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::directory::at;
use crate::store::StoreError;

#[derive(Debug)]
pub struct Place {
    path: PathBuf,
    identity: Identity,
}

/// No other file can have an open file's identity.
#[derive(Debug, Default, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    #[cfg(unix)]
    fn of(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { device: file.dev(), inode: file.ino() }
    }

    /// Other systems do not tell files apart, so only one that is missing shows.
    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }
}

impl Place {
    pub fn of(path: PathBuf, file: io::Result<Metadata>) -> Result<Self, StoreError> {
        Ok(Self { identity: Identity::of(&file.map_err(at(&path))?), path })
    }

    pub fn check(&self) -> Result<(), StoreError> {
        match self.path.metadata() {
            Ok(found) if Identity::of(&found) == self.identity => Ok(()),
            Err(e) if !matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Err(at(&self.path)(e))
            }
            _ => Err(StoreError::Displaced(self.path.clone())),
        }
    }
}

pub fn is_same_device(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|file| Identity::of(&file).device);
    device(one) == device(other)
}
