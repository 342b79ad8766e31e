//! Work that waits for the member to catch up. The reads of one step share a read index.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use raft::ReadState;

use super::admin::Admin;
use super::input::{Now, Read, Wait};
use super::tags::Tags;
use crate::driver::error::Fault;
use crate::driver::log::Log;
use crate::driver::shared::Shared;
use crate::driver::{Applied, Backup, BackupOrigin, Error, Metrics, StateMachine, Uncertainty};
use crate::{Node, Refusal};

#[derive(Clone, Copy)]
enum Until {
    Confirmed,
    Applied(u64),
    Nothing,
}

struct Group<M> {
    wait: Wait,
    until: Until,
    since: Instant,
    reads: Vec<Read<M>>,
}

pub struct Reads<M> {
    shared: Arc<Shared>,
    tags: Tags,
    /// At most one of each kind of wait.
    queued: Vec<Group<M>>,
    groups: BTreeMap<u64, Group<M>>,
    served: u64,
}

impl<M: StateMachine> Reads<M> {
    pub fn new(shared: Arc<Shared>, seed: u64) -> Self {
        let (queued, groups) = Default::default();
        Self { shared, tags: Tags::new(seed), queued, groups, served: 0 }
    }

    pub fn queue(&mut self, wait: Wait, read: Read<M>, since: Instant) {
        let until = if wait == Wait::Machine { Until::Applied(0) } else { Until::Confirmed };
        match self.queued.iter_mut().find(|group| group.wait == wait) {
            Some(group) => group.reads.push(read),
            None => self.queued.push(Group { wait, until, since, reads: vec![read] }),
        }
    }

    pub fn len(&self) -> usize {
        self.queued.iter().chain(self.groups.values()).map(|group| group.reads.len()).sum()
    }

    pub fn report(&self, metrics: &mut Metrics) {
        metrics.pending += self.len() as u64;
        metrics.reads_served = self.served;
    }

    pub fn submit(&mut self, node: &mut Node<Log>) {
        for mut group in self.queued.drain(..) {
            let (number, tag) = self.tags.next();
            if group.wait != Wait::Machine
                && let Err(refusal) = node.read_index(tag)
            {
                group.give_up(&refusal.into(), &self.shared);
            }
            self.groups.insert(number, group);
        }
    }

    pub fn confirm(&mut self, states: Vec<ReadState>) {
        for state in states {
            let number = self.tags.number(&state.request_ctx);
            if let Some(group) = number.and_then(|number| self.groups.get_mut(&number))
                && matches!(group.until, Until::Confirmed)
            {
                group.until = Until::Applied(state.index);
            }
        }
    }

    pub fn refuse(&mut self, tag: &[u8], refusal: Refusal) {
        if let Some(group) = self.tags.number(tag).and_then(|number| self.groups.get_mut(&number)) {
            group.give_up(&refusal.into(), &self.shared);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let (brief, usual) = (self.shared.election_timeout, self.shared.options.request_timeout);
        for group in self.groups.values_mut() {
            if now - group.since >= if group.wait == Wait::Registry { brief } else { usual } {
                group.give_up(&Error::Unknown(Uncertainty::TimedOut), &self.shared);
            }
        }
    }

    pub fn abandon(&mut self, why: Uncertainty) {
        for group in self.groups.values_mut().filter(|group| group.wait != Wait::Machine) {
            group.give_up(&Error::Unknown(why), &self.shared);
        }
    }

    /// Runs what need wait no longer. `state` is the machine and its index, if it may be read.
    pub fn serve(
        &mut self,
        mut state: Option<(&mut M, u64)>,
        node: &mut Node<Log>,
        admin: &mut Admin,
        now: Now,
    ) -> Result<(), Fault> {
        let (shared, applied) = (&*self.shared, state.as_ref().map(|(_, index)| *index));
        let is_due = |_: &u64, group: &mut Group<M>| match group.until {
            Until::Confirmed => false,
            Until::Applied(index) => Some(index) <= applied,
            Until::Nothing => true,
        };
        let mut served = Ok(());
        for (_, mut group) in self.groups.extract_if(.., is_due) {
            for read in group.take(shared) {
                match (read, &mut state) {
                    (Read::Verb(verb), _) => admin.begin(*verb, node, now.instant),
                    (Read::Query(query), Some((machine, index))) => {
                        let (value, epoch, index) = (&**machine, node.epoch(), *index);
                        self.served +=
                            u64::from(query(Ok(Applied { value, epoch, index }), shared));
                    }
                    (Read::Backup(responder), Some((machine, index))) => {
                        let backup = back_up(*machine, *index, group.wait, node, shared, now);
                        let backup = backup.map_err(|fault| served = Err(fault));
                        shared.answer(responder, backup.map_err(|()| Error::Stopped));
                    }
                    (_, None) => unreachable!("only a verb runs without having waited"),
                }
            }
        }
        served
    }
}

impl<M> Group<M> {
    fn take(&mut self, shared: &Shared) -> Vec<Read<M>> {
        let budget = self.wait.budget(shared);
        budget.release(budget.cost(0) * self.reads.len());
        std::mem::take(&mut self.reads)
    }

    fn give_up(&mut self, error: &Error, shared: &Shared) {
        self.until = Until::Nothing;
        if self.wait != Wait::Registry {
            self.take(shared).into_iter().for_each(|read| read.fail(error.clone(), shared));
        }
    }
}

fn back_up(
    machine: &mut impl StateMachine,
    index: u64,
    wait: Wait,
    node: &Node<Log>,
    shared: &Shared,
    now: Now,
) -> Result<Backup, Fault> {
    // The line of a snapshot, which every member's binary can read.
    let line = node.checkpoint(index).map_or(shared.line, |checkpoint| checkpoint.line());
    let origin = BackupOrigin {
        cluster: shared.cluster,
        member: node.id(),
        epoch_number: node.epoch().number(),
        index,
        is_linearizable: wait == Wait::Writes,
        commit_rule: Some(node.registry().commit_rule()),
    };
    Backup::take(machine, line, Some(origin), now.wall).map_err(Fault::machine(index))
}
