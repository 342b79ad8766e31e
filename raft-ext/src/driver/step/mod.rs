//! The step function: all that decides what a member does.
//!
//! [`Member::step`](member::Member::step) is given the time, the [inputs](input) that have queued up
//! and the notices of finished [jobs](super::job). It gives envelopes and new jobs to a
//! [`Host`](host::Host), and answers requests. It starts no thread, reads no clock and draws no random
//! number, so a seed can replay it. It reads the store where raft-rs must have an answer at once,
//! and leaves every write that could block to a job.
//!
//! [`member`] fixes the order of a step. Each other part keeps its state to itself, and is lent
//! the [node and the time](context), and the parts that it needs.

mod admin;
mod appends;
mod apply;
mod commit_news;
mod context;
mod disk;
pub mod ending;
pub mod host;
pub mod input;
pub mod member;
mod observe;
pub mod opening;
mod outbound;
mod proposals;
mod reads;
mod retention;
mod snapshots;
mod starting_over;
mod tags;
mod transfers;
