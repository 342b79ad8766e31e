//! Version-aware membership and safe recovery from the loss of a zone, on top of raft-rs.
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
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `driver` | yes | threads that run a node and your state machine; an in-memory store and transport |
//! | `redb` | yes | a durable store |
//! | `tcp` | yes | a TCP transport |
//! | `tls` | no | mutual TLS for it |

#![forbid(unsafe_code)]

mod alarm;
mod backlog;
mod change;
mod checkpoint;
mod config;
pub mod conformance;
mod contacts;
mod control;
#[cfg(feature = "driver")]
pub mod driver;
mod durability;
mod emergency;
mod envelope;
mod error;
mod event;
#[cfg(all(any(test, fuzzing), feature = "redb", feature = "tcp"))]
pub mod fuzzing;
mod gate;
mod history;
mod ids;
mod layout;
mod ledger;
mod level;
pub mod limits;
mod lineage;
mod local;
mod log;
mod loss;
mod names;
mod node;
mod outbox;
mod reads;
mod ready;
mod refusal;
mod registry;
mod requests;
mod screen;
mod status;
mod storage;
#[cfg(feature = "driver")]
pub mod store;
mod stored;
mod tickets;
mod tracker;
#[cfg(feature = "driver")]
pub mod transport;
mod version;
mod vitals;
mod wire;

#[cfg(feature = "mutants")]
#[doc(hidden)]
pub mod mutants;
#[cfg(not(feature = "mutants"))]
mod mutants;

#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;

pub use bytes::Bytes;
pub use raft;

pub use alarm::Alarm;
pub use change::{Change, JoinPolicy, Outcome};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use control::application_entry;
pub use emergency::keys::{Operator, PublicKey, SecretKey, SignedPlan};
pub use emergency::plan::{GivenUp, Plan, Survivor, Verdict};
pub use emergency::planner::{PlanRequest, Scope};
pub use emergency::readiness::{Fingerprint, PublishedKey, Unready};
pub use emergency::record::EmergencyRecord;
pub use envelope::Envelope;
pub use error::{DecodeError, ParseError, StartError, StepError};
pub use event::{Event, Exclusion};
pub use ids::{ClusterId, Epoch, MemberId, PlanId, RequestId};
pub use layout::CommitRule;
pub use level::ProtocolLevel;
pub use loss::Losses;
pub use names::{Address, MemberInfo, Zone};
pub use node::Node;
pub use ready::{LightReady, Ready};
pub use refusal::Refusal;
pub use registry::audit::{Emergency, Recovered};
pub use registry::forecast::{Forecast, Outlook};
pub use registry::versions::{Downgrade, VersionWait};
pub use registry::{Member, Registry, Role};
pub use status::{Mode, PeerStatus, Status};
pub use storage::{Quarantine, Rewind, SnapshotWanted, Storage, Write};
pub use version::{Binary, ReleaseLine};
