//! The file that holds a snapshot's state: a header, checksummed chunks and an empty last chunk.
//!
//! A chunk is its length, its checksum and its bytes. Each checksum carries on from the one
//! before, so chunks cannot go missing or change places unnoticed.

use std::io::{self, ErrorKind, Read, Write};

use super::log::records::StateFile;
use crate::store::{NewFile, Store, StoreError};

const MAGIC: [u8; 8] = *b"raftsnap";
const FORMAT: u32 = 1;
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_HEADER: usize = 8;

fn checksum(previous: u32, chunk: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(&(chunk.len() as u32).to_le_bytes());
    hasher.update(chunk);
    hasher.finalize()
}

/// Told the length of each chunk. An error abandons the file.
pub type OnChunk = Box<dyn FnMut(u64) -> io::Result<()> + Send>;

pub struct StateWriter {
    out: Box<dyn NewFile>,
    file: StateFile,
    /// Room for a chunk's header, then its bytes so far.
    chunk: Vec<u8>,
    checksum: u32,
    on_chunk: OnChunk,
    /// Kept so that a failing disk is not blamed on whoever was writing.
    failure: Option<StoreError>,
}

impl StateWriter {
    pub fn create(store: &dyn Store, id: u64, on_chunk: OnChunk) -> Result<Self, StoreError> {
        let mut out = store.create_file(id)?;
        out.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        Ok(Self {
            out,
            file: StateFile { id, size: 0 },
            chunk: vec![0; CHUNK_HEADER],
            checksum: 0,
            on_chunk,
            failure: None,
        })
    }

    fn end_chunk(&mut self) -> Result<u64, StoreError> {
        let (header, body) = self.chunk.split_at_mut(CHUNK_HEADER);
        let len = body.len() as u32;
        self.checksum = checksum(self.checksum, body);
        header[..4].copy_from_slice(&len.to_le_bytes());
        header[4..].copy_from_slice(&self.checksum.to_le_bytes());
        self.out.write_all(&self.chunk)?;
        self.chunk.truncate(CHUNK_HEADER);
        self.file.size += u64::from(len);
        Ok(len.into())
    }

    /// The store's error, if that is why a write failed.
    pub fn check(&mut self) -> Result<(), StoreError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn finish(mut self) -> Result<StateFile, StoreError> {
        self.check()?;
        while self.end_chunk()? > 0 {}
        self.out.finish()?;
        Ok(self.file)
    }
}

impl Write for StateWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const FULL: usize = CHUNK_HEADER + CHUNK_BYTES;
        if self.chunk.len() == FULL {
            let ended = self.end_chunk();
            let len = ended.map_err(|error| keep(&mut self.failure, error))?;
            (self.on_chunk)(len)?;
        }
        let taken = bytes.len().min(FULL - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hands out a chunk's bytes only once its checksum holds.
pub struct StateReader {
    input: Box<dyn Read + Send>,
    file: StateFile,
    chunk: io::Cursor<Vec<u8>>,
    checksum: u32,
    seen: u64,
    ended: bool,
    on_chunk: OnChunk,
    /// Kept so that a damaged file is not blamed on whoever was reading.
    failure: Option<StoreError>,
}

impl StateReader {
    pub fn open(store: &dyn Store, file: StateFile, on_chunk: OnChunk) -> Result<Self, StoreError> {
        let mut reader = Self {
            input: store.open_file(file.id)?,
            file,
            chunk: io::Cursor::default(),
            checksum: 0,
            seen: 0,
            ended: false,
            on_chunk,
            failure: None,
        };
        if reader.array()? != MAGIC {
            return Err(damaged(file, "is not a snapshot"));
        }
        match u32::from_le_bytes(reader.array()?) {
            0 => Err(damaged(file, "has no format")),
            format => StoreError::check_format(format, FORMAT).map(|()| reader),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], StoreError> {
        let mut bytes = [0; N];
        fill(&mut self.input, self.file, &mut bytes).map(|()| bytes)
    }

    fn next_chunk(&mut self) -> Result<u64, StoreError> {
        let len = u32::from_le_bytes(self.array()?) as usize;
        let expected = u32::from_le_bytes(self.array()?);
        if len > CHUNK_BYTES {
            return Err(damaged(self.file, "has a chunk that is too long"));
        }
        let mut chunk = std::mem::take(&mut self.chunk).into_inner();
        chunk.resize(len, 0);
        fill(&mut self.input, self.file, &mut chunk)?;
        self.checksum = checksum(self.checksum, &chunk);
        self.seen += len as u64;
        if self.checksum != expected || (len == 0 && self.seen != self.file.size) {
            return Err(damaged(self.file, "fails its checksum"));
        }
        self.chunk = io::Cursor::new(chunk);
        self.ended = len == 0;
        Ok(len as u64)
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
        if !self.ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let next = self.next_chunk();
            let len = next.map_err(|error| keep(&mut self.failure, error))?;
            (self.on_chunk)(len)?;
        }
        self.chunk.read(out)
    }
}

fn fill(input: &mut dyn Read, file: StateFile, bytes: &mut [u8]) -> Result<(), StoreError> {
    input.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => damaged(file, "is cut short"),
        _ => error.into(),
    })
}

fn keep(failure: &mut Option<StoreError>, error: StoreError) -> io::Error {
    io::Error::other(failure.insert(error).to_string())
}

fn damaged(file: StateFile, how: &str) -> StoreError {
    StoreError::Corrupt(format!("snapshot file {} {how}", file.id))
}
