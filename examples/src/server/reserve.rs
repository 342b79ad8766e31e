//! The places that are kept for operators once clients have taken all others.
//!
//! Nobody can tell who a caller is before it has sent a request, so every caller past the limit
//! gets one of these places. What keeps them free is that nobody may linger: a client is refused at
//! once, and a caller that is slow to ask makes way as soon as another is waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::sleep;

/// A caller's first bytes follow its connection at once, however far away it is.
const TIME_TO_SPEAK: Duration = Duration::from_millis(100);
/// The rest of its request may have to wait for a TLS handshake.
const TIME_TO_ASK: Duration = Duration::from_millis(500);

pub(super) struct Reserve {
    places: Arc<Semaphore>,
    is_crowded: watch::Sender<bool>,
}

impl Reserve {
    pub fn new(places: usize) -> Self {
        let places = Arc::new(Semaphore::new(places));
        Self { places, is_crowded: watch::Sender::new(false) }
    }

    /// Waits for a place. Later callers wait in the kernel's queue meanwhile, in order.
    pub async fn enter(&self) -> Option<Place> {
        let mut permit = self.places.clone().try_acquire_owned().ok();
        if permit.is_none() {
            self.is_crowded.send_replace(true);
            permit = self.places.clone().acquire_owned().await.ok();
            self.is_crowded.send_replace(false);
        }
        let is_crowded = self.is_crowded.subscribe();
        Some(Place { _permit: permit?, is_crowded, is_kept: AtomicBool::new(false) })
    }
}

pub(super) struct Place {
    _permit: OwnedSemaphorePermit,
    is_crowded: watch::Receiver<bool>,
    is_kept: AtomicBool,
}

impl Place {
    /// Lets the caller stay until it has its answer.
    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    /// Resolves when a caller that has sent nothing must make way.
    pub async fn lost_by_silence(&self) {
        self.lost_after(TIME_TO_SPEAK).await;
    }

    /// Resolves when a caller that has begun to speak must make way.
    pub async fn lost_by_delay(&self) {
        self.lost_after(TIME_TO_ASK).await;
    }

    async fn lost_after(&self, grace: Duration) {
        sleep(grace).await;
        let is_needed = self.is_crowded.clone().wait_for(|crowded| *crowded).await.is_ok();
        if !is_needed || self.is_kept.load(Relaxed) {
            std::future::pending().await
        }
    }
}
