//! What the observations add up to. Every checker reads this, and none writes it.

use std::collections::{BTreeMap, BTreeSet};

use raft_ext::{Binary, Epoch, Event, MemberId, Plan, Refusal, Role, Verdict, Zone};

use super::commits::Commits;
use super::history::{Histories, Link};
use super::{Finding, Seen};
use crate::{Image, Reply};

/// A count of observations, which orders them all.
pub(crate) type Moment = u64;

#[derive(Clone, Debug)]
pub(crate) enum Call {
    Put(String),
    Append(String),
    Get,
}

pub(crate) struct Operation {
    pub key: String,
    pub call: Call,
    pub called: Moment,
    pub answered: Moment,
    pub reply: Reply,
    /// When a state machine, in any epoch, first applied it, and at which index.
    pub applied: Option<(Moment, u64)>,
}

pub(crate) struct Member {
    pub zone: Zone,
    pub binary: Binary,
    pub trusts_an_operator: bool,
    pub trusts_an_autopilot: bool,
    /// Whether it has ever started with emergencies off.
    pub ran_without_keys: bool,
    /// The founders that it was configured with, and whether each votes.
    pub founders: Vec<(MemberId, bool)>,
    pub tells_applied: bool,
    /// It may be a `RawNode`, whose steps are not seen.
    pub adopts: bool,
    /// Its commit index before its latest `Ready`, whose events are seen after its write.
    pub commit: u64,
    /// The epoch of its latest `Ready`.
    pub epoch: Epoch,
    pub durable_epoch: Epoch,
    pub down_since: Option<Moment>,
    pub lost_disk: bool,
    /// The last epoch whose cluster has taken it back, or told it why not.
    was_answered_in: Option<Epoch>,
    /// How many `Ready`s it has had, over all its starts.
    pub writes: u64,
}

impl Member {
    /// Whether it has come to `epoch` with the disk that it had, and has been heard there.
    pub fn has_reported_in(&self, epoch: Epoch) -> bool {
        self.durable_epoch == epoch && !self.lost_disk && self.was_answered_in == Some(epoch)
    }
}

/// A plan that the operator signed.
pub(crate) struct Emergency {
    pub plan: Plan,
    /// The verdict installed or, until then, the one signed.
    pub verdict: Verdict,
    pub first_sealed: Option<Moment>,
    /// When its epoch first became durable anywhere.
    pub decided: Option<Moment>,
    /// All that it supersedes, directly or through other plans.
    ancestors: BTreeSet<Epoch>,
}

impl Emergency {
    pub fn keeps(&self, id: u64) -> bool {
        self.plan.survivors().iter().any(|s| s.member.id.0 == id)
    }
}

#[derive(Default)]
pub(crate) struct Facts {
    pub now: Moment,
    pub members: BTreeMap<u64, Member>,
    pub emergencies: BTreeMap<Epoch, Emergency>,
    pub histories: Histories,
    pub commits: Commits,
    /// Whether members have started with different lists of founders.
    pub founders_differ: bool,
    pub operations: Vec<Operation>,
    /// Each durable quarantine by member and epoch, with the client operations found in it.
    pub quarantines: BTreeMap<(u64, Epoch), BTreeSet<u64>>,
    first_rivalry: Option<Moment>,
}

