//! The steps by which the state changes. Each notes what the file must do to follow.

use std::sync::Arc;

use bytes::Bytes;

use super::deletes::Deleted;
use super::file::Edit;
use super::state::{Attached, Event, MAX_REVISION, Slot, State};
use super::version::{Lease, Version};
use super::{Begin, Grant, LeaseId, Op, Refused, Revision};
use crate::limits::{MAX_KEY_BYTES, MAX_LEASE_SECONDS, MAX_TOMBSTONES, PLAIN_HISTORY_BYTES};

/// More revisions or leases than a history that was lost can have used.
const LEAP: i64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Draft {
    pub state: State,
    /// The file may make these at any time: no state that it could go back to depends on them.
    pub early: Vec<Edit>,
    /// It must make these atomically with the end of the batch.
    pub late: Vec<Edit>,
    /// The ids of the last version, and of the last before this batch.
    pub last_id: u64,
    pub last_ended: u64,
    /// What the events up to this id replaced is gone.
    swept: u64,
    /// The entry that is being applied, and the revision that it takes if it changes a key.
    index: u64,
    revision: Revision,
}

impl Draft {
    pub fn new(state: State, last_id: u64) -> Self {
        Self { state, last_id, last_ended: last_id, ..Self::default() }
    }

    pub fn begin_entry(&mut self, index: u64) {
        let header = &self.state.header;
        self.index = index;
        self.revision = if header.is_in_use() { header.revision + 1 } else { index.cast_signed() };
    }

    pub fn put(&mut self, op: Op, key: &[u8], value: Bytes, lease: LeaseId) -> Arc<Version> {
        let prev = self.state.current(key).cloned();
        let key = prev.as_ref().map_or_else(|| key.into(), |prev| prev.key.clone());
        let mut version =
            Version { lease, ..Version::new(key, op, &value, self.index, self.revision) };
        match &prev {
            Some(prev) if self.state.header.is_in_use() => {
                (version.created, version.number) = (prev.created, prev.number.saturating_add(1));
            }
            Some(_) => {}
            None => self.forget_delete(&version.key),
        }
        let version = self.record(version, value, prev);
        self.state.keys.insert(Slot::new(version.clone(), None));
        self.state.totals.add_key(&version);
        if lease != 0 {
            self.state.attached.insert(Attached(version.clone()));
        }
        version
    }

    /// `prev` must be its key's current version.
    pub fn delete(&mut self, prev: Arc<Version>) {
        self.note_delete(prev.key.clone());
        if self.state.header.is_in_use() {
            let version =
                Version::new(prev.key.clone(), Op::Delete, &[], self.index, self.revision);
            self.record(version, Bytes::new(), Some(prev));
        } else {
            self.retire(&prev);
        }
    }

    fn record(
        &mut self,
        mut new: Version,
        value: Bytes,
        prev: Option<Arc<Version>>,
    ) -> Arc<Version> {
        self.last_id += 1;
        new.id = self.last_id;
        self.state.values.add(new.id, value.clone());
        self.early.push(Edit::Add(new.clone(), value));
        self.state.header.notes.last_write = self.index;
        prev.iter().for_each(|prev| self.retire(prev));
        let new = Arc::new(new);
        if self.state.header.is_in_use() {
            self.state.header.revision = self.revision;
            self.state.events.insert(Event::new(new.clone(), prev));
        }
        new
    }

    fn retire(&mut self, version: &Arc<Version>) {
        self.state.totals.remove_key(version);
        if version.lease != 0 {
            self.state.attached.remove(&Attached(version.clone()));
        }
        match self.state.header.is_in_use() {
            true => self.state.keys.insert(Slot::new(version.clone(), Some(self.revision))),
            false => self.discard(version),
        }
    }

    fn discard(&mut self, version: &Arc<Version>) {
        if !version.is_delete() {
            self.state.keys.remove(&Slot::new(version.clone(), None));
        }
        let edits = if version.id > self.last_ended { &mut self.early } else { &mut self.late };
        edits.push(Edit::Remove { id: version.id, len: version.len });
    }

    /// Notes that `key` is deleted, whether or not it had a value. `/kv` cannot name a longer one.
    pub fn note_delete(&mut self, key: Arc<[u8]>) {
        self.state.header.notes.last_write = self.index;
        if key.len() > MAX_KEY_BYTES {
            return;
        }
        let deleted = Deleted { key, index: self.index };
        self.late.push(Edit::NoteDelete(deleted.clone()));
        self.state.deletes.insert(deleted);
        while self.state.deletes.count() > MAX_TOMBSTONES as u64 {
            let oldest = self.state.deletes.oldest_first().next().expect("there are many").clone();
            let forgotten = &mut self.state.header.notes.forgotten;
            *forgotten = oldest.index.max(*forgotten);
            self.forget_delete(&oldest.key);
        }
    }

    fn forget_delete(&mut self, key: &[u8]) {
        let forgotten = self.state.deletes.remove(key);
        self.late.extend(forgotten.map(|deleted| Edit::ForgetDelete(deleted.key)));
    }

    pub fn compact(&mut self, revision: Revision) -> Result<(), Refused> {
        let header = &mut self.state.header;
        if revision <= header.compacted {
            return Err(Refused::Compacted);
        } else if revision > header.revision {
            return Err(Refused::FutureRevision);
        }
        header.compacted = revision;
        Ok(())
    }

