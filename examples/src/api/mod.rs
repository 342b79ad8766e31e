//! The JSON that members and the command line exchange.

mod admin;
mod epoch;
mod history;
mod status;
mod warnings;

use serde::{Deserialize, Serialize};

pub(crate) use admin::{
    AdminRequest, Applied, Challenge, ChangeRequest, Installed, LatestRecord, Planned,
    RecordAccepted, ScopeRequest,
};
pub use epoch::EpochView;
pub use history::{Content, EmergencyView, EventView, ExportLine, GivenUpView, QuarantineView};
pub(crate) use status::LOSING_GROUND;
pub use status::{MemberView, StatusView, TransferView};
pub use warnings::Warning;

pub const RAFT_EPOCH: &str = "raft-epoch";
pub const RAFT_PLAN: &str = "raft-plan";
pub const RAFT_INDEX: &str = "raft-index";

/// The body of every answer but a success.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    /// A stable name for the cause.
    pub code: String,
    /// The cause and the next step.
    pub error: String,
}
