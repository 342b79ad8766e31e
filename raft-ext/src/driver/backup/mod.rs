//! Backups, and founding a new cluster from one.
//!
//! A backup holds a state machine's state and nothing of Raft: no log, no members and no promises.
//! So it can never bring a member or a cluster back. It starts a new cluster, under a new id.
//!
//! The file is in [chunks](super::chunks). The first describes the backup, and the rest are the
//! state as the machine wrote it.

mod import;
mod info;
mod read;
mod write;

use std::io;

pub use import::{ImportError, import};
pub use info::{BackupInfo, BackupOrigin};
pub use read::BackupReader;
pub use write::Backup;

use super::BoxError;
use super::chunks::{ChunkError, Magic};

const MAGIC: Magic = *b"raftback";
const FORMAT: u32 = 1;

/// Why a backup cannot be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    /// The file or the connection failed.
    #[error("the backup cannot be read or written: {0}")]
    Io(#[source] io::Error),
    /// The state machine could not write its state.
    #[error("the state machine cannot write its state: {0}")]
    StateMachine(#[source] BoxError),
    /// It is some other kind of file.
    #[error("this is not a backup; name a file that a backup wrote, and unpack it first")]
    NotABackup,
    /// It is incomplete, or has changed since it was written.
    #[error("the backup {0}; use another copy, or take a new one")]
    Damaged(&'static str),
    /// A later release wrote it.
    #[error(
        "the backup has format {found} and this binary reads up to {supported}; run a newer one"
    )]
    NewerFormat {
        /// The format of the backup.
        found: u32,
        /// The newest that this binary reads.
        supported: u32,
    },
}

impl From<io::Error> for BackupError {
    /// Recovers a `BackupError` that travelled through a [`BackupReader`].
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

fn explain(error: ChunkError) -> BackupError {
    match error {
        ChunkError::Io(error) => BackupError::Io(error),
        ChunkError::OtherKind => BackupError::NotABackup,
        ChunkError::Damaged(how) => BackupError::Damaged(how),
    }
}
