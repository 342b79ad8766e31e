//! The words that every other layer uses: ids, names, versions, layouts, limits and errors.
//!
//! Each is a plain value that is checked when it is made, so that no other layer checks it again.

mod alarm;
pub(crate) mod codec;
mod error;
pub(crate) mod ids;
mod layout;
mod level;
pub mod limits;
#[cfg(feature = "mutants")]
pub mod mutants;
#[cfg(not(feature = "mutants"))]
mod mutants;
pub(crate) mod names;
mod refusal;
mod stamp;
pub(crate) mod tick;
mod version;

pub use alarm::Alarm;
pub use error::{DecodeError, ParseError, StartError, StepError};
pub use ids::{ClusterId, Epoch, MemberId, PlanId, RequestId};
pub(crate) use ids::{DiskId, Nonces};
pub use layout::CommitRule;
pub(crate) use layout::{Layout, Voter};
pub use level::ProtocolLevel;
pub(crate) use limits::Windows;
pub(crate) use mutants::Rule;
pub use names::{Address, MemberInfo, Zone};
pub use refusal::Refusal;
pub(crate) use stamp::{Evidence, Stamp};
pub(crate) use tick::Tick;
pub use version::{Binary, ReleaseLine};

/// Tests and the simulator also take the long way, and check that a shortcut gave the same result.
#[inline]
#[track_caller]
pub(crate) fn check_shortcut(is_same: impl FnOnce() -> bool) {
    if cfg!(any(debug_assertions, feature = "simulation")) {
        assert!(is_same(), "a shortcut gave another result than the long way");
    }
}
