//! Reading and deleting quarantines. They never change, so the Raft thread is not involved.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::log::read_exactly;
use super::log::records::{self, StoredQuarantine};
use super::state_file::StateReader;
use super::{Backup, BackupOrigin, BoxError, StateMachine};
use crate::common::into_bytes;
use crate::store::{Batch, Op, Store, StoreError};
use crate::{Checkpoint, Config, Quarantine, application_entry};

/// A command from the history that an emergency left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuarantinedEntry {
    /// Its index in that history.
    pub index: u64,
    /// Its term.
    pub term: u64,
    /// This member knew it to be committed. One that is not marked may still have been.
    pub committed: bool,
    /// The command as proposed.
    pub command: Bytes,
}

/// The contents of one quarantine, read from the store as they are asked for.
pub struct Export {
    store: Arc<dyn Store>,
    stored: StoredQuarantine,
}

/// What a member's state machine held before it started over.
#[non_exhaustive]
pub struct OldState {
    /// Restore this first, if there is one.
    pub snapshot: Option<(Checkpoint, Box<dyn Read + Send>)>,
    /// Then apply these: the committed commands that follow it.
    pub entries: Box<dyn Iterator<Item = Result<QuarantinedEntry, StoreError>> + Send>,
}

impl Export {
    /// The quarantine's summary.
    pub fn quarantine(&self) -> &Quarantine {
        &self.stored.summary
    }

    /// The commands after the fork.
    pub fn entries(&self) -> impl Iterator<Item = Result<QuarantinedEntry, StoreError>> + use<> {
        self.read(self.stored.summary.fork + 1..u64::MAX)
    }

    /// Entries after the fork that were compacted before the member learnt of it. They are not
    /// among [`entries`](Self::entries): their effect is in the [old state](Self::old_state).
    pub fn compacted(&self) -> Range<u64> {
        self.stored.summary.fork + 1..self.stored.indexes.start
    }

    /// The member's old state, if it had committed anything after the fork.
    pub fn old_state(&self) -> Result<Option<OldState>, StoreError> {
        if !self.stored.summary.has_state() {
            return Ok(None);
        }
        let (mut snapshot, mut after) = (None, 0);
        if let Some(stored) = &self.stored.snapshot {
            let state = StateReader::open(&*self.store, stored.file, Box::new(|_| Ok(())))?;
            snapshot = Some((stored.checkpoint.clone(), Box::new(state) as _));
            after = stored.checkpoint.index();
        }
        let entries = Box::new(self.read(after + 1..self.stored.summary.committed + 1));
        Ok(Some(OldState { snapshot, entries }))
    }

    /// Rebuilds the [old state](Self::old_state) in `spare`, which no member may be running, and
    /// gives a backup of it. `config` is the member's own. It blocks for as long as a restore.
    pub fn backup(
        &self,
        config: &Config,
        mut spare: impl StateMachine,
    ) -> Result<Option<Backup>, BoxError> {
        let Some(OldState { snapshot, entries }) = self.old_state()? else { return Ok(None) };
        let commit_rule = snapshot.as_ref().map(|(at, _)| at.registry().commit_rule());
        match snapshot {
            Some((at, mut state)) => {
                spare.restore(at.index(), at.line(), &mut state)?;
                // Reading on to the end checks that the file has one.
                io::copy(&mut state, &mut io::sink())?;
            }
            None => spare.reset()?,
        }
        for entry in entries {
            let QuarantinedEntry { index, command, .. } = entry?;
            spare.apply(index, command)?;
        }
        let origin = BackupOrigin {
            cluster: config.cluster,
            member: config.member.id,
            epoch_number: self.quarantine().from_epoch.number(),
            index: self.quarantine().committed,
            is_linearizable: false,
            commit_rule,
        };
        // The commands may be of a later line than the snapshot, and no later than the binary's.
        let backup =
            Backup::take(&mut spare, config.binary.line(), Some(origin), SystemTime::now())?;
        Ok(Some(backup.keeping(spare)))
    }

    fn read(&self, wanted: Range<u64>) -> Commands {
        let held = &self.stored.indexes;
        Commands {
            store: self.store.clone(),
            log: self.stored.id,
            committed: self.stored.summary.committed,
            unread: wanted.start.max(held.start)..wanted.end.min(held.end),
            read: Vec::new().into_iter(),
        }
    }

    pub(super) fn all(store: &Arc<dyn Store>) -> Result<Vec<Self>, StoreError> {
        let quarantines = records::quarantines(&store.records()?)?.into_iter();
        let export = |stored| Self { store: store.clone(), stored };
        Ok(quarantines.map(export).collect())
    }

    pub(super) fn delete(self) -> Result<(), StoreError> {
        let (log, range) = (self.stored.id, 0..u64::MAX);
        let record = records::delete(records::quarantine_name(log));
        let abandoned = records::set_abandoned(&self.stored.summary);
        let batch = Batch::new(vec![record, abandoned, Op::Remove { log, range }]);
        self.store.write(batch)?;
        let file = self.stored.snapshot.map(|snapshot| snapshot.file.id);
        file.map_or(Ok(()), |id| self.store.remove_file(id))
    }
}

struct Commands {
    store: Arc<dyn Store>,
    log: u64,
    committed: u64,
    unread: Range<u64>,
    read: std::vec::IntoIter<Entry>,
}

impl Iterator for Commands {
    type Item = Result<QuarantinedEntry, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(entry) = self.read.find_map(application_entry) {
                return Some(Ok(QuarantinedEntry {
                    index: entry.index,
                    term: entry.term,
                    committed: entry.index <= self.committed,
                    command: into_bytes(entry.data),
                }));
            }
            if self.unread.is_empty() {
                return None;
            }
            let unread = std::mem::take(&mut self.unread);
            match read_exactly(&*self.store, self.log, unread.clone()) {
                Ok(entries) => {
                    self.unread = unread.start + entries.len() as u64..unread.end;
                    self.read = entries.into_iter();
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Export").field(self.quarantine()).finish()
    }
}

impl fmt::Debug for OldState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OldState").finish_non_exhaustive()
    }
}
