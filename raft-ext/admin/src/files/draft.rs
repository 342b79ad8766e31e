//! The one way in which the tools write a file: whole or not at all, and durably.
//!
//! A file that is replaced keeps its mode and, where the writer may give them, its owner and group.
//! A new one that root writes goes to the owner of its directory, unless it is a secret.
//! A link to a file stays a link. On Linux a draft has no name until it is whole, so a writer that is
//! killed leaves nothing behind. Where it must have one, as on NFS, a later writer removes it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::{Builder, TempPath};

use crate::failure::{Failure, Result};

const PREFIX: &str = ".raft-ext-draft-";
/// A draft that nobody has written to for this long has lost its writer.
const ABANDONED: Duration = Duration::from_secs(6 * 3600);
const MAX_LINKS: usize = 40;

/// A file too large to compose in memory. It vanishes unless it is [finished](Self::finish).
#[derive(Debug)]
pub struct Draft {
    path: PathBuf,
    file: File,
    name: Option<TempPath>,
}

impl Draft {
    /// Begins a file for `path` that only its owner may read, from its first byte on. If it
    /// replaces one that a group could read and others could not, that group can read it too.
    pub fn secret(path: &Path) -> Result<Self> {
        Self::begin(path, true)
    }

    pub(crate) fn begin(path: &Path, is_secret: bool) -> Result<Self> {
        let begin = || {
            let target = behind_links(path)?;
            match target.metadata() {
                Ok(old) if old.is_file() => Self::like(target, &old, is_secret),
                Ok(_) => Err(io::Error::other("not a regular file")),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let draft = Self::open(target, if is_secret { 0o600 } else { 0o644 })?;
                    #[cfg(unix)]
                    if !is_secret && rustix::process::geteuid().is_root() {
                        give_away(&draft.file, &parent(&draft.path).metadata()?);
                    }
                    Ok(draft)
                }
                Err(error) => Err(error),
            }
        };
        begin().map_err(|error| Failure::file(path, error))
    }

    /// Begins a file for `path` with the mode, owner and group of `model`.
    pub(crate) fn like(path: PathBuf, model: &Metadata, is_secret: bool) -> io::Result<Self> {
        let draft = Self::open(path, 0o600)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, PermissionsExt};
            let is_same_group = give_away(&draft.file, model);
            let is_exposed = is_secret && (model.mode() & 0o007 != 0 || !is_same_group);
            let mode = if is_exposed { 0o600 } else { model.mode() & 0o777 };
            draft.file.set_permissions(fs::Permissions::from_mode(mode))?;
        }
        Ok(draft)
    }

    fn open(path: PathBuf, mode: u32) -> io::Result<Self> {
        let directory = parent(&path);
        remove_abandoned(directory);
        if let Some(file) = nameless::open(directory, mode) {
            return Ok(Self { path, file, name: None });
        }
        let mut builder = Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
        let (file, name) = builder.prefix(PREFIX).tempfile_in(directory)?.into_parts();
        Ok(Self { path, file, name: Some(name) })
    }

    /// Where to write its contents.
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Gives it its name, atomically and durably. That replaces any file of that name.
    pub fn finish(mut self) -> Result<()> {
        let mut replace = || {
            self.file.sync_all()?;
            self.name.take().map_or_else(|| self.link_aside(), Ok)?.persist(&self.path)?;
            sync_directory(parent(&self.path))
        };
        replace().map_err(|error| Failure::file(&self.path, error))
    }

    /// Gives it its name unless that is taken, and says whether it did. Of all who try one name, on
    /// any host, one succeeds.
    pub(crate) fn finish_if_new(self) -> io::Result<bool> {
        self.file.sync_all()?;
        match self.link(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            linked => linked.and_then(|()| sync_directory(parent(&self.path))).map(|()| true),
        }
    }

    /// Does all that [`finish_if_new`](Self::finish_if_new) needs, and leaves nothing.
    pub(crate) fn rehearse(self) -> io::Result<()> {
        self.link_aside()?.close()?;
        sync_directory(parent(&self.path))
    }

    fn link_aside(&self) -> io::Result<TempPath> {
        let linked = Builder::new().prefix(PREFIX).make_in(parent(&self.path), |to| self.link(to));
        Ok(linked?.into_temp_path())
    }

    fn link(&self, to: &Path) -> io::Result<()> {
        match &self.name {
            Some(name) => fs::hard_link(name, to),
            None => nameless::link(&self.file, to),
        }
    }
}

/// The file that `path` leads to, whether it exists or not.
pub(crate) fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = parent(&path).join(path.read_link()?);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Gives `file` the owner and the group of `model`, and says whether it now has that group. Only
/// root may give a file to another user, but anyone may give it to a group of theirs.
#[cfg(unix)]
pub(crate) fn give_away(file: &File, model: &Metadata) -> bool {
    use std::os::unix::fs::{MetadataExt, fchown};
    [Some(model.uid()), None].into_iter().any(|user| fchown(file, user, Some(model.gid())).is_ok())
}

pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Should such a writer live after all, it fails, and replaces nothing.
fn remove_abandoned(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age() > Some(ABANDONED) {
            _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    pub fn open(directory: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).ok()?;
        Some(File::from(file)).filter(|file| handle(file).exists())
    }

    pub fn link(file: &File, to: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, to, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn open(_: &Path, _: u32) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
