//! Letting time pass.

use raft_ext::MemberId;
use raft_ext::Refusal;
use raft_ext::raft::eraftpb::MessageType::{MsgRequestPreVote, MsgRequestVote};

use super::{Cluster, Fate};

/// How many ticks a call that waits for an answer lets pass.
pub(super) const PATIENCE: u64 = 300;
/// How many ticks a condition that must come true is given.
const DEADLINE: u64 = 1000;
/// More steps than this without a tick are a livelock.
const MAX_STEPS: u64 = 10_000_000;

impl Cluster {
    /// Ticks since the cluster was built.
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Does one piece of one member's work or, if there is none, moves one message. False when
    /// nothing is left to do.
    pub fn step(&mut self) -> bool {
        let mut next = 0;
        while let Some((&id, _)) = self.members.range(next..).next() {
            if self.work(id) {
                return true;
            }
            next = id + 1;
        }
        self.transmit_next()
    }

    /// Steps until nothing moves. No clock ticks.
    pub fn settle(&mut self) {
        if (0..MAX_STEPS).all(|_| self.step()) {
            self.fail(format_args!("the cluster never goes quiet"));
        }
    }

    /// Ticks every running member and settles, `ticks` times.
    pub fn tick(&mut self, ticks: u64) {
        for _ in 0..ticks {
            self.tick_clocks(|_| true);
            self.settle();
        }
    }

    /// Like [`Self::tick`], but only this member's clock runs.
    pub fn tick_member(&mut self, id: u64, ticks: u64) {
        for _ in 0..ticks {
            self.tick_clocks(|other| other == id);
            self.settle();
        }
    }

    pub(crate) fn tick_clocks(&mut self, mut runs: impl FnMut(u64) -> bool) {
        self.now += 1;
        self.deliver_squeezed();
        for id in self.ids() {
            if self.is_whole() && self.is_up(id) && runs(id) {
                let tick = self.shell().options.tick;
                self.whole(id).tick(tick);
            }
            let (now, member) = (self.now, self.member_mut(id));
            if let Some(process) = member.embedded_mut().filter(|_| runs(id)) {
                process.node.set_wall_clock(now);
                process.node.tick();
                self.check_invariants(id);
            } else if let Some(old) = member.old_process.as_mut().filter(|_| runs(id)) {
                old.tick(now);
            }
        }
    }

    /// Settles, then ticks until `done`. False if `max_ticks` were not enough.
    pub fn try_run_until(&mut self, max_ticks: u64, mut done: impl FnMut(&Self) -> bool) -> bool {
        self.settle();
        for _ in 0..max_ticks {
            if done(self) {
                return true;
            }
            self.tick(1);
        }
        done(self)
    }

    /// Ticks until `done`, or panics with the timeline.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, done: impl FnMut(&Self) -> bool) {
        if !self.try_run_until(DEADLINE, done) {
            self.fail(format_args!("gave up waiting until {what}"));
        }
    }

    /// Like [`Self::run_until`], but stops at the very [`Self::step`] that makes `done` true.
    #[track_caller]
    pub fn step_until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        let (deadline, mut steps) = (self.now + DEADLINE, 0..MAX_STEPS);
        while !done(self) {
            if self.now == deadline || steps.next().is_none() {
                self.fail(format_args!("gave up waiting until {what}"));
            }
            if !self.step() {
                self.tick_clocks(|_| true);
            }
        }
    }

    /// Tells a member to campaign now.
    pub fn campaign(&mut self, id: u64) -> Result<(), Refusal> {
        self.core_mut(id).campaign()
    }

    /// Waits until `id` leads: by a transfer from a leader it can reach, or else by an election in
    /// which nobody else's requests for votes arrive.
    #[track_caller]
    pub fn elect(&mut self, id: u64) {
        let rivals = self.intercept_first(move |envelope| {
            let kind = envelope.raft_message().map(|message| message.get_msg_type());
            match kind {
                Some(MsgRequestPreVote | MsgRequestVote) if envelope.from().0 != id => Fate::Drop,
                _ => Fate::Deliver,
            }
        });
        let deadline = self.now + PATIENCE;
        self.settle();
        while !self.core(id).is_leader() {
            let attempt = match self.reachable_leader(id) {
                Some(leader) => self.core_mut(leader).transfer_leader(MemberId(id)),
                None => self.campaign(id),
            };
            if self.now >= deadline {
                self.fail(format_args!("m{id} is not elected; its last attempt gave {attempt:?}"));
            }
            self.try_run_until(1, |cluster| cluster.core(id).is_leader());
        }
        self.remove_filter(rivals);
    }

    fn reachable_leader(&self, id: u64) -> Option<u64> {
        let leader = self.core(id).leader()?.0;
        let leads = self.is_up(leader) && self.core(leader).is_leader();
        (leads && self.connects(id, leader) && self.connects(leader, id)).then_some(leader)
    }

    /// Waits until the newest leader can serve.
    #[track_caller]
    pub fn wait_leader(&mut self) -> u64 {
        let serving = |cluster: &Self| cluster.leader().filter(|&id| cluster.serves(id));
        self.run_until("there is a leader", |cluster| serving(cluster).is_some());
        serving(self).expect("just found")
    }

    /// Waits until one of `ids` leads and can serve.
    #[track_caller]
    pub fn wait_leader_among(&mut self, ids: &[u64]) -> u64 {
        let serving = |cluster: &Self| ids.iter().copied().find(|&id| cluster.serves(id));
        let what = format!("one of {ids:?} leads");
        self.run_until(&what, |cluster| serving(cluster).is_some());
        serving(self).expect("just found")
    }

    /// Whether the member leads, is available and has committed in its own term.
    pub(crate) fn serves(&self, id: u64) -> bool {
        if !self.is_up(id) || !self.core(id).is_leader() || self.core(id).availability().is_err() {
            return false;
        }
        let status = self.status(id);
        self.readable(id).term(status.commit_index) == Some(status.term)
    }
}
