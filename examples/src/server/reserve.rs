//! The places that are kept for operators once clients have taken all others.
//!
//! Nobody can tell who a caller is before it has sent a request, so every caller past the limit
//! gets one of these places. What keeps them free is that nobody may linger: a client is refused at
//! once, and a caller that is slow to ask, or to take its answer, makes way as soon as another is
//! waiting. Only the time that the member itself takes over a whole request is not held against it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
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
        Some(Place {
            permit: Mutex::new(Some(permit?)),
            is_crowded,
            is_kept: watch::Sender::new(false),
        })
    }
}

pub(super) struct Place {
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    is_crowded: watch::Receiver<bool>,
    is_kept: watch::Sender<bool>,
}

impl Place {
    /// Lets the caller stay from the moment that all of `body` has come.
    pub fn keep_after(&self, body: Incoming) -> (Awaited, Request) {
        self.is_kept.send_replace(body.is_end_stream());
        let request = Arc::new(self.is_kept.clone());
        (Awaited { body, is_kept: Arc::downgrade(&request) }, request)
    }

    /// The caller has found an ordinary place, and no longer makes way.
    pub fn leave(&self) {
        self.is_kept.send_replace(true);
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// The caller has its answer, and only a moment more to take it.
    pub fn release(&self) {
        self.is_kept.send_replace(false);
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
        let (mut is_kept, mut is_crowded) = (self.is_kept.subscribe(), self.is_crowded.clone());
        loop {
            let is_safe = *is_kept.borrow_and_update();
            let is_needed = async {
                sleep(grace).await;
                is_crowded.wait_for(|crowded| *crowded).await.is_ok()
            };
            tokio::select! {
                biased;
                _ = is_kept.wait_for(|kept| *kept != is_safe) => {}
                true = is_needed, if !is_safe => return,
            }
        }
    }
}

/// Held until the answer is made. A refused body that ends later then keeps no place.
pub(super) type Request = Arc<watch::Sender<bool>>;

/// A request's body, which keeps its caller's place once it has ended.
pub(super) struct Awaited {
    body: Incoming,
    is_kept: Weak<watch::Sender<bool>>,
}

impl Body for Awaited {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() {
            self.is_kept.upgrade().inspect(|is_kept| _ = is_kept.send_replace(true));
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
