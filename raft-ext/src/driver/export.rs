//! Reading and deleting quarantines. They never change, so the Raft thread is not involved.

use std::io::Read;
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

type Command = Result<QuarantinedEntry, StoreError>;

/// The contents of one quarantine, read from the store as they are asked for.
#[derive(derive_more::Debug)]
#[debug("Export({:?})", stored.summary)]
pub struct Export {
    store: Arc<dyn Store>,
    stored: StoredQuarantine,
}

/// What a member's state machine held before it started over.
#[derive(derive_more::Debug)]
#[debug("OldState {{ .. }}")]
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

    /// Rebuilds the [old state](Self::old_state) in `spare`, which no member may be running, and says
    /// whether there is one. It blocks for as long as a restore.
    pub fn rebuild(&self, spare: &mut impl StateMachine) -> Result<bool, BoxError> {
        let Some(OldState { snapshot, entries }) = self.old_state()? else { return Ok(false) };
        match snapshot {
            Some((at, mut state)) => super::machine::restore(spare, &at, &mut state)?,
            None => spare.reset()?,
        }
        for entry in entries {
            let QuarantinedEntry { index, command, .. } = entry?;
            spare.apply(index, command)?;
        }
        Ok(true)
    }

    /// [Rebuilds](Self::rebuild) the old state, and gives a backup of it. `config` is the member's own.
    pub fn backup(
        &self,
        config: &Config,
        mut spare: impl StateMachine,
    ) -> Result<Option<Backup>, BoxError> {
        if !self.rebuild(&mut spare)? {
            return Ok(None);
        }
        let snapshot = self.stored.snapshot.as_ref();
        let commit_rule = snapshot.map(|stored| stored.checkpoint.registry().commit_rule());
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

    /// Reads a stretch at a time, and ends after an error.
    fn read(&self, wanted: Range<u64>) -> impl Iterator<Item = Command> + use<> {
        let (store, log, held) = (self.store.clone(), self.stored.id, &self.stored.indexes);
        let mut unread = wanted.start.max(held.start)..wanted.end.min(held.end);
        let (commit, mut read) = (self.stored.summary.committed, Vec::new().into_iter());
        std::iter::from_fn(move || {
            loop {
                if let Some(Entry { index, term, data, .. }) = read.find_map(application_entry) {
                    let (committed, command) = (index <= commit, into_bytes(data));
                    return Some(Ok(QuarantinedEntry { index, term, committed, command }));
                }
                let rest = Some(std::mem::take(&mut unread)).filter(|rest| !rest.is_empty())?;
                match read_exactly(&*store, log, rest.clone()) {
                    Ok(entries) => read = entries.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
                unread = rest.start + read.len() as u64..rest.end;
            }
        })
    }

    pub(super) fn all(store: &Arc<dyn Store>) -> Result<Vec<Self>, StoreError> {
        let quarantines = records::quarantines(&store.records()?)?.into_iter();
        Ok(quarantines.map(|stored| Self { store: store.clone(), stored }).collect())
    }

    pub(super) fn delete(self) -> Result<(), StoreError> {
        let (log, range) = (self.stored.id, 0..u64::MAX);
        let record = records::delete(records::quarantine_name(log));
        let abandoned = records::set_abandoned(&self.stored.summary);
        self.store.write(Batch::new(vec![record, abandoned, Op::Remove { log, range }]))?;
        let file = self.stored.snapshot.map(|snapshot| snapshot.file.id);
        file.map_or(Ok(()), |id| self.store.remove_file(id))
    }
}
