//! Work that waits for the member to catch up. The reads of one turn share a read index.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use raft::ReadState;

use super::RaftThread;
use super::proposals::Tags;
use crate::Refusal;
use crate::driver::error::panic_text;
use crate::driver::mailbox::Call;
use crate::driver::{Applied, Error, StateMachine, Uncertainty};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// For the state machine to hold every write acknowledged so far.
    Writes,
    /// For the same, so that a change is not refused from a stale registry. If that cannot be
    /// had within an election time-out the work runs anyway, and the node gives its own reason.
    Registry,
    /// Only for the state machine to be back from a restore.
    Machine,
}

struct Group<M: StateMachine> {
    wait: Wait,
    since: Instant,
    /// What must be applied first, once that is known.
    index: Option<u64>,
    calls: Vec<Call<M>>,
}

pub struct Reads<M: StateMachine> {
    tags: Tags,
    queued: Vec<Call<M>>,
    groups: BTreeMap<u64, Group<M>>,
}

impl<M: StateMachine> Reads<M> {
    pub fn new() -> Self {
        Self { tags: Tags::new(), queued: Vec::new(), groups: BTreeMap::new() }
    }

    pub fn queue(&mut self, call: Call<M>) {
        self.queued.push(call);
    }

    pub fn len(&self) -> usize {
        self.queued.len() + self.groups.values().map(|g| g.calls.len()).sum::<usize>()
    }

    pub fn confirm(&mut self, states: Vec<ReadState>) {
        for state in states {
            let number = self.tags.number(&state.request_ctx);
            if let Some(group) = number.and_then(|number| self.groups.get_mut(&number)) {
                group.index = Some(state.index);
            }
        }
    }
}

impl<M: StateMachine> RaftThread<M> {
    pub(super) fn submit_reads(&mut self) {
        if !self.reads.queued.is_empty() {
            let calls = std::mem::take(&mut self.reads.queued);
            self.begin_group(Wait::Writes, calls);
        }
    }

    pub fn wait(&mut self, wait: Wait, call: Call<M>) {
        if !self.shared.admin.acquire(self.shared.admin.cost(0)) {
            return call(Err(self.shared.counted(Error::Overloaded)));
        }
        self.follow_epoch();
        self.begin_group(wait, vec![call]);
    }

    fn begin_group(&mut self, wait: Wait, calls: Vec<Call<M>>) {
        let (number, tag) = self.reads.tags.next();
        let group =
            Group { wait, since: self.now, index: (wait == Wait::Machine).then_some(0), calls };
        if group.index.is_none()
            && let Err(refusal) = self.node.read_index(tag)
        {
            return self.end_group(group, Err(refusal.into()));
        }
        self.reads.groups.insert(number, group);
    }

    pub(super) fn serve_reads(&mut self) {
        // A machine that is about to start over holds the state of another epoch than the member's.
        if let Some((_, applied)) = self.applier.current().filter(|_| self.start_over.is_none()) {
            self.end_groups(Ok(()), |group| group.index.is_some_and(|i| i <= applied));
        }
    }

    pub fn query<R>(&mut self, query: impl FnOnce(&M) -> R) -> Result<Applied<R>, Error> {
        let (machine, index) = self.applier.current().ok_or(Error::Overloaded)?;
        // A query only borrows the machine, so it cannot leave the state half changed.
        let value = catch_unwind(AssertUnwindSafe(|| query(machine)))
            .map_err(|payload| self.shared.counted(Error::QueryPanicked(panic_text(&*payload))))?;
        self.figures.reads_served += 1;
        Ok(Applied { value, epoch: self.epoch, index })
    }

    pub(super) fn refuse_reads(&mut self, tag: &[u8], refusal: Refusal) {
        let number = self.reads.tags.number(tag);
        if let Some(group) = number.and_then(|number| self.reads.groups.remove(&number)) {
            self.end_group(group, Err(refusal.into()));
        }
    }

    pub(super) fn expire_reads(&mut self) {
        let (now, brief, usual) = (self.now, self.election_timeout, self.options.request_timeout);
        self.end_groups(Err(Error::Unknown(Uncertainty::TimedOut)), |group| {
            now - group.since >= if group.wait == Wait::Registry { brief } else { usual }
        });
    }

    pub(super) fn abandon_reads(&mut self, why: Uncertainty) {
        let error = Error::Unknown(why);
        self.end_groups(Err(error), |group| group.wait != Wait::Machine);
    }

    fn end_groups(&mut self, result: Result<(), Error>, due: impl Fn(&Group<M>) -> bool) {
        if self.reads.groups.is_empty() {
            return;
        }
        let groups = self.reads.groups.extract_if(.., |_, group| due(group));
        for (_, group) in groups.collect::<Vec<_>>() {
            self.end_group(group, result.clone());
        }
    }

    fn end_group(&mut self, group: Group<M>, result: Result<(), Error>) {
        let budget = match group.wait {
            Wait::Writes => &self.shared.requests,
            Wait::Registry | Wait::Machine => &self.shared.admin,
        };
        budget.release(budget.cost(0) * group.calls.len());
        for call in group.calls {
            match &result {
                Err(error) if group.wait != Wait::Registry => {
                    call(Err(self.shared.counted(error.clone())));
                }
                _ => call(Ok(self)),
            }
        }
    }
}
