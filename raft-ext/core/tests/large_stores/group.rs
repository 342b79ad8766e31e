//! Three members on raft-rs's own `MemStorage`, which forgets the term before its log.

use std::cell::RefCell;

use raft_ext_core::raft::eraftpb::{Entry, HardState, Snapshot};
use raft_ext_core::raft::storage::MemStorage;
use raft_ext_core::raft::{self, GetEntriesContext, RaftState, SnapshotStatus, StorageError};
use raft_ext_core::{
    Bytes, Checkpoint, ClusterId, Config, Envelope, MemberId, MemberInfo, Node, Role, StartError,
    Storage, Write,
};

pub const ALL: &[u64] = &[1, 2, 3];
pub const TIMEOUT: u32 = 10;

#[derive(Default)]
pub struct Disk {
    pub log: MemStorage,
    pub record: Option<Bytes>,
    pub checkpoint: Option<Checkpoint>,
    /// Given once.
    pub copy: RefCell<Option<Snapshot>>,
    /// Given whenever there is no copy.
    pub old_snapshot: Option<Snapshot>,
}

impl Disk {
    /// What an old binary left: five committed entries, with the log starting at `first`.
    pub fn old(first: u64) -> Self {
        let log = MemStorage::new_with_conf_state((ALL.to_vec(), vec![]));
        let entry = |index| Entry { index, term: 1, data: b"old"[..].into(), ..Entry::default() };
        log.wl().append(&[1, 2, 3, 4, 5].map(entry)).unwrap();
        log.wl().set_hardstate(HardState { term: 1, commit: 5, ..HardState::default() });
        log.wl().compact(first).unwrap();
        Self { log, ..Self::default() }
    }

    /// A leader's snapshot is stored first, and only then replaces the log.
    pub fn keep(&mut self, snapshot: &Snapshot) {
        self.checkpoint = Checkpoint::from_snapshot(snapshot).ok().map(|(at, _)| at);
        self.copy.replace(Some(snapshot.clone()));
    }

    pub fn write(&mut self, write: Write) {
        if let Some(snapshot) = write.snapshot {
            self.copy.take();
            // `MemStorage` would also raise the hard state, which is another part of the write.
            let hard_state = self.log.rl().hard_state().clone();
            self.log.wl().apply_snapshot(snapshot).unwrap();
            self.log.wl().set_hardstate(hard_state);
        }
        self.log.wl().append(&write.entries).unwrap();
        write.hard_state.into_iter().for_each(|state| self.log.wl().set_hardstate(state));
        self.record = write.local_record.or(self.record.take());
    }
}

impl raft::Storage for Disk {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.log.initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.log.entries(low, high, max_size, context)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == 0 { Err(StorageError::Compacted.into()) } else { self.log.term(index) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.log.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.log.last_index()
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let found = self.copy.take().or_else(|| self.old_snapshot.clone());
        Ok(found.ok_or(StorageError::SnapshotTemporarilyUnavailable)?)
    }
}

impl Storage for Disk {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.checkpoint.clone())
    }
}

pub fn config(id: u64, seed: u64) -> Config {
    let info =
        |id| MemberInfo::new(MemberId(id), "a".parse().unwrap(), format!("h{id}").parse().unwrap());
    let mut config = Config::new(ClusterId(1), info(id), "1.0.0".parse().unwrap(), seed * 10 + id);
    config.founders = ALL.iter().map(|&id| (info(id), Role::Voter)).collect();
    config
}

pub fn open(id: u64, disk: Disk, applied: u64, seed: u64) -> Result<Node<Disk>, StartError> {
    let mut config = config(id, seed);
    (config.adopt, config.bare, config.raft.applied) = (true, true, applied);
    start(&config, disk)
}

pub fn start(config: &Config, disk: Disk) -> Result<Node<Disk>, StartError> {
    Node::new(config, disk, &slog::Logger::root(slog::Discard, slog::o!()))
}

pub struct Member {
    pub node: Node<Disk>,
    /// Where its machine on disk stands.
    pub applied: u64,
    /// The size of each state that it has restored.
    pub restored: Vec<usize>,
    /// It crashes and restarts once it has stored this many more parts of writes.
    pub parts_left: Option<u32>,
    /// Its machine discards every entry until it has restored a snapshot.
    pub is_damaged: bool,
}

pub struct Group {
    members: Vec<Member>,
    starts: u64,
    /// What a member puts in the snapshots that are wanted of it. With none, it makes none.
    pub state: Option<&'static [u8]>,
    pub copies: u32,
}

impl Group {
    /// Bare members, led by member 1.
    pub fn bare(disk: impl Fn(u64) -> Disk) -> Self {
        let member = |&id: &u64| {
            let node = open(id, disk(id), 5, 0).unwrap();
            Member { node, applied: 5, restored: Vec::new(), parts_left: None, is_damaged: false }
        };
        let members = ALL.iter().map(member).collect();
        let mut group = Self { members, starts: 0, state: Some(b"state"), copies: 0 };
        group.node(1).campaign().unwrap();
        group.run(ALL, 5);
        group
    }

    pub fn founded() -> Self {
        let mut group = Self::bare(|_| Disk::old(1));
        group.found();
        group
    }

