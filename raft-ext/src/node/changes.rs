//! Asking the leader for a step of the registry: the operator's changes, and this member's own notices.

use super::Node;
use crate::control::{Op, Origin};
use crate::envelope::{Header, Signal};
use crate::{Change, ProtocolLevel, Refusal, RequestId, Storage};

/// Election time-outs after which a change's outcome is reported as unknown.
const PATIENCE: u64 = 8;

impl<S: Storage> Node<S> {
    /// Proposes a change, on any member. It ends with [`Event::ChangeEnded`](crate::Event::ChangeEnded).
    ///
    /// It is checked here, by the leader, and by every member when it is applied.
    pub fn propose_change(&mut self, change: Change) -> Result<RequestId, Refusal> {
        self.availability()?;
        self.check_change(&change)?;
        let request = RequestId(self.nonces.draw());
        self.requests.add(request, change, self.clock.now + PATIENCE * self.election_ticks())?;
        self.chores_due = true;
        Ok(request)
    }

    /// Checks a change against this member's registry, and proposes nothing. Who is alive and
    /// caught up is for the leader to check.
    pub fn check_change(&self, change: &Change) -> Result<(), Refusal> {
        let origin = Origin { member: self.id(), request: RequestId(0) };
        let op = Op::Requested { origin, change: change.clone() };
        op.check_size()?;
        self.registry().trial(&op).map(drop)
    }

    pub(super) fn follow_changes(&mut self) {
        if self.requests.is_empty() {
            return;
        }
        let ended = self.requests.review(self.ledger.registry(), self.clock.now);
        self.emit_all(ended);
        if self.leader().is_some() {
            for (request, change) in
                self.requests.due(self.term(), self.clock.now, self.retry_ticks(), &mut self.nonces)
            {
                self.ask_leader(Op::Requested {
                    origin: Origin { member: self.id(), request },
                    change,
                });
            }
        }
    }

    pub(super) fn on_rejected(&mut self, request: RequestId, refusal: Refusal) {
        self.requests.resolve(request, Err(refusal));
        self.chores_due = true;
    }

    pub(super) fn abandon_changes(&mut self) {
        let ended = self.requests.abandon();
        self.emit_all(ended);
    }

    /// Asks for what the registry lacks about this member, until it shows there.
    pub(super) fn send_notice(&mut self) {
        if self.clock.now < self.clock.next_notice || self.halt().is_err() {
            return;
        }
        if let Some(op) = self.notice() {
            self.clock.next_notice = self.clock.now + self.retry_ticks();
            self.ask_leader(op);
        }
    }

    /// Asks the sender of `header` to take this member back, if it is waiting for that.
    pub(super) fn ask_to_rejoin(&mut self, header: &Header) {
        if self.local.returning.is_some()
            && self.halt().is_ok()
            && self.contacts.may_tell(header, self.clock.now)
            && let Some(op) = self.notice()
        {
            self.send(header.from, Signal::Propose { term: self.term(), op });
        }
    }

    fn notice(&self) -> Option<Op> {
        let (member, binary, disk) = (self.id(), &self.settings.binary, self.local.disk);
        if let Some(account) = self.local.account() {
            return Some(Op::Rejoin {
                member: self.settings.member.clone(),
                binary: binary.clone(),
                disk,
                account,
            });
        }
        let registry = self.registry();
        let own = registry.member(member).filter(|_| self.leader().is_some())?;
        if own.disk != Some(disk) || own.binary.as_ref() != Some(binary) {
            return Some(Op::Publish { member, binary: binary.clone(), disk });
        }
        let lowered_at = registry.versions.lowered_at;
        let is_ready = registry.downgrade().is_some()
            && self.durability.is_log_durable()
            && !self.holds_log_through(lowered_at);
        if is_ready && !own.downgrade_ready {
            return Some(Op::DowngradeReady { member, lowered_at });
        }
        let keys = &self.settings.published_keys;
        let is_due = registry.level() >= ProtocolLevel::TWO && own.keys.as_deref() != Some(keys);
        is_due.then(|| Op::PublishKeys { member, keys: keys.to_vec() })
    }

    /// Whether the stored log still has an entry at or before `index`.
    pub(super) fn holds_log_through(&self, index: u64) -> bool {
        !self.store().first_index().is_ok_and(|first| first > index)
    }

    /// A returning member knows no leader, so it asks everyone.
    fn ask_leader(&mut self, op: Op) {
        let term = self.term();
        match self.leader() {
            Some(leader) if leader == self.id() => self.take_in(term, op),
            Some(leader) => self.send(leader, Signal::Propose { term, op }),
            None => self.broadcast(&Signal::Propose { term, op }),
        }
    }
}
