//! Requests that would lose something for good, and are refused until the operator names the loss.

use axum::http::StatusCode;
use raft_ext_core::{Change, CommitRule, Quarantine, Registry, Status};

use super::Rejection;

/// Under the majority rule, protection comes of an even split, and counts only where an emergency
/// could use it. Promotions pass there, since every fail-back to 2+1 goes through an even split.
pub(super) fn check_protection(status: &Status, change: &Change) -> Result<(), Rejection> {
    check_failover(status, change)?;
    let is_relied_on = status.registry.commit_rule() == CommitRule::CrossZone
        || status.emergencies_enabled && !matches!(change, Change::Promote(_));
    if is_relied_on && status.registry.ends_protection(change) {
        let message = "after this change one zone would commit alone, and losing it would lose acknowledged writes; give the other zone another voter first, or pass --accept-loss-of-protection";
        return Err(Rejection::new(StatusCode::CONFLICT, "ends_protection", message));
    }
    Ok(())
}

/// A cluster that an earlier release founded can fall to a level on which no keys are published.
fn check_failover(status: &Status, change: &Change) -> Result<(), Rejection> {
    let Change::EnableDowngrade { target, .. } = change else { return Ok(()) };
    let has_autopilot = status.operators.iter().any(|key| key.automatic && !key.retired);
    if has_autopilot && status.registry.level_on(*target) < status.registry.level() {
        let message = format!(
            "a downgrade to {target} takes this cluster to protocol level 1, where no autopilot acts; have a person stand by, and pass --accept-loss-of-protection"
        );
        return Err(Rejection::new(StatusCode::CONFLICT, "ends_protection", message));
    }
    Ok(())
}

/// A member cannot tell whether its writes were replayed or exported, or another member has them.
pub(super) fn check_deletion(registry: &Registry, all: &[Quarantine]) -> Result<(), Rejection> {
    let holds_writes = |one: &&Quarantine| one.potentially_lost > 0 || one.has_state();
    let Some(quarantine) =
        all.iter().filter(holds_writes).find(|one| registry.may_have_acknowledged(one))
    else {
        return Ok(());
    };
    let message = format!(
        "the quarantine of epoch {} may hold the only copy of acknowledged writes; replay or export them, and then pass --accept-data-loss",
        quarantine.epoch.number()
    );
    Err(Rejection::new(StatusCode::CONFLICT, "data_loss_not_accepted", message))
}
