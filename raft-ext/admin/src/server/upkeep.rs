//! What a member's report gains from its service: the writes in quarantine, the end of its
//! certificate, and what it has heard from autopilots.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use raft_ext_core::Quarantine;

use super::{LocalMember, Service};
use crate::failure::Result;
use crate::forms::ClientAccess;
use crate::report::Report;

/// How long a status waits for the disk, before it makes do with the last count.
const COUNT_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Upkeep {
    quarantines: Option<Vec<Quarantine>>,
    certificate_expiry: Option<SystemTime>,
    pub client_access: Option<ClientAccess>,
}

impl<M: LocalMember> Service<M> {
    /// Says when the member's certificate expires, for its status and its metrics. Say so again
    /// after each renewal. The TCP transport's `TlsConfig::expiry` gives the time.
    pub fn set_certificate_expiry(&self, expiry: SystemTime) {
        self.upkeep().certificate_expiry = Some(expiry);
    }

    /// Says whom the member lets reach the store's data, so that `doctor` can find one that is
    /// open by mistake or differs from the others. Say so again after each change.
    pub fn set_client_access(&self, access: ClientAccess) {
        self.upkeep().client_access = Some(access);
    }

    pub(super) fn upkeep(&self) -> MutexGuard<'_, Upkeep> {
        self.upkeep.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn report(self: &Arc<Self>) -> Result<Report> {
        let mut report = self.member_report().await?;
        self.check_ins.add_to(&mut report, &self.authenticator.operators());
        self.count_quarantined().await;
        let upkeep = self.upkeep();
        report.certificate_expiry = upkeep.certificate_expiry;
        if let Some(all) = &upkeep.quarantines {
            let is_at_stake = |one: &&Quarantine| report.status.registry.may_have_acknowledged(one);
            let at_stake = all.iter().filter(is_at_stake).map(|one| one.potentially_lost).sum();
            let writes: u64 = all.iter().map(|one| one.potentially_lost).sum();
            (report.quarantined_writes, report.unacknowledged_writes) =
                (Some(at_stake), writes - at_stake);
        }
        Ok(report)
    }

    async fn count_quarantined(self: &Arc<Self>) {
        let Ok(turn) = self.counting_turn.clone().try_acquire_owned() else { return };
        let service = self.clone();
        let count = tokio::task::spawn_blocking(move || {
            if let Ok(quarantines) = service.member.quarantines() {
                service.upkeep().quarantines = Some(quarantines);
            }
            drop(turn);
        });
        let _ = tokio::time::timeout(COUNT_PATIENCE, count).await;
    }
}
