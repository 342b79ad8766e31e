//! What is wrong with a member or with its peers.

use raft_ext_core::{Alarm, MemberId, Refusal, Unready};
use serde::{Deserialize, Serialize};

use super::plain;
use crate::failure::Failure;

/// Why a member cannot do what is asked. It is the body of every answer but a success.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// A stable name for the cause.
    pub code: String,
    /// The cause and the next step.
    pub error: String,
}

/// The body of an answer other than success.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rejected {
    #[serde(flatten)]
    pub problem: Problem,
    /// `false` if the member knows that nothing was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<bool>,
}

impl From<&Refusal> for Problem {
    fn from(refusal: &Refusal) -> Self {
        Self { code: refusal.code().to_owned(), error: refusal.to_string() }
    }
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        Self { code: failure.code().to_owned(), error: failure.to_string() }
    }
}

/// An [`Alarm`], or a member that is [`Unready`] for an emergency.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// A stable name for the cause.
    pub code: String,
    /// The member that it is about.
    #[serde(with = "plain")]
    pub member: MemberId,
    /// The cause and the remedy.
    pub message: String,
}

impl Warning {
    /// Begins the code of each alarm that a store raises itself.
    pub(crate) const OF_STATE: &str = "state_";

    /// Whether the member has another history in the same epoch.
    pub(crate) fn is_other_history(&self) -> bool {
        ["other_founders", "other_history"].contains(&self.code.as_str())
    }
}

impl From<&Alarm> for Warning {
    fn from(alarm: &Alarm) -> Self {
        Self { code: alarm.code().to_owned(), member: alarm.member(), message: alarm.to_string() }
    }
}

impl From<&Unready> for Warning {
    fn from(why: &Unready) -> Self {
        Self { code: why.code().to_owned(), member: why.member(), message: why.to_string() }
    }
}
