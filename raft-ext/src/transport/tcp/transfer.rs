//! Sends a snapshot on a connection of its own: its envelope, then its body.
//!
//! A transfer outlives its connection. The sender names it with a random number, and keeps each
//! frame until the receiver signals that it has taken it. When the connection breaks, the sender
//! dials again and gives the name; the receiver (`reception`) answers with the number of frames that
//! it has, and the rest follow. Neither the snapshot's reader nor the inbox notices.
//!
//! A small body has nothing to resume. It is sent plainly, with no name and no signal but the last.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use slog::info;

use super::Shared;
use super::body::{CHUNK_BYTES, write_body};
use super::connection::{ALIVE, ANSWER, STORED, TAKEN, dial};
use super::frame::{self, Kind};
use super::handshake::Purpose;
use super::stream::{Stream, describe, is_break};
use crate::MemberId;
use crate::common::random_seed;
use crate::limits::MAX_FRAME_BYTES;
use crate::transport::{OutgoingSnapshot, lock};

/// A connection has to carry a whole chunk to be of any use, so these are small.
const RESUMABLE_CHUNK_BYTES: usize = 64 << 10;
/// The frames that are kept to be sent again: 16 MiB.
const WINDOW: usize = 256;
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// A snapshot being sent. Dropping it breaks the transfer off and waits for its thread.
pub(super) struct Transfer {
    control: Arc<Mutex<Control>>,
    wake: mpsc::Sender<Wake>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Control {
    socket: Weak<TcpStream>,
    ended: bool,
}

/// What a transfer's thread waits for while it has no connection.
enum Wake {
    Dialled(io::Result<Stream>),
    Ended,
}

impl Transfer {
    pub fn start(mut snapshot: OutgoingSnapshot, shared: &Arc<Shared>) -> Option<Self> {
        let (control, (wake, woken)) = (Arc::<Mutex<Control>>::default(), mpsc::channel());
        let dialler = Dialler {
            shared: shared.clone(),
            peer: snapshot.envelope().to(),
            control: control.clone(),
            wake: wake.clone(),
            woken,
        };
        let run = move || {
            let Dialler { shared, peer, control, .. } = &dialler;
            let outcome = send(&dialler, &mut snapshot);
            // Before the report, which may prompt the next transfer at once.
            lock(control).ended = true;
            match outcome.map_err(|error| describe(&error)) {
                Ok(()) => snapshot.finish(),
                Err(e) => shared.complain(format_args!("a snapshot for member {peer} failed: {e}")),
            }
        };
        let thread = thread::Builder::new().name("raft-snapshot".into());
        let thread = Some(thread.spawn(run).ok()?);
        Some(Self { control, wake, thread })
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
        let _ = self.wake.send(Wake::Ended);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Makes a transfer's connections, in such a way that ending the transfer never has to wait.
struct Dialler {
    shared: Arc<Shared>,
    peer: MemberId,
    control: Arc<Mutex<Control>>,
    wake: mpsc::Sender<Wake>,
    woken: mpsc::Receiver<Wake>,
}

impl Dialler {
    fn dial(&self, purpose: Purpose) -> io::Result<Stream> {
        self.check_running()?;
        // Nothing can interrupt a name look-up or a connect, so another thread waits for them.
        let (shared, peer, wake) = (self.shared.clone(), self.peer, self.wake.clone());
        let thread = thread::Builder::new().name("raft-dial".into());
        thread.spawn(move || drop(wake.send(Wake::Dialled(dial(&shared, peer, purpose)))))?;
        let Ok(Wake::Dialled(stream)) = self.woken.recv() else { return Err(stopping()) };
        let stream = stream?;
        lock(&self.control).socket = Arc::downgrade(&stream.socket.tcp);
        self.check_running().map(|()| stream)
    }

    fn pause(&self) -> io::Result<()> {
        let _ = self.woken.recv_timeout(REDIAL_PAUSE);
        self.check_running()
    }

    fn check_running(&self) -> io::Result<()> {
        if lock(&self.control).ended { Err(stopping()) } else { Ok(()) }
    }
}

fn stopping() -> io::Error {
    io::Error::other("this member is stopping")
}

fn send(dialler: &Dialler, snapshot: &mut OutgoingSnapshot) -> io::Result<()> {
    let (mut envelope, mut start) = (Vec::new(), Vec::new());
    let encode = |out: &mut Vec<u8>| snapshot.envelope().encode(out);
    frame::append(&mut envelope, Kind::Envelope, MAX_FRAME_BYTES, encode)?;
    let is_large = snapshot.take(RESUMABLE_CHUNK_BYTES as u64).read_to_end(&mut start)?
        == RESUMABLE_CHUNK_BYTES;
    let mut body = start.as_slice().chain(snapshot);
    if is_large {
        let stream = dialler.dial(Purpose::ResumableSnapshot)?;
        return Resumable::send(dialler, stream, &envelope, &mut body);
    }
    let mut stream = dialler.dial(Purpose::Snapshot)?;
    stream.send(&envelope)?;
    write_body(&mut body, CHUNK_BYTES, |frame| stream.send(&frame))?;
    match next_signal(&mut stream)? {
        STORED => Ok(()),
        _ => Err(bad_signal()),
    }
}

/// The next signal that is more than a sign of life.
fn next_signal(stream: &mut Stream) -> io::Result<u8> {
    let mut signal = [ALIVE];
    while signal == [ALIVE] {
        stream.read_exact(&mut signal)?;
    }
    Ok(signal[0])
}

fn bad_signal() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the receiver's answer makes no sense")
}

/// The sending end of a transfer that can be resumed.
struct Resumable<'a> {
    dialler: &'a Dialler,
    name: u64,
    stream: Stream,
    /// How many of the body's frames the receiver has taken, and those sent since.
    taken: u64,
    untaken: VecDeque<Vec<u8>>,
    /// When an attempt to resume failed, if the receiver has taken nothing since.
    stuck_since: Option<Instant>,
}

impl<'a> Resumable<'a> {
    fn send(
        dialler: &'a Dialler,
        mut stream: Stream,
        envelope: &[u8],
        body: &mut impl Read,
    ) -> io::Result<()> {
        let name = random_seed();
        stream.send(&[&frame::of_number(Kind::Begin, Some(name))?, envelope].concat())?;
        let untaken = VecDeque::new();
        let mut this = Self { dialler, name, stream, taken: 0, untaken, stuck_since: None };
        let outcome = write_body(body, RESUMABLE_CHUNK_BYTES, |frame| this.send_frame(frame));
        if outcome.is_err() {
            // Otherwise the receiver would wait for this transfer to come back.
            let _ = this.stream.send(&frame::of_number(Kind::End, None)?);
            this.linger();
            return outcome;
        }
        while !this.await_signal()? {}
        Ok(())
    }

