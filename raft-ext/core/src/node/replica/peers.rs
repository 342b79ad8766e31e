//! Who the other members are, and which of them have been heard lately.

use crate::emergency::Plan;
use crate::message::{Activity, Header};
use crate::node::replica::Replica;
use crate::node::storage::Storage;
use crate::types::tick::is_recent;
use crate::types::{MemberId, MemberInfo, ReleaseLine};

impl<S: Storage> Replica<S> {
    /// Everyone that this member may have to send to, in order of id.
    pub fn peers(&self) -> Vec<MemberInfo> {
        let promises = self.promises();
        let mut peers = Vec::new();
        // The first address found for a member is kept, so the newest sources come first.
        let mut add = |info: &MemberInfo| {
            if info.id != self.id() && !peers.iter().any(|peer: &MemberInfo| peer.id == info.id) {
                peers.push(info.clone());
            }
        };
        if !self.is_established() || promises.fence.is_some() {
            promises.plans().flat_map(Plan::members).for_each(&mut add);
        }
        for registry in self.timeline.present_and_future() {
            registry.members().iter().for_each(|member| add(&member.info));
        }
        let other_plans = promises.plans().filter(|plan| plan.epoch() != self.epoch());
        other_plans.flat_map(Plan::members).for_each(&mut add);
        self.probed.iter().for_each(&mut add);
        peers.sort_by_key(|peer| peer.id);
        peers
    }

    /// Whether a peer's envelope has come within an election time-out.
    pub fn hears(&self, id: MemberId) -> bool {
        self.contacts.get(id).is_some_and(|contact| self.is_fresh(contact.heard))
    }

    /// Whether a member has answered this leader within an election time-out.
    pub fn answers(&self, id: MemberId) -> bool {
        id == self.id()
            || self.contacts.get(id).is_some_and(|contact| self.is_fresh(contact.answered))
    }

    /// Allows one reply a tick to a sender whose envelopes are being dropped.
    pub fn may_tell(&mut self, header: &Header) -> bool {
        self.contacts.may_tell(header, self.now)
    }

    /// Whether the sender is returning under an id whose disk is not on record. It may be from
    /// another history, in which that id belonged to another member.
    #[inline]
    pub fn may_be_namesake(&self, header: &Header) -> bool {
        header.activity == Activity::Fenced
            && self.registry().member(header.from).is_some_and(|member| member.disk.is_none())
    }

    /// The members that have not just answered on `line`. One of them may be restarting on the old one.
    pub fn silent_on(&self, line: ReleaseLine) -> Vec<MemberId> {
        let window = 2 * self.heartbeat_ticks();
        let is_live = |id| match self.contacts.get(id) {
            _ if id == self.id() => self.local.line == line,
            contact => contact.is_some_and(|contact| {
                contact.line == line && is_recent(contact.answered, self.now, window)
            }),
        };
        self.registry().admitted().map(|member| member.info.id).filter(|id| !is_live(*id)).collect()
    }
}
