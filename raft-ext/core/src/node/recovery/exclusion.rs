//! What a member does when its cluster will not have it.

use raft::eraftpb::MessageType;

use crate::message::{Activity, Header};
use crate::node::event::{Event, Exclusion};
use crate::node::parts::{Act, Parts};
use crate::node::recovery::Recovering;
use crate::node::storage::Storage;
use crate::types::{DiskId, Refusal, ReleaseLine};

impl<S: Storage> Recovering<'_, S> {
    /// Takes no further part in the cluster, and ends all that is under way.
    pub fn exclude(&mut self, exclusion: Exclusion) {
        if self.parts.local.exclusion().is_some() {
            return;
        }
        // Two lines can follow one. A registry that is behind may have chosen the other, and would
        // refuse at start-up the very binary that the cluster asks for.
        if let Exclusion::Version(Refusal::Skew { allowed, .. }) = &exclusion
            && *allowed != self.parts.registry().allowed_lines(self.parts.id())
        {
            self.parts.local.overrule();
        }
        self.parts.local.exclude(exclusion.clone());
        self.requests.withdraw(self.parts);
        self.parts.raft.outgoing().clear();
        self.requests.changes.abandon(self.parts);
        let refusal = self.parts.may(Act::Listen).expect_err("it is excluded");
        self.abort_sealing(refusal.clone());
        self.abandon_probes(&refusal);
        self.parts.emit(Event::Excluded(exclusion));
    }

    /// Stops for good, without letting raft-rs look at a storage that lacks a write.
    pub fn stop_for_misuse(&mut self, remedy: &'static str) {
        self.state.entering = None;
        self.exclude(Exclusion::Misused(remedy));
        self.parts.local.begin_rewrite();
    }

    pub fn on_turned_away(&mut self, disk: DiskId, line: ReleaseLine, refusal: Refusal) {
        let Parts { local, settings, .. } = &*self.parts;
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
    ///
    /// The same goes for a survivor that has started over. It is not in its own registry, so it
    /// publishes nothing, and a leader sends no snapshot that is newer than the cluster version.
    pub fn on_data_of_newer_line(&mut self, header: &Header, kind: MessageType, line: ReleaseLine) {
        let member = self.parts.id();
        let is_stuck = match self.parts.registry().member(member) {
            Some(own) => own.binary.is_none() && header.activity == Activity::Stalled,
            None => {
                let mut records = self.parts.promises().record.iter();
                kind == MessageType::MsgSnapshot
                    && records.any(|record| record.plan().survivor(member).is_some())
            }
        };
        if is_stuck {
            let version = self.parts.settings.binary.clone();
            self.accept_refusal(Refusal::Skew { member, version, allowed: vec![line] });
        }
    }

    /// Acts on the cluster's refusal of this member.
    pub fn accept_refusal(&mut self, refusal: Refusal) {
        let promises = self.parts.promises();
        // A returning member stays up, since its quarantine has to be exported. One that was removed
        // and lost nothing has no such reason.
        let is_done = matches!(refusal, Refusal::Retired { .. }) && promises.lost.is_empty();
        if promises.is_returning() && !is_done {
            if self.state.rejoin_refusal.replace(refusal.clone()).as_ref() != Some(&refusal) {
                self.parts.emit(Event::RejoinRefused { refusal });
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
