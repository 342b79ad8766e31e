//! What members and operators' commands exchange, as `serde` types.
//!
//! The JSON of these forms is a wire format: later releases add fields, and change none. A name from
//! a set that may grow, such as a mode, a role or a code, is a string here, so that a command can
//! still read a member that is newer than itself. A field has a default only while the release
//! before lacks it, since a command meets that one during an upgrade.

mod access;
mod adoption;
pub(crate) mod answers;
mod certificate;
mod cover;
mod drain;
mod epoch;
mod history;
pub(crate) mod plain;
mod request;
mod signers;
mod status;
mod warnings;

pub use access::ClientAccess;
pub(crate) use adoption::Adoption;
pub use certificate::CertificateView;
pub use cover::{CoverView, ProofView};
pub use drain::{DrainView, OneZoneView};
pub use epoch::EpochView;
pub use history::{ChangeView, EmergencyView, EventView, GivenUpView, QuarantineView, TermView};
pub use request::Request;
pub use signers::{AutopilotView, KeyView};
pub use status::{MemberView, SealView, StatusView, TransferView, ZoneView};
pub(crate) use warnings::Rejected;
pub use warnings::{Problem, Warning};
