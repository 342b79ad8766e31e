//! The threads, the clock and the waiting that the [step function](super::step) does without.

mod blocking;
pub mod handle;
mod idling;
#[doc(hidden)]
pub mod mailbox;
mod queue;
#[doc(hidden)]
pub mod runner;
pub mod threads;
mod turns;
mod watchdog;
