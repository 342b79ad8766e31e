//! The core of `raft-ext`: version-aware membership and safe recovery from the loss of a zone, on
//! top of raft-rs.
//!
//! [`Node`] wraps [`raft::RawNode`] and keeps its verbs. It does no I/O, reads no clock and starts
//! no thread, so you can bring your own storage, transport and threads. It adds:
//!
//! - **A [`Registry`]** of members, zones and versions. Every [`Change`] is checked against it, and
//!   at most two adjacent release lines are ever admitted.
//! - **Emergencies**, off by default. An operator signs a [`Plan`]; the survivors move to a new
//!   [`Epoch`] that fences the others, who return as learners with what they lost in a
//!   [`Quarantine`].
//!
//! `raft-ext` re-exports all of this, and adds threads, a store and a transport that run it.
//!
//! # Features
//!
//! Turn on the one codec that the rest of your program uses raft-rs with. The bytes on the wire
//! and on disk are the same under both.
//!
//! | Feature | Default |
//! |---|---|
//! | `protobuf-codec` | yes |
//! | `prost-codec` | no |

#![forbid(unsafe_code)]

// The layers, from the bottom up. Each uses only those before it, and `wire`.
mod types;

mod emergency;

mod registry;

mod message;

mod node;

pub mod autopilot;
pub mod conformance;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod wire;

pub use bytes::Bytes;
pub use raft;

pub use emergency::{
    BatchError, Claim, ClaimMark, ClaimRefusal, ClaimSite, ClaimWitness, EmergencyRecord,
    Fingerprint, GivenUp, LoggedChange, Losses, Operator, Plan, PlanBatch, PlanRequest, PublicKey,
    PublishedKey, Quarantine, Rewind, Scope, SecretKey, SignedBatch, SignedPlan, Survivor, Unready,
    Verdict,
};
pub use message::Envelope;
pub use node::Node;
pub use node::config::Config;
pub use node::event::{Event, Exclusion};
pub use node::ready::{LightReady, Ready};
pub use node::status::{Mode, PeerStatus, Status};
pub use node::storage::{SnapshotWanted, Storage, Write};
pub use registry::control::application_entry;
pub use registry::{
    Card, Change, Checkpoint, Downgrade, Drain, Emergency, Forecast, JoinPolicy, Member, Outcome,
    Outlook, Position, Recovered, Registry, Role, VersionWait,
};
#[cfg(feature = "mutants")]
#[doc(hidden)]
pub use types::mutants;
pub use types::{
    Address, Alarm, Binary, ClusterId, CommitRule, DecodeError, Epoch, MemberId, MemberInfo,
    ParseError, PlanId, ProtocolLevel, Refusal, ReleaseLine, RequestId, StartError, StepError,
    Zone, limits,
};
