//! A lean in-memory log and state machine for openraft 0.10.

use std::io::Result;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, TryStreamExt};
use openraft_next::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft_next::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft_next::{EntryPayload, LogState, RaftLogReader, RaftSnapshotBuilder};

use super::Types;
use crate::driver::entries::{Entries, lock};

type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;
type Membership = StoredMembershipOf<Types>;
type Meta = SnapshotMetaOf<Types>;
type Snapshot = SnapshotOf<Types, u64>;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<LogContents>>);

#[derive(Default)]
struct LogContents {
    vote: Option<VoteOf<Types>>,
    purged: Option<LogId>,
    entries: Entries<Entry>,
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> Result<Vec<Entry>> {
        Ok(lock(&self.0).entries.get(range))
    }

    async fn read_vote(&mut self) -> Result<Option<VoteOf<Types>>> {
        Ok(lock(&self.0).vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
        let log = lock(&self.0);
        let last_log_id = log.entries.last().map(|entry| entry.log_id).or(log.purged);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> Result<()> {
        lock(&self.0).vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        lock(&self.0).entries.append(entries);
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> Result<()> {
        lock(&self.0).entries.remove_from(last.map_or(0, |id| id.index + 1));
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> Result<()> {
        let mut log = lock(&self.0);
        log.purged = Some(through);
        log.entries.remove_through(through.index);
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Counter {
    meta: Meta,
    total: u64,
    stored: Arc<Mutex<Option<Snapshot>>>,
}

impl RaftSnapshotBuilder<Types> for Counter {
    type SnapshotData = u64;

    async fn build_snapshot(&mut self) -> Result<Snapshot> {
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: self.total };
        Ok(lock(&self.stored).insert(snapshot).clone())
    }
}

impl RaftStateMachine<Types> for Counter {
    type SnapshotData = u64;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Result<(Option<LogId>, Membership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> Result<()>
    where
        S: Stream<Item = Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((Entry { log_id, payload }, responder)) = entries.try_next().await? {
            self.meta.last_log_id = Some(log_id);
            match payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => self.total += command.0.len() as u64,
                EntryPayload::Membership(members) => {
                    self.meta.last_membership = Membership::new(Some(log_id), members);
                }
            }
            if let Some(responder) = responder {
                responder.send(self.total);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, total: u64) -> Result<()> {
        (self.meta, self.total) = (meta.clone(), total);
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot>> {
        Ok(lock(&self.stored).clone())
    }
}
