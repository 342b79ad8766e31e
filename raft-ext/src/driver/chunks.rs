//! The framing of snapshot files and backups: a header, checksummed chunks and an empty last chunk.
//!
//! A chunk is its length, its checksum and its bytes. Each checksum carries on from the one
//! before, so chunks cannot go missing or change places unnoticed.

use std::io::{self, ErrorKind, Read, Write};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_HEADER: usize = 8;

/// Says what kind of file follows.
pub type Magic = [u8; 8];

pub enum ChunkError {
    Io(io::Error),
    OtherKind,
    /// Ends the sentence "the file …".
    Damaged(&'static str),
}

fn checksum(previous: u32, chunk: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(previous);
    hasher.update(&(chunk.len() as u32).to_le_bytes());
    hasher.update(chunk);
    hasher.finalize()
}

/// Writes a file whose first chunk is `description`, if there is one, and the rest what `produce`
/// writes. Gives the size of that. `on_chunk` is told how much has been written, and may call a halt.
///
/// The outer error is that of `out`, which is thus neither blamed on `produce` nor hidden by it.
/// After either error the file has no end mark.
pub fn write<E>(
    out: &mut dyn Write,
    (magic, format, description): (Magic, u32, Option<&[u8]>),
    on_chunk: &mut dyn FnMut(u64) -> io::Result<()>,
    produce: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> io::Result<Result<u64, E>> {
    out.write_all(&[&magic[..], &format.to_le_bytes()].concat())?;
    let chunk = vec![0; CHUNK_HEADER];
    let mut writer = ChunkWriter { out, chunk, checksum: 0, size: 0, on_chunk, failure: None };
    if let Some(description) = description {
        writer.chunk.extend(description);
        writer.end_chunk()?;
    }
    let produced = produce(&mut writer);
    writer.failure.take().map_or(Ok(()), Err)?;
    while produced.is_ok() && writer.end_chunk()? > 0 {}
    Ok(produced.map(|()| writer.size))
}

struct ChunkWriter<'a> {
    out: &'a mut dyn Write,
    /// Room for a chunk's header, then its bytes so far.
    chunk: Vec<u8>,
    checksum: u32,
    size: u64,
    on_chunk: &'a mut dyn FnMut(u64) -> io::Result<()>,
    failure: Option<io::Error>,
}

impl ChunkWriter<'_> {
    /// Writes the chunk out, and gives its length.
    fn end_chunk(&mut self) -> io::Result<u32> {
        let (header, body) = self.chunk.split_at_mut(CHUNK_HEADER);
        let len = body.len() as u32;
        self.checksum = checksum(self.checksum, body);
        header[..4].copy_from_slice(&len.to_le_bytes());
        header[4..].copy_from_slice(&self.checksum.to_le_bytes());
        self.out.write_all(&self.chunk)?;
        self.chunk.truncate(CHUNK_HEADER);
        Ok(len)
    }
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == CHUNK_HEADER + CHUNK_BYTES && self.failure.is_none() {
            match self.end_chunk() {
                Ok(_) => (self.on_chunk)(self.size)?,
                Err(error) => self.failure = Some(error),
            }
        }
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.to_string()));
        }
        let taken = bytes.len().min(CHUNK_HEADER + CHUNK_BYTES - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..taken]);
        self.size += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hands out a chunk's bytes only once its checksum holds.
pub struct ChunkReader<R> {
    input: R,
    chunk: io::Cursor<Vec<u8>>,
    checksum: u32,
    has_ended: bool,
}

impl<R: Read> ChunkReader<R> {
    /// Also gives the file's format.
    pub fn begin(mut input: R, magic: Magic) -> Result<(Self, u32), ChunkError> {
        if array(&mut input)? != magic {
            return Err(ChunkError::OtherKind);
        }
        match u32::from_le_bytes(array(&mut input)?) {
            0 => Err(ChunkError::Damaged("has no format")),
            format => {
                let chunk = io::Cursor::default();
                Ok((Self { input, chunk, checksum: 0, has_ended: false }, format))
            }
        }
    }

    /// Whether all of the present chunk has been handed out, and another follows.
    pub fn needs_chunk(&self) -> bool {
        !self.has_ended && self.chunk.position() == self.chunk.get_ref().len() as u64
    }

    /// Reads the next chunk and gives its length, which is 0 for the last.
    pub fn next_chunk(&mut self) -> Result<u64, ChunkError> {
        let len = u32::from_le_bytes(array(&mut self.input)?) as usize;
        let expected = u32::from_le_bytes(array(&mut self.input)?);
        if len > CHUNK_BYTES {
            return Err(ChunkError::Damaged("has a chunk that is too long"));
        }
        let mut chunk = std::mem::take(&mut self.chunk).into_inner();
        chunk.resize(len, 0);
        fill(&mut self.input, &mut chunk)?;
        self.checksum = checksum(self.checksum, &chunk);
        if self.checksum != expected {
            return Err(ChunkError::Damaged("fails its checksum"));
        }
        self.chunk = io::Cursor::new(chunk);
        self.has_ended = len == 0;
        Ok(len as u64)
    }

    /// What is left of the present chunk.
    pub fn chunk(&mut self) -> &mut impl Read {
        &mut self.chunk
    }

    /// Checks that nothing follows the last chunk.
    pub fn check_end(&mut self) -> Result<(), ChunkError> {
        match self.input.read_exact(&mut [0]) {
            Ok(()) => Err(ChunkError::Damaged("goes on past its end")),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(ChunkError::Io(error)),
        }
    }
}

fn array<const N: usize>(input: &mut impl Read) -> Result<[u8; N], ChunkError> {
    let mut bytes = [0; N];
    fill(input, &mut bytes).map(|()| bytes)
}

fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<(), ChunkError> {
    input.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => ChunkError::Damaged("is cut short"),
        _ => ChunkError::Io(error),
    })
}
