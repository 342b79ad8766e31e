//! Where a member stands, and what that allows it to do.
//!
//! [`Standing`] answers "am I fenced?", from the promises on disk and what has come since. Three things can pause a member in any
//! standing: a seal, the rewriting of its storage, and an exclusion, which is for good.

use crate::emergency::Promises;
use crate::message::Activity;
use crate::node::event::Exclusion;
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::{Epoch, MemberId, Refusal};

/// Where a member stands towards the newest epoch that it has heard of.
///
/// ```text
///              a record that it             the new epoch
///              can verify                   answers it               taken back
///   Member ───────────────────► Fenced ───────────────► Returning ────────────► Member
///     │                          ▲  └─────────────────► Joining ──────────────► Member
///     │ one that it cannot       │    it has no log
///     └──────► Unverified ───────┘
///                        restarted with the key
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It belongs to its epoch, and knows of none that leaves it out.
    Member,
    /// A record claims to leave it out, on a signature that it cannot check. Nothing is stored.
    Unverified { by: Epoch },
    /// An emergency left it out. It keeps its old log, and takes no part in Raft.
    Fenced { by: Epoch },
    /// It has set its lost writes aside and follows the new log, but serves nothing yet.
    Returning { to: Epoch },
    /// It entered the epoch with an empty log, so it lost nothing, and may serve at once.
    Joining,
}

impl Standing {
    /// Whether the epoch that its log belongs to is over, as far as it knows.
    #[inline]
    pub fn has_left_epoch(self) -> bool {
        matches!(self, Self::Unverified { .. } | Self::Fenced { .. })
    }

    /// Whether it has entered an epoch that did not name it, and has yet to be taken back.
    pub fn awaits_rejoin(self) -> bool {
        matches!(self, Self::Returning { .. } | Self::Joining)
    }
}

impl<S: Storage> Replica<S> {
    #[inline]
    pub fn standing(&self) -> Standing {
        let Promises { fence, returning, .. } = self.promises();
        match (self.unverified, fence, returning) {
            (None, None, None) => Standing::Member,
            (Some(by), ..) => Standing::Unverified { by },
            (None, Some(fence), _) => Standing::Fenced { by: fence.epoch() },
            (None, None, Some(returning)) if returning.newcomer => Standing::Joining,
            (None, None, Some(_)) => Standing::Returning { to: self.epoch() },
        }
    }

    /// Whether it has applied the entry that began its epoch. Until then its registry is of an
    /// earlier one, and says nothing about who is a member now.
    pub fn is_established(&self) -> bool {
        self.registry().epoch() == self.epoch()
    }

    /// Whether it must leave even an emergency's messages and requests alone.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.exclusion.is_some() || self.is_rewriting
    }

    /// Whether it takes part in Raft, and if not, why.
    #[inline]
    pub fn check_active(&self) -> Result<(), Refusal> {
        if self.is_untroubled() { Ok(()) } else { self.check_troubles() }
    }

    /// Whether it also serves clients. A returning member is active, and serves nothing.
    #[inline]
    pub fn check_in_service(&self) -> Result<(), Refusal> {
        if self.is_untroubled() {
            return Ok(());
        }
        self.check_troubles()?;
        match self.standing() {
            Standing::Returning { to } => Err(Refusal::Fenced { epoch: to }),
            _ => Ok(()),
        }
    }

    /// The quick test that a member passes if it has never met an emergency.
    #[inline]
    fn is_untroubled(&self) -> bool {
        self.local.promises.is_none() && self.unverified.is_none() && !self.is_frozen()
    }

    fn check_troubles(&self) -> Result<(), Refusal> {
        if let Some(exclusion) = &self.exclusion {
            return Err(refusal_for(exclusion, self.id()));
        }
        match (self.standing(), self.promises().seal()) {
            (Standing::Unverified { by }, _) => Err(Refusal::CannotVerify { epoch: by }),
            (_, Some(plan)) => Err(Refusal::Sealed { epoch: plan.epoch() }),
            (Standing::Fenced { by }, None) => Err(Refusal::Fenced { epoch: by }),
            (Standing::Returning { to }, None) if self.is_rewriting => {
                Err(Refusal::Fenced { epoch: to })
            }
            _ if self.is_rewriting => Err(Refusal::Busy),
            (Standing::Member | Standing::Returning { .. } | Standing::Joining, None) => Ok(()),
        }
    }

    /// What its envelopes say that it is doing.
    #[inline]
    pub(super) fn activity(&self) -> Activity {
        match self.standing() {
            Standing::Unverified { .. } | Standing::Fenced { .. } | Standing::Returning { .. } => {
                Activity::Fenced
            }
            // As in its answer to a probe, by which a plan may have given it up.
            Standing::Joining if !self.is_established() => Activity::Fenced,
            _ if self.promises().seal().is_some() => Activity::Sealed,
            _ if self.is_leader() => self.leadership.activity,
            Standing::Member | Standing::Joining => Activity::Active,
        }
    }
}

fn refusal_for(exclusion: &Exclusion, member: MemberId) -> Refusal {
    match exclusion {
        Exclusion::Removed => Refusal::Retired { member },
        Exclusion::DiskLost => Refusal::DiskLost { member },
        Exclusion::Version(refusal) => refusal.clone(),
        Exclusion::WrongZone { registered } => {
            Refusal::WrongZone { registered: registered.clone() }
        }
        Exclusion::Unreadable(_) => Refusal::Unreadable,
        Exclusion::ConfChange => Refusal::Bare,
        Exclusion::Misused(_) => Refusal::Misused,
    }
}
