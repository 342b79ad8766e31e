//! A lean in-memory log and state machine for openraft 0.9.

use std::io::Cursor;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::{LogFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{
    EmptyNode, Entry, EntryPayload, LogId, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot,
    SnapshotMeta, StorageError, StoredMembership, Vote,
};

use super::Types;
use crate::driver::entries::{Entries, lock};

type Result<T> = std::result::Result<T, StorageError<u64>>;
type Meta = SnapshotMeta<u64, EmptyNode>;
type Membership = StoredMembership<u64, EmptyNode>;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<LogContents>>);

#[derive(Default)]
struct LogContents {
    vote: Option<Vote<u64>>,
    purged: Option<LogId<u64>>,
    entries: Entries<Entry<Types>>,
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> Result<Vec<Entry<Types>>> {
        Ok(lock(&self.0).entries.get(range))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
        let log = lock(&self.0);
        Ok(LogState {
            last_purged_log_id: log.purged,
            last_log_id: log.entries.last().map(|e| e.log_id).or(log.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Result<()> {
        lock(&self.0).vote = Some(*vote);
        Ok(())
    }

    async fn read_vote(&mut self) -> Result<Option<Vote<u64>>> {
        Ok(lock(&self.0).vote)
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> Result<()>
    where
        I: IntoIterator<Item = Entry<Types>>,
    {
        lock(&self.0).entries.append(entries);
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, since: LogId<u64>) -> Result<()> {
        lock(&self.0).entries.remove_from(since.index);
        Ok(())
    }

    async fn purge(&mut self, through: LogId<u64>) -> Result<()> {
        let mut log = lock(&self.0);
        log.entries.remove_through(through.index);
        log.purged = Some(through);
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Counter {
    meta: Meta,
    total: u64,
    stored: Arc<Mutex<Option<(Meta, u64)>>>,
}

impl Counter {
    fn stored_snapshot(&self) -> Option<Snapshot<Types>> {
        lock(&self.stored).clone().map(snapshot)
    }
}

fn snapshot((meta, total): (Meta, u64)) -> Snapshot<Types> {
    let snapshot = Box::new(Cursor::new(total.to_le_bytes().into()));
    Snapshot { meta, snapshot }
}

impl RaftSnapshotBuilder<Types> for Counter {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>> {
        self.meta.snapshot_id = format!("{:?}", self.meta.last_log_id);
        let state = (self.meta.clone(), self.total);
        *lock(&self.stored) = Some(state.clone());
        Ok(snapshot(state))
    }
}

impl RaftStateMachine<Types> for Counter {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId<u64>>, Membership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<u64>>
    where
        I: IntoIterator<Item = Entry<Types>>,
    {
        let apply = |entry: Entry<Types>| {
            self.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => self.total += command.len() as u64,
                EntryPayload::Membership(members) => {
                    self.meta.last_membership = Membership::new(Some(entry.log_id), members);
                }
            }
            self.total
        };
        Ok(entries.into_iter().map(apply).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(&mut self, meta: &Meta, body: Box<Cursor<Vec<u8>>>) -> Result<()> {
        let total = body.into_inner().try_into().expect("snapshots are 8 bytes");
        (self.meta, self.total) = (meta.clone(), u64::from_le_bytes(total));
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>> {
        Ok(self.stored_snapshot())
    }
}
