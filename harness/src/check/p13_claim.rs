//! P13: signers that take the claim never make rivals, and an automatic emergency is lossless.
//!
//! A claim is *in use* if it would take a plan from a log with the cluster's latest mark. The
//! argument has these steps. They are checked whenever a claim changes or a plan is decided.
//!
//! 1. A claim's `decided` epoch was decided.
//! 2. A claim in use accounts for every plan that any copy of it has taken. It is held for the plan,
//!    or has a `decided` epoch of that number or higher, or the plan is void.
//! 3. A void plan is lossless, an entry past its bound has committed, and it is never decided.
//!    So a member cites to a claim only what the epoch that it names has committed.
//! 4. Of any two plans that a claim has admitted and lists, the later supersedes the earlier, or they
//!    share a survivor.
//! 5. So there are no rivals, but for a plan without the claim that one side descends from.
//!
//! A copy knows nothing of a plan that may lose writes, and such a plan can lose a mark. So once
//! there are both, only steps 1 and 4 bind.
//!
//! P6 checks that a lossless emergency is so. Beside an automatic signer, a plan without the claim
//! is never lossless.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::simulation::cited_by;
use raft_ext::{Claim, ClaimMark, Epoch, Event, Plan, Verdict};

use super::{Checker, Facts, Finding, Running, Seen, State, require};
use crate::AUTOPILOT;
use crate::cluster::ClaimNews;

#[derive(Default)]
pub(super) struct SharedClaim {
    claims: Vec<Claim>,
    committed: (u64, u64),
    /// The plans that some claim has admitted, less those that an operator has renounced.
    taken: BTreeMap<Epoch, Plan>,
    renounced: BTreeSet<Epoch>,
    /// The marks that signers have seen commit, from a member or in a plan, in order.
    marks: Vec<ClaimMark>,
    has_copies: bool,
}

impl Checker for SharedClaim {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Event(Event::Sealed { epoch, .. } | Event::Installed { epoch, .. }) => {
                let Some(emergency) = facts.emergencies.get(epoch) else { return Ok(()) };
                let is_lossless = emergency.verdict == Verdict::Lossless;
                require!(
                    is_lossless || emergency.plan.operator() != AUTOPILOT,
                    "m{id} takes part in {epoch}, which is automatic and may lose writes"
                );
                self.check_claims(facts)
            }
            Seen::Authorised(plan) if facts.members[&id].trusts_an_autopilot => {
                require!(
                    plan.is_claimed() || plan.verdict() != Verdict::Lossless,
                    "m{id} calls {} lossless without the claim",
                    plan.epoch()
                );
                Ok(())
            }
            Seen::Claim(news) => {
                self.absorb(news);
                self.check_claims(facts)
            }
            _ => Ok(()),
        }
    }

    fn inspect(&mut self, facts: &Facts, _: u64, state: &State) -> Finding {
        // `commits` bounds the commit index of a member that has applied its epoch's entry.
        let is_between = |member: &Running| member.node.registry().epoch() != member.stance.epoch;
        let Some(Running { id, node, .. }) = state.stepped.filter(is_between) else {
            return Ok(());
        };
        let (epoch, cited) = cited_by(&node.status().claim_witness());
        let last = facts.commits.last(epoch).map(|last| (last.term, last.index));
        require!(
            state.adopts || last.is_none_or(|last| cited <= last),
            "m{id} would cite {cited:?} to a claim, which {epoch} has not committed"
        );
        Ok(())
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        self.check_claims(facts)?;
        if self.is_beyond_copies(facts) {
            return Ok(());
        }
        let decided = || facts.decided().map(|(_, emergency)| &emergency.plan);
        let unclaimed_behind = |epoch: Epoch| -> Vec<Epoch> {
            let unclaimed = decided().filter(|plan| !plan.is_claimed()).map(Plan::epoch);
            unclaimed.filter(|&other| other == epoch || facts.supersedes(epoch, other)).collect()
        };
        for (a, b) in decided().flat_map(|a| decided().map(|b| (a.epoch(), b.epoch()))) {
            require!(
                !facts.are_rivals(a, b) || unclaimed_behind(a) != unclaimed_behind(b),
                "{a} and {b} are rivals, and no plan without the claim has parted them"
            );
        }
        Ok(())
    }
}

