//! P8: every acknowledged write missing from the new history is in some member's quarantine, and
//! is counted.
//!
//! Holds when the lost members return with their disks. A write is owed if every member of the
//! epoch that acknowledged it has reached the final epoch on its own disk. The count may stay
//! unknown only for a member that has not, or if the emergency was counted on level 1.

use std::collections::BTreeMap;

use raft_ext::{Emergency, Epoch, Losses, MemberId, Status, Verdict};

use super::{Facts, Finding, require};

/// Judges the leader's status, and returns how many lost writes it found.
pub(super) fn check(facts: &Facts, status: &Status) -> Result<u64, String> {
    let last = status.registry.epoch();
    let kept = facts.histories.ops(last);
    let missing = facts.acknowledged().filter(|(op, ..)| !kept.contains(op));
    let mut owed = 0;
    for (op, epoch, _) in missing.filter(|&(_, epoch, _)| all_returned(facts, epoch, last)) {
        let found = facts.quarantines.values().any(|ops| ops.contains(&op));
        require!(found, "op {op}, acknowledged in {epoch}, is neither kept nor in a quarantine");
        owed += 1;
    }
    // An emergency that has left the audit history counts as it last stood there.
    let registries = facts.histories.of(last).filter_map(|link| link.registry.as_ref());
    let audited = registries.chain([&status.registry]).flat_map(|registry| registry.emergencies());
    let all: BTreeMap<_, _> = audited.map(|emergency| (emergency.index, emergency)).collect();
    let losses: Vec<_> = all.values().map(|emergency| emergency.losses()).collect();
    let confirmed: u64 = losses.iter().map(|losses| losses.confirmed).sum();
    let potential: Option<u64> = losses.iter().map(|losses| losses.potential).sum();
    let counted = if may_misfile(&all) { 0 } else { owed };
    let covers = potential.is_none_or(|potential| potential >= confirmed.max(counted));
    require!(covers, "{owed} acknowledged writes are lost, but the count is {losses:?}");
    let emergencies = status.registry.emergencies();
    emergencies.iter().try_for_each(|emergency| awaits_only_absent(facts, emergency, last))?;
    check_status(
        emergencies,
        status.losses,
        if emergencies.len() == all.len() { counted } else { 0 },
    )?;
    Ok(owed)
}

/// Level 1 can file a lost write under an earlier, lossless emergency, where it does not count.
fn may_misfile(all: &BTreeMap<u64, &Emergency>) -> bool {
    let mut after_lossless = all.values().skip_while(|e| e.verdict != Verdict::Lossless);
    after_lossless.any(|e| e.verdict == Verdict::MayLose && e.applied_at.is_none())
}

fn awaits_only_absent(facts: &Facts, emergency: &Emergency, last: Epoch) -> Finding {
    let is_counted_by_disk = emergency.applied_at.is_some();
    for id in emergency.awaited.iter().filter(|_| is_counted_by_disk) {
        require!(
            !facts.members.get(&id.0).is_some_and(|member| member.has_reported_in(last)),
            "the count of {} waits for m{id}, which has returned",
            emergency.plan.plan().epoch()
        );
    }
    Ok(())
}

/// Status covers the last spell of degraded mode. If that is the only one, it covers all `owed`.
fn check_status(emergencies: &[Emergency], shown: Losses, owed: u64) -> Finding {
    let end = emergencies.last().and_then(|emergency| emergency.recovered);
    let spell = emergencies.iter().filter(|emergency| emergency.recovered == end);
    let each: Option<Vec<_>> =
        spell.clone().map(|emergency| emergency.losses().potential).collect();
    let floor = if spell.count() == emergencies.len() { owed } else { 0 };
    let least = each.map(|each| each.into_iter().fold(floor, Ord::max));
    require!(
        shown.potential.is_some() == least.is_some() && shown.potential >= least,
        "status says {shown}, where at least {least:?} were lost"
    );
    Ok(())
}

fn all_returned(facts: &Facts, from: Epoch, to: Epoch) -> bool {
    let registry = facts.histories.registry(from);
    let belongs = |id| registry.is_none_or(|registry| registry.member(MemberId(id)).is_some());
    // A member that was added and never started holds nothing.
    let mut started = facts.members.iter().filter(|(id, _)| belongs(**id));
    started.all(|(_, member)| member.durable_epoch == to && !member.lost_disk)
}
