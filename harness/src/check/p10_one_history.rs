//! P10: members with different histories never serve side by side in silence. On contact, one side
//! stops or both raise an alarm. Members with one history raise none.
//!
//! A snapshot never replaces another history than its own, however far behind its receiver is. Nor
//! does an emergency that an operator has passed over undo the history that was chosen.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::{Alarm, Epoch, Event};

use super::{Checker, Facts, Finding, Seen, View, require};

#[derive(Default)]
pub(super) struct OneHistory {
    /// Plans that an operator has passed over, each with a member that knows it.
    passed_over: BTreeSet<(Epoch, u64)>,
    /// The history that each member has applied in this run, once that has a registry.
    applied: BTreeMap<u64, (Epoch, u64)>,
}

impl Checker for OneHistory {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Met { other, leaders, others } => {
                let both = |test: fn(View) -> bool| test(leaders) && test(others);
                if let Some(difference) = difference(facts, (id, leaders), (other, others)) {
                    require!(
                        !both(|view| view.serves) || both(|view| view.alarmed),
                        "m{id} and m{other} serve side by side with different {difference}"
                    );
                }
            }
            Seen::Event(Event::Alarm(
                alarm @ (Alarm::OtherFounders { .. } | Alarm::OtherHistory { .. }),
            )) => {
                let has_cause =
                    facts.founders_differ || facts.members.values().any(|member| member.lost_disk);
                require!(has_cause, "m{id} raised a false alarm: {alarm}");
            }
            Seen::Started { .. } => _ = self.applied.remove(&id),
            Seen::Applied { epoch, digest, parent, .. }
                if facts.histories.registry_after(parent).is_some() =>
            {
                self.applied.insert(id, (epoch, digest));
            }
            Seen::Restored { epoch, digest, .. } => {
                let former = self.applied.insert(id, (epoch, digest));
                require!(
                    former.is_none_or(|(own, old)| own != epoch || facts.histories.agree(old, digest)),
                    "a snapshot replaced the history of m{id} with another"
                );
            }
            Seen::ChoseOver(plan) => _ = self.passed_over.insert((plan, id)),
            Seen::Event(Event::Fenced { by, .. }) => require!(
                !self.passed_over.contains(&(*by, id)),
                "m{id} was fenced by {by}, which the operator had passed over"
            ),
            _ => {}
        }
        Ok(())
    }
}

fn difference(
    facts: &Facts,
    (a, ours): (u64, View),
    (b, theirs): (u64, View),
) -> Option<&'static str> {
    let founders = [a, b].map(|id| &facts.members[&id].founders);
    if ours.epoch != theirs.epoch {
        Some("epochs")
    } else if !facts.histories.agree(ours.digest, theirs.digest) {
        Some("histories")
    } else {
        let are_founders = founders.iter().all(|list| !list.is_empty());
        (are_founders && founders[0] != founders[1]).then_some("founders")
    }
}
