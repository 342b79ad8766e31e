//! The calls that one process makes on a [`Drive`](super::Drive).

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use raft_ext::store::Volume;
use redb::{BackendError, StorageBackend};

use super::file::File;
use super::{State, lock};
use crate::Incident;

/// What is there from the start, and never changes.
const FIXTURES: [&str; 2] = ["/data/LOCK", "/data/snapshots"];

#[derive(Clone)]
pub(super) struct Access {
    pub state: Arc<Mutex<State>>,
    pub process: u64,
}

#[derive(Debug)]
struct OpenFile {
    access: Access,
    inode: usize,
}

impl std::fmt::Debug for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "process {} on a simulated disk", self.process)
    }
}

impl Access {
    /// A process that has ended still unwinds in the simulator. None of that reaches the disk.
    fn look(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        if state.process != self.process || state.has_halted {
            return Err(io::Error::other("the process has ended"));
        }
        Ok(state)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.look()?;
        let left = state.calls_left;
        state.calls_left = left.and_then(|left| left.checked_sub(1));
        if left == Some(0) {
            state.has_halted = true;
            state.fail(Incident::Halted, io::ErrorKind::Other)?;
        }
        Ok(state)
    }
}

impl Volume for Access {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn StorageBackend>> {
        if create && self.identity(path).is_err() {
            let mut state = self.change()?;
            state.files.push(File::default());
            let inode = state.files.len() - 1;
            state.rename(vec![(path.to_owned(), Some(inode))]);
        }
        let inode = self.look()?.inode(path)?;
        Ok(Box::new(OpenFile { access: self.clone(), inode }))
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        let state = self.look()?;
        let file = &state.files[state.inode(path)?];
        let mut bytes = vec![0; file.len()];
        file.read(0, &mut bytes);
        Ok(Box::new(Cursor::new(bytes)))
    }

    fn identity(&self, path: &Path) -> io::Result<(u64, u64)> {
        if FIXTURES.iter().any(|fixture| path.as_os_str() == *fixture) {
            return Ok((0, u64::MAX));
        }
        Ok((0, self.look()?.inode(path)? as u64))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let state = self.look()?;
        Ok(state.names.keys().filter(|path| path.parent() == Some(directory)).cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.inode(from)?;
        state.rename(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.inode(path)?;
        state.rename(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn sync_names(&self, directory: &Path) -> io::Result<()> {
        self.change().map(|mut state| state.sync_names(directory))
    }
}

impl StorageBackend for OpenFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.access.look()?.files[self.inode].len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let file = &self.access.look()?.files[self.inode];
        if offset as usize + out.len() > file.len() && !out.is_empty() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        file.read(offset as usize, out);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.access.change()?.files[self.inode].set_len(len as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.access.change()?.sync(self.inode)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.access.change()?.write(self.inode, offset as usize, data)?)
    }
}
