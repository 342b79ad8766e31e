//! The core's only clock: a count of the ticks that it has been given.

/// A count of this run's ticks. It starts at 1, so that 0 means "never".
pub(crate) type Tick = u64;
