//! The memory for large admin requests that are still arriving.
//!
//! A credential covers the body, so nobody can be told from an operator before that has come. If
//! newcomers were refused, strangers who stall could keep every seat. So the oldest makes way.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Mutex, PoisonError};

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::body::SMALL_BODY_BYTES;
use super::{BodyReader, Rejection};
use crate::forms::Request;

/// Together they hold 16 MiB at most.
const SEATS: usize = 64;

#[derive(Default)]
pub(super) struct Seats(Mutex<VecDeque<oneshot::Sender<()>>>);

impl Seats {
    pub async fn read(
        &self,
        reader: &BodyReader,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Vec<u8>, Rejection> {
        let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_BODY_BYTES as u64);
        let reading = pin!(reader.read(headers, body, Request::MAX_BYTES));
        if is_small {
            return reading.await;
        }
        match select(reading, self.take()).await {
            Either::Left((read, _)) => read,
            Either::Right(_) => {
                let message =
                    "too many large requests are arriving, and this was the slowest; try again";
                Err(Rejection::unavailable("overloaded", message))
            }
        }
    }

    /// Resolves when the seat is lost.
    fn take(&self) -> oneshot::Receiver<()> {
        let (seat, lost) = oneshot::channel();
        let mut seats = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seats.retain(|seat| !seat.is_closed());
        if seats.len() == SEATS {
            seats.pop_front();
        }
        seats.push_back(seat);
        lost
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn a_large_request_gets_past_any_number_that_stall() {
        let (seats, headers) = (Seats::default(), HeaderMap::new());
        let reader = BodyReader::new(usize::MAX, Duration::from_secs(3600));
        let stall = || Body::from_stream(stream::pending::<std::io::Result<Vec<u8>>>());
        let mut stalled: Vec<_> =
            (0..SEATS).map(|_| Box::pin(seats.read(&reader, &headers, stall()))).collect();
        assert!(stalled.iter_mut().all(|one| one.now_or_never().is_none()));
        let large = seats.read(&reader, &headers, vec![0; Request::MAX_BYTES].into()).await;
        assert_eq!(large.unwrap().len(), Request::MAX_BYTES);
        assert_eq!(stalled.remove(0).await.unwrap_err().code(), "overloaded");
    }
}
