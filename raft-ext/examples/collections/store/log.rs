//! The log: a file for each entry, and one that says where it starts. It is short, so it is all in
//! memory too.

use raft_ext::Checkpoint;
use raft_ext::raft::eraftpb::Entry;

use super::files::{Files, decode, encode};
use crate::Result;

pub struct Log {
    files: Files,
    /// The index and term before the first entry.
    pub start: (u64, u64),
    pub entries: Vec<Entry>,
    /// It stands for what has been dropped. The old release has none.
    pub checkpoint: Option<Checkpoint>,
}

impl Log {
    pub fn open(files: Files) -> Result<Self> {
        let start: Entry = decode(&files.get("start")?.unwrap_or_default())?;
        let checkpoint = (!start.data.is_empty()).then(|| start.data.to_vec().into());
        let checkpoint = checkpoint.map(Checkpoint::decode).transpose()?;
        let mut entries = Vec::new();
        for index in files.numbers()?.into_iter().filter(|index| *index > start.index) {
            entries.push(decode(&files.get(&index.to_string())?.ok_or("an entry is gone")?)?);
        }
        Ok(Self { files, start: (start.index, start.term), entries, checkpoint })
    }

    pub fn position(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.index < index)
    }

    pub fn append(&mut self, entries: Vec<Entry>) -> Result {
        if let Some(first) = entries.first() {
            self.drop_after(first.index - 1)?;
        }
        for entry in entries {
            self.files.put(&entry.index.to_string(), &encode(&entry)?)?;
            self.entries.push(entry);
        }
        Ok(())
    }

    /// It works from the end, so that a crash leaves no gap.
    pub fn drop_after(&mut self, index: u64) -> Result {
        while let Some(last) = self.entries.pop_if(|last| last.index > index) {
            self.files.remove(&last.index.to_string())?;
        }
        Ok(())
    }

    /// Drops the entries through `index`, which is of `term`.
    pub fn start_after(&mut self, index: u64, term: u64, checkpoint: Option<Checkpoint>) -> Result {
        let data = checkpoint.as_ref().map_or(Vec::new(), |kept| kept.encode().to_vec()).into();
        self.files.put("start", &encode(&Entry { index, term, data, ..Default::default() })?)?;
        (self.start, self.checkpoint) = ((index, term), checkpoint);
        self.entries.drain(..self.position(index + 1));
        let mut dropped = self.files.numbers()?.into_iter().filter(|number| *number <= index);
        dropped.try_for_each(|number| self.files.remove(&number.to_string()))
    }
}
