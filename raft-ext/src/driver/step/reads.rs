//! Work that waits for the member to catch up. The reads of one step share a read index.

use std::collections::BTreeMap;
use std::time::Instant;

use raft::ReadState;

use super::admin::Admin;
use super::context::Context;
use super::input::{Read, Verb, Wait};
use super::tags::Tags;
use crate::driver::error::Fault;
use crate::driver::{Applied, Backup, BackupOrigin, Error, StateMachine, Uncertainty};
use crate::{Change, Refusal};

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
    tags: Tags,
    /// At most one of each kind of wait.
    queued: Vec<Group<M>>,
    groups: BTreeMap<u64, Group<M>>,
}

impl<M: StateMachine> Reads<M> {
    pub fn new(seed: u64) -> Self {
        Self { tags: Tags::new(seed), queued: Vec::new(), groups: BTreeMap::new() }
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

    pub fn submit(&mut self, cx: &mut Context) {
        for mut group in self.queued.drain(..) {
            let (number, tag) = self.tags.next();
            if group.wait != Wait::Machine
                && let Err(refusal) = cx.node.read_index(tag)
            {
                group.give_up(&refusal.into(), cx);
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

    pub fn refuse(&mut self, tag: &[u8], refusal: Refusal, cx: &Context) {
        if let Some(group) = self.tags.number(tag).and_then(|number| self.groups.get_mut(&number)) {
            group.give_up(&refusal.into(), cx);
        }
    }

    pub fn expire(&mut self, cx: &Context) {
        let (brief, usual) = (cx.shared.election_timeout, cx.shared.options.request_timeout);
        for group in self.groups.values_mut() {
            if cx.now - group.since >= if group.wait == Wait::Registry { brief } else { usual } {
                group.give_up(&Error::Unknown(Uncertainty::TimedOut), cx);
            }
        }
    }

    pub fn abandon(&mut self, why: Uncertainty, cx: &Context) {
        for group in self.groups.values_mut().filter(|group| group.wait != Wait::Machine) {
            group.give_up(&Error::Unknown(why), cx);
        }
    }

    /// Runs what need wait no longer. `state` is the machine and its index, if it may be read.
    pub fn serve(
        &mut self,
        mut state: Option<(&mut M, u64)>,
        admin: &mut Admin,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let applied = state.as_ref().map(|(_, index)| *index);
        let is_due = |_: &u64, group: &mut Group<M>| match group.until {
            Until::Confirmed => false,
            Until::Applied(index) => Some(index) <= applied,
            Until::Nothing => true,
        };
        let mut served = Ok(());
        for (_, mut group) in self.groups.extract_if(.., is_due) {
            for read in group.take(cx) {
                match (read, &mut state) {
                    (Read::Verb(verb), state) => {
                        match check_downgrade(&verb, state.as_ref().map(|(machine, _)| &**machine))
                        {
                            Ok(()) => admin.begin(*verb, cx),
                            Err(error) => verb.fail(error, &cx.shared),
                        }
                    }
                    (Read::Query(query), Some((machine, index))) => {
                        let state =
                            Applied { value: &**machine, epoch: cx.node.epoch(), index: *index };
                        cx.metrics.reads_served += u64::from(query(Ok(state), &cx.shared));
                    }
                    (Read::Backup(responder), Some((machine, index))) => {
                        let backup = back_up(*machine, *index, group.wait, cx);
                        let backup = backup.map_err(|fault| served = Err(fault));
                        cx.shared.answer(responder, backup.map_err(|()| Error::Stopped));
                    }
                    (_, None) => unreachable!("only a verb runs without having waited"),
                }
            }
        }
        served
    }
}

impl<M> Group<M> {
    fn take(&mut self, cx: &Context) -> Vec<Read<M>> {
        let budget = self.wait.budget(&cx.shared);
        budget.release(budget.cost(0) * self.reads.len());
        std::mem::take(&mut self.reads)
    }

    fn give_up(&mut self, error: &Error, cx: &Context) {
        self.until = Until::Nothing;
        if self.wait != Wait::Registry {
            self.take(cx).into_iter().for_each(|read| read.fail(error.clone(), &cx.shared));
        }
    }
}

/// Only the machine knows whether its state can go back, so one that is away must be waited for.
fn check_downgrade(verb: &Verb, machine: Option<&impl StateMachine>) -> Result<(), Error> {
    let (Verb::Change(change, _) | Verb::CheckChange(change, _)) = verb else { return Ok(()) };
    let Change::EnableDowngrade { target, .. } = change else { return Ok(()) };
    machine.ok_or(Refusal::Busy)?.check_downgrade(*target).map_err(Error::Irreversible)
}

fn back_up(
    machine: &mut impl StateMachine,
    index: u64,
    wait: Wait,
    cx: &Context,
) -> Result<Backup, Fault> {
    // The line of a snapshot, which every member's binary can read.
    let line = cx.node.checkpoint(index).map_or(cx.shared.line, |checkpoint| checkpoint.line());
    let origin = BackupOrigin {
        cluster: cx.shared.cluster,
        member: cx.node.id(),
        epoch_number: cx.node.epoch().number(),
        index,
        is_linearizable: wait == Wait::Writes,
        commit_rule: Some(cx.node.registry().commit_rule()),
    };
    Backup::take(machine, line, Some(origin), cx.wall).map_err(Fault::machine(index))
}
