//! Writing files atomically.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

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
        let mut draft = Draft::begin(&self.path, self.is_secret)?;
        let written = draft.file().write_all(self.contents.as_bytes());
        written.map_err(|error| Failure::file(&self.path, error))?;
        draft.finish()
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
}

/// A file too large to compose in memory. It is written under a temporary name, and is removed
/// unless it is [finished](Self::finish).
#[derive(Debug)]
pub struct Draft {
    path: PathBuf,
    file: NamedTempFile,
}

impl Draft {
    /// Begins a file for `path` that only its owner may read, from its first byte on.
    pub fn secret(path: &Path) -> Result<Self> {
        Self::begin(path, true)
    }

    fn begin(path: &Path, is_secret: bool) -> Result<Self> {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Failure::file(path, "not a regular file"));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let mode = if is_secret { 0o600 } else { 0o644 };
            builder.permissions(std::fs::Permissions::from_mode(mode));
        }
        let file = builder.tempfile_in(parent(path)).map_err(|error| Failure::file(path, error))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Where to write its contents.
    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    /// Gives it its name, atomically and durably. That replaces any file of that name.
    pub fn finish(self) -> Result<()> {
        let Self { path, file } = self;
        let persist = || -> io::Result<()> {
            file.as_file().sync_all()?;
            file.persist(&path)?;
            #[cfg(unix)]
            File::open(parent(&path))?.sync_all()?;
            Ok(())
        };
        persist().map_err(|error| Failure::file(&path, error))
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl fmt::Debug for NewFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewFile").field("path", &self.path).finish_non_exhaustive()
    }
}
