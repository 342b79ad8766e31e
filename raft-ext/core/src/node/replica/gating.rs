//! Passing the restart gate, and vouching for those who wait at it.

use crate::message::{Header, Signal};
use crate::node::event::Event;
use crate::node::replica::Replica;
use crate::node::replica::gate::{Gate, Witness};
use crate::node::replica::standing::Standing;
use crate::node::storage::Storage;
use crate::types::{Epoch, MemberId, Rule};

impl<S: Storage> Replica<S> {
    /// Forgets what this member knew of its epoch, as a restart does.
    pub fn reset_gate(&mut self) {
        self.forget_word(self.may_be_given_up() && Rule::RestartGate.holds());
    }

    /// The same, leaving the gate open or closed as told.
    pub fn forget_word(&mut self, is_closed: bool) {
        let fresh = Gate::new(is_closed, self.nonces.draw());
        self.change_gate(|gate| *gate = fresh);
    }

    /// Whether an emergency in another zone could leave this member out.
    fn may_be_given_up(&self) -> bool {
        !self.settings.operators.is_empty() && self.knows_other_zone()
    }

    fn knows_other_zone(&self) -> bool {
        // Until its epoch's entry is applied, only the plan shows who the members are.
        let spans_zones =
            || match self.promises().record.as_ref().filter(|_| !self.is_established()) {
                Some(record) => {
                    let mut survivors = record.plan().survivors().iter();
                    survivors.any(|survivor| survivor.member.zone != self.settings.member.zone)
                }
                None => self.registry().spans_zones(),
            };
        let will_span_zones = || {
            let mut future = self.timeline.future().map(|(_, registry)| registry);
            future.any(|registry| registry.epoch() == self.epoch() && registry.spans_zones())
        };
        spans_zones() || will_span_zones()
    }

    /// For a member that was elected or sealed in this run. Neither happens to one that was given
    /// up while it was down, unless it makes a rival emergency of its own.
    pub fn pass_gate(&mut self) {
        let me = self.id();
        self.change_gate(|gate| gate.take_word(vec![me]));
    }

    pub fn review_word(&mut self) {
        self.gate.review_word(self.timeline.registry().retired());
    }

    fn change_gate(&mut self, change: impl FnOnce(&mut Gate)) {
        let was_closed = self.gate.is_closed();
        change(&mut self.gate);
        if was_closed && !self.gate.is_closed() {
            self.emit(Event::GatePassed);
        }
    }

    /// The members that may have survived an emergency without this one, and have not answered it.
    pub fn unanswered_members(&self) -> Vec<MemberId> {
        // Until its epoch's entry is applied, only the plan shows who the members are.
        let record = self.promises().record.iter().filter(|_| !self.is_established());
        let mut members: Vec<_> = record.flat_map(|record| record.plan().survivor_ids()).collect();
        for registry in self.timeline.present_and_future() {
            let admitted = registry.admitted().filter(|_| registry.epoch() == self.epoch());
            members.extend(admitted.map(|member| member.info.id));
        }
        members.retain(|id| *id != self.id() && !self.gate.has_answer_from(*id));
        members.sort_unstable();
        members.dedup();
        members
    }

    /// An open gate is not enough. Without a word, this member could not let another through.
    fn wants_word(&self) -> bool {
        self.gate.nonce().is_some() && self.may_be_given_up()
    }

    /// A leader has a word, and may be the only one that does, so it is asked at once.
    pub fn ask_leader_for_word(&mut self) {
        if let Some(leader) = self.leader().filter(|_| self.wants_word()) {
            self.send(leader, self.hello());
        }
    }

    /// A member that nobody leads asks around. That is how it learns that it was removed, fenced
    /// or turned away, and how it passes the gate.
    pub fn seek_contact(&mut self) {
        let is_due = self.gate.is_closed() && self.is_every(self.heartbeat_ticks())
            || self.is_every(self.retry_ticks()) && (self.wants_word() || self.doubts_leader());
        if is_due {
            self.say_hello();
        } else if self.settings.announces_address && self.is_leader() {
            self.introduce_leader();
        }
    }

    /// A member that does not answer its leader may not know where to.
    #[cold]
    fn introduce_leader(&mut self) {
        if self.is_every(self.retry_ticks()) {
            for peer in self.peers() {
                if !self.answers(peer.id) {
                    self.send(peer.id, self.hello());
                }
            }
        }
    }

    pub fn hello(&self) -> Signal {
        let sealed_for = self.promises().seal().map(|plan| plan.epoch());
        let sender = self.settings.announces_address.then(|| self.settings.member.clone());
        Signal::Hello { nonce: self.gate.nonce().unwrap_or(0), sealed_for, sender }
    }

    pub fn say_hello(&mut self) {
        self.broadcast(&self.hello());
    }

    pub fn on_hello(&mut self, from: MemberId, nonce: u64, sealed_for: Option<Epoch>) {
        if let Some(contact) = self.contacts.get_mut(from) {
            contact.sealed_for = sealed_for;
        }
        // The plan that sealed this member may be giving up the one that asks.
        if self.promises().seal().is_some() {
            return;
        }
        let is_member = self.is_known_member();
        let word = if is_member { self.gate.word(self.id()) } else { Vec::new() };
        // Entries that have come since the last `Ready` are not yet read, and may add a member.
        let needs_no_word = || {
            self.raft.new_entries().is_empty()
                && (!self.knows_other_zone() || self.unanswered_members().is_empty())
        };
        let is_cleared = !word.is_empty() || is_member && !self.gate.is_closed() && needs_no_word();
        let (voucher, relays) = (word.first().copied(), word.into_iter().skip(1).collect());
        let (gated, (last_term, last_index)) = (!is_cleared, self.raft.position());
        self.send(from, Signal::Greeting { nonce, gated, voucher, relays, last_term, last_index });
    }

    /// Whether this member's place in the epoch has committed. One whose addition never does could
    /// run through an emergency unseen, and no log would say that it was removed.
    fn is_known_member(&self) -> bool {
        let mut admitted = self.registry().admitted().map(|member| member.info.id);
        self.standing() == Standing::Member
            && (!self.is_established() || admitted.any(|id| id == self.id()))
    }

    pub fn on_greeting(&mut self, header: &Header, nonce: u64, witness: Witness) {
        if let Some(contact) = self.contacts.get_mut(header.from) {
            contact.greeted = self.now;
        }
        if self.gate.nonce() != Some(nonce) {
            return;
        }
        let (id, end) = (header.from, self.timeline.projected(u64::MAX));
        // A namesake from another history must not answer for the id's owner.
        if end.is_other_disk(id, header.disk) {
            return;
        }
        // What an earlier epoch says of a member is undone by the entry that begins this one.
        let removed = if end.epoch() == self.epoch() { end.retired() } else { &[] };
        self.change_gate(|gate| gate.hear(witness, removed));

        let is_far = end.member(id).is_some_and(|far| far.info.zone != self.settings.member.zone);
        if is_far && !Rule::EveryMember.holds() {
            self.change_gate(|gate| gate.take_word(vec![id]));
        }
        // A founder with an empty disk needs only to know that its zone is not founding alone.
        let may_found = is_far && self.raft.last_index() == 0;
        if self.gate.is_closed() && (may_found || self.unanswered_members().is_empty()) {
            self.change_gate(Gate::open);
        }
    }
}
