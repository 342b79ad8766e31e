//! P5: a member that has learnt it is superseded never again votes, leads, acknowledges or serves
//! a read in its old epoch. It returns as a learner, and only an operator promotes it.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::{Change, Epoch, Event, Registry, Role};

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Fence {
    fenced: BTreeMap<u64, Learnt>,
    /// Whom the operator has asked to promote, and in which epoch.
    promotions: BTreeSet<(Epoch, u64)>,
}

struct Learnt {
    /// The epoch that the member knows to be over.
    epoch: Epoch,
    /// The write that goes with the news. A crash before it completes may forget.
    write: u64,
}

impl Checker for Fence {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        let out_of = |epoch| self.fenced.get(&id).is_some_and(|learnt| learnt.epoch == epoch);
        match seen {
            Seen::Produced(envelope) if envelope.raft_message().is_some() => {
                let (epoch, kind) = (envelope.epoch(), envelope.kind());
                require!(!out_of(epoch), "m{id} sent {kind} in {epoch} after it was fenced");
            }
            Seen::Answered { op, reply } => {
                let served = reply.position().is_some_and(|(epoch, _)| out_of(epoch));
                require!(!served, "m{id} answered op {} after it was fenced", op.0);
            }
            Seen::Applied { registry: Some(after), parent, digest, .. }
                if !facts.histories.contains(digest) =>
            {
                if let Some(before) = facts.histories.registry_after(parent) {
                    return self.new_voters(facts, before, after);
                }
            }
            Seen::Requested(change) => {
                let promoted = match change {
                    Change::Promote(ids) => ids.as_slice(),
                    Change::Replace { new, .. } => std::slice::from_ref(new),
                    _ => &[],
                };
                let epoch = facts.members[&id].epoch;
                self.promotions.extend(promoted.iter().map(|id| (epoch, id.0)));
            }
            _ => self.track_fence(facts, id, seen),
        }
        Ok(())
    }
}

impl Fence {
    fn track_fence(&mut self, facts: &Facts, id: u64, seen: Seen) {
        match seen {
            Seen::Event(Event::Fenced { by, .. }) => {
                let epoch = facts.members[&id].epoch;
                let known = self.fenced.get(&id).is_some_and(|learnt| learnt.epoch == epoch);
                if facts.supersedes(*by, epoch) && !known {
                    self.fenced.insert(id, Learnt { epoch, write: facts.members[&id].writes });
                }
            }
            Seen::Stopped { unfinished } => {
                let finished = facts.members[&id].writes - unfinished;
                self.fenced.retain(|&other, learnt| other != id || learnt.write <= finished);
            }
            Seen::DiskReplaced | Seen::DiskSwapped => _ = self.fenced.remove(&id),
            _ => {}
        }
    }

    /// A member becomes a voter only at an operator's request, or as a survivor.
    fn new_voters(&self, facts: &Facts, before: &Registry, after: &Registry) -> Finding {
        let epoch = after.epoch();
        for member in after.members().iter().filter(|m| m.role == Role::Voter) {
            let id = member.info.id.0;
            let was = before.member(member.info.id).map(|m| m.role);
            let allowed = match was {
                _ if epoch != before.epoch() => facts.survives(id, epoch),
                Some(Role::Voter) => true,
                Some(Role::Learner) => self.promotions.contains(&(epoch, id)),
                _ => false,
            };
            require!(allowed, "in {epoch}, m{id} went from {was:?} to voter unasked");
        }
        Ok(())
    }
}
