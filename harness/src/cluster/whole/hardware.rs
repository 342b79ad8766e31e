//! What a whole member has that outlives its processes, and what of that would survive a power cut.
//!
//! The driver is never asked what is durable. While the medium has every block that can be read, that
//! is what the open store holds. At any other time, and whenever a process ends, it is what a store
//! finds on a copy of the medium alone.

use std::sync::Arc;

use bytes::Bytes;
use raft_ext::Epoch;
use raft_ext::driver::simulation::records::{self, Head, MAIN_LOG, Records, SavedState};
use raft_ext::driver::simulation::{Log, quarantines};
use raft_ext::driver::{BoxError, Export};
use raft_ext::raft::eraftpb::{Entry, HardState};
use raft_ext::store::Store;

use super::guest::{Guest, read_machine};
use crate::check::Seen;
use crate::{Cluster, Drive, Image, Incident, Quarantined};

pub(in crate::cluster) struct Hardware {
    pub drive: Drive,
    pub guest: Guest,
    /// Whether the power goes when the process halts.
    pub(super) halts_for_power: bool,
    /// Each local record that its nodes have written, oldest first.
    pub(super) written: Vec<WrittenRecord>,
    /// The store's records, as they were last read.
    records: Records,
}

pub(super) struct WrittenRecord {
    pub record: Bytes,
    pub epoch: Epoch,
    /// How many `Ready`s the member had had before the one that wrote it.
    pub after: u64,
}

impl Hardware {
    pub fn new(seed: u64, is_machine_on_disk: bool) -> Self {
        Self {
            drive: Drive::new(seed),
            guest: Guest::new(is_machine_on_disk),
            halts_for_power: false,
            written: Vec::new(),
            records: Records::new(),
        }
    }

    /// The records that were written up to the one in `image`, and those after it.
    pub(super) fn split_at(&self, image: &Image) -> (&[WrittenRecord], &[WrittenRecord]) {
        let position = image.local_record.as_ref().map(|durable| {
            let position = self.written.iter().rposition(|one| one.record == *durable);
            position.expect("a record on the disk that a node wrote")
        });
        self.written.split_at(position.map_or(0, |position| position + 1))
    }

    fn recover(&mut self, image: &mut Image) -> Result<(), BoxError> {
        let copy = self.drive.what_is_durable();
        let store: Arc<dyn Store> = Arc::new(copy.open_store()?);
        Log::load(store.clone())?;
        (*image, self.records) = Default::default();
        self.follow(&store, image)?;
        // That spares the copy an orderly end.
        copy.end_process();
        Ok(())
    }

    /// Brings `image` up to date with `store`, reading no more than has changed.
    fn follow(&mut self, store: &Arc<dyn Store>, image: &mut Image) -> Result<(), BoxError> {
        let former = std::mem::replace(&mut self.records, store.records()?);
        let has_changed = |name: &str| former.get(name) != self.records.get(name);
        let head: Head = records::get(&self.records, records::HEAD)?.unwrap_or_default();
        let Head { term, vote, commit, .. } = head;
        image.hard_state = HardState { term, vote, commit, ..HardState::default() };
        if has_changed(records::SNAPSHOT) || has_changed(records::CHECKPOINT) {
            let saved = SavedState::load(&self.records)?;
            image.snapshot = saved.map(|saved| saved.checkpoint().to_snapshot(&[]));
        }
        if has_changed(records::LOCAL) {
            image.quarantines = quarantines(store)?.iter().map(read).collect::<Result<_, _>>()?;
        }
        image.follow(
            self.records.get(records::LOCAL).cloned(),
            (head.compacted_index, head.compacted_term),
            head.last_index,
            |range| store.entries(MAIN_LOG, range, u64::MAX).expect("a store that can be read"),
        );
        Ok(())
    }
}

/// A quarantine, as an operator would export it.
fn read(export: &Export) -> Result<Quarantined, BoxError> {
    let entries = export.entries().map(|entry| {
        entry.map(|e| Entry { index: e.index, term: e.term, data: e.command, ..Entry::default() })
    });
    let snapshot = export.old_state()?.and_then(|old| old.snapshot);
    Ok(Quarantined {
        summary: export.quarantine().clone(),
        entries: entries.collect::<Result<_, _>>()?,
        state: snapshot.map(|(_, mut state)| read_machine(&mut state)).transpose()?,
    })
}

impl Cluster {
    pub(in crate::cluster) fn hardware(&mut self, id: u64) -> &mut Hardware {
        self.member_mut(id).hardware.as_mut().expect("a whole member")
    }

    pub(crate) fn drive(&mut self, id: u64) -> &Drive {
        &self.hardware(id).drive
    }

    /// Shows the checkers what is durable on the member's disk. `open` is its store, if it has one on
    /// which nothing has failed.
    pub(super) fn read_disk(&mut self, id: u64, open: Option<Arc<dyn Store>>) {
        let member = self.members.get_mut(&id).expect("a member");
        let (hardware, disk) = (member.hardware.as_mut().expect("whole"), &mut member.shelved);
        let saved = disk.snapshot_index();
        let read = match open.filter(|_| hardware.drive.is_all_on_medium()) {
            Some(store) => hardware.follow(&store, disk),
            None => hardware.recover(disk),
        };
        read.unwrap_or_else(|error| {
            panic!("m{id} could not read its disk after a power cut: {error}")
        });
        if disk.snapshot_index() > saved && hardware.records.contains_key(records::CHECKPOINT) {
            self.incidents.push(Incident::Checkpointed);
        }
        if self.auditor.facts().members.contains_key(&id) {
            let epoch = hardware.split_at(disk).0.last().map_or(Epoch::FIRST, |last| last.epoch);
            self.auditor.observe(id, Seen::Synced { epoch, disk });
        }
    }
}
