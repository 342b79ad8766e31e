//! A connection's share of the member's memory and watches.
//!
//! An answer counts from when it is made until it has been written to the socket. A connection that
//! has its share outstanding gets no more, so a client that does not read holds up only itself.
//! Should many do so at once, they are disconnected. A watcher loses nothing by that: it goes on
//! from the last revision that it has.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::{Notify, Semaphore};

use super::framing;
use crate::limits::{
    MAX_UNSENT_BYTES, MAX_UNSENT_BYTES_PER_CONNECTION, MAX_WATCHES_PER_CONNECTION,
};

/// Answers up to this size are bounded by the number of calls.
const SMALL_BYTES: usize = 16 << 10;
/// How long a connection may take nothing while memory is short.
const STALL: Duration = Duration::from_secs(3);

pub struct Share {
    pub watches: Arc<Semaphore>,
    unsent: AtomicUsize,
    /// Of all connections.
    all_unsent: Arc<AtomicUsize>,
    has_moved: AtomicBool,
    paid: Notify,
}

impl Share {
    pub fn new(all_unsent: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self {
            watches: Arc::new(Semaphore::new(MAX_WATCHES_PER_CONNECTION)),
            unsent: AtomicUsize::new(0),
            all_unsent,
            has_moved: AtomicBool::new(false),
            paid: Notify::new(),
        })
    }

    pub fn is_paid(&self) -> bool {
        self.unsent.load(SeqCst) == 0
    }

    pub fn has_room(&self) -> bool {
        self.unsent.load(SeqCst) < MAX_UNSENT_BYTES_PER_CONNECTION
    }

    pub async fn room(&self) {
        while !self.has_room() {
            let paid = self.paid.notified();
            if !self.has_room() {
                paid.await;
            }
        }
    }

    /// `message` as gRPC sends it.
    pub fn frame(self: &Arc<Self>, message: &impl Message) -> Bytes {
        let mut framed = Vec::new();
        framing::append(&mut framed, message, &[]);
        self.charge(framed)
    }

    /// Counts `bytes` until the last of them is dropped.
    pub fn charge(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        self.unsent.fetch_add(bytes.len(), SeqCst);
        self.all_unsent.fetch_add(bytes.len(), SeqCst);
        Bytes::from_owner(Charged { bytes, share: self.clone() })
    }

    /// Notes that the client has taken a piece of a large answer.
    pub fn note_progress(&self) {
        self.has_moved.store(true, SeqCst);
    }

    /// Resolves once the connection sits on memory that the member is short of.
    pub async fn hoarding(&self) {
        loop {
            self.has_moved.store(self.is_paid(), SeqCst);
            tokio::time::sleep(STALL).await;
            if !self.has_moved.load(SeqCst) && self.all_unsent.load(SeqCst) > MAX_UNSENT_BYTES {
                return;
            }
        }
    }
}

struct Charged {
    bytes: Vec<u8>,
    share: Arc<Share>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.share.unsent.fetch_sub(self.bytes.len(), SeqCst);
        self.share.all_unsent.fetch_sub(self.bytes.len(), SeqCst);
        self.share.note_progress();
        self.share.paid.notify_waiters();
    }
}
