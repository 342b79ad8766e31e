//! A directory in which each file is written whole and durably, but only one at a time.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use raft_ext::raft::eraftpb::{Entry, Message};

use crate::Result;

#[derive(Clone)]
pub struct Files {
    pub path: PathBuf,
    /// The drill clears this, to stop a member between any two writes.
    has_power: Arc<AtomicBool>,
}

impl Files {
    pub fn open(path: PathBuf, has_power: Arc<AtomicBool>) -> Result<Self> {
        fs::create_dir_all(&path)?;
        File::open(path.join(".."))?.sync_all()?;
        let files = Self { path, has_power };
        // The last run may have stopped between a rename and its sync.
        files.sync()?;
        Ok(files)
    }

    pub fn inside(&self, name: &str) -> Result<Self> {
        Self::open(self.path.join(name), self.has_power.clone())
    }

    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result {
        let mut draft = File::create(self.path.join("draft"))?;
        draft.write_all(bytes)?;
        draft.sync_all()?;
        fs::rename(self.path.join("draft"), self.path.join(name))?;
        self.sync()
    }

    pub fn remove(&self, name: &str) -> Result {
        fs::remove_file(self.path.join(name))?;
        self.sync()
    }

    /// Removes a directory inside, all at once.
    pub fn discard(&self, name: &str) -> Result {
        let bin = self.inside("bin")?.path;
        fs::remove_dir_all(&bin)?;
        fs::rename(self.inside(name)?.path, &bin)?;
        self.sync()?;
        Ok(fs::remove_dir_all(bin)?)
    }

    /// The names that are numbers, in order.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for file in fs::read_dir(&self.path)? {
            numbers.extend(file?.file_name().to_string_lossy().parse::<u64>());
        }
        numbers.sort();
        Ok(numbers)
    }

    fn sync(&self) -> Result {
        File::open(&self.path)?.sync_all()?;
        if self.has_power.load(Relaxed) { Ok(()) } else { Err("the power is off".into()) }
    }
}

// raft-rs's types have these two methods under both codecs.
pub fn encode(message: &impl protobuf::Message) -> Result<Vec<u8>> {
    Ok(message.write_to_bytes()?)
}

pub fn decode<M: protobuf::Message + Default>(bytes: &[u8]) -> Result<M> {
    let mut message = M::default();
    message.merge_from_bytes(bytes)?;
    Ok(message)
}

pub fn pack(entries: Vec<Entry>) -> Result<Vec<u8>> {
    encode(&Message { entries: entries.into_iter().collect(), ..Default::default() })
}

pub fn unpack(bytes: &[u8]) -> Result<Vec<Entry>> {
    Ok(decode::<Message>(bytes)?.entries.into_iter().collect())
}
