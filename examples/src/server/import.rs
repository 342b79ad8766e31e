//! A founder's first start in a cluster that begins with data.

use std::fs::File;
use std::path::Path;

use raft_ext::Config;
use raft_ext::admin::Failure;
use raft_ext::driver::{self, BackupReader, ImportError};
use raft_ext::store::{RedbStore, Store};
use slog::{Logger, info};

use super::Ending;

const BYTES_PER_LOG_LINE: u64 = 256 << 20;

/// A store that has been used is left alone, so the `backup` may be gone by then. An import that
/// was interrupted leaves the store empty.
pub(super) fn if_empty(
    config: &Config,
    store: &RedbStore,
    data_dir: &Path,
    backup: &Path,
    logger: &Logger,
) -> Result<(), Ending> {
    if !store.records().map_err(|error| Ending::of_store(data_dir, &error))?.is_empty() {
        return Ok(());
    }
    let file = File::open(backup).map_err(|error| {
        let remedy = "a founder needs this file when it first starts; if it has run before, its disk is not mounted or is lost, and a member that has lost its disk is replaced";
        Failure::file(backup, format!("{error}; {remedy}"))
    })?;
    let reader = BackupReader::open(file).map_err(|error| Failure::file(backup, error))?;
    let mut logged = 0;
    let progress = |bytes: u64| {
        if bytes >= logged + BYTES_PER_LOG_LINE {
            logged = bytes;
            info!(logger, "importing the backup"; "done_mib" => bytes >> 20);
        }
    };
    let bytes = driver::import(config, store, reader, progress).map_err(|error| match error {
        ImportError::Store(error) => Ending::of_store(data_dir, &error),
        error => Failure::file(backup, error).into(),
    })?;
    info!(logger, "imported the backup"; "bytes" => bytes);
    Ok(())
}
