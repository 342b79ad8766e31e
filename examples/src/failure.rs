//! Why a command did not succeed, and the exit status that says so.

use std::fmt::Display;
use std::path::Path;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// A command that did not succeed. The message names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub(crate) kind: Kind,
    /// A stable name for scripts.
    pub(crate) code: String,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Nothing changed.
    Refused,
    /// Nothing changed, and the same request may succeed in a moment or on another member.
    Transient,
    Usage,
    /// The request may or may not have taken effect.
    Unknown,
}

impl Failure {
    pub(crate) fn new(kind: Kind, code: &str, message: impl Display) -> Self {
        Self { kind, code: code.to_owned(), message: message.to_string() }
    }

    pub(crate) fn refused(code: &str, message: impl Display) -> Self {
        Self::new(Kind::Refused, code, message)
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(Kind::Usage, "usage", message)
    }

    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::refused("bad_file", format!("{}: {problem}", path.display()))
    }

    /// The failure of a request that changes nothing, whose outcome is therefore never in doubt.
    pub(crate) fn harmless(mut self) -> Self {
        if self.kind == Kind::Unknown {
            self.kind = Kind::Transient;
        }
        self
    }

    pub(crate) fn exit_status(&self) -> u8 {
        match self.kind {
            Kind::Refused | Kind::Transient => 1,
            Kind::Usage => 2,
            Kind::Unknown => 3,
        }
    }

    pub(crate) fn outcome(&self) -> &'static str {
        match self.kind {
            Kind::Refused | Kind::Transient => "refused",
            Kind::Usage => "bad-usage",
            Kind::Unknown => "unknown",
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::refused("io", error)
    }
}

impl From<raft_ext::Refusal> for Failure {
    fn from(refusal: raft_ext::Refusal) -> Self {
        Self::refused(refusal.code(), refusal)
    }
}
