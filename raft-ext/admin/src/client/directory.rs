//! Where each member is: as `client.toml` lists it, and as its card in the registry says.
//!
//! An address from a card only adds a way to the member. It is asked as a listed one is, so whatever
//! answers there must pass the same TLS checks, and be that member of that cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use raft_ext_core::limits::MAX_MEMBERS;
use raft_ext_core::{ClusterId, MemberId};

use super::{Carrier, ClientFile, Endpoint, Remote};
use crate::forms::{MemberView, StatusView};

/// The epoch and commit index of a status. The later one knows better where a member is.
type Recency = (u64, u64);

pub(super) struct Directory {
    cluster: ClusterId,
    has_tls: bool,
    carrier: Arc<dyn Carrier>,
    learns: bool,
    /// A member's loopback address means something only to a client on its host.
    is_on_loopback: bool,
    entries: Mutex<BTreeMap<MemberId, Entry>>,
}

#[derive(Default)]
struct Entry {
    listed: Option<Remote>,
    /// Only if it is not the listed one.
    learned: Option<Remote>,
    learned_at: Recency,
    /// The latest status that had this member in its registry.
    named_at: Recency,
    /// The learned address answered last, in place of the listed one.
    has_moved: bool,
}

impl Directory {
    pub fn new(file: &ClientFile, carrier: Arc<dyn Carrier>) -> Self {
        let directory = Self {
            cluster: file.cluster(),
            has_tls: file.ca().is_some(),
            carrier,
            learns: !file.is_only_listed(),
            is_on_loopback: file.members().iter().any(|(_, at)| at.host.is_loopback()),
            entries: Mutex::default(),
        };
        for (id, endpoint) in file.members() {
            let listed = Some(directory.remote_at(*id, endpoint.clone()));
            directory.entries().insert(*id, Entry { listed, ..Entry::default() });
        }
        directory
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<MemberId, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remote_at(&self, id: MemberId, endpoint: Endpoint) -> Remote {
        Remote::new(self.cluster, id, self.has_tls, endpoint, self.carrier.clone())
    }

    /// The listed members, and those others that have an address and are not known to be removed.
    pub fn ids(&self) -> Vec<MemberId> {
        let entries = self.entries();
        let latest = entries.values().map(|entry| entry.named_at).max();
        let is_member = |entry: &Entry| {
            entry.listed.is_some() || entry.learned.is_some() && Some(entry.named_at) == latest
        };
        entries.iter().filter(|(_, entry)| is_member(entry)).map(|(id, _)| *id).collect()
    }

    /// The member, at the address that answered last.
    pub fn remote(&self, id: MemberId) -> Option<Remote> {
        let entries = self.entries();
        let Entry { listed, learned, has_moved, .. } = entries.get(&id)?;
        learned.as_ref().filter(|_| *has_moved).or(listed.as_ref()).or(learned.as_ref()).cloned()
    }

    /// The member at each of its addresses, the listed one first.
    pub fn ways_to(&self, id: MemberId) -> Vec<Remote> {
        let entries = self.entries();
        let ways = entries.get(&id).into_iter().flat_map(|one| [&one.listed, &one.learned]);
        ways.flatten().cloned().collect()
    }

    pub fn note_answer(&self, from: &Remote) {
        if let Some(entry) = self.entries().get_mut(&from.id()) {
            entry.has_moved = !is_at(&entry.listed, from.endpoint());
        }
    }

    pub fn learn(&self, status: &StatusView) {
        if !self.learns || status.cluster != self.cluster {
            return;
        }
        let (recency, mut entries) = ((status.epoch, status.commit_index), self.entries());
        for member in status.members.iter().take(MAX_MEMBERS) {
            let entry = entries.entry(member.id).or_default();
            entry.named_at = entry.named_at.max(recency);
            let Some(endpoint) = self.endpoint_of(member).filter(|_| recency >= entry.learned_at)
            else {
                continue;
            };
            entry.learned_at = recency;
            if !is_at(&entry.learned, &endpoint) {
                let is_other = !is_at(&entry.listed, &endpoint);
                entry.learned = is_other.then(|| self.remote_at(member.id, endpoint));
                entry.has_moved = false;
            }
        }
        // Members that were removed are forgotten only now, since a command may still be at work on one.
        if entries.len() > 2 * MAX_MEMBERS {
            entries.retain(|id, entry| entry.listed.is_some() || status.member(*id).is_some());
        }
    }

    fn endpoint_of(&self, member: &MemberView) -> Option<Endpoint> {
        let endpoint: Endpoint = member.client_address.as_ref()?.as_str().parse().ok()?;
        let is_here = endpoint.host.is_loopback() || endpoint.host.is_wildcard();
        (self.is_on_loopback || !is_here).then_some(endpoint)
    }
}

fn is_at(remote: &Option<Remote>, endpoint: &Endpoint) -> bool {
    remote.as_ref().is_some_and(|remote| remote.endpoint() == endpoint)
}