    pub fn found(&mut self) {
        self.node(1).found().unwrap();
        self.run(ALL, 4 * TIMEOUT);
    }

    pub fn member(&mut self, id: u64) -> &mut Member {
        &mut self.members[id as usize - 1]
    }

    pub fn node(&mut self, id: u64) -> &mut Node<Disk> {
        &mut self.member(id).node
    }

    pub fn take_disk(&mut self, id: u64) -> Disk {
        std::mem::take(self.node(id).mut_store())
    }

    pub fn restart(&mut self, id: u64) {
        self.starts += 1;
        let (disk, member) = (self.take_disk(id), self.member(id));
        // It restores a snapshot that it had stored.
        member.applied = member.applied.max(disk.checkpoint.as_ref().map_or(0, Checkpoint::index));
        let applied = member.applied;
        self.member(id).node = open(id, disk, applied, self.starts).unwrap();
    }

    /// Saves a checkpoint alone, and starts the log at `first`.
    pub fn compact(&mut self, id: u64, first: u64) {
        let Member { node, applied, .. } = self.member(id);
        node.mut_store().checkpoint = Some(node.checkpoint(*applied).unwrap());
        node.store().log.wl().compact(first).unwrap();
    }

    /// Has these members commit a write, and gives its index.
    pub fn write(&mut self, ids: &[u64]) -> u64 {
        for _ in 0..20 * TIMEOUT {
            if let Some(&leader) = ids.iter().find(|&&id| self.node(id).is_leader())
                && self.node(leader).propose("", "new").is_ok()
            {
                let index = self.node(leader).status().last_index;
                self.run(ids, 3);
                if ids.iter().all(|&id| self.member(id).applied >= index) {
                    return index;
                }
            }
            self.run(ids, 1);
        }
        panic!("{ids:?} commit nothing");
    }

    /// Runs these members, and loses what is sent to others.
    pub fn run(&mut self, ids: &[u64], ticks: u32) {
        for _ in 0..ticks {
            ids.iter().for_each(|&id| self.node(id).tick());
            loop {
                let sent: Vec<_> = ids.iter().flat_map(|&id| self.work(id)).collect();
                if sent.is_empty() {
                    break;
                }
                sent.into_iter().for_each(|envelope| self.deliver(ids, envelope));
            }
        }
    }

    fn deliver(&mut self, ids: &[u64], envelope: Envelope) {
        let (from, to) = (envelope.from(), envelope.to());
        let arrives = ids.contains(&to.0);
        if arrives && envelope.is_bare() {
            self.node(to.0).step_bare(envelope.raft_message().unwrap().clone()).ok();
        } else if arrives {
            let mut frame = Vec::new();
            envelope.encode(&mut frame);
            self.node(to.0).step(Envelope::decode(frame.into()).unwrap()).ok();
        }
        if envelope.snapshot().is_some() {
            let status = if arrives { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            self.node(from.0).report_snapshot(to, status);
        }
    }

    /// Runs a member's loop dry, and gives what it sends.
    pub fn work(&mut self, id: u64) -> Vec<Envelope> {
        let mut sent = Vec::new();
        while self.node(id).has_ready() {
            if self.member(id).handle_ready(&mut sent).is_none() {
                self.restart(id);
            }
        }
        let (state, Member { node, applied, .. }) = (self.state, self.member(id));
        if let Some(state) = state
            && node.snapshot_wanted().is_some_and(|wanted| wanted.index <= *applied)
        {
            node.store().copy.replace(node.checkpoint(*applied).map(|at| at.to_snapshot(state)));
            assert_eq!(node.snapshot_wanted(), None);
            self.copies += 1;
        }
        sent
    }
}

impl Member {
    /// The storage, unless it crashes now.
    fn next_step(&mut self) -> Option<&mut Disk> {
        if self.parts_left.take_if(|left| *left == 0).is_some() {
            return None;
        }
        self.parts_left = self.parts_left.map(|left| left - 1);
        Some(self.node.mut_store())
    }

    /// `None` if it crashed.
    fn handle_ready(&mut self, sent: &mut Vec<Envelope>) -> Option<()> {
        let mut ready = self.node.ready();
        sent.extend(ready.take_messages());
        let write = ready.take_write();
        let snapshot = write.snapshot.clone();
        for part in write.split() {
            if let Some(snapshot) = &part.snapshot {
                self.next_step()?.keep(snapshot);
            }
            self.next_step()?.write(part);
        }
        if let Some(snapshot) = snapshot {
            let (checkpoint, state) = Checkpoint::from_snapshot(&snapshot).unwrap();
            self.applied = checkpoint.index();
            self.restored.push(state.len());
            self.is_damaged = false;
        }
        sent.extend(ready.take_persisted_messages());
        let mut committed = ready.take_committed_entries();
        let mut light = self.node.advance_append(ready);
        sent.extend(light.take_messages());
        if self.is_damaged {
            self.node.advance_apply();
            return Some(());
        }
        committed.extend(light.take_committed_entries());
        for entry in committed {
            self.applied += 1;
            assert_eq!(entry.index, self.applied);
        }
        self.node.advance_apply();
        Some(())
    }
}
