//! Writing files atomically.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::admin::failure::{Failure, Result};

/// A file that has been composed but not yet written.
pub struct NewFile {
    path: PathBuf,
    contents: String,
    is_secret: bool,
}

impl NewFile {
    /// A file that anyone may read.
    pub fn public(path: PathBuf, contents: String) -> Self {
        Self { path, contents, is_secret: false }
    }

    /// A file that only its owner may read, from its first byte on.
    pub fn secret(path: PathBuf, contents: String) -> Self {
        Self { path, contents, is_secret: true }
    }

    /// Where it goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates or replaces the file, atomically and durably.
    pub fn write(&self) -> Result<()> {
        self.try_write().map_err(|error| Failure::file(&self.path, error))
    }

    /// Writes all of `files`, or none if one of them exists or cannot be written.
    pub fn create_all(files: &[Self]) -> Result<()> {
        if let Some(file) = files.iter().find(|file| file.path.exists()) {
            let problem = "already exists and was left alone; move it away or choose another place";
            return Err(Failure::file(&file.path, problem));
        }
        files.iter().try_for_each(Self::write).inspect_err(|_| Self::remove_all(files))
    }

    /// Undoes [`create_all`](Self::create_all).
    pub(crate) fn remove_all(files: &[Self]) {
        for file in files {
            let _ = std::fs::remove_file(&file.path);
        }
    }

    fn try_write(&self) -> io::Result<()> {
        let parent = self.path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = parent.unwrap_or(Path::new("."));
        if self.path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("not a regular file"));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let mode = if self.is_secret { 0o600 } else { 0o644 };
            builder.permissions(std::fs::Permissions::from_mode(mode));
        }
        let mut file = builder.tempfile_in(directory)?;
        file.write_all(self.contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        #[cfg(unix)]
        std::fs::File::open(directory)?.sync_all()?;
        Ok(())
    }
}

impl fmt::Debug for NewFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewFile").field("path", &self.path).finish_non_exhaustive()
    }
}
