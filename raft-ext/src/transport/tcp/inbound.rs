//! Reads what a caller sends once its handshake is over.

use std::io::{self, BufReader, Read};
use std::mem;
use std::time::{Duration, Instant};

use slog::warn;

use super::Shared;
use super::body::{Body, Frames};
use super::connection::{ALIVE, STORED};
use super::frame::{self, FrameError, Kind};
use super::handshake::{Hello, Purpose};
use super::stream::{Stream, describe};
use crate::Envelope;
use crate::limits::MAX_FRAME_BYTES;
use crate::transport::Inbox;

/// Also bounds a batch: it holds one frame, and those that were buffered behind it.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) type Input = BufReader<Acknowledged>;

/// Serves a connection until it ends.
pub(super) fn serve(
    shared: &Shared,
    inbox: &dyn Inbox,
    stream: Stream,
    caller: &Hello,
) -> io::Result<()> {
    let stream = Acknowledged { stream, pulse: shared.config.pulse(), last_signal: Instant::now() };
    let input = BufReader::with_capacity(BUFFER_BYTES, stream);
    match caller.purpose {
        Purpose::Envelopes | Purpose::Entries => receive_envelopes(shared, inbox, input, caller),
        Purpose::Snapshot => receive_plain_snapshot(shared, inbox, input, caller),
        Purpose::ResumableSnapshot => receive_resumable_snapshot(shared, inbox, input, caller),
    }
}

fn receive_envelopes(
    shared: &Shared,
    inbox: &dyn Inbox,
    mut input: Input,
    caller: &Hello,
) -> io::Result<()> {
    let mut batch = Vec::new();
    loop {
        match frame::read(&mut input, MAX_FRAME_BYTES)? {
            (Kind::Envelope, payload) => batch.extend(open(shared, payload, caller)),
            (Kind::Ping, _) => input.get_mut().send(&[ALIVE])?,
            (kind, _) => return Err(FrameError::OutOfTurn(kind).into()),
        }
        if !batch.is_empty() && !frame::is_whole(input.buffer()) {
            inbox.deliver_and_step(mem::take(&mut batch));
        }
    }
}

fn receive_plain_snapshot(
    shared: &Shared,
    inbox: &dyn Inbox,
    mut input: Input,
    caller: &Hello,
) -> io::Result<()> {
    shared.reception.forget();
    let envelope = frame::expect(&mut input, Kind::Envelope, MAX_FRAME_BYTES)?;
    if store_snapshot(shared, inbox, envelope, &mut input, caller) {
        input.get_mut().send(&[STORED])?;
    }
    Ok(())
}

fn receive_resumable_snapshot(
    shared: &Shared,
    inbox: &dyn Inbox,
    mut input: Input,
    caller: &Hello,
) -> io::Result<()> {
    let (kind, payload) = frame::read(&mut input, 8)?;
    match (kind, frame::number(&payload).map(|number| (caller.from, number))) {
        (Kind::Begin, Some(name)) => {
            let envelope = frame::expect(&mut input, Kind::Envelope, MAX_FRAME_BYTES)?;
            let mut reception = shared.reception.begin(name, input, shared.config.resume_timeout());
            if store_snapshot(shared, inbox, envelope, &mut reception, caller) {
                reception.finish()?;
            }
            Ok(())
        }
        (Kind::Resume, Some(name)) => shared.reception.resume(name, input),
        _ => Err(FrameError::OutOfTurn(kind).into()),
    }
}

/// Returns whether the inbox accepted the snapshot.
fn store_snapshot(
    shared: &Shared,
    inbox: &dyn Inbox,
    envelope: Vec<u8>,
    body: &mut impl Frames,
    caller: &Hello,
) -> bool {
    let Some(envelope) = open(shared, envelope, caller) else {
        return false;
    };
    let stored = inbox.receive_snapshot(envelope, &mut Body::new(body));
    if let Err(error) = &stored {
        let (from, cause) = (caller.from, describe(error));
        warn!(shared.logger, "a snapshot from member {} failed: {}", from, cause);
    }
    stored.is_ok()
}

/// Decodes an envelope, unless it names any sender but the caller. The node trusts that name, so
/// this is what keeps one member's certificate from casting another's vote.
fn open(shared: &Shared, payload: Vec<u8>, caller: &Hello) -> Option<Envelope> {
    let cause = match Envelope::decode(payload.into()) {
        Ok(envelope) if envelope.from() == caller.from => return Some(envelope),
        Ok(envelope) => format!("it claims to be from member {}", envelope.from()),
        Err(error) => error.to_string(),
    };
    let from = caller.from;
    shared.complain(format_args!("dropped an envelope from member {from}: {cause}"));
    None
}

/// Signals while data arrives, since on a slow path a ping may be stuck behind a long frame.
pub(super) struct Acknowledged {
    stream: Stream,
    pulse: Duration,
    last_signal: Instant,
}

impl Acknowledged {
    pub fn send(&mut self, signals: &[u8]) -> io::Result<()> {
        self.last_signal = Instant::now();
        self.stream.send(signals)
    }
}

impl Read for Acknowledged {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buf)?;
        if read > 0 && self.last_signal.elapsed() > 2 * self.pulse {
            // What was read is good even if the caller has gone; the next read will tell.
            let _ = self.send(&[ALIVE]);
        }
        Ok(read)
    }
}
