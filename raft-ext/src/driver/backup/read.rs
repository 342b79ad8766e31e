//! Reading a backup.

use std::io::{self, Read};

use super::{BackupError, BackupInfo, FORMAT, MAGIC, explain};
use crate::driver::chunks::ChunkReader;

/// Reads what [`Backup::write_to`](super::Backup::write_to) wrote, as a stream.
///
/// Its [`Read`] gives the state, as [`restore`](crate::driver::StateMachine::restore) takes it. That
/// never yields a damaged byte, and ends only if the whole backup was there.
#[derive(derive_more::Debug)]
#[debug("BackupReader({info:?})")]
pub struct BackupReader<R> {
    chunks: ChunkReader<R>,
    info: BackupInfo,
    has_failed: bool,
}

impl<R: Read> BackupReader<R> {
    /// Reads the start of a backup. The rest is checked as it is read.
    pub fn open(input: R) -> Result<Self, BackupError> {
        let (mut chunks, found) = ChunkReader::begin(input, MAGIC).map_err(explain)?;
        if found > FORMAT {
            return Err(BackupError::NewerFormat { found, supported: FORMAT });
        }
        let mut description = Vec::new();
        chunks.next_chunk().map_err(explain)?;
        chunks.chunk().read_to_end(&mut description)?;
        let info = BackupInfo::decode(&description);
        let info = info.ok_or(BackupError::Damaged("has no description"))?;
        Ok(Self { chunks, info, has_failed: false })
    }

    /// What it is a backup of.
    pub fn info(&self) -> &BackupInfo {
        &self.info
    }

    /// Checks the rest of the backup, and gives the size of the state in it.
    pub fn verify(mut self) -> Result<u64, BackupError> {
        Ok(io::copy(&mut self, &mut io::sink())?)
    }
}

impl<R: Read> Read for BackupReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.has_failed {
            return Err(io::Error::other(BackupError::Damaged("could not be read to its end")));
        }
        if self.chunks.needs_chunk() {
            let next = self.chunks.next_chunk();
            let next = next.and_then(|len| if len == 0 { self.chunks.check_end() } else { Ok(()) });
            self.has_failed = next.is_err();
            next.map_err(|error| io::Error::other(explain(error)))?;
        }
        self.chunks.chunk().read(out)
    }
}
