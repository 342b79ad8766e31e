//! What a member does when its cluster will not have it.

use crate::message::{Activity, Header};
use crate::node::event::{Event, Exclusion};
use crate::node::recovery::Recovering;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::{DiskId, Refusal, ReleaseLine};

impl<S: Storage> Recovering<'_, S> {
    /// Takes no further part in the cluster, and ends all that is under way.
    pub fn exclude(&mut self, exclusion: Exclusion) {
        if self.replica.exclusion.is_some() {
            return;
        }
        // A restart must not let it vote again with what it has forgotten.
        if exclusion == Exclusion::DiskLost {
            self.replica.local.disk_lost = true;
            self.replica.durability.record_due = true;
        }
        // Two lines can follow one. A registry that is behind may have chosen the other, and would
        // refuse at start-up the very binary that the cluster asks for.
        if let Exclusion::Version(Refusal::Skew { allowed, .. }) = &exclusion
            && *allowed != self.replica.registry().allowed_lines(self.replica.id())
        {
            self.replica.local.is_overruled = true;
            self.replica.durability.record_due = true;
        }
        self.replica.exclusion = Some(Box::new(exclusion.clone()));
        self.requests.withdraw(self.replica);
        self.replica.raft.outgoing().clear();
        self.requests.changes.abandon(self.replica);
        let refusal = self.replica.check_active().err().unwrap_or(Refusal::Busy);
        self.abort_sealing(refusal.clone());
        self.abandon_probes(&refusal);
        self.replica.emit(Event::Excluded(exclusion));
    }

    /// Stops for good, without letting raft-rs look at a storage that lacks a write.
    pub fn stop_for_misuse(&mut self, remedy: &'static str) {
        self.state.entering = None;
        self.exclude(Exclusion::Misused(remedy));
        self.replica.is_rewriting = true;
    }

    pub fn on_turned_away(&mut self, disk: DiskId, line: ReleaseLine, refusal: Refusal) {
        let Replica { local, settings, .. } = &*self.replica;
        // It was meant for another disk or binary, or a plan is counting on this member.
        if (disk, line) != (local.disk, local.line) || local.promises().seal().is_some() {
            return;
        }
        let refusal = match refusal {
            Refusal::Skew { member, allowed, .. } => {
                Refusal::Skew { member, version: settings.binary.clone(), allowed }
            }
            refusal => refusal,
        };
        self.accept_refusal(refusal);
    }

    /// A leader has sent an entry or a snapshot that needs `line`.
    ///
    /// No leader turns away a founder that has yet to publish its version, which may lower the
    /// cluster's. But that must commit first. If the leader has stalled, it may be waiting for this
    /// very member, and only another binary ends the wait.
    pub fn on_data_of_newer_line(&mut self, header: &Header, line: ReleaseLine) {
        let member = self.replica.id();
        let own = self.replica.registry().member(member);
        if own.is_some_and(|own| own.binary.is_none()) && header.activity == Activity::Stalled {
            let version = self.replica.settings.binary.clone();
            self.accept_refusal(Refusal::Skew { member, version, allowed: vec![line] });
        }
    }

    /// Acts on the cluster's refusal of this member.
    pub fn accept_refusal(&mut self, refusal: Refusal) {
        let promises = self.replica.promises();
        // A returning member stays up, since its quarantine has to be exported. One that was removed
        // and lost nothing has no such reason.
        let is_done = matches!(refusal, Refusal::Retired { .. }) && promises.lost.is_empty();
        if promises.is_returning() && !is_done {
            if self.state.rejoin_refusal.replace(refusal.clone()).as_ref() != Some(&refusal) {
                self.replica.emit(Event::RejoinRefused { refusal });
            }
            return;
        }
        match refusal {
            Refusal::DiskLost { .. } | Refusal::IdTaken { .. } => self.exclude(Exclusion::DiskLost),
            Refusal::Retired { .. } => self.exclude(Exclusion::Removed),
            Refusal::WrongZone { registered } => self.exclude(Exclusion::WrongZone { registered }),
            Refusal::Skew { .. } | Refusal::LevelTooLow { .. } => {
                self.exclude(Exclusion::Version(refusal))
            }
            // Any other may pass, and the member asks again.
            _ => {}
        }
    }
}
