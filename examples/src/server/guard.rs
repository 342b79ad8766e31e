//! `Raft-If-Unmodified`, and the `Raft-Position` that it repeats.
//!
//! An index alone does not say what a client has seen. After an emergency the new history can use
//! the indexes of lost writes again, and a cluster that is restored from a backup uses all of them
//! again. So a guard names its cluster and its epoch, and is good nowhere else.

use std::num::NonZeroU64;

use axum::http::HeaderMap;
use raft_ext::admin::server::Rejection;
use raft_ext::{ClusterId, Epoch};

use super::{Answer, RAFT_IF_UNMODIFIED, preconditions};

/// The value of `Raft-Position`. The plan's id is a digest of the epoch's number, among the rest.
pub(super) fn position(cluster: ClusterId, epoch: Epoch, index: u64) -> String {
    format!("{cluster}-{}-{index}", epoch.plan())
}

pub(super) struct Guard {
    text: String,
    pub index: NonZeroU64,
}

/// Where a member stands after a linearizable read, and so at or past all that any client has seen.
pub(super) struct Present {
    pub cluster: ClusterId,
    pub epoch: Epoch,
    pub index: u64,
    pub is_restored: bool,
}

impl Guard {
    pub fn from_headers(headers: &HeaderMap) -> Answer<Option<Self>> {
        let parse = |text: String| {
            let index = text.rsplit('-').next().filter(|_| !text.contains(','))?.parse().ok()?;
            Some(Self { text, index })
        };
        let mistyped = || Rejection::bad_request("Raft-If-Unmodified must be a Raft-Position");
        let text = preconditions::joined(headers, RAFT_IF_UNMODIFIED);
        text.map(|text| parse(text).ok_or_else(mistyped)).transpose()
    }

    /// A bare index passes only in a cluster that has never had another history.
    pub fn check(&self, now: &Present) -> Answer<()> {
        let has_one_history = now.epoch == Epoch::FIRST && !now.is_restored;
        let is_of_this_history = self.text == position(now.cluster, now.epoch, self.index.get())
            || has_one_history && self.text == self.index.to_string();
        if is_of_this_history && self.index.get() <= now.index {
            return Ok(());
        }
        let problem = "Raft-If-Unmodified may be from another history; read the key again, and send that answer's Raft-Position";
        Err(preconditions::refusal(problem.to_owned()))
    }
}
