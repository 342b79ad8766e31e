//! The state in memory: every version that is kept, in order of key and in order of revision.
//!
//! Cloning it takes constant time. Compaction only moves a number, and nothing that is asked of the
//! state depends on how much of the history before that number has been swept away since.

use std::cmp::Ordering;
use std::sync::Arc;

use super::deletes::{Deleted, Deletes};
use super::tree::{Item, LATEST, Tree};
use super::value::Values;
use super::version::{Header, Lease, OVERHEAD_BYTES, Version, mix};
use super::{DecodeError, LeaseId, Revision, Span};

/// Leaves room for every leap and every write that can follow.
pub(super) const MAX_REVISION: Revision = 1 << 62;

/// A version that is no delete, and the revisions at which it is its key's value.
#[derive(Clone)]
pub(super) struct Slot {
    pub version: Arc<Version>,
    /// The version's own revision. Counting then need not follow the pointer.
    from: Revision,
    until: Revision,
}

impl Slot {
    pub fn new(version: Arc<Version>, until: Option<Revision>) -> Self {
        Self { from: version.revision, until: until.unwrap_or(Revision::MAX), version }
    }

    pub fn is_current(&self) -> bool {
        self.until == Revision::MAX
    }
}

impl Item for Slot {
    fn order(&self, other: &Self) -> Ordering {
        (&self.version.key, self.version.id).cmp(&(&other.version.key, other.version.id))
    }

    fn weight(&self, at: Revision) -> u64 {
        (self.from..self.until).contains(&at).into()
    }

    fn settled(&self) -> Revision {
        if self.is_current() { self.from } else { self.until }
    }
}

/// A write in the history. It weighs what compacting it frees.
#[derive(Clone)]
pub(super) struct Event {
    pub version: Arc<Version>,
    pub prev: Option<Arc<Version>>,
    id: u64,
    frees: u64,
}

impl Event {
    pub fn new(version: Arc<Version>, prev: Option<Arc<Version>>) -> Self {
        let own = if version.is_delete() { version.cost() } else { 1 };
        let frees = own + prev.as_ref().map_or(0, |prev| prev.cost());
        Self { id: version.id, frees, version, prev }
    }
}

impl Item for Event {
    fn order(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }

    fn weight(&self, _: Revision) -> u64 {
        self.frees
    }
}

/// The current version of a key that has a lease.
#[derive(Clone)]
pub(super) struct Attached(pub Arc<Version>);

impl Item for Attached {
    fn order(&self, Self(other): &Self) -> Ordering {
        (self.0.lease, &self.0.key).cmp(&(other.lease, &other.key))
    }
}

impl Item for Lease {
    fn order(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

/// Sums over the current keys and the leases, which are kept up as those change.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub bytes: u64,
    pub key_digest: u64,
    pub lease_digest: u64,
}

impl Totals {
    pub fn add_key(&mut self, version: &Version) {
        self.bytes += version.cost();
        self.key_digest ^= version.digest();
    }

    pub fn remove_key(&mut self, version: &Version) {
        self.bytes -= version.cost();
        self.key_digest ^= version.digest();
    }

    pub fn add_lease(&mut self, lease: &Lease) {
        self.bytes += OVERHEAD_BYTES;
        self.lease_digest ^= lease.digest();
    }

