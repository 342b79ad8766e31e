//! Reads request bodies within limits of size, time and total memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Rejection;

pub(super) const SMALL_BODY_BYTES: usize = 16 << 10;

/// Reads request bodies within limits of size, time and total memory.
///
/// A [`Service`](super::Service) has one to itself. Give your own routes another, so that uploads
/// cannot keep an operator out.
#[derive(Debug)]
pub struct BodyReader {
    budget: Semaphore,
    timeout: Duration,
}

impl BodyReader {
    /// Allows each body `timeout`, and `budget` bytes for all that are still arriving. A body of up
    /// to 16 KiB does not count against that budget.
    pub fn new(budget: usize, timeout: Duration) -> Self {
        Self { budget: Semaphore::new(budget.min(Semaphore::MAX_PERMITS)), timeout }
    }

    /// Reads `body`, of at most `limit` bytes, from the request that had `headers`.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        mut body: Body,
        limit: usize,
    ) -> Result<Vec<u8>, Rejection> {
        let collected = async {
            check_coding(headers)?;
            self.collect(&mut body, limit).await
        };
        let Ok(result) = timeout(self.timeout, collected).await else {
            let message = format!("the request's body did not arrive within {:?}", self.timeout);
            return Err(Rejection::new(StatusCode::REQUEST_TIMEOUT, "slow_client", message));
        };
        if result.is_err() && !headers.contains_key(header::EXPECT) {
            // A client that is still sending would see a reset connection in place of the refusal.
            tokio::spawn(timeout(self.timeout, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        result
    }

    /// Memory is charged as bytes arrive, so announcing a large body reserves nothing.
    async fn collect(&self, body: &mut Body, limit: usize) -> Result<Vec<u8>, Rejection> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Rejection::too_large(limit));
        }
        let (mut bytes, mut charges) = (Vec::new(), None::<tokio::sync::SemaphorePermit>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                Rejection::bad_request(format!("cannot read the request's body: {error}"))
            })?;
            let Some(chunk) = frame.data_ref() else { continue };
            let total = bytes.len() + chunk.len();
            if total > limit {
                return Err(Rejection::too_large(limit));
            }
            if total > SMALL_BODY_BYTES {
                let charge =
                    self.budget.try_acquire_many(chunk.len() as u32).map_err(|_| over_budget())?;
                match &mut charges {
                    Some(charges) => charges.merge(charge),
                    None => charges = Some(charge),
                }
            }
            bytes.extend_from_slice(chunk);
        }
        Ok(bytes)
    }
}

/// hyper undoes only the last coding, and only if that is `chunked`. The rest would pass for data.
fn check_coding(headers: &HeaderMap) -> Result<(), Rejection> {
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    if codings.next().is_none_or(is_chunked) && codings.next().is_none() {
        return Ok(());
    }
    let message =
        "nothing was done, because the only transfer coding is chunked; send the body as it is";
    Err(Rejection::new(StatusCode::NOT_IMPLEMENTED, "bad_coding", message))
}

fn over_budget() -> Rejection {
    Rejection::unavailable(
        "overloaded",
        "too many large values are arriving at once; try again shortly",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 1 << 20;

    #[tokio::test]
    async fn large_uploads_get_back_pressure_while_small_ones_pass() {
        let bodies = BodyReader::new(BUDGET, Duration::from_secs(60));
        let read = async |len: usize| {
            bodies.read(&HeaderMap::new(), vec![0; len].into(), usize::MAX).await
        };
        let others = bodies.budget.try_acquire_many(BUDGET as u32).unwrap();
        assert_eq!(read(SMALL_BODY_BYTES + 1).await.unwrap_err().code(), "overloaded");
        assert!(read(SMALL_BODY_BYTES).await.is_ok());
        drop(others);
        assert!(read(SMALL_BODY_BYTES + 1).await.is_ok());
        assert_eq!(bodies.budget.available_permits(), BUDGET);
    }
}
