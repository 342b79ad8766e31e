//! Answers other than success. A 504 means that the outcome is unknown; any other, that nothing
//! was applied.

use std::fmt::Display;
use std::sync::PoisonError;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use raft_ext::driver;

use super::Member;
use crate::api::Problem;
use crate::credential::SCHEME;

pub(super) type Answer<T = Response> = Result<T, Rejection>;

#[derive(Debug)]
pub(super) struct Rejection {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    from_driver: bool,
}

impl Rejection {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), from_driver: false }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn unavailable(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }
}

impl From<driver::Error> for Rejection {
    fn from(error: driver::Error) -> Self {
        let status = match &error {
            error if error.is_unknown() => StatusCode::GATEWAY_TIMEOUT,
            driver::Error::Refused(refusal) if !refusal.is_transient() => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { from_driver: true, ..Self::new(status, error.code(), error) }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let problem = Problem { code: self.code.to_owned(), error: self.message };
        let mut response = (self.status, Json(problem)).into_response();
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, SCHEME),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, HEAD, PUT, POST, DELETE"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl Member {
    /// Counts `rejection` and turns it into a response.
    pub(super) fn refuse(&self, rejection: Rejection) -> Response {
        if !rejection.from_driver {
            let mut refusals = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
            *refusals.entry(rejection.code).or_default() += 1;
        }
        rejection.into_response()
    }
}

/// Runs `work`, which reads or writes the disk, where it holds up no other request.
pub(super) async fn on_disk<T: Send + 'static, E: Display>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Answer<T> {
    let failed = |error: &dyn Display| Rejection::unavailable("disk_error", error);
    let task = tokio::task::spawn_blocking(move || work().map_err(|error| failed(&error)));
    task.await.map_err(|error| failed(&error))?
}
