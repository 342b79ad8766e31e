//! A snapshot on its way out, whose fate is reported exactly once.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use raft::SnapshotStatus;

use crate::Envelope;

/// A snapshot's envelope and its body, which a transport gets through [`Read`].
///
/// raft-rs sends a follower nothing more until it hears how its snapshot ended. Dropping this
/// value without calling [`finish`](Self::finish) reports a failure, so no path can forget to.
pub struct OutgoingSnapshot {
    envelope: Envelope,
    body: Box<dyn Read + Send>,
    done: Option<Box<dyn FnOnce(SnapshotStatus) + Send>>,
    progress: SnapshotProgress,
}

impl OutgoingSnapshot {
    /// `body` is read off the Raft thread. `done` is called exactly once, from any thread.
    pub fn new(
        envelope: Envelope,
        body: impl Read + Send + 'static,
        done: impl FnOnce(SnapshotStatus) + Send + 'static,
    ) -> Self {
        Self {
            envelope,
            body: Box::new(body),
            done: Some(Box::new(done)),
            progress: SnapshotProgress(Arc::default()),
        }
    }

    /// The envelope that the receiver's node steps once the body has arrived.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// A handle that follows the transfer from another thread.
    pub fn progress(&self) -> SnapshotProgress {
        self.progress.clone()
    }

    /// Reports that the receiver has accepted the whole snapshot.
    pub fn finish(mut self) {
        self.report(SnapshotStatus::Finish);
    }

    fn report(&mut self, status: SnapshotStatus) {
        if let Some(done) = self.done.take() {
            done(status);
        }
    }
}

impl Read for OutgoingSnapshot {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let read = self.body.read(buf)?;
        self.progress.0.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

impl Drop for OutgoingSnapshot {
    fn drop(&mut self) {
        self.report(SnapshotStatus::Failure);
    }
}

impl fmt::Debug for OutgoingSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutgoingSnapshot")
            .field("to", &self.envelope.to())
            .field("bytes", &self.progress.bytes())
            .finish_non_exhaustive()
    }
}

/// How far an [`OutgoingSnapshot`] has got.
#[derive(Clone, Debug)]
pub struct SnapshotProgress(Arc<AtomicU64>);

impl SnapshotProgress {
    /// The bytes of the body that the transport has taken so far.
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
