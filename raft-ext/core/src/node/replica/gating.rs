//! Passing the restart gate, and vouching for those who wait at it.

use crate::message::{Header, Signal};
use crate::node::event::Event;
use crate::node::replica::Replica;
use crate::node::replica::gate::{Gate, Membership, Witness};
use crate::node::storage::Storage;
use crate::registry::{Lineage, Registry};
use crate::types::{Epoch, MemberId, MemberInfo, ProtocolLevel, Rule};

impl<S: Storage> Replica<S> {
    /// Forgets what this member knew of its zone, as a restart does.
    pub fn reset_gate(&mut self) {
        let nonce = self.nonces.draw();
        if self.may_be_given_up() && Rule::RestartGate.holds() {
            self.gate = Gate::Closed { nonce };
        } else {
            self.set_gate(Gate::Unproven { nonce });
        }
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

    /// For a member that was elected or sealed in this run. Neither happens in a zone that was given
    /// up while it was down, unless it makes a rival emergency of its own.
    pub fn pass_gate(&mut self) {
        self.set_gate(Gate::Passed { voucher: self.id() });
    }

    /// A word that came from a member which has since been removed is of no use to a neighbour.
    pub fn review_voucher(&mut self) {
        if let Gate::Passed { voucher } = self.gate
            && self.registry().retired().contains(&voucher)
        {
            self.gate = Gate::Unproven { nonce: self.nonces.draw() };
        }
    }

    fn set_gate(&mut self, gate: Gate) {
        if std::mem::replace(&mut self.gate, gate).is_closed() {
            self.emit(Event::GatePassed);
        }
    }

    /// A member that nobody leads asks around. That is how it learns that it was removed, fenced
    /// or turned away, and how it passes the gate.
    pub fn seek_contact(&mut self) {
        let is_due = match self.gate {
            Gate::Closed { .. } if self.is_every(self.heartbeat_ticks()) => true,
            _ if !self.is_every(self.retry_ticks()) => false,
            Gate::Unproven { .. } if self.may_be_given_up() => true,
            _ => self.doubts_leader(),
        };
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
        // The plan that sealed this member may be giving up the zone that asks.
        if self.promises().seal().is_some() {
            return;
        }
        let (last_term, last_index) = self.raft.position();
        let voucher = self.gate.voucher(self.id());
        // A log that has left the other zone behind needs nobody's word. Entries that have come
        // since the last `Ready` are not yet read, and may add one.
        let has_unread = !self.raft.new_entries().is_empty();
        let gated =
            voucher.is_none() && (self.gate.is_closed() || has_unread || self.knows_other_zone());
        self.send(from, Signal::Greeting { nonce, gated, voucher, last_term, last_index });
    }

    /// `log` is the position of the sender's log.
    pub fn on_greeting(
        &mut self,
        header: &Header,
        nonce: u64,
        gated: bool,
        voucher: Option<MemberId>,
        log: (u64, u64),
    ) {
        if let Some(contact) = self.contacts.get_mut(header.from) {
            contact.greeted = self.now;
        }
        if self.gate.nonce() != Some(nonce) {
            return;
        }
        let members = self.members_by_history();
        let zone_of = |id| members.iter().find(|member| member.id == id).map(|member| &member.zone);
        let witness = Witness {
            id: header.from,
            nonce,
            in_other_zone: zone_of(header.from) != Some(&self.settings.member.zone),
            passed: !gated,
            voucher,
            is_up_to_date: log >= self.raft.position(),
            // A later build names its founders, even when it is held at level 1.
            is_first_release: header.max_level == ProtocolLevel::ONE
                && header.lineage == Lineage::default(),
        };
        // A neighbour's namesake can have been in any zone, and passed on anyone's word.
        if self.may_be_namesake(header) && !witness.in_other_zone {
            return;
        }
        let (own_zone, end) = (&self.settings.member.zone, self.timeline.projected(u64::MAX));
        let membership = |id| match zone_of(id) {
            _ if id == self.id() => Membership::Member,
            // Its removal may have committed, although this member has yet to hear so. But if no
            // other zone is left, there is nobody else to ask, and nobody who could have survived.
            Some(zone)
                if zone != own_zone
                    && end.retired().contains(&id)
                    && end.spans_zones()
                    && end.epoch() == self.epoch() =>
            {
                Membership::Removed
            }
            // Its addition may never commit, and then no plan need have kept it. So it speaks only
            // where there is no settled member to ask.
            Some(zone) if zone != own_zone && self.is_newcomer_among_settled(id, &end) => {
                Membership::Unknown
            }
            Some(_) => Membership::Member,
            None if end.retired().contains(&id) => Membership::Removed,
            None => Membership::Unknown,
        };
        if let Some(gate) = self.gate.after(&witness, membership) {
            self.set_gate(gate);
        }
    }

    /// Whether `id` is not yet known to be a member, and another zone has one that is and that stays.
    fn is_newcomer_among_settled(&self, id: MemberId, end: &Registry) -> bool {
        let (registry, own_zone) = (self.registry(), &self.settings.member.zone);
        let mut outside = registry.admitted().filter(|member| member.info.zone != *own_zone);
        self.is_established()
            && registry.member(id).is_none()
            && outside.any(|member| end.member(member.info.id).is_some())
    }

    /// The members of this one's own history. Its peers include more: an open plan or a probe can
    /// name a member that was removed, and whose word is worth nothing.
    fn members_by_history(&self) -> Vec<MemberInfo> {
        let entered = self.promises().record.iter().filter(|_| !self.is_established());
        let mut members: Vec<_> =
            entered.flat_map(|record| record.plan().members()).cloned().collect();
        for registry in self.timeline.present_and_future() {
            members.extend(registry.members().iter().map(|member| member.info.clone()));
        }
        members
    }
}
