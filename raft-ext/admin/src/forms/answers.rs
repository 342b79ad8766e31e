//! A member's answers to requests.
//!
//! Plans and records stay encoded here, so that a command can tell one that it cannot read from an
//! answer that never came.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub challenge: String,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    /// Where in the log the change took effect, if it is one that the log records.
    pub index: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Founded {
    /// Whether there was anything to found.
    pub was_due: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Planned {
    /// A `Plan`, in base64.
    pub plan: String,
}

#[derive(Serialize, Deserialize)]
pub struct Installed {
    pub epoch: u64,
    /// Whether the coordinator has already served a linearizable read in the new epoch.
    pub serving: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LatestRecord {
    /// An `EmergencyRecord`, in base64, unless the member knows of no emergency.
    pub record: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RecordAccepted {
    /// The member's mode now.
    pub mode: String,
}
