//! What a member may do. Every part of the node asks here, and nowhere else.
//!
//! | A member that is | `Listen` | `Plan` | `Replicate` | `Vote` | `Serve` | `Lead`, `Campaign` | `TakeRequests` |
//! |---|---|---|---|---|---|---|---|
//! | excluded, or rewriting its storage | no | no | no | no | no | no | no |
//! | stopped by a record that it cannot verify | | no | no | no | no | no | no |
//! | sealed or fenced | | | no | no | no | no | no |
//! | returning | | | | | no | no | no |
//! | behind the gate | | | | no | | no | |
//! | no voter | | | | | | no | |
//! | without a working leader or disk | | | | | | | no |

use super::Parts;
use super::clock::Wait;
use super::local::Standing;
use crate::message::{Activity, Hindrance};
use crate::node::event::Exclusion;
use crate::node::storage::Storage;
use crate::types::{CommitRule, MemberId, Refusal, Rule};

/// In the order of the table: where a member stands bars one of these, and all after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Act {
    /// Let time pass, and take in an emergency's messages.
    Listen,
    /// Plan an emergency.
    Plan,
    /// Take part in Raft, so that its log and its commit index can change.
    Replicate,
    Vote,
    /// Count as in service, whether or not it has a leader.
    Serve,
    /// Lead, once its disk has caught up.
    Lead,
    /// Start an election now.
    Campaign,
    /// Take reads, writes and changes now.
    TakeRequests,
}

impl<S: Storage> Parts<S> {
    /// Whether this member may `act`, and if not, why.
    #[inline(always)]
    pub fn may(&self, act: Act) -> Result<(), Refusal> {
        if !self.local.is_untroubled() {
            check_standing(self, act)?;
        }
        match act {
            Act::Lead | Act::Campaign if !self.raft.is_voter() => {
                Err(Refusal::NotVoter { member: self.id() })
            }
            // Its zone may have been given up, and it would help the old epoch to a leader.
            Act::Vote | Act::Lead | Act::Campaign if self.gate.is_closed() => Err(Refusal::Gated),
            Act::Campaign if !is_log_fit_for_election(self) => Err(Refusal::Busy),
            Act::TakeRequests => check_service(self),
            _ => Ok(()),
        }
    }
}

fn check_standing(parts: &Parts<impl Storage>, act: Act) -> Result<(), Refusal> {
    let local = &parts.local;
    let (barred, refusal) = match (local.exclusion(), local.standing(), local.promises().seal()) {
        (Some(exclusion), ..) => (Act::Listen, refusal_for(exclusion, parts.id())),
        (_, Standing::Unverified { by }, _) => (Act::Plan, Refusal::CannotVerify { epoch: by }),
        // A decision rests on its log as it reported it.
        (.., Some(plan)) => (Act::Replicate, Refusal::Sealed { epoch: plan.epoch() }),
        // Whatever it acknowledged now would be lost with its epoch.
        (_, Standing::Fenced { by }, _) => (Act::Replicate, Refusal::Fenced { epoch: by }),
        // Its state may still hold writes that the new history lacks.
        (_, Standing::Returning { to }, _) => (Act::Serve, Refusal::Fenced { epoch: to }),
        _ if local.is_rewriting() => (Act::Listen, Refusal::Busy),
        (_, Standing::Member | Standing::Joining, _) => return Ok(()),
    };
    if act >= barred || local.is_rewriting() { Err(refusal) } else { Ok(()) }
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

fn is_log_fit_for_election(parts: &Parts<impl Storage>) -> bool {
    let raft = &parts.raft;
    // raft-rs panics on winning with an entry that is not yet durable.
    let is_durable = parts.durability.is_log_durable()
        && raft.persisted() == raft.last_index()
        && raft.new_snapshot().is_none();
    // Before it has applied its epoch's entry, it would count the votes of the old epoch. And the
    // quorums of two layouts are sure to meet only if they are one change apart.
    let is_current = parts.is_established()
        && raft.applied() == raft.committed()
        && parts.timeline.proven_commit(u64::MAX).is_none();
    // Founders whose disks were emptied could elect one of their own, and found the cluster again.
    let is_left_out = parts.leadership.is_founded() && raft.last_index() == 0;
    is_durable && (is_current || !Rule::CampaignBlock.holds()) && !is_left_out
}

/// Why a request would come to nothing, if it would. That only spares clients a wait.
#[inline]
fn check_service(parts: &Parts<impl Storage>) -> Result<(), Refusal> {
    let Parts { leadership, clock, .. } = parts;
    if parts.liveness().has_stalled(parts.id()) {
        return Err(Refusal::DiskStalled { member: parts.id() });
    }
    let Some(leader) = parts.raft.leader() else {
        return Err(match () {
            () if leadership.is_old(clock) && lacks_other_zone(parts) => Refusal::ZoneUnreachable,
            () if parts.gate.is_closed() => Refusal::Gated,
            () => Refusal::NoLeader,
        });
    };
    match (leadership.activity(), leadership.hindrance()) {
        (Activity::Stalled, Some(Hindrance::Disk(member))) => Err(Refusal::DiskStalled { member }),
        (Activity::Stalled, Some(Hindrance::Backlog { .. })) => {
            Err(Refusal::NotCommitting { member: leader })
        }
        (Activity::Stalled, None) => Err(Refusal::ZoneUnreachable),
        // One zone's majority can elect a leader, which takes a time-out to find that it cannot
        // commit. A member that has had no working leader has asked around, and knows who is silent.
        // A write that it took would only wait, and would void a claimed plan by passing its bound.
        (Activity::Active, _)
            if clock.is_past(parts.progress.last_word(), Wait::OtherZone)
                && lacks_other_zone(parts) =>
        {
            Err(Refusal::ZoneUnreachable)
        }
        _ if leadership.is_unheard() => Err(Refusal::Unheard { member: leader }),
        _ => Ok(()),
    }
}

/// Whether a commit needs a voter in another zone, and none is heard from.
#[inline]
fn lacks_other_zone(parts: &Parts<impl Storage>) -> bool {
    let layout = &parts.registry().layout;
    let others = || layout.voters().filter(|voter| voter.zone != parts.settings.member.zone);
    layout.rule == CommitRule::CrossZone
        && others().next().is_some()
        && parts.is_established()
        && others().all(|voter| !parts.liveness().hears(voter.id))
}
