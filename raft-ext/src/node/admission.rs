//! Whom a member listens to, and what it does when it is turned away itself.

use super::Node;
use crate::control::Op;
use crate::envelope::{Header, Signal, Standing};
use crate::ids::DiskId;
use crate::{
    Binary, Event, Exclusion, MemberId, ProtocolLevel, Refusal, ReleaseLine, StepError, Storage,
};

impl<S: Storage> Node<S> {
    /// Checks the sender's disk, membership, version and level.
    #[inline]
    pub(super) fn admit(&mut self, header: &Header) -> Result<(), StepError> {
        let registry = self.registry();
        let same_disk =
            registry.member(header.from).is_some_and(|member| member.disk == Some(header.disk));
        if same_disk
            && registry.cluster_version() == Some(header.line)
            && header.max_level >= self.settings.max_level
        {
            return Ok(());
        }
        let Err(refusal) = self.judge(header) else { return Ok(()) };
        let is_sure = match refusal {
            // Only a leader can tell a stale binary from one that has just joined in a downgrade.
            Refusal::Skew { .. } | Refusal::LevelTooLow { .. } => {
                self.is_leader() || same_disk || registry.layout.has_voter(header.from)
            }
            _ => !self.awaits_report(header),
        };
        if is_sure && header.epoch == self.epoch() && self.contacts.may_tell(header, self.clock.now)
        {
            let refusal = self.readable_on(header.max_level, refusal.clone());
            let (disk, line) = (header.disk, header.line);
            self.send(header.from, Signal::TurnedAway { disk, line, refusal });
        }
        Err(refusal.into())
    }

    /// Whether the sender is returning, and a count of lost writes has a use for its report.
    pub(super) fn awaits_report(&self, header: &Header) -> bool {
        header.standing == Standing::Fenced
            && self.registry().wants_report(header.from, header.disk)
    }

    fn judge(&self, header: &Header) -> Result<(), Refusal> {
        let (registry, member) = (self.registry(), header.from);
        if registry.is_other_disk(member, header.disk) {
            // One that returns with a history of its own did not lose its disk.
            let returns = header.standing == Standing::Fenced && header.epoch == self.epoch();
            let was_counted = returns && registry.has_counted(member, header.disk);
            return Err(if was_counted {
                Refusal::IdTaken { member }
            } else {
                Refusal::DiskLost { member }
            });
        }
        if !self.is_established() {
            return Ok(());
        }
        if registry.member(member).is_none() && registry.has_let_go(member) {
            // It is heard until it has reported what it lost.
            return if self.awaits_report(header) {
                Ok(())
            } else {
                Err(Refusal::Retired { member })
            };
        }
        // A member that is replaying the log has a cluster version of the past, and cannot judge.
        // The level falls only with the cluster version, so the same test serves for it.
        if !registry.versions.confirmed || header.version_at > registry.versions.changed_at {
            return Ok(());
        }
        if !registry.admits(member, header.line, header.follows) {
            return Err(registry.skew(member, &Binary::of_lines(header.line, header.follows)));
        }
        match self.level_needed() {
            level if level > header.max_level => Err(Refusal::LevelTooLow { member, level }),
            _ => Ok(()),
        }
    }

    /// A member that goes back to level 1 just as the level rises can take no more entries from
    /// this leader, and would stall it in silence. So a leader counts the rise before it commits.
    fn level_needed(&self) -> ProtocolLevel {
        let pending = self.ledger.pending_ops().filter(|_| self.is_leader()).map(Op::level);
        pending.fold(self.registry().level(), Ord::max)
    }

    pub(super) fn readable_on(&self, level: ProtocolLevel, refusal: Refusal) -> Refusal {
        refusal.readable_on(level, &self.settings.binary)
    }

    /// `refusal` in words that `member` can decode. One that was never heard may be on level 1.
    pub(super) fn readable_by(&self, member: MemberId, refusal: Refusal) -> Refusal {
        let level = self.contacts.get(member).map(|contact| contact.max_level);
        self.readable_on(level.unwrap_or(self.registry().level()), refusal)
    }

    pub(super) fn on_turned_away(&mut self, disk: DiskId, line: ReleaseLine, refusal: Refusal) {
        if (disk, line) != (self.local.disk, self.local.line) || self.local.seal().is_some() {
            return;
        }
        let max_level = self.settings.max_level;
        let refusal = match refusal {
            // This is how the refusal of a level reads on level 1.
            Refusal::Skew { member, allowed, .. } if allowed.is_empty() => {
                Refusal::LevelTooLow { member, level: ProtocolLevel::TWO }
            }
            Refusal::Skew { member, allowed, .. } => {
                Refusal::Skew { member, version: self.settings.binary.clone(), allowed }
            }
            refusal => refusal,
        };
        // It may have been meant for the run before an upgrade.
        if !matches!(refusal, Refusal::LevelTooLow { level, .. } if level <= max_level) {
            self.accept_refusal(refusal);
        }
    }

    /// Acts on the cluster's refusal of this member.
    pub(super) fn accept_refusal(&mut self, refusal: Refusal) {
        // A removed member stays up only so that its quarantine can be exported.
        let is_done = matches!(refusal, Refusal::Retired { .. }) && self.local.lost.is_empty();
        if self.local.is_returning() && !is_done {
            if self.trouble().rejoin_refusal.replace(refusal.clone()).as_ref() != Some(&refusal) {
                self.emit(Event::RejoinRefused { refusal });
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
            _ => {}
        }
    }
}
