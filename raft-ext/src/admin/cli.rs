//! The operator's [subcommands](raft_ext_admin::cli), with `backup` for the driver's format.

use std::io::Read;

#[doc(inline)]
pub use raft_ext_admin::cli::*;

use crate::driver::{BackupError, BackupInfo, BackupOrigin, BackupReader, BoxError};

/// The arguments of a `backup` subcommand, which [`Console::backup`] runs.
pub type BackupArgs = raft_ext_admin::cli::BackupArgs<BackupInfo>;

impl BackupFormat for BackupInfo {
    fn label(input: &mut dyn Read) -> Result<Option<BackupLabel>, BoxError> {
        match BackupReader::open(input) {
            Err(BackupError::NotABackup) => Ok(None),
            backup => Ok(Some(label(backup?.info()))),
        }
    }

    fn verify(input: &mut dyn Read) -> Result<(BackupLabel, u64), BoxError> {
        let backup = BackupReader::open(input)?;
        Ok((label(backup.info()), backup.verify()?))
    }
}

fn label(info: &BackupInfo) -> BackupLabel {
    let taken_on = |BackupOrigin {
                        cluster, member, epoch_number, index, is_linearizable, ..
                    }| {
        TakenOn { cluster, member, epoch_number, index, is_linearizable }
    };
    BackupLabel { line: info.line, taken_at: info.taken_at, origin: info.origin.map(taken_on) }
}
