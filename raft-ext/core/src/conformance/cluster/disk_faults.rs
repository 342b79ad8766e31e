//! A disk that fails when the kit says so.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Makes one running member's writes and syncs fail. Make a new one at each start, and give a
/// clone to whatever touches the disk.
///
/// After an error the member may stop, by returning an error or by a panic, and is then restarted.
/// It may also try again. If it goes on, it soon loses power, and must have lost nothing that it
/// had acknowledged.
#[derive(Clone, Debug, Default)]
pub struct DiskFaults(Arc<Mutex<Schedule>>);

#[derive(Debug, Default)]
struct Schedule {
    /// Calls that succeed, and after them, calls that fail.
    passes: u64,
    failures: u64,
    has_struck: bool,
}

impl DiskFaults {
    /// Call it before each write and each sync. If it fails, leave that undone, and pass the error
    /// on as you would the disk's own.
    pub fn may_fail(&self) -> Result<(), DiskError> {
        let mut schedule = self.schedule();
        if schedule.passes > 0 {
            schedule.passes -= 1;
        } else if schedule.failures > 0 {
            schedule.failures -= 1;
            schedule.has_struck = true;
            return Err(DiskError);
        }
        Ok(())
    }

    /// A disk has one spell of failures for each start of its member.
    pub(super) fn plan(&self, passes: u64, failures: u64) {
        let mut schedule = self.schedule();
        if !schedule.has_struck {
            (schedule.passes, schedule.failures) = (passes, failures);
        }
    }

    pub(super) fn has_struck(&self) -> bool {
        self.schedule().has_struck
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A write or a sync has failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the test has made the disk fail")]
#[non_exhaustive]
pub struct DiskError;
