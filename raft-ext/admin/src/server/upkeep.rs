//! What a member's report gains from its service: the writes in quarantine, the end of its
//! certificate, and what it has heard from autopilots.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use raft_ext_core::Quarantine;
use tokio::sync::Semaphore;

use super::{LocalMember, Service};
use crate::failure::Result;
use crate::forms::ClientAccess;
use crate::report::Report;

/// How long a status waits for the disk, before it makes do with the last count.
const COUNT_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Upkeep {
    known: Mutex<Known>,
    client_access: Mutex<Option<ClientAccess>>,
    /// One count at a time, so that a disk that hangs holds one thread and no status.
    counting: Arc<Semaphore>,
}

#[derive(Clone, Default)]
struct Known {
    quarantines: Option<Arc<[Quarantine]>>,
    certificate_expiry: Option<SystemTime>,
}

impl Upkeep {
    pub fn new() -> Self {
        Self {
            known: Mutex::default(),
            client_access: Mutex::default(),
            counting: Arc::new(Semaphore::new(1)),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: LocalMember> Service<M> {
    /// Says when the member's certificate expires, for its status and its metrics. Say so again
    /// after each renewal. The TCP transport's `TlsConfig::expiry` gives the time.
    pub fn set_certificate_expiry(&self, expiry: SystemTime) {
        self.upkeep.known().certificate_expiry = Some(expiry);
    }

    /// Says whom the member lets reach the store's data, so that `doctor` can find one that is
    /// open by mistake or differs from the others. Say so again after each change.
    pub fn set_client_access(&self, access: ClientAccess) {
        *self.upkeep.client_access.lock().unwrap_or_else(PoisonError::into_inner) = Some(access);
    }

    pub(super) fn client_access(&self) -> Option<ClientAccess> {
        self.upkeep.client_access.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) async fn report(self: &Arc<Self>) -> Result<Report> {
        let mut report = self.member.report().await?;
        report.autopilots = self.check_ins.views(&self.authenticator.operators());
        self.count_quarantined().await;
        let Known { quarantines, certificate_expiry } = self.upkeep.known().clone();
        if let Some(quarantines) = quarantines {
            let registry = report.status.registry.clone();
            let writes = |at_stake| {
                let those = quarantines
                    .iter()
                    .filter(|one| registry.may_have_acknowledged(one) == at_stake);
                those.map(|one| one.potentially_lost).sum()
            };
            report.set_quarantined_writes(writes(true));
            report.unacknowledged_writes = writes(false);
        }
        if let Some(expiry) = certificate_expiry {
            report.set_certificate_expiry(expiry);
        }
        Ok(report)
    }

    async fn count_quarantined(self: &Arc<Self>) {
        let Ok(turn) = self.upkeep.counting.clone().try_acquire_owned() else { return };
        let service = self.clone();
        let count = tokio::task::spawn_blocking(move || {
            if let Ok(quarantines) = service.member.quarantines() {
                service.upkeep.known().quarantines = Some(quarantines.into());
            }
            drop(turn);
        });
        let _ = tokio::time::timeout(COUNT_PATIENCE, count).await;
    }
}
