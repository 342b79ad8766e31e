//! A snapshot on its way out, whose fate is reported exactly once.

use std::io::{self, Read};

use raft::SnapshotStatus;

use crate::Envelope;

/// A snapshot's envelope and its body, which a transport gets through [`Read`].
///
/// raft-rs sends a follower nothing more until it hears how its snapshot ended. Dropping this
/// value without calling [`finish`](Self::finish) reports a failure, so no path can forget to.
#[derive(derive_more::Debug)]
#[debug("OutgoingSnapshot(to {})", envelope.to())]
pub struct OutgoingSnapshot {
    envelope: Envelope,
    body: Box<dyn Read + Send>,
    done: Option<Box<dyn FnOnce(SnapshotStatus) + Send>>,
}

impl OutgoingSnapshot {
    /// `body` is read off the Raft thread. `done` is called exactly once, from any thread.
    pub fn new(
        envelope: Envelope,
        body: impl Read + Send + 'static,
        done: impl FnOnce(SnapshotStatus) + Send + 'static,
    ) -> Self {
        Self { envelope, body: Box::new(body), done: Some(Box::new(done)) }
    }

    /// The envelope that the receiver's node steps once the body has arrived.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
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
        self.body.read(buf)
    }
}

impl Drop for OutgoingSnapshot {
    fn drop(&mut self) {
        self.report(SnapshotStatus::Failure);
    }
}
