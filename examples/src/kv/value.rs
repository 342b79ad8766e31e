//! Where values are: in memory until the file has them, and then in the file.

use std::cmp::Ordering;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::file::{PIECE_BYTES, Stored};
use super::tree::{Item, Tree};
use super::version::Version;

#[derive(Clone)]
struct Fresh(u64, Bytes);

impl Item for Fresh {
    fn order(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

/// The value of every version in one state.
#[derive(Clone, Default)]
pub(super) struct Values {
    stored: Option<Arc<Stored>>,
    /// Those after the last that is stored, by id.
    fresh: Tree<Fresh>,
}

impl Values {
    pub fn add(&mut self, id: u64, value: Bytes) {
        if !value.is_empty() {
            self.fresh.insert(Fresh(id, value));
        }
    }

    /// Lets go of what the file now has.
    pub fn follow(&mut self, stored: Arc<Stored>) {
        let rest = self.fresh.after(|fresh: &Fresh| fresh.0 <= stored.last_id);
        self.fresh = Tree::from_sorted(rest.cloned().collect());
        self.stored = Some(stored);
    }

    fn place(&self, version: &Version) -> Result<Bytes, &Arc<Stored>> {
        match &self.stored {
            _ if version.len == 0 => Ok(Bytes::new()),
            Some(stored) if version.id <= stored.last_id => Err(stored),
            _ => {
                let fresh = self.fresh.get(|fresh| fresh.0.cmp(&version.id));
                Ok(fresh.expect("a value is kept until it is stored").1.clone())
            }
        }
    }

    pub fn load(&self, version: &Version) -> io::Result<Bytes> {
        self.place(version).or_else(|stored| stored.read(version.id, 0..version.len as usize))
    }

    pub fn get(&self, version: &Version) -> Value {
        let (id, len) = (version.id, version.len as usize);
        Value(match self.place(version) {
            Ok(bytes) => Place::Memory(bytes),
            Err(stored) => Place::File { stored: stored.clone(), id, len },
        })
    }
}

/// A handle on one value.
#[derive(Clone)]
pub struct Value(Place);

#[derive(Clone)]
enum Place {
    Memory(Bytes),
    File { stored: Arc<Stored>, id: u64, len: usize },
}

impl Value {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        match &self.0 {
            Place::Memory(bytes) => bytes.len(),
            Place::File { len, .. } => *len,
        }
    }

    /// Whether [`load`](Self::load) may block.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.0, Place::File { .. })
    }

    /// Its bytes, or an error if the disk gave back others.
    pub fn load(&self) -> io::Result<Bytes> {
        match &self.0 {
            Place::Memory(bytes) => Ok(bytes.clone()),
            Place::File { stored, id, len } => stored.read(*id, 0..*len),
        }
    }

    /// Its bytes from `offset` on. If it is on disk, only to the end of the piece that they start in.
    pub(crate) fn load_from(&self, offset: usize) -> io::Result<Bytes> {
        let Place::File { stored, id, len } = &self.0 else {
            return Ok(self.load()?.slice(offset..));
        };
        let start = offset - offset % PIECE_BYTES;
        Ok(stored.read(*id, start..(start + PIECE_BYTES).min(*len))?.slice(offset - start..))
    }
}
