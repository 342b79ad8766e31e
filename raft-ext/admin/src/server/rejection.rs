//! Answers other than success.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::failure::{Failure, FailureKind};
use crate::forms::{Problem, Rejected};

/// An answer other than success, whose body is a [`Problem`]. Your own routes can return it too.
///
/// | Status | Meaning |
/// |---|---|
/// | 4xx | Nothing was applied. The request is at fault |
/// | 503 | Nothing was applied. Try again, or try another member |
/// | 504 | The outcome is unknown |
///
/// A proxy can give any of these statuses after it has passed a request on. So the body also has
/// `"applied": false` unless the outcome is unknown, and a client should go by that.
#[derive(Debug, thiserror::Error)]
#[error("{}", problem.error)]
pub struct Rejection {
    status: StatusCode,
    problem: Problem,
    /// Only a constant can label a metric, so that no request can add labels without end.
    uncounted_code: Option<&'static str>,
}

impl Rejection {
    /// A rejection that the member has not counted. `code` is a stable name for its cause.
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        let problem = Problem { code: code.to_owned(), error: message.to_string() };
        Self { status, problem, uncounted_code: Some(code) }
    }

    /// A 400, as `bad_request`.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// A 413, as `too_large`, for a value or a request of more than `limit` bytes.
    pub fn too_large(limit: usize) -> Self {
        let message = format!("a value or request is limited to {limit} bytes; split it");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    /// A 503.
    pub fn unavailable(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    /// The stable name of its cause.
    pub fn code(&self) -> &str {
        &self.problem.code
    }

    pub(super) fn uncounted_code(&self) -> Option<&'static str> {
        self.uncounted_code
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        let status = match failure.kind() {
            FailureKind::Refused => StatusCode::CONFLICT,
            FailureKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
            FailureKind::Usage => StatusCode::BAD_REQUEST,
            FailureKind::Unknown => StatusCode::GATEWAY_TIMEOUT,
        };
        Self { status, problem: Problem::from(&failure), uncounted_code: None }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let is_declined =
            [StatusCode::SERVICE_UNAVAILABLE, StatusCode::NOT_IMPLEMENTED].contains(&self.status);
        let applied = (self.status.is_client_error() || is_declined).then_some(false);
        let body = Json(Rejected { problem: self.problem, applied });
        let mut response = (self.status, body).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