    /// Reads until the receiver hangs up. Closing with its signals unread would reset the
    /// connection, and lose the last frames.
    fn linger(&mut self) {
        while next_signal(&mut self.stream).is_ok() {}
    }

    fn send_frame(&mut self, frame: Vec<u8>) -> io::Result<()> {
        while self.untaken.len() >= WINDOW {
            if self.await_signal()? {
                return Err(bad_signal());
            }
        }
        let sent = self.stream.send(&frame);
        self.untaken.push_back(frame);
        sent.or_else(|error| self.resume(error))
    }

    /// Waits for one signal, or for a new connection. Returns whether the snapshot is stored.
    fn await_signal(&mut self) -> io::Result<bool> {
        match next_signal(&mut self.stream) {
            Ok(STORED) => return Ok(true),
            Ok(TAKEN) => self.note_taken(self.taken + 1)?,
            Ok(_) => return Err(bad_signal()),
            Err(error) => self.resume(error)?,
        }
        Ok(false)
    }

    fn note_taken(&mut self, taken: u64) -> io::Result<()> {
        let more = taken.checked_sub(self.taken).filter(|more| *more <= self.untaken.len() as u64);
        if self.untaken.drain(..more.ok_or_else(bad_signal)? as usize).count() > 0 {
            self.taken = taken;
            self.stuck_since = None;
        }
        Ok(())
    }

    /// Replaces the connection that `error` ended, and sends again what that one lost.
    fn resume(&mut self, mut error: io::Error) -> io::Result<()> {
        let Dialler { shared, peer, .. } = self.dialler;
        let mut is_overdue = false;
        loop {
            let _ = self.stream.socket.tcp.shutdown(Shutdown::Both);
            if !is_break(&error) || is_overdue {
                return Err(error);
            }
            self.dialler.pause()?;
            error = match self.ask_what_is_missing() {
                Ok(Some(taken)) => {
                    info!(shared.logger, "resuming a snapshot for member {}", peer);
                    self.note_taken(taken)?;
                    match self.untaken.iter().try_for_each(|frame| self.stream.send(frame)) {
                        Ok(()) => return Ok(()),
                        Err(error) => error,
                    }
                }
                Ok(None) => return Err(io::Error::other("it gave up on it; its log may say why")),
                Err(error) => error,
            };
            let stuck_for = self.stuck_since.get_or_insert_with(Instant::now).elapsed();
            is_overdue = stuck_for > shared.config.resume_timeout();
        }
    }

    /// The number of frames that the receiver has, unless it no longer knows this transfer.
    fn ask_what_is_missing(&mut self) -> io::Result<Option<u64>> {
        self.stream = self.dialler.dial(Purpose::ResumableSnapshot)?;
        self.stream.send(&frame::of_number(Kind::Resume, Some(self.name))?)?;
        if next_signal(&mut self.stream)? != ANSWER {
            return Err(bad_signal());
        }
        Ok(frame::number(&frame::expect(&mut self.stream, Kind::Resume, 8)?))
    }
}
