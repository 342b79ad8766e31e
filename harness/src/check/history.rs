//! Every history that any state machine has applied, as a tree, and the branch of each epoch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use raft_ext::{Epoch, Registry};

use super::{Finding, require};

/// One applied entry. Its digest names it together with everything before it.
pub(crate) struct Link {
    pub parent: u64,
    pub index: u64,
    pub term: u64,
    pub op: Option<u64>,
    /// The registry after the latest empty entry up to this one, once it has a version.
    pub registry: Option<Arc<Registry>>,
}

#[derive(Default)]
pub(crate) struct Histories {
    links: HashMap<u64, Link>,
    /// For each epoch, the digests at indexes 1, 2, 3 and so on.
    branches: BTreeMap<Epoch, Vec<u64>>,
}

impl Histories {
    /// Adds an entry to the tree. The same history must always give the same registry.
    pub fn link(&mut self, digest: u64, mut link: Link) -> Finding {
        if link.registry.is_none() {
            link.registry = self.registry_after(link.parent).cloned();
        } else if let Some(known) = self.links.get(&digest) {
            let (index, ours, theirs) = (link.index, &link.registry, &known.registry);
            require!(ours == theirs, "two registries at index {index}: {ours:?} and {theirs:?}");
        }
        self.links.entry(digest).or_insert(link);
        Ok(())
    }

    /// Notes that a member of `epoch` holds the history named by `digest`.
    pub fn hold(&mut self, id: u64, epoch: Epoch, mut digest: u64) -> Finding {
        let branch = self.branches.entry(epoch).or_default();
        let mut beyond = Vec::new();
        while let Some(link) = self.links.get(&digest) {
            if let Some(&known) = branch.get(link.index as usize - 1) {
                let index = link.index;
                require!(
                    known == digest,
                    "m{id} has another history of {epoch} up to index {index}"
                );
                break;
            }
            beyond.push(digest);
            digest = link.parent;
        }
        branch.extend(beyond.into_iter().rev());
        Ok(())
    }

    /// The history named by `digest`, newest entry first, each with its digest.
    pub fn back_from(&self, digest: u64) -> impl Iterator<Item = (u64, &Link)> {
        let link = |digest| Some((digest, self.links.get(&digest)?));
        std::iter::successors(link(digest), move |(_, newer)| link(newer.parent))
    }

    /// Whether one of the two histories begins with the other.
    pub fn agree(&self, a: u64, b: u64) -> bool {
        let begins_with = |long, short| {
            !self.contains(short) || self.back_from(long).any(|(digest, _)| digest == short)
        };
        begins_with(a, b) || begins_with(b, a)
    }

    pub fn contains(&self, digest: u64) -> bool {
        self.links.contains_key(&digest)
    }

    pub fn registry_after(&self, digest: u64) -> Option<&Arc<Registry>> {
        self.links.get(&digest)?.registry.as_ref()
    }

    pub fn at(&self, epoch: Epoch, index: u64) -> Option<&Link> {
        let digest = self.branches.get(&epoch)?.get(index.checked_sub(1)? as usize)?;
        self.links.get(digest)
    }

    pub fn of(&self, epoch: Epoch) -> impl DoubleEndedIterator<Item = &Link> {
        let digests = self.branches.get(&epoch).into_iter().flatten();
        digests.map(|digest| &self.links[digest])
    }

    /// The newest registry in the history of `epoch`.
    pub fn registry(&self, epoch: Epoch) -> Option<&Arc<Registry>> {
        self.of(epoch).next_back()?.registry.as_ref()
    }

    /// The client operations in the history of `epoch`.
    pub fn ops(&self, epoch: Epoch) -> BTreeSet<u64> {
        self.of(epoch).filter_map(|link| link.op).collect()
    }
}
