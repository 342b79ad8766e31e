//! The values of an emergency, and the pure decisions about them.
//!
//! A coordinator asks every member for a [`Report`], and drafts a [`Plan`] from the answers
//! (`planner`). An operator signs it (`keys`). Each survivor then promises its log to the plan
//! (`promises`, kept in the `local_record`) and reports again. From those reports the coordinator
//! picks the log to keep and the verdict (`decision`), and the resulting [`DecisionRecord`] begins
//! the new epoch. Every member works out for itself what it must drop (`rewind_plan`), by comparing
//! the shape of its log with the one that is kept (`log_shape`), and counts it (`loss`).
//!
//! A store with many groups signs their plans as one `batch`. Signers who must not make rivals
//! share a `claim`.
//!
//! Sending, waiting and writing to disk are left out. They are in `node::recovery`.

mod batch;
pub(crate) mod claim;
pub(crate) mod decision;
pub(crate) mod keys;
mod local_record;
pub(crate) mod log_shape;
pub(crate) mod logged_change;
pub(crate) mod loss;
mod merkle;
mod plan;
mod planner;
mod promises;
pub(crate) mod readiness;
mod record;
pub(crate) mod report;
mod rewind;
mod rewind_plan;
mod summary;

pub(crate) use batch::Unplanned;
pub use batch::{BatchError, PlanBatch, SignedBatch};
pub(crate) use claim::Stake;
pub use claim::{Claim, ClaimMark, ClaimRefusal, ClaimSite, ClaimWitness};
pub(crate) use decision::Grounds;
pub use keys::{Operator, PublicKey, SecretKey, SignedPlan};
pub(crate) use local_record::LocalRecord;
pub(crate) use log_shape::{Fork, LogShape, Span};
pub use logged_change::LoggedChange;
pub use loss::Losses;
pub(crate) use loss::{Account, Holder, LostRun};
pub(crate) use plan::{Claimed, PlanBody};
pub use plan::{GivenUp, Plan, Survivor, Verdict};
pub(crate) use planner::Draft;
pub use planner::{PlanRequest, Scope};
pub(crate) use promises::{Bearing, Promises, Returning};
pub use readiness::{Fingerprint, PublishedKey, Unready};
pub(crate) use record::DecisionRecord;
pub use record::EmergencyRecord;
pub(crate) use report::{Known, Participation, Report};
pub(crate) use rewind::Passage;
pub use rewind::{Quarantine, Rewind};
pub(crate) use rewind_plan::RewindPlan;
