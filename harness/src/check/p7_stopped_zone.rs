//! P7: members that were given up while they were down commit nothing when they come back, even
//! before they can reach a survivor.
//!
//! An epoch is *stopped* once one of its members has left it for a later one, and all that are still
//! in it are down together. Its members must be in several zones and have emergencies on, or they
//! have no gate. From then on:
//!
//! 1. No member that held its last committed entry gets past the gate.
//! 2. So none is elected, and nothing more commits.

use std::collections::BTreeMap;

use raft_ext::simulation::leaving_voters;
use raft_ext::{Epoch, Role, Zone};

use super::facts::Member;
use super::state::{Running, State};
use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct StoppedZone {
    /// Each stopped epoch, with the members that held its last committed entry.
    stopped: BTreeMap<Epoch, Vec<u64>>,
    /// The last term in which each member led an epoch that had not stopped.
    led: BTreeMap<u64, u64>,
}

impl Checker for StoppedZone {
    fn observe(&mut self, _: &Facts, id: u64, seen: Seen) -> Finding {
        if let Seen::DiskReplaced | Seen::DiskSwapped = seen {
            self.stopped.values_mut().for_each(|holders| holders.retain(|&holder| holder != id));
        }
        Ok(())
    }

    fn inspect(&mut self, facts: &Facts, _: u64, state: &State) -> Finding {
        if let Some(Running { id, stance, .. }) = state.stepped
            && let Some(holders) = self.stopped.get(&stance.epoch)
            && !facts
                .members
                .values()
                .any(|m| m.durable_epoch == stance.epoch && m.ran_without_keys)
        {
            let epoch = stance.epoch;
            // A removed leader may have run on, frozen or cut off, since before a later term committed.
            // Nobody has elected it since, and it can commit nothing.
            let is_deposed = self.led.get(&id) == Some(&stance.term)
                && facts.commits.last(epoch).is_some_and(|last| last.term > stance.term);
            require!(
                !stance.leads || is_deposed,
                "{epoch} was given up while it was down, yet m{id} leads it"
            );
            require!(
                !(stance.is_past_gate && holders.contains(&id)),
                "{epoch} was given up while it was down, yet m{id} is past its gate"
            );
        }
        if let Some(Running { id, stance, .. }) = state.stepped
            && stance.leads
            && !self.stopped.contains_key(&stance.epoch)
        {
            self.led.insert(id, stance.term);
        }
        let later = facts.decided().map(|(_, emergency)| emergency.plan.epoch());
        for epoch in [Epoch::FIRST].into_iter().chain(later) {
            if !self.stopped.contains_key(&epoch)
                && let Some(mut holders) = stopped_members(facts, epoch)
            {
                let last = facts.commits.last(epoch);
                holders.retain(|id| {
                    let disk = state.disks.iter().find(|(own, _)| own == id);
                    disk.zip(last)
                        .is_some_and(|((_, disk), last)| disk.holds(last.index, last.term))
                        && facts.members[id].durable_epoch == epoch
                });
                self.stopped.insert(epoch, holders);
            }
        }
        Ok(())
    }
}

/// Whether the member survives an emergency that has ended `epoch`. It may have yet to hear so.
fn has_left(facts: &Facts, id: u64, epoch: Epoch) -> bool {
    let mut later = facts.decided().map(|(_, emergency)| emergency);
    later.any(|later| later.keeps(id) && facts.supersedes(later.plan.epoch(), epoch))
}

/// The members that are still in `epoch`, if it is stopped.
fn stopped_members(facts: &Facts, epoch: Epoch) -> Option<Vec<u64>> {
    let has_left = |id| has_left(facts, id, epoch);
    facts.members.keys().find(|&&id| has_left(id))?;
    let members = members_of(facts, epoch);
    let (left, stayed): (Vec<_>, Vec<_>) = members.iter().partition(|(id, _)| has_left(*id));
    let spans_zones =
        |members: &[(u64, &Zone)]| members.iter().any(|(_, zone)| *zone != members[0].1);
    let last = facts.commits.last(epoch);
    // Founders that hold nothing wait only for another zone, so there a whole zone must have stopped.
    let is_guarded =
        spans_zones(&members) && (last.is_some() || epoch != Epoch::FIRST || !spans_zones(&stayed));
    let mut stayed: Vec<_> = stayed.into_iter().map(|(id, _)| id).collect();
    stayed.extend(
        last.into_iter()
            .flat_map(|last| leaving_voters(&last.registry))
            .map(|id| id.0)
            .filter(|&id| !has_left(id)),
    );
    let is_out = |member: &Member| {
        member.down_since.is_some() || facts.supersedes(member.durable_epoch, epoch)
    };
    let are_out = stayed.iter().all(|id| facts.members.get(id).is_none_or(is_out));
    (!left.is_empty() && is_guarded && are_out).then_some(stayed)
}

/// The voters and learners of `epoch`, by all that it has committed.
fn members_of(facts: &Facts, epoch: Epoch) -> Vec<(u64, &Zone)> {
    if let Some(last) = facts.commits.last(epoch) {
        let admitted = last.registry.members().iter().filter(|member| member.role != Role::Fenced);
        admitted.map(|member| (member.info.id.0, &member.info.zone)).collect()
    } else if let Some(emergency) = facts.emergencies.get(&epoch) {
        let survivors = emergency.plan.survivors().iter();
        survivors.map(|survivor| (survivor.member.id.0, &survivor.member.zone)).collect()
    } else {
        let founders = facts.members.iter().filter(|(_, member)| !member.founders.is_empty());
        founders.map(|(id, member)| (*id, &member.zone)).collect()
    }
}
