//! Disks and links that work, and take their time.

use std::collections::{BTreeMap, VecDeque};

use raft_ext::Envelope;

use super::Cluster;

/// Envelopes that wait for a narrow link. Any more are lost, as by a transport whose queue is full.
const QUEUE: usize = 4;

#[derive(Default)]
pub(super) struct Slowness {
    /// The ticks that a sync takes on each slow disk.
    disks: BTreeMap<u64, u64>,
    links: BTreeMap<(u64, u64), NarrowLink>,
}

struct NarrowLink {
    ticks: u64,
    /// Each with the tick at which it arrives.
    queue: VecDeque<(u64, Envelope)>,
}

impl Cluster {
    /// Makes each of the member's syncs take `ticks`. One sync serves all the writes before it.
    pub fn slow_disk(&mut self, id: u64, ticks: u64) {
        self.note(format_args!("m{id}'s syncs take {ticks} ticks"));
        self.slowness.disks.insert(id, ticks);
    }

    /// Makes entries and snapshots take `ticks` each from one member to another. Other messages
    /// overtake them.
    pub fn narrow_link(&mut self, from: u64, to: u64, ticks: u64) {
        self.note(format_args!("entries take {ticks} ticks from m{from} to m{to}"));
        self.slowness.links.insert((from, to), NarrowLink { ticks, queue: VecDeque::new() });
    }

    /// The ticks that a sync takes on the member's disk.
    pub fn sync_ticks(&self, id: u64) -> u64 {
        self.slowness.disks.get(&id).copied().unwrap_or(0)
    }

    /// Completes the member's oldest write, unless that has to wait for a slow sync.
    pub(super) fn persist_if_due(&mut self, id: u64) -> bool {
        if self.is_whole() {
            return self.persist_one(id);
        }
        let (ticks, now) = (self.sync_ticks(id), self.now);
        let process = self.embedded_mut(id);
        if ticks > 0 && process.sync.is_none() && process.node.store().next_needs_sync() {
            process.sync = Some((now + ticks, process.unpersisted.len()));
        }
        match process.sync {
            Some((due, _)) if now < due => return false,
            Some((due, writes)) => process.sync = (writes > 1).then_some((due, writes - 1)),
            None => {}
        }
        self.persist_one(id)
    }

    /// Takes an envelope that must queue for a narrow link, and gives back any other.
    pub(super) fn squeeze(&mut self, envelope: Envelope) -> Option<Envelope> {
        let has_entries =
            envelope.raft_message().is_some_and(|message| !message.entries.is_empty());
        let link = self.slowness.links.get_mut(&(envelope.from().0, envelope.to().0));
        let Some(link) = link.filter(|_| has_entries || envelope.snapshot().is_some()) else {
            return Some(envelope);
        };
        if link.queue.len() < QUEUE {
            let free = link.queue.back().map_or(self.now, |(due, _)| *due);
            link.queue.push_back((free + link.ticks, envelope));
        } else {
            self.lose(&envelope);
        }
        None
    }

    pub(super) fn deliver_squeezed(&mut self) {
        let (now, links) = (self.now, self.slowness.links.values_mut());
        let due = links.filter_map(|link| link.queue.pop_front_if(|(due, _)| *due <= now));
        for (_, envelope) in due.collect::<Vec<_>>() {
            self.deliver(envelope).ok();
        }
    }
}
