//! Where members can be reached: what the operator and the registry say, and what callers said of
//! themselves.

use std::collections::{BTreeMap, VecDeque};

use crate::limits::MAX_MEMBERS;
use crate::{Address, MemberId, MemberInfo};

/// Room for every member, and as many again that have left or not yet joined.
const MAX_LEARNT: usize = 2 * MAX_MEMBERS;

#[derive(Default)]
pub(super) struct AddressBook {
    /// The operator's word, which overrides the other two.
    routes: BTreeMap<MemberId, Address>,
    registered: BTreeMap<MemberId, Address>,
    /// Oldest first. Callers can push one another out of here, but never out of `registered`.
    learnt: VecDeque<(MemberId, Address)>,
}

impl AddressBook {
    pub fn new(routes: BTreeMap<MemberId, Address>) -> Self {
        Self { routes, ..Self::default() }
    }

    /// Replaces the registered addresses, and returns the members that moved.
    pub fn register(&mut self, peers: &[MemberInfo]) -> Vec<MemberId> {
        let current = peers.iter().map(|p| (p.id, p.address.clone())).collect();
        let mut moved = Vec::new();
        for (id, old) in std::mem::replace(&mut self.registered, current) {
            match self.registered.get(&id) {
                Some(new) if *new != old => moved.push(id),
                // A removed member has yet to be told so.
                None if self.learnt(id).is_none() => self.learn(id, old),
                _ => {}
            }
        }
        moved
    }

    pub fn learn(&mut self, id: MemberId, address: Address) {
        self.learnt.retain(|(known, _)| *known != id);
        if self.learnt.len() == MAX_LEARNT {
            self.learnt.pop_front();
        }
        self.learnt.push_back((id, address));
    }

    /// The addresses to try, in order. The learnt one matters even when one is registered: a
    /// member that was away while a peer moved cannot update its registry until it has answered.
    pub fn candidates(&self, id: MemberId) -> Vec<Address> {
        if let Some(route) = self.routes.get(&id) {
            return vec![route.clone()];
        }
        let both = self.registered.get(&id).into_iter().chain(self.learnt(id));
        let mut candidates: Vec<_> = both.cloned().collect();
        candidates.dedup();
        candidates
    }

    pub fn knows(&self, id: MemberId) -> bool {
        self.routes.contains_key(&id)
            || self.registered.contains_key(&id)
            || self.learnt(id).is_some()
    }

    fn learnt(&self, id: MemberId) -> Option<&Address> {
        let entry = self.learnt.iter().find(|(known, _)| *known == id);
        entry.map(|(_, address)| address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        format!("localhost:{port}").parse().unwrap()
    }

    fn member(id: u64, port: u16) -> MemberInfo {
        MemberInfo::new(MemberId(id), "a".parse().unwrap(), address(port))
    }

    #[test]
    fn a_flood_of_callers_is_bounded_and_displaces_no_member() {
        let mut book = AddressBook::default();
        book.register(&[member(1, 1)]);
        (1..1000).for_each(|id| book.learn(MemberId(id), address(2)));
        assert_eq!(book.learnt.len(), MAX_LEARNT);
        assert_eq!(book.candidates(MemberId(1)), [address(1)]);
        assert!(book.knows(MemberId(999)) && !book.knows(MemberId(2)));
    }

    #[test]
    fn the_registered_address_is_tried_first_and_none_twice() {
        let mut book = AddressBook::default();
        book.register(&[member(1, 1)]);
        book.learn(MemberId(1), address(2));
        assert_eq!(book.candidates(MemberId(1)), [address(1), address(2)]);
        assert_eq!(book.register(&[member(1, 2)]), [MemberId(1)]);
        assert_eq!(book.candidates(MemberId(1)), [address(2)]);
    }

    #[test]
    fn a_removed_member_can_still_be_told() {
        let mut book = AddressBook::default();
        book.register(&[member(1, 1)]);
        assert_eq!(book.register(&[]), []);
        assert_eq!(book.candidates(MemberId(1)), [address(1)]);
    }
}
