//! The file that holds a snapshot's state, in [chunks](super::chunks).

use std::io::{self, Read, Write};

use super::chunks::{ChunkError, ChunkReader, ChunkWriter, Magic};
use super::log::records::StateFile;
use crate::store::{NewFile, Store, StoreError};

const MAGIC: Magic = *b"raftsnap";
const FORMAT: u32 = 1;

/// Told the length of each chunk. An error abandons the file.
pub type OnChunk = Box<dyn FnMut(u64) -> io::Result<()> + Send>;

pub struct StateWriter {
    chunks: ChunkWriter<Box<dyn NewFile>>,
    file: StateFile,
    on_chunk: OnChunk,
    /// Kept so that a failing disk is not blamed on whoever was writing.
    failure: Option<StoreError>,
}

impl StateWriter {
    pub fn create(store: &dyn Store, id: u64, on_chunk: OnChunk) -> Result<Self, StoreError> {
        let chunks = ChunkWriter::begin(store.create_file(id)?, MAGIC, FORMAT)?;
        Ok(Self { chunks, file: StateFile { id, size: 0 }, on_chunk, failure: None })
    }

    /// The store's error, if that is why a write failed.
    pub fn check(&mut self) -> Result<(), StoreError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn finish(mut self) -> Result<StateFile, StoreError> {
        self.check()?;
        self.chunks.finish()?.finish()?;
        Ok(self.file)
    }
}

impl Write for StateWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunks.is_full() {
            let ended = self.chunks.end_chunk();
            let len = ended.map_err(|error| keep(&mut self.failure, error.into()))?;
            (self.on_chunk)(len)?;
        }
        let taken = self.chunks.fill(bytes);
        self.file.size += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct StateReader {
    chunks: ChunkReader<Box<dyn Read + Send>>,
    file: StateFile,
    seen: u64,
    on_chunk: OnChunk,
    /// Kept so that a damaged file is not blamed on whoever was reading.
    failure: Option<StoreError>,
}

impl StateReader {
    pub fn open(store: &dyn Store, file: StateFile, on_chunk: OnChunk) -> Result<Self, StoreError> {
        let begun = ChunkReader::begin(store.open_file(file.id)?, MAGIC);
        let (chunks, format) = begun.map_err(|error| explain(file, error))?;
        StoreError::check_format(format, FORMAT)?;
        Ok(Self { chunks, file, seen: 0, on_chunk, failure: None })
    }

    fn next_chunk(&mut self) -> Result<u64, ChunkError> {
        let len = self.chunks.next_chunk()?;
        self.seen += len;
        if len == 0 && self.seen != self.file.size {
            return Err(ChunkError::Damaged("is not of its recorded size"));
        }
        Ok(len)
    }

    /// The store's error, if that is why a read failed.
    pub fn check(&mut self) -> Result<(), StoreError> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Read for StateReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.to_string()));
        }
        if self.chunks.needs_chunk() {
            let next = self.next_chunk();
            let len = next.map_err(|error| keep(&mut self.failure, explain(self.file, error)))?;
            (self.on_chunk)(len)?;
        }
        self.chunks.chunk().read(out)
    }
}

fn keep(failure: &mut Option<StoreError>, error: StoreError) -> io::Error {
    io::Error::other(failure.insert(error).to_string())
}

fn explain(file: StateFile, error: ChunkError) -> StoreError {
    let how = match error {
        ChunkError::Io(error) => return error.into(),
        ChunkError::OtherKind => "is not a snapshot",
        ChunkError::Damaged(how) => how,
    };
    StoreError::Corrupt(format!("snapshot file {} {how}", file.id))
}
