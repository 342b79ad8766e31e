//! A member with no thread and no clock, for the simulator. None of it is part of the stable interface.

use std::sync::Arc;

use super::Export;
pub use super::job::{Job, Notice, Outgoing};
pub use super::log::{Log, records};
pub use super::shell::mailbox::Mailbox;
pub use super::shell::runner::Runner;
pub use super::step::host::{Host, Seen, Work};
pub use super::step::input::Now;
use crate::store::{Store, StoreError};

pub fn quarantines(store: &Arc<dyn Store>) -> Result<Vec<Export>, StoreError> {
    Export::all(store)
}
