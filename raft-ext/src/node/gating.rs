//! Passing the restart gate, and vouching for those who wait at it.

use raft::StateRole;

use super::Node;
use crate::envelope::{Header, Signal};
use crate::gate::{Gate, Witness};
use crate::mutants::Rule;
use crate::{Epoch, Event, MemberId, Storage};

impl<S: Storage> Node<S> {
    /// Forgets what this member knew of its zone, as a restart does.
    pub(super) fn reset_gate(&mut self) {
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
        let spans_zones = || match self.local.record.as_ref().filter(|_| !self.is_established()) {
            Some(record) => {
                let mut survivors = record.plan().survivors().iter();
                survivors.any(|survivor| survivor.member.zone != self.settings.member.zone)
            }
            None => self.registry().spans_zones(),
        };
        let will_span_zones = || {
            let mut future = self.ledger.future().map(|(_, registry)| registry);
            future.any(|registry| registry.epoch() == self.epoch() && registry.spans_zones())
        };
        spans_zones() || will_span_zones()
    }

    /// For a member that was elected or sealed in this run. Neither happens in a zone that was given
    /// up while it was down, unless it makes a rival emergency of its own.
    pub(super) fn pass_gate(&mut self) {
        self.set_gate(Gate::Passed { voucher: self.id() });
    }

    /// A word that came from a member which has since been removed is of no use to a neighbour.
    pub(super) fn review_voucher(&mut self) {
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
    pub(super) fn seek_contact(&mut self) {
        let is_due = match self.gate {
            Gate::Closed { .. } if self.is_every(self.heartbeat_ticks()) => true,
            _ if !self.is_every(self.retry_ticks()) => false,
            Gate::Unproven { .. } if self.may_be_given_up() => true,
            _ => self.doubts_leader(),
        };
        if is_due {
            self.say_hello();
        }
    }

    pub(super) fn hello(&self) -> Signal {
        let sealed_for = self.local.seal().map(|plan| plan.epoch());
        Signal::Hello { nonce: self.gate.nonce().unwrap_or(0), sealed_for }
    }

    pub(super) fn say_hello(&mut self) {
        self.broadcast(&self.hello());
    }

    pub(super) fn on_hello(&mut self, from: MemberId, nonce: u64, sealed_for: Option<Epoch>) {
        if let Some(contact) = self.contacts.get_mut(from) {
            contact.sealed_for = sealed_for;
        }
        // The plan that sealed this member may be giving up the zone that asks.
        if self.local.seal().is_some() {
            return;
        }
        let (last_term, last_index) = self.log_position();
        let voucher = self.gate.voucher(self.id());
        // A log that has left the other zone behind needs nobody's word. Entries that have come
        // since the last `Ready` are not yet read, and may add one.
        let has_unread = !self.raw.raft.raft_log.unstable_entries().is_empty();
        let gated =
            voucher.is_none() && (self.gate.is_closed() || has_unread || self.knows_other_zone());
        self.send(from, Signal::Greeting { nonce, gated, voucher, last_term, last_index });
        // A survivor says hello on installing, and its vote may be the one that the source lacked.
        if self.epoch().number() > 0
            && self.term() == self.epoch().first_term()
            && self.raw.raft.state != StateRole::Leader
        {
            self.campaign().ok();
        }
    }

    pub(super) fn on_greeting(
        &mut self,
        header: &Header,
        nonce: u64,
        (gated, voucher): (bool, Option<MemberId>),
        log: (u64, u64),
    ) {
        if let Some(contact) = self.contacts.get_mut(header.from) {
            contact.greeted = self.clock.now;
        }
        if self.gate.nonce() != Some(nonce) {
            return;
        }
        let peers = self.peers();
        let zone_of = |id| peers.iter().find(|peer| peer.id == id).map(|peer| &peer.zone);
        let witness = Witness {
            id: header.from,
            nonce,
            in_other_zone: zone_of(header.from) != Some(&self.settings.member.zone),
            passed: !gated,
            voucher,
            is_up_to_date: log >= self.log_position(),
        };
        // A neighbour's namesake can have been in any zone, and passed on anyone's word.
        if self.may_be_namesake(header) && !witness.in_other_zone {
            return;
        }
        let is_member = |id| id == self.id() || zone_of(id).is_some();
        if let Some(voucher) = self.gate.passes_on(&witness, is_member) {
            self.set_gate(Gate::Passed { voucher });
        }
    }
}
