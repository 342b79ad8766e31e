//! Version-aware membership and safe recovery from the loss of a zone, on top of raft-rs.
//!
//! It is for people who build a replicated store, and gives them two things:
//!
//! - **A [`Registry`]** of members, zones and versions. Every [`Change`] is checked against it, and
//!   at most two adjacent release lines are ever admitted.
//! - **Emergencies**, off by default. An operator signs a [`Plan`]; the survivors move to a new
//!   [`Epoch`] that fences the others, who return as learners with what they lost in a
//!   [`Quarantine`].
//!
//! # Two ways in
//!
//! To start a new store, implement `driver::StateMachine` and call `driver::start`. That runs a
//! member on threads of its own, with a store and a transport from this crate.
//!
//! If you have a raft-rs `Ready` loop already, keep it, and put [`Node`] in place of
//! [`raft::RawNode`]. It does no I/O, reads no clock and starts no thread. It comes from
//! `raft-ext-core`, which this crate re-exports.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `protobuf-codec` | yes | raft-rs's messages from `protobuf` |
//! | `prost-codec` | no | raft-rs's messages from `prost`; it needs `protoc` |
//! | `driver` | yes | threads that run a node and your state machine; an in-memory store and transport |
//! | `redb` | yes | a durable store |
//! | `tcp` | yes | a TCP transport |
//! | `tls` | no | mutual TLS for it |
//! | `admin` | no | the operator's tools that need no carrier: JSON forms, plan and key files, signed requests, advice and Prometheus text |
//! | `admin-server` | no | those, and a member's routes for `axum` |
//! | `admin-cli` | no | those, and the operator's subcommands for `clap`, with an HTTP client |
//! | `admin-s3` | no | those subcommands, and a claim in an S3-compatible object store |
//!
//! Turn on exactly one codec: the one that the rest of your program uses raft-rs with. The bytes on
//! the wire and on disk are the same under both.
//!
//! The `admin` features re-export `raft-ext-admin`. They serve either way in, and do not turn on
//! `driver`.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "admin")]
pub mod admin;
#[cfg(feature = "driver")]
mod common;
pub mod conformance;
#[cfg(feature = "driver")]
pub mod driver;
#[cfg(all(any(test, fuzzing), feature = "redb", feature = "tcp"))]
pub mod fuzzing;
#[cfg(feature = "driver")]
pub mod store;
#[cfg(feature = "driver")]
pub mod transport;

#[doc(inline)]
pub use raft_ext_core::*;

/// Runs the programs in the README and the tutorial.
#[cfg(all(doctest, feature = "redb", feature = "tcp"))]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = concat!("```\n", include_str!("../tests/doc/tutorial.rs"), "```")]
    struct Tutorial;
}
