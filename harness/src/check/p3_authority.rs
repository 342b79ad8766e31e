//! P3: an emergency needs an operator's signature, checked by every survivor, and epoch numbers
//! never fall, across restarts too. A signature is good for one outage.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::{Epoch, Event, Verdict};

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Authority {
    /// The highest epoch number that each member has stored or shown to anyone.
    shown: BTreeMap<u64, u64>,
    sealed: BTreeSet<(u64, Epoch)>,
}

impl Checker for Authority {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Event(Event::Sealed { epoch, .. }) => {
                require!(facts.survives(id, *epoch), "m{id} sealed for {epoch} without authority");
                self.sealed.insert((id, *epoch));
                let (plan, commit) = (&facts.emergencies[epoch].plan, facts.members[&id].commit);
                require!(
                    commit <= plan.highest_commit_heard() || plan.resolves_conflict(),
                    "m{id} sealed for {epoch} of an earlier outage, having committed {commit}"
                );
            }
            Seen::Event(Event::Installed { epoch, verdict, .. }) => {
                let signed = facts.emergencies.get(epoch).map(|e| e.plan.verdict());
                let covered = signed == Some(Verdict::MayLose) || signed == Some(*verdict);
                require!(
                    covered,
                    "m{id} installed {epoch} as {verdict}; the operator signed {signed:?}"
                );
            }
            Seen::Writing { epoch, .. } if epoch != facts.members[&id].epoch => {
                let former = facts.members[&id].epoch;
                require!(former.number() <= epoch.number(), "m{id} fell from {former} to {epoch}");
                return self.authorised(facts, id, epoch);
            }
            Seen::Started { epoch, .. } => {
                let shown = self.shown.get(&id).copied().unwrap_or(0);
                require!(
                    epoch.number() >= shown,
                    "m{id} restarted in {epoch}, after epoch {shown}"
                );
            }
            Seen::Synced { epoch, .. } => self.show(id, epoch),
            Seen::Sent(envelope) => self.show(id, envelope.epoch()),
            Seen::Answered { reply, .. } => {
                reply.position().into_iter().for_each(|(epoch, _)| self.show(id, epoch));
            }
            Seen::DiskReplaced | Seen::DiskSwapped => _ = self.shown.remove(&id),
            _ => {}
        }
        Ok(())
    }
}

impl Authority {
    fn show(&mut self, id: u64, epoch: Epoch) {
        if epoch != Epoch::FIRST {
            let shown = self.shown.entry(id).or_default();
            *shown = epoch.number().max(*shown);
        }
    }

    fn authorised(&self, facts: &Facts, id: u64, epoch: Epoch) -> Finding {
        let Some(emergency) = facts.emergencies.get(&epoch) else {
            return Err(format!("m{id} entered {epoch}, which no operator signed"));
        };
        // The coordinator may seal and decide in one `Ready`, whose events come after its write.
        let others = emergency.plan.survivors().iter().map(|s| s.member.id.0);
        for survivor in others.filter(|&survivor| survivor != id) {
            let sealed = self.sealed.contains(&(survivor, epoch));
            require!(sealed, "m{id} entered {epoch}, which survivor m{survivor} never sealed");
        }
        Ok(())
    }
}