    /// A client of `/kv` has no way to compact, so its writes do. Call it after each.
    pub fn compact_behind(&mut self, replaced_bytes: u64) {
        let header = &mut self.state.header;
        if !header.is_in_use() {
            return;
        }
        header.last_plain = header.revision;
        header.plain_bytes = header.plain_bytes.saturating_add(replaced_bytes);
        if header.plain_bytes >= PLAIN_HISTORY_BYTES {
            header.compacted = header.compacted.max(header.mark);
            (header.mark, header.plain_bytes) = (header.revision, 0);
        }
    }

    /// Takes at most that many steps to free what compaction has left behind, and says whether it
    /// took any. Versions go in the order in which they were replaced, so the file never holds a
    /// value without the write that ended it.
    pub fn sweep(&mut self, most: usize) -> bool {
        (0..most).take_while(|_| self.sweep_event() || self.sweep_replaced()).count() > 0
    }

    fn sweep_event(&mut self) -> bool {
        let is_due = |event: &&Event| {
            event.version.id <= self.swept && event.version.revision < self.state.header.compacted
        };
        let Some(event) = self.state.events.first().filter(is_due).cloned() else { return false };
        self.state.events.remove(&event);
        if event.version.is_delete() {
            self.discard(&event.version);
        }
        true
    }

    fn sweep_replaced(&mut self) -> bool {
        let compacted = self.state.header.compacted;
        let next = self.state.events.after(|event: &Event| event.version.id <= self.swept).next();
        // A version that its own transaction replaced is itself an event that can still be watched.
        let is_due = |event: &&Event| {
            event.version.revision <= compacted && event.prev.iter().all(|p| p.revision < compacted)
        };
        let Some(event) = next.filter(is_due).cloned() else { return false };
        self.swept = event.version.id;
        event.prev.iter().for_each(|prev| self.discard(prev));
        true
    }

    /// Members that began from different snapshots agree on each key's last index, and on nothing
    /// about its past. So that index is its revision, and the history begins after all of them.
    pub fn begin(&mut self, Begin { now, follows_loss }: Begin) {
        let (is_empty, header) = (self.state.keys.total() == 0, &mut self.state.header);
        if header.is_in_use() {
            return;
        }
        let now = now.clamp(1, MAX_REVISION / 2);
        (header.revision, header.compacted) = match (follows_loss, self.revision) {
            (true, index) => (now.max(index), now.max(index)),
            (false, _) if is_empty => (1, -1),
            (false, index) => (index, index),
        };
        (header.era, header.next_lease) = (header.revision, now);
    }

    /// Moves past every revision and lease id that a history which ended by `now` can have given
    /// out, and compacts all before. Where the clock is no help, it goes `further` than usual. Says
    /// whether revisions are in use.
    pub fn leap(&mut self, now: i64, further: i64) -> bool {
        let header = &mut self.state.header;
        let [now, further] = [now, further].map(|number| number.clamp(0, MAX_REVISION / 2));
        let past = |number: i64| number.saturating_add(LEAP + further).max(now);
        if header.is_in_use() {
            (header.revision, header.next_lease) = (past(header.revision), past(header.next_lease));
            (header.compacted, header.era) = (header.revision, header.revision);
        }
        header.is_in_use()
    }

    pub fn grant(&mut self, Grant { mut id, ttl }: Grant) -> Result<Lease, Refused> {
        if ttl > MAX_LEASE_SECONDS {
            return Err(Refused::LeaseTtlTooLarge);
        } else if self.state.lease(id).is_some() {
            return Err(Refused::LeaseExists);
        }
        while id == 0 || self.state.lease(id).is_some() {
            id = self.state.header.next_lease;
            self.state.header.next_lease = id.wrapping_add(1);
        }
        Ok(self.set_lease(id, ttl))
    }

    pub fn renew(&mut self, id: LeaseId) -> Result<Lease, Refused> {
        let lease = self.state.lease(id).ok_or(Refused::LeaseNotFound)?;
        self.state.totals.remove_lease(&lease);
        Ok(self.set_lease(id, lease.ttl))
    }

    fn set_lease(&mut self, id: LeaseId, ttl: i64) -> Lease {
        let lease = Lease { id, ttl, renewed: self.index };
        self.state.totals.add_lease(&lease);
        self.state.leases.insert(lease);
        self.late.push(Edit::SetLease(lease));
        lease
    }

    /// With `renewed`, only if that is still its last renewal.
    pub fn revoke(&mut self, id: LeaseId, renewed: Option<u64>) -> Result<(), Refused> {
        let is_meant = |lease: &Lease| renewed.is_none_or(|renewed| renewed == lease.renewed);
        let lease = self.state.lease(id).filter(is_meant).ok_or(Refused::LeaseNotFound)?;
        let keys: Vec<_> = self.state.attached_to(id).cloned().collect();
        keys.into_iter().for_each(|version| self.delete(version));
        self.state.totals.remove_lease(&lease);
        self.state.leases.remove(&lease);
        self.late.push(Edit::RemoveLease(id));
        Ok(())
    }
}
