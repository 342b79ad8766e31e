//! P6: after a `Lossless` verdict no acknowledged write is lost and the whole history stays
//! linearizable, reads included.
//!
//! A `MayLose` emergency excuses only the writes that it gave up. Each epoch that it begins is
//! linearizable again, together with those that follow it by `Lossless` verdicts.

use raft_ext::{Epoch, Role, Verdict};

use super::{Checker, Facts, Finding, Seen, linearizability, require};

pub(super) struct Lossless;

impl Checker for Lossless {
    /// Every verdict counts voters by their registered zones, so those must be true.
    fn observe(&mut self, facts: &Facts, _id: u64, seen: Seen) -> Finding {
        let Seen::Applied { registry: Some(registry), .. } = seen else { return Ok(()) };
        for voter in registry.members().iter().filter(|member| member.role == Role::Voter) {
            let (id, registered) = (voter.info.id.0, &voter.info.zone);
            let zone = facts.members.get(&id).map_or(registered, |member| &member.zone);
            require!(
                zone == registered,
                "m{id} runs in zone {zone}, and votes for zone {registered}"
            );
        }
        Ok(())
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        let epochs = facts.decided().map(|(_, emergency)| emergency.plan.epoch());
        // Until its own entry is applied, an epoch's history may simply be incomplete.
        let is_begun =
            |&epoch: &Epoch| facts.histories.registry(epoch).is_some_and(|r| r.epoch() == epoch);
        for epoch in epochs.filter(is_begun) {
            if facts.emergencies[&epoch].verdict == Verdict::Lossless {
                keeps_every_write(facts, epoch)?;
            }
            let line: Vec<_> =
                std::iter::successors(Some(epoch), |&e| continued_by(facts, e)).collect();
            linearizability::check_line(facts, &line)?;
        }
        Ok(())
    }
}

/// The epoch that a `Lossless` emergency goes on from.
fn continued_by(facts: &Facts, epoch: Epoch) -> Option<Epoch> {
    facts.emergencies.get(&epoch).filter(|emergency| emergency.verdict == Verdict::Lossless)?;
    let registries = facts.histories.of(epoch).rev().filter_map(|link| link.registry.as_ref());
    let earlier = registries.map(|registry| registry.epoch()).find(|&earlier| earlier != epoch);
    Some(earlier.unwrap_or(Epoch::FIRST))
}

fn keeps_every_write(facts: &Facts, epoch: Epoch) -> Finding {
    let kept = facts.histories.ops(epoch);
    let lossy = facts.decided().filter(|(_, earlier)| earlier.verdict == Verdict::MayLose);
    let lossy = lossy.map(|(_, earlier)| earlier.plan.epoch());
    let lossy: Vec<_> = lossy
        .filter(|&earlier| facts.supersedes(epoch, earlier))
        .map(|earlier| (earlier, facts.histories.ops(earlier)))
        .collect();
    let ended = facts.emergencies[&epoch].plan.superseded();
    for (op, written_in, _) in facts.acknowledged() {
        let was_given_up = lossy
            .iter()
            .any(|(earlier, kept)| facts.supersedes(*earlier, written_in) && !kept.contains(&op));
        let is_owed = (written_in == Epoch::FIRST || ended.contains(&written_in)) && !was_given_up;
        require!(!is_owed || kept.contains(&op), "lossless {epoch} lacks acknowledged op {op}");
    }
    Ok(())
}
