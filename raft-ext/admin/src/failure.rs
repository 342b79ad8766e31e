//! Why a request or a command did not succeed, and whether it may have taken effect.

use std::fmt::Display;
use std::path::Path;

use raft_ext_core::{ParseError, Refusal};
use serde_json::{Value, json};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// A request or a command that did not succeed. Its text names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    kind: FailureKind,
    code: String,
    message: String,
    /// An object with more fields for its JSON form.
    details: Option<Box<Value>>,
}

/// What a [`Failure`] means for whoever made the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// Nothing changed.
    Refused,
    /// Nothing changed, and the same request may succeed in a moment or on another member.
    Transient,
    /// Nothing changed, because the request made no sense.
    Usage,
    /// The request may have taken effect, or may yet.
    Unknown,
}

impl Failure {
    /// A failure of any kind. `code` is a stable `snake_case` name for its cause.
    pub fn new(kind: FailureKind, code: &str, message: impl Display) -> Self {
        Self { kind, code: code.to_owned(), message: message.to_string(), details: None }
    }

    /// A failure after which nothing has changed.
    pub fn refused(code: &str, message: impl Display) -> Self {
        Self::new(FailureKind::Refused, code, message)
    }

    /// A command that was typed wrongly.
    pub fn usage(message: impl Display) -> Self {
        Self::new(FailureKind::Usage, "usage", message)
    }

    /// A file that cannot be read, written or used.
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::refused("bad_file", format!("{}: {problem}", path.display()))
    }

    /// Whether the request may have taken effect, and whether to try it again.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// A stable name for the cause, such as a [`Refusal::code`].
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The same failure, of a request that changes nothing. Its outcome is thus never in doubt.
    pub fn harmless(mut self) -> Self {
        if self.kind == FailureKind::Unknown {
            self.kind = FailureKind::Transient;
        }
        self
    }

    pub(crate) fn with_details(self, details: Value) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    pub(crate) fn to_json(&self, outcome: &str) -> Value {
        let mut fields = self.details.as_deref().cloned().unwrap_or(json!({}));
        fields["outcome"] = outcome.into();
        fields["code"] = self.code().into();
        fields["error"] = self.to_string().into();
        fields
    }

    pub(crate) fn with_line(mut self, line: impl Display) -> Self {
        self.message += &format!("\n{line}");
        self
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::refused("io", error)
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        Self::usage(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let kind =
            if refusal.is_transient() { FailureKind::Transient } else { FailureKind::Refused };
        Self::new(kind, refusal.code(), refusal)
    }
}
