//! Preparing a founder's store from a backup.

use std::io::Read;
use std::sync::Arc;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::{Backup, BackupError, BackupReader};
use crate::common::reseeded;
use crate::driver::log::Log;
use crate::driver::log::records::{self, StateFile, StoredSnapshot};
use crate::driver::state_file::write_state;
use crate::driver::{BoxError, StateMachine};
use crate::store::{MemoryStore, Store, StoreError};
use crate::{Checkpoint, ClusterId, Config, ReleaseLine, StartError};

const FILE: u64 = 1;
const COPY_BYTES: usize = 256 << 10;

/// Why a backup was not imported. The store holds nothing of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The backup cannot be read.
    #[error(transparent)]
    Backup(#[from] BackupError),
    /// The configuration is not that of a founder.
    #[error(transparent)]
    Config(#[from] StartError),
    /// The store cannot be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store has been used, or imported into, before.
    #[error("the store already holds a member's data; import into an empty one")]
    NotEmpty,
    /// The new cluster has the id of the old, whose members could come back and be taken for its own.
    #[error("the backup was taken in cluster {0}; give the new cluster another id")]
    SameCluster(ClusterId),
    /// The state is in the format of a later release line than the binary's.
    #[error("the backup was written for release line {0}; import it with that line or a later one")]
    NewerLine(ReleaseLine),
}

impl Backup {
    /// A backup of a machine that no member is running, in the format of `line`. That is how data
    /// which was never replicated becomes the start of a cluster.
    pub fn of(machine: &mut impl StateMachine, line: ReleaseLine) -> Result<Self, BoxError> {
        Self::take(machine, line, None, SystemTime::now())
    }
}

/// Prepares the empty store of a founder, so that its cluster begins with the state in a backup.
/// Gives the size of that state; `progress` is told how much of it has been stored.
///
/// The cluster needs a new id, and may have any members. Import the same backup on every founder,
/// and then [`start`](crate::driver::start) each with the same `config` and an empty machine.
/// Founders that were given different data, or none, refuse each other and raise an alarm.
///
/// The cluster keeps the backup's cross-zone rule, unless `config` names a rule.
///
/// An import that fails or is interrupted can be run again. [`Backup`] has an example.
pub fn import(
    config: &Config,
    store: &impl Store,
    mut backup: BackupReader<impl Read>,
    mut progress: impl FnMut(u64),
) -> Result<u64, ImportError> {
    let line = backup.info().line;
    if backup.info().origin.is_some_and(|origin| origin.cluster == config.cluster) {
        return Err(ImportError::SameCluster(config.cluster));
    }
    if line > config.binary.line() {
        return Err(ImportError::NewerLine(line));
    }
    let mut config = reseeded(config);
    config.commit_rule = backup.info().restored_rule(config.commit_rule);
    // A bad configuration is refused before the long copy.
    config.import(line, &[])?;
    if !store.records()?.is_empty() {
        return Err(ImportError::NotEmpty);
    }
    store.remove_file(FILE)?;
    // Founders find out by a digest of the state whether they have the same.
    let mut digest = Sha256::new_with_prefix(format!("{line}\n"));
    let file = write_state(store, FILE, &mut |_| Ok(()), |out| {
        let (mut buffer, mut done) = (vec![0; COPY_BYTES], 0);
        while let len @ 1.. = backup.read(&mut buffer)? {
            digest.update(&buffer[..len]);
            out.write_all(&buffer[..len])?;
            done += len as u64;
            progress(done);
        }
        Ok::<(), BackupError>(())
    })??;
    record(store, config.import(line, &digest.finalize())?, file)?;
    Ok(file.size)
}

/// One atomic batch makes the file the store's snapshot.
fn record(store: &dyn Store, write: crate::Write, file: StateFile) -> Result<(), ImportError> {
    let taken_apart = write.snapshot.as_ref().map(Checkpoint::from_snapshot).transpose();
    let checkpoint = taken_apart.map_err(StartError::from)?.map(|(checkpoint, _)| checkpoint);
    // The store is empty, so any empty log makes the batch that it needs.
    let mut log = Log::load(Arc::new(MemoryStore::new()))?;
    log.stage(write, checkpoint.map(|checkpoint| StoredSnapshot::new(checkpoint, file)));
    let (mut batch, _) = log.take_batch();
    batch.ops.push(records::set(records::IMPORTED, &()));
    Ok(store.write(batch)?)
}
