//! One connection for envelopes to one peer, and the queue in front of it.
//!
//! While the peer keeps up, the Raft thread writes each batch itself, to a non-blocking socket,
//! and no other thread wakes. Whatever might block (connecting, and draining a backlog) is left to
//! the line's worker, which takes the connection away while it does so.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use slog::{info, warn};

use super::Shared;
use super::connection::dial;
use super::frame::{self, Kind};
use super::handshake::Purpose;
use super::stream::{Stream, describe};
use crate::MemberId;
use crate::transport::lock;

const MIN_BACKOFF: Duration = Duration::from_millis(5);
/// Well under an election time-out, so a restarted member hears its leader before it campaigns.
const MAX_BACKOFF: Duration = Duration::from_millis(200);
/// After a pause this long the peer may have restarted. A write would then succeed and be lost.
const RECHECK_AFTER: Duration = Duration::from_millis(5);
/// A line unused for this many time-outs gives up its connection and thread.
const IDLE_TIMEOUTS: u32 = 12;

/// What the Raft thread and the worker share.
pub(super) struct Line {
    pub peer: MemberId,
    pub shared: Arc<Shared>,
    purpose: Purpose,
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    /// The connection, when it has no backlog.
    ready: Option<Connection>,
    /// The connection, when the worker has yet to take it and send `queue`.
    stalled: Option<Connection>,
    /// Bytes not yet written. They may start in mid-frame, so they never outlive a connection.
    queue: Vec<u8>,
    /// Bytes that the worker has taken from `queue` and is writing.
    writing: usize,
    socket: Weak<TcpStream>,
    last_used: Option<Instant>,
    /// The peer has called since it was last dialled, so it is worth dialling again at once.
    called: bool,
    has_worker: bool,
    closed: bool,
}

/// Lets the threads that accept calls reach the lines.
#[derive(Default)]
pub(super) struct Lines(Mutex<Vec<Weak<Line>>>);

impl Lines {
    fn add(&self, line: &Arc<Line>) {
        let mut lines = lock(&self.0);
        lines.retain(|line| line.strong_count() > 0);
        lines.push(Arc::downgrade(line));
    }

    /// Ends any back-off from `peer`, so that a member that returns is answered at once.
    pub fn note_call(&self, peer: MemberId) {
        let lines = lock(&self.0);
        for line in lines.iter().filter_map(Weak::upgrade).filter(|line| line.peer == peer) {
            lock(&line.state).called = true;
            line.wake.notify_one();
        }
    }
}

impl Line {
    pub fn new(peer: MemberId, shared: &Arc<Shared>, purpose: Purpose) -> Arc<Self> {
        let (state, wake) = Default::default();
        let line = Arc::new(Self { peer, shared: shared.clone(), purpose, state, wake });
        shared.lines.add(&line);
        line
    }

