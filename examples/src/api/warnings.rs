//! What a member knows to be wrong with its peers: now, or in the next emergency.

use raft_ext::{Alarm, Unready};
use serde::{Deserialize, Serialize};

/// An alarm, or a member that is unready for an emergency.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// A stable name for the cause.
    pub code: String,
    /// The member that it is about.
    pub member: u64,
    /// The cause and the remedy.
    pub message: String,
}

impl Warning {
    /// Whether the member has another history in the same epoch.
    pub fn is_other_history(&self) -> bool {
        ["other_founders", "other_history"].contains(&self.code.as_str())
    }
}

impl From<&Alarm> for Warning {
    fn from(alarm: &Alarm) -> Self {
        Self { code: alarm.code().to_owned(), member: alarm.member().0, message: alarm.to_string() }
    }
}

impl From<&Unready> for Warning {
    fn from(why: &Unready) -> Self {
        Self { code: why.code().to_owned(), member: why.member().0, message: why.to_string() }
    }
}
