//! A map that lives in a redb file.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use raft_ext::driver::{BoxError, OnDisk, SnapshotWriter, StateMachine, Syncer};
use raft_ext::{Bytes, Position, ReleaseLine};
use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};

const ENTRIES: TableDefinition<&str, &str> = TableDefinition::new("entries");
const POSITION: TableDefinition<(), &[u8]> = TableDefinition::new("position");
/// Ends each command in a snapshot. No text holds this byte.
const END: u8 = 0xff;

/// A command is `key=value`, and a snapshot is a command for each key.
pub struct Map {
    /// One transaction holds all of a batch, and its position.
    batch: Option<WriteTransaction>,
    database: Arc<Database>,
}

impl Map {
    pub fn open(path: &Path) -> Result<Self, BoxError> {
        let database = Arc::new(Database::create(path)?);
        let creating = database.begin_write()?;
        creating.open_table(ENTRIES)?;
        creating.open_table(POSITION)?;
        creating.commit()?;
        Ok(Self { batch: None, database })
    }

    pub fn get(&self, key: &str) -> Result<Option<String>, BoxError> {
        let entries = self.database.begin_read()?.open_table(ENTRIES)?;
        Ok(entries.get(key)?.map(|value| value.value().to_owned()))
    }

    fn take_batch(&mut self) -> Result<WriteTransaction, BoxError> {
        Ok(self.batch.take().map_or_else(|| self.database.begin_write(), Ok)?)
    }

    fn begin_empty(&mut self) -> Result<WriteTransaction, BoxError> {
        let batch = self.take_batch()?;
        batch.delete_table(ENTRIES)?;
        batch.open_table(ENTRIES)?;
        batch.open_table(POSITION)?.remove(())?;
        Ok(batch)
    }
}

fn put(batch: &WriteTransaction, command: &[u8]) -> Result<(), BoxError> {
    let text = String::from_utf8_lossy(command);
    let (key, value) = text.split_once('=').unwrap_or((&text, ""));
    batch.open_table(ENTRIES)?.insert(key, value)?;
    Ok(())
}

impl StateMachine for Map {
    type Output = ();

    fn apply(&mut self, _index: u64, command: Bytes) -> Result<(), BoxError> {
        let batch = self.take_batch()?;
        put(self.batch.insert(batch), &command)
    }

    fn snapshot(&mut self, _: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let view = self.database.begin_read()?;
        Ok(Box::new(move |out| {
            for entry in view.open_table(ENTRIES)?.iter()? {
                let (key, value) = entry?;
                write!(out, "{}={}", key.value(), value.value())?;
                out.write_all(&[END])?;
            }
            Ok(())
        }))
    }

    /// The driver ends the batch, so a restore that is interrupted leaves no trace.
    fn restore(&mut self, _: u64, _: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        let batch = self.begin_empty()?;
        BufReader::new(state).split(END).try_for_each(|command| put(&batch, &command?))?;
        self.batch = Some(batch);
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        Ok(self.begin_empty()?.commit()?)
    }

    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        Some(self)
    }
}

impl OnDisk for Map {
    fn position(&self) -> Result<Option<Position>, BoxError> {
        let table = self.database.begin_read()?.open_table(POSITION)?;
        let saved = table.get(())?.map(|bytes| Bytes::copy_from_slice(bytes.value()));
        Ok(saved.map(Position::decode).transpose()?)
    }

    fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.database.begin_read()?.open_table(ENTRIES)?.is_empty()?)
    }

    fn end_batch(&mut self, position: Position) -> Result<(), BoxError> {
        let mut batch = self.take_batch()?;
        batch.open_table(POSITION)?.insert((), &position.encode()[..])?;
        batch.set_durability(Durability::None)?;
        Ok(batch.commit()?)
    }

    /// A durable commit takes all earlier ones with it. redb has one writer at a time, so a batch
    /// that comes meanwhile waits for it.
    fn sync(&mut self) -> Result<Syncer, BoxError> {
        let database = self.database.clone();
        Ok(Box::new(move || Ok(database.begin_write()?.commit()?)))
    }
}
