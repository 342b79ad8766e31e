//! A snapshot on a connection of its own: its envelope, its body in chunks, and the body's length.
//!
//! Each end holds one chunk at a time, so the receiver's disk sets the pace.

use std::io::{self, Cursor, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use super::Shared;
use super::connection::{ALIVE, STORED, dial};
use super::frame::{self, FrameError, Kind};
use super::handshake::Purpose;
use super::stream::{Stream, describe};
use crate::limits::MAX_FRAME_BYTES;
use crate::transport::{OutgoingSnapshot, lock};

const CHUNK_BYTES: usize = 256 << 10;

/// A snapshot being sent. Dropping it breaks the transfer off and waits for its thread.
pub(super) struct Transfer {
    control: Arc<Mutex<Control>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Control {
    socket: Weak<TcpStream>,
    ended: bool,
}

impl Transfer {
    pub fn start(mut snapshot: OutgoingSnapshot, shared: &Arc<Shared>) -> Option<Self> {
        let control = Arc::<Mutex<Control>>::default();
        let (shared, own_control) = (shared.clone(), control.clone());
        let run = move || {
            let outcome = send(&shared, &own_control, &mut snapshot);
            // Before the report, which may prompt the next transfer at once.
            lock(&own_control).ended = true;
            let peer = snapshot.envelope().to();
            match outcome.map_err(|error| describe(&error)) {
                Ok(()) => snapshot.finish(),
                Err(e) => shared.complain(format_args!("a snapshot for member {peer} failed: {e}")),
            }
        };
        let thread = thread::Builder::new().name("raft-snapshot".into());
        let thread = Some(thread.spawn(run).ok()?);
        Some(Self { control, thread })
    }

    pub fn is_running(&self) -> bool {
        let alive = self.thread.as_ref().is_some_and(|t| !t.is_finished());
        alive && !lock(&self.control).ended
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let mut control = lock(&self.control);
        // An ended transfer has only its report to make, which the Raft thread must not wait for.
        if std::mem::replace(&mut control.ended, true) {
            return;
        }
        if let Some(socket) = control.socket.upgrade() {
            let _ = socket.shutdown(Shutdown::Both);
        }
        drop(control);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn send(
    shared: &Shared,
    control: &Mutex<Control>,
    snapshot: &mut OutgoingSnapshot,
) -> io::Result<()> {
    let mut stream = dial(shared, snapshot.envelope().to(), Purpose::Snapshot)?;
    match &mut *lock(control) {
        Control { ended: true, .. } => return Err(ErrorKind::ConnectionAborted.into()),
        control => control.socket = Arc::downgrade(&stream.socket.tcp),
    }
    let mut out = Vec::new();
    let encode = |out: &mut Vec<u8>| snapshot.envelope().encode(out);
    frame::append(&mut out, Kind::Envelope, MAX_FRAME_BYTES, encode)?;
    stream.send(&out)?;
    write_body(snapshot, |frame| stream.send(frame))?;
    await_stored(&mut stream)
}

/// If `body` fails, no end frame follows, so the receiver cannot take a part for the whole.
pub(super) fn write_body(
    body: &mut impl Read,
    mut send: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut out, mut total) = (Vec::new(), 0u64);
    loop {
        let mut read = Ok(0);
        let fill = |out: &mut Vec<u8>| read = body.take(CHUNK_BYTES as u64).read_to_end(out);
        frame::append(&mut out, Kind::Chunk, CHUNK_BYTES, fill)?;
        match read? {
            0 => break,
            read => total += read as u64,
        }
        send(&out)?;
        out.clear();
    }
    out.clear();
    frame::append(&mut out, Kind::End, 8, |out| out.extend(total.to_le_bytes()))?;
    send(&out)
}

fn await_stored(stream: &mut Stream) -> io::Result<()> {
    let mut signal = [ALIVE];
    while signal == [ALIVE] {
        stream.read_exact(&mut signal)?;
    }
    match signal {
        [STORED] => Ok(()),
        _ => Err(io::Error::other("the receiver sent an unknown signal")),
    }
}

/// A body as the receiver reads it. It yields only verified chunks, and ends only if whole.
pub(super) struct Body<R> {
    input: R,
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

impl<R: Read> Body<R> {
    pub fn new(input: R) -> Self {
        Self { input, chunk: Cursor::default(), total: 0, stage: Stage::Reading }
    }

    fn next_frame(&mut self) -> io::Result<Stage> {
        match frame::read(&mut self.input, CHUNK_BYTES)? {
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

impl<R: Read> Read for Body<R> {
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