    pub fn remove_lease(&mut self, lease: &Lease) {
        self.bytes -= OVERHEAD_BYTES;
        self.lease_digest ^= lease.digest();
    }
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub header: Header,
    pub keys: Tree<Slot>,
    pub events: Tree<Event>,
    pub leases: Tree<Lease>,
    pub attached: Tree<Attached>,
    pub deletes: Deletes,
    pub totals: Totals,
    pub values: Values,
}

/// A state as the file or a snapshot has it.
#[derive(Default)]
pub(super) struct Parts {
    pub header: Header,
    pub versions: Vec<Version>,
    pub leases: Vec<Lease>,
    pub deletes: Vec<Deleted>,
}

impl State {
    pub fn assemble(parts: Parts, values: Values) -> Result<Self, DecodeError> {
        let Parts { header, mut versions, leases, deletes } = parts;
        if !(0..MAX_REVISION).contains(&header.revision) || header.compacted > header.revision {
            return Err(DecodeError::Malformed("the state's revision is out of range"));
        }
        let (leases, deletes) = (Tree::from_unsorted(leases), Deletes::new(deletes));
        let mut state = Self { header, leases, deletes, values, ..Self::default() };
        state.leases.iter().for_each(|lease| state.totals.add_lease(lease));

        versions.sort_unstable_by(|one, other| (&one.key, one.id).cmp(&(&other.key, other.id)));
        let (mut slots, mut events) = (Vec::<Slot>::with_capacity(versions.len()), Vec::new());
        for mut version in versions {
            let last = slots.last_mut().filter(|last| last.version.key == version.key);
            let prev = last.filter(|last| last.is_current()).map(|last| {
                (last.until, version.key) = (version.revision, last.version.key.clone());
                last.version.clone()
            });
            let (version, is_history) = (Arc::new(version), prev.is_some());
            let is_history = is_history || version.is_delete();
            let is_possible = match header.is_in_use() {
                true => version.revision <= header.revision,
                false => !is_history,
            };
            if !is_possible {
                return Err(DecodeError::Malformed("a key has a version that it cannot have"));
            }
            if is_history || header.is_in_use() && version.revision >= header.compacted {
                events.push(Event::new(version.clone(), prev));
            }
            slots.extend((!version.is_delete()).then(|| Slot::new(version, None)));
        }

        let mut attached = Vec::new();
        for Slot { version, .. } in slots.iter().filter(|slot| slot.is_current()) {
            state.totals.add_key(version);
            attached.extend((version.lease != 0).then(|| Attached(version.clone())));
        }
        state.attached = Tree::from_unsorted(attached);
        (state.keys, state.events) = (Tree::from_sorted(slots), Tree::from_unsorted(events));
        Ok(state)
    }

    /// Every version that compaction has left, with whether it is its key's value. Oldest first.
    pub fn kept(&self) -> Vec<(&Version, bool)> {
        let Header { compacted, .. } = self.header;
        let is_kept = |slot: &&Slot| slot.until > compacted || slot.from >= compacted;
        let puts = self.keys.all().filter(is_kept).map(|slot| (&*slot.version, slot.is_current()));
        let events = self.events_from(compacted).map(|event| (&*event.version, false));
        let mut kept: Vec<_> = puts.chain(events.filter(|one| one.0.is_delete())).collect();
        kept.sort_unstable_by_key(|(version, _)| version.id);
        kept
    }

    pub fn current(&self, key: &[u8]) -> Option<&Arc<Version>> {
        let last = self.keys.last_before(|slot: &Slot| *slot.version.key <= *key)?;
        (last.is_current() && *last.version.key == *key).then_some(&last.version)
    }

    /// The keys that `span` held at a revision, in order.
    pub fn range<'a>(
        &'a self,
        span: &Span,
        at: Revision,
    ) -> impl Iterator<Item = &'a Arc<Version>> {
        let from = |slot: &Slot| *slot.version.key < *span.key;
        let to = |slot: &Slot| span.reaches(&slot.version.key);
        self.keys.range(from, to, at).map(|slot| &slot.version)
    }

    pub fn count(&self, span: &Span, at: Revision) -> u64 {
        if span.end.is_empty() && at >= self.header.revision {
            return self.current(&span.key).is_some().into();
        }
        let from = |slot: &Slot| *slot.version.key < *span.key;
        self.keys.sum(from, |slot: &Slot| span.reaches(&slot.version.key), at)
    }

    pub fn events_from(&self, revision: Revision) -> impl Iterator<Item = &Event> {
        self.events.after(move |event: &Event| event.version.revision < revision)
    }

    pub fn lease(&self, id: LeaseId) -> Option<Lease> {
        self.leases.get(|lease| lease.id.cmp(&id)).copied()
    }

    pub fn attached_to(&self, id: LeaseId) -> impl Iterator<Item = &Arc<Version>> {
        let (from, to) = (move |a: &Attached| a.0.lease < id, move |a: &Attached| a.0.lease <= id);
        self.attached.range(from, to, LATEST).map(|attached| &attached.0)
    }

    /// The keys, the leases, and the history that is not compacted.
    pub fn size(&self) -> u64 {
        let is_compacted = |event: &Event| event.version.revision <= self.header.compacted;
        self.totals.bytes + self.events.sum(is_compacted, |_: &Event| true, LATEST)
    }

    /// The same on every member after the same entry.
    pub fn hash(&self) -> u64 {
        let (Header { revision, compacted, next_lease, .. }, totals) = (self.header, self.totals);
        let [keys, leases] = [totals.key_digest, totals.lease_digest].map(u64::cast_signed);
        mix([revision, compacted, next_lease, keys, leases])
    }
}
