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

use raft_ext::{Epoch, Role};

use super::facts::Member;
use super::state::{Running, State};
use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct StoppedZone {
    /// Each stopped epoch, with the members that held its last committed entry.
    stopped: BTreeMap<Epoch, Vec<u64>>,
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
            require!(!stance.leads, "{epoch} was given up while it was down, yet m{id} leads it");
            require!(
                !(stance.is_past_gate && holders.contains(&id)),
                "{epoch} was given up while it was down, yet m{id} is past its gate"
            );
        }
        let later = facts.decided().map(|(_, emergency)| emergency.plan.epoch());
        for epoch in [Epoch::FIRST].into_iter().chain(later) {
            if !self.stopped.contains_key(&epoch) && is_stopped(facts, epoch) {
                let last = facts.commits.last(epoch);
                let holds = |&&(id, disk): &&(u64, &crate::Image)| {
                    facts.members[&id].durable_epoch == epoch
                        && !has_left(facts, id, epoch)
                        && last.is_some_and(|last| disk.holds(last.index, last.term))
                };
                self.stopped
                    .insert(epoch, state.disks.iter().filter(holds).map(|own| own.0).collect());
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

fn is_stopped(facts: &Facts, epoch: Epoch) -> bool {
    let has_left = |id| has_left(facts, id, epoch);
    if !facts.members.keys().any(|&id| has_left(id)) {
        return false;
    }
    let last = facts.commits.last(epoch).map(|last| &last.registry);
    let members: Vec<(u64, _)> = match last {
        Some(registry) => {
            let admitted = registry.members().iter().filter(|member| member.role != Role::Fenced);
            admitted.map(|member| (member.info.id.0, &member.info.zone)).collect()
        }
        None if epoch != Epoch::FIRST => {
            let survivors = facts.emergencies[&epoch].plan.survivors().iter();
            survivors.map(|survivor| (survivor.member.id.0, &survivor.member.zone)).collect()
        }
        None => facts
            .members
            .iter()
            .filter(|(_, m)| !m.founders.is_empty())
            .map(|(id, m)| (*id, &m.zone))
            .collect(),
    };
    let (left, stayed): (Vec<_>, Vec<_>) = members.iter().partition(|(id, _)| has_left(*id));
    let spans_zones = |members: &[&(u64, _)]| members.iter().any(|(_, zone)| *zone != members[0].1);
    let is_out = |member: &Member| {
        member.down_since.is_some() || facts.supersedes(member.durable_epoch, epoch)
    };
    // Founders that hold nothing wait only for another zone, so there a whole zone must have stopped.
    !left.is_empty()
        && spans_zones(&members.iter().collect::<Vec<_>>())
        && (last.is_some() || epoch != Epoch::FIRST || !spans_zones(&stayed))
        && stayed.iter().all(|(id, _)| facts.members.get(id).is_none_or(is_out))
}
