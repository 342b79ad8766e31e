//! P14: the loss of a zone that is said to be covered is recovered with nobody typing, by one
//! lossless emergency at most. And no zone is shut off for a plan that can no longer be decided.

use std::collections::BTreeSet;

use raft_ext::{Epoch, Plan, Verdict};

use super::{Checker, Facts, Finding, Seen, require};

/// A step of an unattended recovery.
#[derive(Clone, Copy)]
pub(crate) enum Failover<'a> {
    /// An autopilot orders the fence for `plan`. A member of its epoch knows this term and index to
    /// be `committed`.
    Fencing { plan: &'a Plan, committed: (u64, u64) },
    /// A zone is lost that a member has just called covered.
    Began,
    /// The autopilots have had their time. `concerns` is what they would tell a person.
    Ended { resumed: bool, concerns: &'a str },
}

#[derive(Default)]
pub(super) struct Cover {
    /// During a failover, the emergencies that were decided before it.
    earlier: Option<BTreeSet<Epoch>>,
}

impl Checker for Cover {
    fn observe(&mut self, facts: &Facts, _: u64, seen: Seen) -> Finding {
        let Seen::Failover(step) = seen else { return Ok(()) };
        match step {
            Failover::Fencing { plan, committed } => {
                let kept = plan.survivors().iter().map(|own| (own.last_term, own.last_index)).max();
                require!(
                    Some(committed) <= kept,
                    "an autopilot fences for {}, which keeps {kept:?}, although {committed:?} has committed",
                    plan.epoch()
                );
            }
            Failover::Began => {
                self.earlier = Some(facts.decided().map(|(_, one)| one.plan.epoch()).collect());
            }
            Failover::Ended { resumed, concerns } => {
                let earlier = self.earlier.take().expect("a failover began");
                let all = facts.decided().map(|(_, one)| one);
                let own: Vec<_> = all.filter(|one| !earlier.contains(&one.plan.epoch())).collect();
                require!(own.len() <= 1, "one lost zone cost {} emergencies", own.len());
                require!(resumed, "a covered zone was lost, and writes did not resume: {concerns}");
                let is_lossless = own.iter().all(|one| one.verdict == Verdict::Lossless);
                require!(is_lossless, "a covered zone was recovered from with a loss of writes");
            }
        }
        Ok(())
    }
}
