//! P13: signers that share a claim never make rivals, and an automatic emergency is lossless.
//!
//! P6 checks that it then is. Beside an automatic signer, a plan without the claim is never lossless.

use raft_ext::{Event, Verdict};

use super::{Checker, Facts, Finding, Seen, require};
use crate::AUTOPILOT;

pub(super) struct SharedClaim;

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
            }
            Seen::Authorised(plan) if facts.members[&id].trusts_an_autopilot => require!(
                plan.is_claimed() || plan.verdict() != Verdict::Lossless,
                "m{id} calls {} lossless without the claim",
                plan.epoch()
            ),
            _ => {}
        }
        Ok(())
    }

    fn conclude(&self, facts: &Facts) -> Finding {
        let Some(rivalry) = facts.first_rivalry() else { return Ok(()) };
        let until_then = || facts.decided().filter(|(decided, _)| *decided <= rivalry);
        require!(
            !until_then().all(|(_, emergency)| emergency.plan.is_claimed()),
            "there are rivals among {:?}, which all took the claim",
            until_then().map(|(_, emergency)| emergency.plan.epoch()).collect::<Vec<_>>()
        );
        Ok(())
    }
}
