//! What a part is lent during a step.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::Node;
use crate::driver::log::Log;
use crate::driver::shared::Shared;
use crate::driver::{Metrics, StopReason};

/// `Err` stops the member.
pub type Step = Result<(), StopReason>;

pub struct Context {
    pub node: Node<Log>,
    pub shared: Arc<Shared>,
    /// When the step began. No time passes within one.
    pub now: Instant,
    pub wall: SystemTime,
    /// Once it is, no part begins anything new or puts anything off.
    pub is_winding_down: bool,
    /// Its counts and totals are kept up to date. Nothing is decided by them.
    pub metrics: Metrics,
}

impl Context {
    /// Gives the node the wall clock, without which it takes any old pause to be in force.
    pub fn tell_time(&mut self) {
        let since_1970 = self.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.node.set_wall_clock(since_1970.as_secs());
    }

    pub fn log(&self) -> &Log {
        self.node.store()
    }
}
