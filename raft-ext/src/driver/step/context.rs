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
    pub fn log(&self) -> &Log {
        self.node.store()
    }
}
