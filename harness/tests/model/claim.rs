//! The claim that signers share. Making a plan, taking the claim for it and applying it are three
//! steps, and each may come at any later time, or never. That covers a signer that crashes or stalls.

use crate::protocol::{Protocol, Rule, report, require};
use crate::state::*;

impl Protocol {
    /// Adds to a new plan what its survivors hold now.
    pub fn note_for_claim(&self, state: &mut State, epoch: EpochId) -> Option<()> {
        let plan = state.epochs[epoch];
        let reports: Vec<_> = plan.survivors.iter().map(|id| (id, report(state, id))).collect();
        let furthest = |part: fn(&Report) -> Log| {
            reports.iter().map(|(_, report)| state.end_of(part(report))).max()
        };
        let epochs = plan.survivors.iter().map(|id| state.members[id].epoch);
        state.epochs[epoch].claimed = Some(Claimed {
            lossless: self.decision(state, &plan, &reports)?.lossless,
            bound: furthest(|report| report.log)?,
            committed: furthest(|report| report.committed)?,
            newest: epochs.max_by_key(|&epoch| state.epochs[epoch].number)?,
        });
        Some(())
    }

    pub fn take_claim(&self, state: &mut State, epoch: EpochId) -> Option<()> {
        if self.keeps(Rule::ClaimComesFirst) {
            state.claim = self.admit(state, epoch)?;
        }
        state.epochs[epoch].phase = Phase::Signed;
        Some(())
    }

    /// The claim once it is taken for the plan, or `None` if it refuses.
    pub fn admit(&self, state: &State, epoch: EpochId) -> Option<Claim> {
        let (plan, number) = (&state.epochs[epoch], |epoch: EpochId| state.epochs[epoch].number);
        let Claim { decided, open } = state.claim;
        require(plan.supersedes.has(decided) || !self.keeps(Rule::ClaimRemembersDecided))?;
        let decided = std::cmp::max_by_key(decided, plan.claimed?.newest, |&epoch| number(epoch));
        let may_be_decided = |&earlier: &EpochId| {
            number(earlier) > number(decided) && !self.shows_void(plan, &state.epochs[earlier])
        };
        let open: Set = open.iter().filter(may_be_decided).collect();
        let is_no_rival = |earlier: EpochId| {
            plan.supersedes.has(earlier)
                || !(plan.survivors & state.epochs[earlier].survivors).is_empty()
        };
        require(open.iter().all(is_no_rival))?;
        Some(Claim { decided, open: open | Set::one(epoch) })
    }

    pub fn shows_void(&self, plan: &Epoch, earlier: &Epoch) -> bool {
        let Some((plan, earlier)) = plan.claimed.zip(earlier.claimed) else { return false };
        let past =
            if self.keeps(Rule::VoidPastTheLogsEnd) { earlier.bound } else { earlier.committed };
        (earlier.lossless || !self.keeps(Rule::OnlyLosslessIsVoided)) && plan.committed > past
    }

    /// Whether the sealed logs are still what the signer and the claim were told of.
    pub fn is_as_signed(&self, state: &State, claimed: Claimed, decision: Decision) -> bool {
        let is_within = state.end_of(decision.base) <= claimed.bound;
        !claimed.lossless
            || (decision.lossless || !self.keeps(Rule::SignedVerdictBinds))
                && (is_within || !self.keeps(Rule::DecideWithinTheBound))
    }
}
