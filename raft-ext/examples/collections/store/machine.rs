//! The state machine: named collections in a redb file. A command is `name=content`.

use std::fmt::Write;
use std::path::Path;

use raft_ext::Position;
use raft_ext::raft::eraftpb::Entry;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::files::{pack, unpack};
use crate::Result;

/// The index and the command that made each collection.
const COLLECTIONS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("collections");
/// The last index applied and, from the new release on, its position.
const APPLIED: TableDefinition<(), (u64, Option<&[u8]>)> = TableDefinition::new("applied");

pub struct Machine {
    database: Database,
    pub applied: u64,
    pub position: Option<Position>,
}

pub fn name_in(command: &[u8]) -> String {
    String::from_utf8_lossy(command.split(|byte| *byte == b'=').next().unwrap_or_default()).into()
}

impl Machine {
    pub fn open(path: &Path) -> Result<Self> {
        let mut machine = Self { database: Database::create(path)?, applied: 0, position: None };
        let opening = machine.database.begin_write()?;
        opening.open_table(COLLECTIONS)?;
        if let Some(saved) = opening.open_table(APPLIED)?.get(())? {
            let (applied, position) = saved.value();
            let position = position.map(|bytes| Position::decode(bytes.to_vec().into()));
            (machine.applied, machine.position) = (applied, position.transpose()?);
        }
        opening.commit()?;
        Ok(machine)
    }

    pub fn apply(&mut self, entries: &[Entry], position: Option<Position>) -> Result {
        let Some(last) = entries.last() else { return Ok(()) };
        self.commit(self.database.begin_write()?, entries, last.index, position)
    }

    /// Replaces the state with a [`dump`](Self::dump) from `index`.
    pub fn restore(&mut self, index: u64, dump: &[u8]) -> Result {
        let batch = self.database.begin_write()?;
        batch.delete_table(COLLECTIONS)?;
        self.commit(batch, &unpack(dump)?, index, None)
    }

    /// One durable transaction holds the commands and where they leave the machine.
    fn commit(
        &mut self,
        batch: WriteTransaction,
        entries: &[Entry],
        applied: u64,
        position: Option<Position>,
    ) -> Result {
        let mut collections = batch.open_table(COLLECTIONS)?;
        for entry in entries.iter().filter(|entry| !entry.data.is_empty()) {
            collections.insert(name_in(&entry.data).as_str(), (entry.index, &entry.data[..]))?;
        }
        drop(collections);
        let encoded = position.map(|position| position.encode());
        batch.open_table(APPLIED)?.insert((), (applied, encoded.as_deref()))?;
        batch.commit()?;
        (self.applied, self.position) = (applied, position);
        Ok(())
    }

    /// The whole state, as the entries that made it.
    pub fn dump(&self) -> Result<Vec<u8>> {
        let mut entries = Vec::new();
        for row in self.database.begin_read()?.open_table(COLLECTIONS)?.iter()? {
            let (_, made) = row?;
            let (index, command) = made.value();
            entries.push(Entry { index, data: command.to_vec().into(), ..Default::default() });
        }
        pack(entries)
    }

    /// A line for each collection, with its name and the size of its content.
    pub fn list(&self) -> Result<String> {
        let mut text = String::new();
        for row in self.database.begin_read()?.open_table(COLLECTIONS)?.iter()? {
            let (name, made) = row?;
            let size = made.value().1.len().saturating_sub(name.value().len() + 1);
            writeln!(text, "{} {size}", name.value())?;
        }
        Ok(text)
    }
}
