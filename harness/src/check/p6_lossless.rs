//! P6: after a `Lossless` verdict no acknowledged write is lost and the whole history stays
//! linearizable, reads included.
//!
//! Holds when every earlier verdict was `Lossless` too and there is no rival emergency. So the run
//! is checked up to the moment that a `MayLose` verdict or a rival takes effect.

use raft_ext::{Role, Verdict};

use super::facts::Moment;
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
        let lossy = facts.decided().filter(|(_, e)| e.verdict != Verdict::Lossless);
        let end = lossy.map(|(moment, _)| moment).chain(facts.first_rivalry()).min();
        let end = end.unwrap_or(Moment::MAX);
        let covered = facts.decided().filter(|&(moment, _)| moment < end);
        let covered: Vec<_> = covered.map(|(_, e)| e.plan.epoch()).collect();
        if covered.is_empty() {
            return Ok(());
        }
        for epoch in covered {
            // Until its own entry is applied, an epoch's history may simply be incomplete.
            if facts.histories.registry(epoch).is_none_or(|r| r.epoch() != epoch) {
                continue;
            }
            let kept = facts.histories.ops(epoch);
            for (op, written_in, moment) in facts.acknowledged() {
                let owed = moment < end && facts.supersedes(epoch, written_in);
                require!(
                    !owed || kept.contains(&op),
                    "lossless {epoch} lacks acknowledged op {op}"
                );
            }
        }
        linearizability::check(facts, end)
    }
}