    /// Does not wait for the worker, which may be inside a name look-up that nothing can end.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        if let Some(socket) = state.socket.upgrade() {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.wake.notify_one();
    }

    /// An empty queue takes anything, so that no setting can bar a large entry for ever.
    pub fn has_room(&self, queued: usize, more: usize) -> bool {
        queued == 0 || queued + more <= self.shared.config.max_queued_bytes
    }

    /// Writes or queues `frames` without blocking. Returns false if they were dropped.
    pub fn submit(self: &Arc<Self>, frames: &[u8]) -> bool {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let last_used = state.last_used.replace(now);
        if last_used.is_none_or(|at| now - at >= RECHECK_AFTER) {
            state.ready.take_if(|ready| ready.listen().is_err());
        }
        if !self.has_room(state.queue.len() + state.writing, frames.len()) {
            return false;
        }
        let kept = state.offer(frames).is_ok();
        kept && (state.ready.is_some() || self.wake_worker(&mut state))
    }

    fn wake_worker(self: &Arc<Self>, state: &mut State) -> bool {
        if state.has_worker {
            self.wake.notify_one();
            return true;
        }
        let worker = Worker {
            line: self.clone(),
            backoff: MIN_BACKOFF,
            last_failure: None,
            last_ping: Instant::now(),
        };
        let thread = thread::Builder::new().name(format!("raft-to-{}", self.peer));
        state.has_worker = thread.spawn(|| worker.run()).is_ok();
        state.has_worker
    }

    fn wait(&self, timeout: Duration, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let Line { state, wake, .. } = self;
        let waited = wake.wait_timeout_while(lock(state), timeout, |s| !s.closed && !done(s));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl State {
    /// Writes what the connection takes at once, and queues the rest. An error loses both.
    fn offer(&mut self, mut frames: &[u8]) -> io::Result<()> {
        if let Some(mut connection) = self.ready.take() {
            match connection.stream.write_some(&mut frames) {
                Ok(()) => self.ready = Some(connection),
                Err(e) if e.kind() == ErrorKind::WouldBlock => self.stalled = Some(connection),
                Err(error) => return Err(error),
            }
        }
        self.queue.extend_from_slice(frames);
        Ok(())
    }

    fn has_backlog(&self) -> bool {
        self.stalled.is_some() || !self.queue.is_empty()
    }
}

struct Connection {
    stream: Stream,
    last_heard: Instant,
}

impl Connection {
    /// Takes the peer's signs of life, without blocking. Fails if it has hung up.
    fn listen(&mut self) -> io::Result<()> {
        let mut signals = [0; 256];
        // Twice, since a hang-up shows only once the signals before it have been read.
        for _ in 0..2 {
            match self.stream.read(&mut signals) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => self.last_heard = Instant::now(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

struct Worker {
    line: Arc<Line>,
    backoff: Duration,
    /// Logged once, however often it repeats.
    last_failure: Option<String>,
    last_ping: Instant,
}

impl Worker {
    fn run(mut self) {
        let line = self.line.clone();
        let config = &line.shared.config;
        loop {
            let until_ping = config.pulse().saturating_sub(self.last_ping.elapsed());
            let mut state = line.wait(until_ping, State::has_backlog);
            let idle = config.timeout * IDLE_TIMEOUTS;
            if state.closed || state.last_used.is_none_or(|at| at.elapsed() > idle) {
                return *state = State::default();
            }
            let outcome = if state.has_backlog() {
                let stalled = state.stalled.take();
                drop(state);
                self.drain(stalled).inspect_err(|_| self.discard_backlog())
            } else {
                self.last_ping = Instant::now();
                ping(state, config.timeout)
            };
            if let Err(error) = outcome {
                self.back_off(&error);
            }
        }
    }

    /// Sends the backlog, connecting first if need be, and hands the connection back.
    fn drain(&mut self, stalled: Option<Connection>) -> io::Result<()> {
        let mut connection = stalled.map_or_else(|| self.connect(), Ok)?;
        let socket = connection.stream.socket.tcp.clone();
        socket.set_nonblocking(false)?;
        connection.stream.send(&[])?;
        loop {
            let mut state = lock(&self.line.state);
            let backlog = mem::take(&mut state.queue);
            state.writing = backlog.len();
            if backlog.is_empty() || state.closed {
                socket.set_nonblocking(true)?;
                state.ready = Some(connection);
                return Ok(());
            }
            state.socket = Arc::downgrade(&socket);
            drop(state);
            connection.stream.send(&backlog)?;
            // A long backlog would otherwise let the peer's signs of life pile up unread.
            socket.set_nonblocking(true)?;
            connection.listen()?;
            socket.set_nonblocking(false)?;
        }
    }

    fn connect(&mut self) -> io::Result<Connection> {
        let Line { shared, peer, purpose, .. } = &*self.line;
        lock(&self.line.state).called = false;
        let stream = dial(shared, *peer, *purpose)?;
        self.backoff = MIN_BACKOFF;
        if self.last_failure.take().is_some() {
            info!(shared.logger, "reached member {}{} again", peer, self.cargo());
        }
        let last_heard = Instant::now();
        Ok(Connection { stream, last_heard })
    }

    /// Tells the two lines to a peer apart in the log.
    fn cargo(&self) -> &'static str {
        if self.line.purpose == Purpose::Entries { " with entries" } else { "" }
    }

    fn discard_backlog(&self) {
        let mut state = lock(&self.line.state);
        state.queue = Vec::new();
        state.writing = 0;
    }

    /// What is sent during the pause is queued for the next attempt.
    fn back_off(&mut self, error: &io::Error) {
        let Line { shared, peer, .. } = &*self.line;
        if lock(&self.line.state).closed {
            return;
        }
        let failure = describe(error);
        if self.last_failure.as_ref() != Some(&failure) {
            warn!(shared.logger, "cannot reach member {}{}: {}", peer, self.cargo(), failure);
            self.last_failure = Some(failure);
        }
        shared.unreachable(*peer);
        drop(self.line.wait(self.backoff, |state| state.called));
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
    }
}

/// Finds a dead path by its silence. TCP alone takes minutes, and is as slow to see it mend.
fn ping(mut state: MutexGuard<'_, State>, timeout: Duration) -> io::Result<()> {
    let Some(mut connection) = state.ready.take() else {
        return Ok(());
    };
    connection.listen()?;
    if connection.last_heard.elapsed() > timeout {
        return Err(ErrorKind::TimedOut.into());
    }
    state.ready = Some(connection);
    let mut ping = Vec::new();
    frame::append(&mut ping, Kind::Ping, 0, |_| {})?;
    state.offer(&ping)
}
