//! What a member can tell the signers about the claim.

use crate::emergency::ClaimWitness;
use crate::node::status::Status;

impl Status {
    /// What it knows that bears on the [`Claim`](crate::Claim).
    pub fn claim_witness(&self) -> ClaimWitness {
        let registry = &self.registry;
        let plan = registry.emergencies().last().map(|emergency| emergency.plan.plan());
        // The registry knows the terms of what is applied. Just after a start it may be behind
        // the state machine, and then gives too low a term, which shows less and nothing false.
        let committed_index = self.applied_index.min(self.commit_index);
        // Unless it is behind by an emergency. The commit may then be the new epoch's, and would
        // make a decided plan look void without naming the epoch that settles it.
        let term = registry.term_at(committed_index).filter(|_| registry.epoch() == self.epoch);
        ClaimWitness {
            epoch: registry.epoch(),
            superseded: plan.map(|plan| plan.superseded().to_vec()).unwrap_or_default(),
            mark: registry.claim_mark(),
            committed_term: term.unwrap_or(0),
            committed_index,
        }
    }
}
