//! Reads request bodies within limits of size, time and total memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::reject::{Answer, Rejection};
use crate::limits::SMALL_BODY_BYTES;

pub(super) struct Bodies {
    budget: Semaphore,
    timeout: Duration,
}

impl Bodies {
    pub fn new(budget: usize, timeout: Duration) -> Self {
        Self { budget: Semaphore::new(budget), timeout }
    }

    pub async fn read(&self, headers: &HeaderMap, mut body: Body, limit: usize) -> Answer<Vec<u8>> {
        let Ok(result) = timeout(self.timeout, self.collect(&mut body, limit)).await else {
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
    async fn collect(&self, body: &mut Body, limit: usize) -> Answer<Vec<u8>> {
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        let (mut bytes, mut charges) = (Vec::new(), None::<tokio::sync::SemaphorePermit>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                Rejection::bad_request(format!("cannot read the request's body: {error}"))
            })?;
            let Some(chunk) = frame.data_ref() else { continue };
            let total = bytes.len() + chunk.len();
            if total > limit {
                return Err(too_large(limit));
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

pub(super) fn too_large(limit: usize) -> Rejection {
    Rejection::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "too_large",
        format!("a value or request is limited to {limit} bytes; split it"),
    )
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
    use crate::limits::MAX_UPLOAD_BYTES;

    #[tokio::test]
    async fn large_uploads_get_back_pressure_while_small_ones_pass() {
        let bodies = Bodies::new(MAX_UPLOAD_BYTES, Duration::from_secs(60));
        let read = async |len: usize| {
            bodies.read(&HeaderMap::new(), vec![0; len].into(), usize::MAX).await
        };
        let others = bodies.budget.try_acquire_many(MAX_UPLOAD_BYTES as u32).unwrap();
        assert_eq!(read(SMALL_BODY_BYTES + 1).await.unwrap_err().code, "overloaded");
        assert!(read(SMALL_BODY_BYTES).await.is_ok());
        drop(others);
        assert!(read(SMALL_BODY_BYTES + 1).await.is_ok());
        assert_eq!(bodies.budget.available_permits(), MAX_UPLOAD_BYTES);
    }
}
