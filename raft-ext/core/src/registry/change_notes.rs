//! What operators have changed lately, and which of their changes emergencies have lost.
//!
//! These notes are only shown. They are kept beside the registry and not in it, because an earlier
//! release drops them, and every member must compute the same registry.

use crate::emergency::report::distinct;
use crate::emergency::{LoggedChange, logged_change};
use crate::registry::{Change, Op, Registry};
use crate::types::names::list;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ChangeNotes {
    /// A log that is compacted no longer shows them, and an emergency may yet lose them.
    pub made: Vec<LoggedChange>,
    pub lost: Vec<LoggedChange>,
}

impl ChangeNotes {
    /// Notes the control entry at `index`, which has led to `after`.
    pub fn note(&mut self, index: u64, op: &Op, after: &Registry, committed: bool) {
        if let Op::Requested { change, .. } = op
            && let Some(what) = describe(change)
        {
            let (term, plan) = (after.term(), after.epoch().plan());
            let made = LoggedChange { index, term, what, committed, plan };
            logged_change::merge(&mut self.made, [made]);
        }
        let at_stake = op.lost_changes().iter().filter(|change| after.loser_of(change).is_some());
        logged_change::merge(&mut self.lost, at_stake.cloned());
    }

    /// The notes for a snapshot at `index`.
    pub fn through(&self, index: u64) -> Self {
        let made = self.made.iter().filter(|change| change.index <= index).cloned().collect();
        Self { made, lost: self.lost.clone() }
    }
}

/// `None` for what a signer does by itself.
fn describe(change: &Change) -> Option<String> {
    Some(match change {
        Change::AddLearner { member, .. } => {
            format!("add member {} in zone {}", member.id, member.zone)
        }
        Change::Promote(ids) => format!("promote member {}", list(distinct(ids.iter().copied()))),
        Change::Demote(id) => format!("demote member {id}"),
        Change::Remove(id) => format!("remove member {id}"),
        Change::Replace { old, new } => format!("replace member {old} with member {new}"),
        Change::SetAddress { id, address } => format!("move member {id} to {address}"),
        Change::SetCommitRule(rule) => format!("switch to the {rule} commit rule"),
        Change::HoldVersion => "hold the version".into(),
        Change::ReleaseVersion => "release the version".into(),
        Change::EnableDowngrade { target, .. } => format!("enable the downgrade to {target}"),
        Change::CancelDowngrade => "cancel the downgrade".into(),
        Change::Pause { until_ms: 0 } => "end the pause".into(),
        Change::Pause { .. } => "pause the autopilots".into(),
        Change::Drain(zone) => format!("drain zone {zone}"),
        Change::EndDrain(zone) => format!("end the drain of zone {zone}"),
        Change::MarkClaim(_) => return None,
    })
}
