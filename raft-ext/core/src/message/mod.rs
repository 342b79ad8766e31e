//! What travels between members.
//!
//! An [`Envelope`] holds either one of raft-rs's messages or a [`Signal`] of the layer's own. Both
//! come under a [`Header`], which says who is speaking and from which epoch. `validate` checks what
//! can be told from a raft-rs message alone. Whether its sender is listened to is for
//! `node::admission` to say.

pub(crate) mod envelope;
mod header;
mod heartbeat;
mod signal;
mod ticket;
pub(crate) mod validate;
mod vitals;

pub use envelope::Envelope;
pub(crate) use header::{Activity, Header, Phase, SharedHeader};
pub(crate) use heartbeat::{Beat, BeatAnswer};
pub(crate) use signal::{Reach, Signal};
pub(crate) use ticket::Ticket;
pub(crate) use validate::Fault;
pub(crate) use vitals::{Hindrance, Pace, Vitals};
