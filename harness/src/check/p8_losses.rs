//! P8: every acknowledged write missing from the new history is in some member's quarantine, and
//! is counted.
//!
//! Holds when the lost members return with their disks. A write is owed if every member of the
//! epoch that acknowledged it has reached the final epoch on its own disk.

use raft_ext::{Emergency, Epoch, MemberId, Registry};

use super::{Facts, require};

/// Returns how many lost writes it found.
pub(super) fn check(facts: &Facts, registry: &Registry) -> Result<u64, String> {
    let last = registry.epoch();
    let kept = facts.histories.ops(last);
    let missing = facts.acknowledged().filter(|(op, ..)| !kept.contains(op));
    let mut owed = 0;
    for (op, epoch, _) in missing.filter(|&(_, epoch, _)| all_returned(facts, epoch, last)) {
        let found = facts.quarantines.values().any(|ops| ops.contains(&op));
        require!(found, "op {op}, acknowledged in {epoch}, is neither kept nor in a quarantine");
        owed += 1;
    }
    let losses: Vec<_> = registry.emergencies().iter().map(Emergency::losses).collect();
    let confirmed: u64 = losses.iter().map(|losses| losses.confirmed).sum();
    let potential: Option<u64> = losses.iter().map(|losses| losses.potential).sum();
    let covers = potential.is_none_or(|potential| potential >= confirmed.max(owed));
    require!(covers, "{owed} acknowledged writes are lost, but the count is {losses:?}");
    Ok(owed)
}

fn all_returned(facts: &Facts, from: Epoch, to: Epoch) -> bool {
    let registry = facts.histories.registry(from);
    let belongs = |id| registry.is_none_or(|registry| registry.member(MemberId(id)).is_some());
    // A member that was added and never started holds nothing.
    let mut started = facts.members.iter().filter(|(id, _)| belongs(**id));
    started.all(|(_, member)| member.durable_epoch == to && !member.lost_disk)
}
