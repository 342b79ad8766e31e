//! Small files that are composed first, and written later.

use std::fs::Metadata;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Draft;
use crate::failure::{Failure, Result};

/// A file that has been composed but not yet written.
#[derive(derive_more::Debug)]
#[debug("NewFile({path:?})")]
pub struct NewFile {
    path: PathBuf,
    contents: Box<dyn Fn(&Metadata) -> String + Send + Sync>,
    is_secret: bool,
}

impl NewFile {
    /// A file that anyone may read, unless it replaces one with another mode.
    pub fn public(path: PathBuf, contents: String) -> Self {
        Self::knowing_itself(path, move |_| contents.clone())
    }

    /// A file that is [secret](Draft::secret) from its first byte on.
    pub fn secret(path: PathBuf, contents: String) -> Self {
        Self { is_secret: true, ..Self::public(path, contents) }
    }

    /// A public file whose contents say which file it is.
    pub(crate) fn knowing_itself(
        path: PathBuf,
        contents: impl Fn(&Metadata) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { path, contents: Box::new(contents), is_secret: false }
    }

    /// Where it goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates or replaces the file, atomically and durably. If the path is a link, the file
    /// behind it is the one that changes.
    pub fn write(&self) -> Result<()> {
        let mut draft = Draft::begin(&self.path, self.is_secret)?;
        let file = draft.file();
        let written =
            file.metadata().and_then(|own| file.write_all((self.contents)(&own).as_bytes()));
        written.map_err(|error| Failure::file(&self.path, error))?;
        draft.finish()
    }

    /// Writes all of `files`, or none if one of them exists or cannot be written.
    pub fn create_all(files: &[Self]) -> Result<()> {
        if let Some(file) = files.iter().find(|file| file.path.symlink_metadata().is_ok()) {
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
