//! A snapshot's body as frames: its chunks, then its length.

use std::io::{self, Cursor, ErrorKind, Read};

use super::frame::{self, FrameError, Kind};

/// The largest chunk.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// If `body` fails, no end frame follows, so the receiver cannot take a part for the whole.
pub(super) fn write_body(
    body: &mut impl Read,
    chunk_bytes: usize,
    mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut total = 0u64;
    loop {
        let (mut out, mut read) = (Vec::with_capacity(frame::HEADER_LEN + chunk_bytes), Ok(0));
        let fill = |out: &mut Vec<u8>| read = body.take(chunk_bytes as u64).read_to_end(out);
        frame::append(&mut out, Kind::Chunk, CHUNK_BYTES, fill)?;
        match read? {
            0 => break,
            read => total += read as u64,
        }
        send(out)?;
    }
    send(frame::of_number(Kind::End, Some(total))?)
}

/// Where a body's frames come from.
pub(super) trait Frames {
    fn next_frame(&mut self) -> io::Result<(Kind, Vec<u8>)>;
}

impl<R: Read> Frames for R {
    fn next_frame(&mut self) -> io::Result<(Kind, Vec<u8>)> {
        frame::read(self, CHUNK_BYTES)
    }
}

/// A body as the receiver reads it. It yields only verified chunks, and ends only if whole.
pub(super) struct Body<'a, F> {
    input: &'a mut F,
    chunk: Cursor<Vec<u8>>,
    total: u64,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reading,
    Whole,
    /// Reading on after an error would skip the bad chunk.
    Broken,
}

impl<'a, F: Frames> Body<'a, F> {
    pub fn new(input: &'a mut F) -> Self {
        Self { input, chunk: Cursor::default(), total: 0, stage: Stage::Reading }
    }

    fn next_frame(&mut self) -> io::Result<Stage> {
        match self.input.next_frame()? {
            (Kind::Chunk, chunk) => {
                self.total += chunk.len() as u64;
                self.chunk = Cursor::new(chunk);
                Ok(Stage::Reading)
            }
            (Kind::End, total) if total == self.total.to_le_bytes() => Ok(Stage::Whole),
            (Kind::End, _) => Err(incomplete()),
            (kind, _) => Err(FrameError::OutOfTurn(kind).into()),
        }
    }
}

impl<F: Frames> Read for Body<'_, F> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.chunk.read(buf)?;
            if read > 0 || buf.is_empty() || self.stage == Stage::Whole {
                return Ok(read);
            }
            if std::mem::replace(&mut self.stage, Stage::Broken) == Stage::Broken {
                return Err(incomplete());
            }
            self.stage = self.next_frame()?;
        }
    }
}

fn incomplete() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "part of the snapshot is missing")
}
