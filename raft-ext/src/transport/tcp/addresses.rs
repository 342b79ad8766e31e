//! Where members can be reached: what the operator and the registry say, and what callers said of
//! themselves.

use std::collections::{BTreeMap, VecDeque};

use crate::limits::MAX_MEMBERS;
use crate::{Address, MemberId, MemberInfo};

/// Room for every member, and as many again that have left or not yet joined.
const MAX_LEARNT: usize = 2 * MAX_MEMBERS;

#[derive(Default)]
pub(super) struct AddressBook {
    /// The operator's word, which overrides all others.
    routes: BTreeMap<MemberId, Address>,
    registered: BTreeMap<MemberId, Address>,
    /// Oldest first. Callers can push one another out of here, but never out of `registered`.
    learnt: VecDeque<(MemberId, Address)>,
    /// From the configuration, which may be years old. Each goes once its member has been reached.
    suggested: BTreeMap<MemberId, Address>,
    /// Where each member last answered. An address that is gone can take a time-out to fail.
    reached: BTreeMap<MemberId, Address>,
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
        self.reached.retain(|id, _| !moved.contains(id));
        moved
    }

    pub fn suggest(&mut self, peers: &[MemberInfo]) {
        self.suggested = peers.iter().map(|peer| (peer.id, peer.address.clone())).collect();
    }

    /// Notes that `id` has answered at `address`. Returns its registered address if that is another,
    /// and this is news.
    pub fn confirm(&mut self, id: MemberId, address: &Address) -> Option<Address> {
        self.suggested.remove(&id);
        let mut reached = std::mem::take(&mut self.reached);
        reached.retain(|id, _| self.knows(*id));
        let is_news = reached.insert(id, address.clone()).as_ref() != Some(address);
        self.reached = reached;
        let registered = self.registered.get(&id).filter(|_| !self.routes.contains_key(&id));
        registered.filter(|registered| is_news && *registered != address).cloned()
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
        let (reached, registered) = (self.reached.get(&id), self.registered.get(&id));
        let mut candidates = Vec::new();
        for address in [reached, registered, self.learnt(id), self.suggested.get(&id)] {
            candidates.extend(address.filter(|address| !candidates.contains(*address)).cloned());
        }
        candidates
    }

    /// The first address to try for each member that is registered or routed.
    pub fn preferred(&self) -> Vec<Address> {
        let ids = self.registered.keys().chain(self.routes.keys());
        ids.filter_map(|id| self.candidates(*id).into_iter().next()).collect()
    }

    /// Every address that may be dialled.
    pub fn all(&self) -> Vec<Address> {
        let learnt = self.learnt.iter().map(|(id, _)| id);
        let ids = self.registered.keys().chain(self.routes.keys()).chain(learnt);
        ids.flat_map(|id| self.candidates(*id)).collect()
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
    fn a_suggestion_comes_last_and_the_address_that_worked_first() {
        let (mut book, id) = (AddressBook::default(), MemberId(1));
        book.register(&[member(1, 1)]);
        book.suggest(&[member(1, 2)]);
        assert_eq!(book.candidates(id), [address(1), address(2)]);
        assert_eq!(book.confirm(id, &address(2)), Some(address(1)));
        assert_eq!(book.confirm(id, &address(2)), None);
        assert_eq!(book.candidates(id), [address(2), address(1)]);
        book.register(&[member(1, 3)]);
        assert_eq!(book.candidates(id), [address(3)]);
    }

    #[test]
    fn a_removed_member_can_still_be_told() {
        let mut book = AddressBook::default();
        book.register(&[member(1, 1)]);
        assert_eq!(book.register(&[]), []);
        assert_eq!(book.candidates(MemberId(1)), [address(1)]);
    }
}
