//! The operator's tools: all that the runbook uses, for any state machine.
//!
//! An operator's command asks every member for its status, picks the one to talk to, and sends it a
//! signed request. The member checks the signature and hands the request to its node. This crate has
//! both ends, and needs only `raft-ext-core`. `raft-ext` re-exports it as `raft_ext::admin`.
//!
//! It always has what does not depend on a carrier: the JSON [`forms`], the [`plan_file`], signed
//! requests ([`OperatorKey`], [`Authenticator`]), advice ([`Survey`]), Prometheus text ([`Report`])
//! and a [`log`] that never blocks.
//!
//! | Feature | Adds |
//! |---|---|
//! | `server` | `server`: a member's routes, for `axum` |
//! | `cli` | `cli`: the subcommands, for `clap`, with the autopilot; `client`, through which they reach the routes; and `claim` |
//! | `s3` | A claim in an S3-compatible object store, through `object_store` |
//! | `protobuf-codec` (default), `prost-codec` | The codec of raft-rs. Turn on exactly one |
//!
//! Name your store once, as a [`Program`]. That name appears in metrics, key files, credentials
//! and the commands that an operator is told to type.
//!
//! # Example
//!
//! A signed request, on any carrier.
//!
//! ```
//! use raft_ext_admin::{Authenticator, OperatorKey, Program, forms::Request};
//! use raft_ext_core::{Change, ClusterId, MemberId};
//!
//! const PROGRAM: Program = Program::new("mystore");
//! let (cluster, member) = (ClusterId(7), MemberId(1));
//! let key = OperatorKey::generate(PROGRAM, "alice")?;
//! let authenticator = Authenticator::new(PROGRAM, cluster, member, vec![key.operator()])?;
//!
//! // The operator fetches a challenge from the member, and signs it with the request.
//! let body = Request::Change { change: Change::HoldVersion }.encode()?;
//! let credential = key.sign(cluster, member, &authenticator.challenge(), &body);
//!
//! // The member admits that credential once.
//! assert_eq!(authenticator.admit(&credential, &body)?.name, "alice");
//! assert!(authenticator.admit(&credential, &body).is_err());
//! # Ok::<(), raft_ext_admin::Failure>(())
//! ```
//!
//! Left out: how a member is configured and started, and the socket that the routes are served on.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]
// The server and the commands each use their own part of what the lower layers keep private.
#![cfg_attr(not(all(feature = "server", feature = "cli")), allow(dead_code, unused_imports))]

// The layers, from the bottom up. Each uses only those before it.
mod program;
mod text;

mod bounded;
mod failure;
pub mod log;

mod external;
pub mod forms;

pub mod files;

#[cfg(feature = "cli")]
pub mod claim;
mod keys;

mod export;
pub mod operators_file;
pub mod plan_file;
mod report;
mod survey;

#[cfg(feature = "cli")]
pub mod client;
#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "cli")]
mod autopilot;

#[cfg(feature = "cli")]
pub mod cli;

#[cfg(feature = "cli")]
pub use autopilot::AutopilotFile;
pub use export::ExportWriter;
pub use failure::{Failure, FailureKind};
pub use keys::{Authenticator, OperatorKey};
pub use program::Program;
pub use report::Report;
pub use survey::{Dissent, Step, Survey};
pub use text::{plain_line, shell_word};
