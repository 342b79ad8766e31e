//! P7: after a `MayLose` verdict, a lost zone that had really stopped commits nothing when it
//! comes back, even before it can reach the survivors.
//!
//! Holds when it was down from before the first seal until the decision, every member outside it
//! was a survivor and at least one still a member that the zone had not fenced, and there is no
//! rival emergency. Its members must have emergencies on, or they have no gate.
//!
//! The zone may replay what it had committed before. But only a leader commits, and a restarted
//! member leads only in a new term, so a new commit shows as an applied entry of a new term.

use std::collections::BTreeMap;

use raft_ext::{Epoch, Registry, Role, Verdict, Zone};

use super::facts::Emergency;
use super::{Checker, Facts, Finding, Seen, require};

const TERMS_PER_EPOCH: u64 = 1_000_000_000_000;

#[derive(Default)]
pub(super) struct StoppedZone {
    /// The highest term of any entry written in each epoch.
    terms: BTreeMap<Epoch, u64>,
    stopped: Vec<Stopped>,
}

/// A zone that was down throughout an emergency.
struct Stopped {
    zone: Zone,
    emergency: Epoch,
    terms: BTreeMap<Epoch, u64>,
}

impl Checker for StoppedZone {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Writing { epoch, write, .. } => {
                if let Some(entry) = write.entries.last() {
                    let term = self.terms.entry(epoch).or_default();
                    *term = entry.term.max(*term);
                }
            }
            Seen::Synced { epoch, .. } => {
                if let Some(emergency) =
                    facts.emergencies.get(&epoch).filter(|e| e.decided.is_none())
                {
                    let zones = stopped_zones(facts, emergency).into_iter();
                    let terms = &self.terms;
                    self.stopped.extend(zones.map(|zone| Stopped {
                        zone,
                        emergency: epoch,
                        terms: terms.clone(),
                    }));
                }
            }
            Seen::Applied { epoch, entry, parent, .. } => {
                for stopped in self.stopped.iter().filter(|s| entry.term > s.last_term(epoch)) {
                    require!(
                        !stopped.is_promised(facts, epoch, parent),
                        "zone {} was down throughout {}, yet m{id} applied new entry {} in {epoch}",
                        stopped.zone,
                        stopped.emergency,
                        entry.index
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn stopped_zones(facts: &Facts, emergency: &Emergency) -> Vec<Zone> {
    let first_seal = emergency.first_sealed.unwrap_or(facts.now);
    let mut stopped = BTreeMap::new();
    for member in facts.members.values() {
        *stopped.entry(&member.zone).or_insert(true) &=
            member.down_since.is_some_and(|t| t <= first_seal);
    }
    stopped.into_iter().filter(|&(_, down)| down).map(|(zone, _)| zone.clone()).collect()
}

impl Stopped {
    /// The last term of `epoch` that needs no new leader. That is at least the term of the epoch's
    /// own entry, which a source that slept through the decision writes only when it returns.
    fn last_term(&self, epoch: Epoch) -> u64 {
        let written = self.terms.get(&epoch).copied().unwrap_or(0);
        written.max(epoch.number() * TERMS_PER_EPOCH)
    }

    /// Whether the promise covers a commit in `epoch` that follows the history `parent`.
    fn is_promised(&self, facts: &Facts, epoch: Epoch, parent: u64) -> bool {
        let emergency = &facts.emergencies[&self.emergency];
        let membership = facts.histories.registry_after(parent);
        emergency.verdict == Verdict::MayLose
            && facts.supersedes(self.emergency, epoch)
            && facts.first_rivalry().is_none()
            && !facts.members.values().any(|m| m.zone == self.zone && m.ran_without_keys)
            && membership.is_some_and(|registry| self.all_others_survive(registry, emergency))
    }

    fn all_others_survive(&self, registry: &Registry, emergency: &Emergency) -> bool {
        let mut outside = registry.members().iter().filter(|m| m.info.zone != self.zone);
        outside.clone().any(|m| m.role != Role::Fenced)
            && outside.all(|m| emergency.keeps(m.info.id.0))
    }
}
