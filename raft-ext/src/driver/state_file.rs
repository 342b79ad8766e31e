//! The file that holds a snapshot's state, in [chunks].

use std::io::{self, Read, Write};

use super::chunks::{self, ChunkError, ChunkReader, Magic};
use super::log::records::StateFile;
use crate::store::{Store, StoreError};

const MAGIC: Magic = *b"raftsnap";
const FORMAT: u32 = 1;

/// Told how much of the state has passed. An error abandons the file.
pub type OnChunk = Box<dyn FnMut(u64) -> io::Result<()> + Send>;

/// Makes a durable file of what `produce` writes. The outer error is the store's.
pub fn write_state<E>(
    store: &dyn Store,
    id: u64,
    on_chunk: &mut dyn FnMut(u64) -> io::Result<()>,
    produce: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<Result<StateFile, E>, StoreError> {
    let written = store.create_file(id).and_then(|mut file| {
        match chunks::write(&mut file, (MAGIC, FORMAT, None), on_chunk, produce)? {
            Ok(size) => file.finish().map(|()| Ok(StateFile { id, size })),
            Err(error) => Ok(Err(error)),
        }
    });
    if !matches!(written, Ok(Ok(_))) {
        // A file that cannot be removed now is removed by the next start or import.
        let _ = store.remove_file(id);
    }
    written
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

    /// The store's error, if that is why a read failed.
    pub fn check(&mut self) -> Result<(), StoreError> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Read for StateReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.chunks.needs_chunk() && self.failure.is_none() {
            match self.chunks.next_chunk().inspect(|len| self.seen += len) {
                Ok(0) if self.seen != self.file.size => {
                    let damage = ChunkError::Damaged("is not of its recorded size");
                    self.failure = Some(explain(self.file, damage));
                }
                Ok(_) => (self.on_chunk)(self.seen)?,
                Err(error) => self.failure = Some(explain(self.file, error)),
            }
        }
        match &self.failure {
            Some(failure) => Err(io::Error::other(failure.to_string())),
            None => self.chunks.chunk().read(out),
        }
    }
}

fn explain(file: StateFile, error: ChunkError) -> StoreError {
    let how = match error {
        ChunkError::Io(error) => return error.into(),
        ChunkError::OtherKind => "is not a snapshot",
        ChunkError::Damaged(how) => how,
    };
    StoreError::Corrupt(format!("snapshot file {} {how}", file.id))
}