impl Facts {
    pub fn absorb(&mut self, id: u64, seen: Seen) -> Finding {
        self.now += 1;
        self.absorb_process(id, seen);
        self.absorb_emergency(seen);
        self.absorb_client(seen);
        match seen {
            Seen::Applied { epoch, entry, command, registry, parent, digest } => {
                let (index, term, op) = (entry.index, entry.term, command.map(|c| c.op));
                let link = Link { parent, index, term, op, registry: registry.cloned() };
                self.histories.link(digest, link)?;
                // A slow machine may still be applying what it was handed before an emergency.
                let present = self.member(id).epoch;
                if self.supersedes(present, epoch) && self.survives(id, present) {
                    self.histories.hold(id, present, digest)?;
                }
                self.histories.hold(id, epoch, digest)
            }
            Seen::Restored { epoch, digest, .. } => self.histories.hold(id, epoch, digest),
            Seen::Writing { epoch, applied, .. } => {
                let former = std::mem::replace(&mut self.member(id).epoch, epoch);
                if former != epoch && self.survives(id, epoch) {
                    self.histories.hold(id, epoch, applied)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn absorb_process(&mut self, id: u64, seen: Seen) {
        match seen {
            Seen::Started { config, epoch } => {
                let member = Member {
                    zone: config.member.zone.clone(),
                    binary: config.binary.clone(),
                    trusts_an_operator: !config.operators.is_empty(),
                    trusts_an_autopilot: config.operators.iter().any(|key| key.automatic),
                    ran_without_keys: config.operators.is_empty()
                        || self.members.get(&id).is_some_and(|m| m.ran_without_keys),
                    founders: config
                        .founders
                        .iter()
                        .map(|(info, role)| (info.id, *role == Role::Voter))
                        .collect(),
                    tells_applied: config.applied_is_exact,
                    adopts: config.adopt,
                    commit: 0,
                    epoch,
                    durable_epoch: epoch,
                    down_since: None,
                    was_answered_in: self.members.get(&id).and_then(|m| m.was_answered_in),
                    lost_disk: self.members.get(&id).is_some_and(|m| m.lost_disk),
                    writes: self.members.get(&id).map_or(0, |m| m.writes),
                };
                let differs = |other: &Member| {
                    !other.founders.is_empty() && other.founders != member.founders
                };
                self.founders_differ |=
                    !member.founders.is_empty() && self.members.values().any(differs);
                self.members.insert(id, member);
            }
            Seen::Writing { disk, .. } => {
                let member = self.member(id);
                member.writes += 1;
                member.commit = disk.hard_state.commit;
            }
            Seen::Event(
                Event::Rejoined { .. }
                | Event::RejoinRefused { refusal: Refusal::Retired { .. } | Refusal::IdTaken { .. } },
            ) => self.member(id).was_answered_in = Some(self.member(id).epoch),
            Seen::Stopped { .. } => self.member(id).down_since = Some(self.now),
            Seen::DiskReplaced => {
                self.member(id).lost_disk = true;
                self.quarantines.retain(|&(holder, _), _| holder != id);
            }
            Seen::Synced { epoch, disk, .. } => {
                self.member(id).durable_epoch = epoch;
                self.absorb_quarantines(id, disk);
            }
            _ => {}
        }
    }

    fn absorb_quarantines(&mut self, id: u64, disk: &Image) {
        let ops = 0..self.operations.len() as u64;
        for quarantined in &disk.quarantines {
            self.quarantines.entry((id, quarantined.summary.epoch)).or_insert_with(|| {
                let state = quarantined.state.as_ref();
                let in_state =
                    ops.clone().filter(|&op| state.is_some_and(|s| s.index_of(op).is_some()));
                in_state.chain(quarantined.writes().iter().map(|(_, c)| c.op)).collect()
            });
        }
    }

    fn absorb_emergency(&mut self, seen: Seen) {
        let now = self.now;
        let mut update = |epoch: &Epoch, change: &dyn Fn(&mut Emergency)| {
            self.emergencies.get_mut(epoch).map(change);
        };
        match seen {
            Seen::Event(Event::Sealed { epoch, .. }) => {
                update(epoch, &|e| e.first_sealed = e.first_sealed.or(Some(now)));
            }
            Seen::Event(Event::Installed { epoch, verdict, .. }) => {
                update(epoch, &|e| e.verdict = *verdict);
            }
            Seen::Synced { epoch, .. } => self.decide(epoch),
            Seen::Authorised(plan) if !self.emergencies.contains_key(&plan.epoch()) => {
                let emergency = Emergency {
                    plan: plan.clone(),
                    verdict: plan.verdict(),
                    first_sealed: None,
                    decided: None,
                    ancestors: self.ancestors(plan),
                };
                self.emergencies.insert(plan.epoch(), emergency);
            }
            _ => {}
        }
    }

    /// A plan can name only plans that were submitted before it, so this never changes.
    fn ancestors(&self, plan: &Plan) -> BTreeSet<Epoch> {
        let mut ancestors = BTreeSet::from([Epoch::FIRST]);
        for epoch in plan.superseded().iter().rev() {
            // One that is there already came with all its own ancestors.
            if ancestors.insert(*epoch) {
                ancestors.extend(self.emergencies.get(epoch).iter().flat_map(|e| &e.ancestors));
            }
        }
        ancestors
    }

    fn decide(&mut self, epoch: Epoch) {
        let Some(emergency) = self.emergencies.get_mut(&epoch).filter(|e| e.decided.is_none())
        else {
            return;
        };
        emergency.decided = Some(self.now);
        if self.decided().any(|(_, other)| self.are_rivals(epoch, other.plan.epoch())) {
            self.first_rivalry.get_or_insert(self.now);
        }
    }

    fn absorb_client(&mut self, seen: Seen) {
        match seen {
            Seen::Called { key, call, .. } => self.operations.push(Operation {
                key: key.to_owned(),
                call: call.clone(),
                called: self.now,
                answered: Moment::MAX,
                reply: Reply::Pending,
                applied: None,
            }),
            Seen::Answered { op, reply } => {
                let operation = &mut self.operations[op.0 as usize];
                (operation.answered, operation.reply) = (self.now, reply.clone());
            }
            Seen::Applied { command: Some(command), entry, .. } => {
                if let Some(operation) = self.operations.get_mut(command.op as usize) {
                    operation.applied.get_or_insert((self.now, entry.index));
                }
            }
            _ => {}
        }
    }

    fn member(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&id).expect("a member that has started")
    }

    /// The emergencies that took effect, each with the moment it did.
    pub fn decided(&self) -> impl Iterator<Item = (Moment, &Emergency)> {
        self.emergencies.values().filter_map(|e| Some((e.decided?, e)))
    }

    /// Whether the plan that made `epoch` names `id` as a survivor.
    pub fn survives(&self, id: u64, epoch: Epoch) -> bool {
        self.emergencies.get(&epoch).is_some_and(|e| e.keeps(id))
    }

    /// Whether `newer` supersedes `older`, directly or through other plans.
    pub fn supersedes(&self, newer: Epoch, older: Epoch) -> bool {
        self.emergencies.get(&newer).is_some_and(|e| e.ancestors.contains(&older))
    }

    pub fn are_rivals(&self, a: Epoch, b: Epoch) -> bool {
        a != b && !self.supersedes(a, b) && !self.supersedes(b, a)
    }

    /// When two rival emergencies had first both taken effect.
    pub fn first_rivalry(&self) -> Option<Moment> {
        self.first_rivalry
    }

    /// Each acknowledged write: its id, and the epoch and moment of the acknowledgement.
    pub fn acknowledged(&self) -> impl Iterator<Item = (u64, Epoch, Moment)> {
        (0..).zip(&self.operations).filter_map(|(op, operation)| match operation.reply {
            Reply::Written { epoch, .. } => Some((op, epoch, operation.answered)),
            _ => None,
        })
    }
}