impl SharedClaim {
    fn absorb(&mut self, news: ClaimNews) {
        match news {
            ClaimNews::Stored { claims, committed } => {
                (self.claims, self.committed) = (claims.to_vec(), committed);
                let listed = claims.iter().flat_map(Claim::open).filter(|plan| plan.is_claimed());
                for plan in listed.filter(|plan| !self.renounced.contains(&plan.epoch())) {
                    self.taken.insert(plan.epoch(), plan.clone());
                    let mark = plan.committed_claim_mark();
                    self.marks.extend(mark.filter(|mark| !self.marks.contains(mark)));
                }
            }
            ClaimNews::Marked(mark) if !self.marks.contains(&mark) => self.marks.push(mark),
            ClaimNews::Marked(_) => {}
            ClaimNews::Copied => self.has_copies = true,
            ClaimNews::Renounced(epoch) => {
                self.taken.remove(&epoch);
                self.renounced.insert(epoch);
            }
        }
    }

    fn is_beyond_copies(&self, facts: &Facts) -> bool {
        self.has_copies && facts.decided().any(|(_, one)| one.plan.verdict() != Verdict::Lossless)
    }

    fn check_claims(&self, facts: &Facts) -> Finding {
        for (place, claim) in self.claims.iter().enumerate() {
            let decided = claim.decided();
            require!(
                decided == Epoch::FIRST || is_decided(facts, decided),
                "claim {place} takes {decided} for decided, and it is not"
            );
            check_listed(claim)?;
            let is_in_use = claim.check_original(self.marks.last().copied()).is_ok();
            if is_in_use && !self.is_beyond_copies(facts) {
                self.taken.values().try_for_each(|plan| self.check_kept(facts, place, plan))?;
            }
        }
        Ok(())
    }

    fn check_kept(&self, facts: &Facts, place: usize, plan: &Plan) -> Finding {
        let (claim, epoch) = (&self.claims[place], plan.epoch());
        if claim.is_held_for(plan) || epoch.number() <= claim.decided().number() {
            return Ok(());
        }
        if plan.verdict() != Verdict::Lossless {
            require!(self.has_copies, "claim {place} has forgotten {epoch}, which may lose writes");
            return Ok(());
        }
        let bound = plan.survivors().iter().map(|one| (one.last_term, one.last_index)).max();
        require!(
            Some(self.committed) > bound,
            "claim {place} is in use and does not hold {epoch}, which can still be decided"
        );
        // The commit may be that of a history which a plan without the claim began.
        let is_parted = facts.decided().any(|(_, emergency)| {
            !emergency.plan.is_claimed() && facts.are_rivals(emergency.plan.epoch(), epoch)
        });
        require!(
            !is_decided(facts, epoch) || is_parted,
            "claim {place} is in use and takes {epoch} for void, but it is decided"
        );
        Ok(())
    }
}

fn is_decided(facts: &Facts, epoch: Epoch) -> bool {
    facts.emergencies.get(&epoch).is_some_and(|emergency| emergency.decided.is_some())
}

fn check_listed(claim: &Claim) -> Finding {
    for (position, later) in claim.open().iter().enumerate().filter(|(_, plan)| plan.is_claimed()) {
        for earlier in &claim.open()[..position] {
            let survives = |id| later.survivors().iter().any(|own| own.member.id == id);
            require!(
                later.superseded().contains(&earlier.epoch())
                    || earlier.survivors().iter().any(|theirs| survives(theirs.member.id)),
                "a claim has admitted {}, which can become the rival of {}",
                later.epoch(),
                earlier.epoch()
            );
        }
    }
    Ok(())
}
