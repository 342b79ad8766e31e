//! An async member that serves reads, meets disk errors and has two versions, and the ways to get
//! each of those wrong.

use raft_ext::conformance::{AsyncEmbedder, Contents, DiskFaults, Outside};
use raft_ext::raft::ReadState;
use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::{Binary, Checkpoint, Config, Event, Node, Refusal, ReleaseLine};

use crate::member::Result;
use crate::storage::Memory;

const OLD: ReleaseLine = ReleaseLine::new(2, 6);
/// It writes numbers as text, in commands and in snapshots.
const NEW: ReleaseLine = ReleaseLine::new(2, 7);

/// How a loop departs from the usual one. Not every departure is a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    None,
    /// Its syncs run on the runtime's blocking threads, as those of `tokio::fs` do.
    SyncsOnThread,
    ReadsLocally,
    ReadsBeforeApplying,
    KeepsReadsWhenFenced,
    IgnoresDiskErrors,
    RetriesOnDiskErrors,
    PanicsOnDiskErrors,
    SnapshotsInOwnFormat,
    UsesNewCommandsAtOnce,
    KeepsLogOnDowngrade,
    CannotDowngrade,
}

/// What has been synced.
pub struct Disk(pub Habit, pub Memory);

pub struct Service {
    habit: Habit,
    line: ReleaseLine,
    node: Node<Memory>,
    synced: Memory,
    faults: DiskFaults,
    writes: Vec<u64>,
    applied: u64,
    /// Confirmed, and waiting for their indexes.
    reads: Vec<ReadState>,
}

fn encode(writes: &[u64], line: ReleaseLine) -> Vec<u8> {
    match line {
        OLD => writes.iter().flat_map(|write| write.to_be_bytes()).collect(),
        _ => writes.iter().flat_map(|write| format!("#{write}").into_bytes()).collect(),
    }
}

impl Service {
    fn decode(&self, bytes: &[u8]) -> Result<Vec<u64>> {
        match bytes.strip_prefix(b"#") {
            None => Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()),
            Some(_) if self.line == OLD => Err("this binary does not know that format".into()),
            Some(text) => str::from_utf8(text)?.split('#').map(|it| Ok(it.parse()?)).collect(),
        }
    }

    fn state(&self) -> Contents {
        Contents::new(self.applied, self.writes.iter().copied())
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result {
        let (checkpoint, state) = Checkpoint::from_snapshot(snapshot)?;
        (self.writes, self.applied) = (self.decode(&state)?, checkpoint.index());
        Ok(())
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result {
        for entry in entries {
            self.writes.extend(self.decode(&entry.data)?);
            self.applied = entry.index;
        }
        Ok(())
    }

    async fn try_sync(&mut self) -> Result {
        self.faults.may_fail()?;
        let log = self.node.store().clone();
        self.synced = match self.habit {
            Habit::SyncsOnThread => tokio::task::spawn_blocking(move || log).await?,
            _ => log,
        };
        Ok(())
    }

    async fn sync(&mut self, outside: &mut Outside) -> Result {
        outside.may_crash()?;
        while let Err(error) = self.try_sync().await {
            match self.habit {
                Habit::RetriesOnDiskErrors => {}
                Habit::IgnoresDiskErrors => break,
                Habit::PanicsOnDiskErrors => panic!("{error}"),
                _ => return Err(error),
            }
        }
        Ok(())
    }

    async fn handle_ready(&mut self, outside: &mut Outside) -> Result {
        let mut ready = self.node.ready();
        outside.send(ready.take_messages());
        let write = ready.take_write();
        if write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none()) {
            (self.writes, self.applied) = (Vec::new(), 0);
        }
        write.snapshot.iter().try_for_each(|snapshot| self.restore(snapshot))?;
        let must_sync = write.must_sync;
        self.node.mut_store().write(write);
        if must_sync {
            self.sync(outside).await?;
        }
        self.apply(ready.take_committed_entries())?;
        self.reads.extend(ready.take_read_states());
        outside.send(ready.take_persisted_messages());
        let events = ready.take_events();
        let is_fenced = events.iter().any(|event| matches!(event, Event::Fenced { .. }));
        if is_fenced && self.habit != Habit::KeepsReadsWhenFenced {
            self.reads.clear();
        }
        outside.report(events);

        let mut light = self.node.advance_append(ready);
        outside.send(light.take_messages());
        self.apply(light.take_committed_entries())?;
        self.node.advance_apply();
        Ok(())
    }

    fn serve_reads(&mut self, outside: &mut Outside) -> Result {
        let due = if self.habit == Habit::ReadsBeforeApplying { u64::MAX } else { self.applied };
        for read in Vec::from_iter(self.reads.extract_if(.., |read| read.index <= due)) {
            outside.answer(u64::from_be_bytes(read.request_ctx[..].try_into()?), self.state());
        }
        Ok(())
    }
}

impl AsyncEmbedder for Service {
    type Disk = Disk;
    type Storage = Memory;

    async fn start(mut config: Config, Disk(habit, log): &mut Disk) -> Result<Self> {
        config.raft.applied = log.snapshot.as_ref().map_or(0, |it| it.get_metadata().index);
        config.applied_is_exact = true;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut service = Self {
            habit: *habit,
            line: config.binary.line(),
            node: Node::new(&config, log.clone(), &logger)?,
            synced: log.clone(),
            faults: DiskFaults::default(),
            writes: Vec::new(),
            applied: 0,
            reads: Vec::new(),
        };
        log.snapshot.iter().try_for_each(|snapshot| service.restore(snapshot))?;
        Ok(service)
    }

    fn node(&mut self) -> &mut Node<Memory> {
        &mut self.node
    }

    async fn work(&mut self, outside: &mut Outside) -> Result {
        if self.node.has_ready() {
            self.handle_ready(outside).await?;
        }
        self.serve_reads(outside)?;
        if self.node.snapshot_wanted().is_some_and(|wanted| wanted.index <= self.applied) {
            self.compact(outside).await?;
        }
        Ok(())
    }

    async fn compact(&mut self, outside: &mut Outside) -> Result {
        let Some(checkpoint) = self.node.checkpoint(self.applied) else { return Ok(()) };
        let is_own = self.habit == Habit::SnapshotsInOwnFormat;
        let state = encode(&self.writes, if is_own { self.line } else { checkpoint.line() });
        let keeps_log =
            self.habit == Habit::KeepsLogOnDowngrade && self.node.registry().downgrade().is_some();
        let through = if keeps_log { 0 } else { self.applied };
        self.node.mut_store().save_snapshot(checkpoint.to_snapshot(&state), through);
        self.sync(outside).await
    }

    async fn crash(self, disk: &mut Disk) {
        disk.1 = self.synced;
    }

    async fn propose(&mut self, write: u64) -> std::result::Result<(), Refusal> {
        if self.habit == Habit::UsesNewCommandsAtOnce {
            self.node.propose("", encode(&[write], self.line))
        } else if self.node.is_active(NEW) {
            self.node.propose_gated(NEW, "", encode(&[write], NEW))
        } else {
            self.node.propose("", encode(&[write], OLD))
        }
    }

    async fn contents(&mut self) -> Result<Contents> {
        Ok(self.state())
    }

    async fn start_read(&mut self, read: u64) -> std::result::Result<(), Refusal> {
        let request_ctx = read.to_be_bytes().to_vec();
        if self.habit == Habit::ReadsLocally {
            self.node.availability()?;
            self.reads.push(ReadState { index: self.applied, request_ctx });
            return Ok(());
        }
        self.node.read_index(request_ctx)
    }

    fn disk_faults(&self) -> Option<&DiskFaults> {
        Some(&self.faults)
    }

    fn binaries() -> Option<[Binary; 2]> {
        Some([OLD, NEW].map(|line| line.to_string().parse().unwrap()))
    }

    async fn can_downgrade(&mut self, _: ReleaseLine) -> bool {
        self.habit != Habit::CannotDowngrade
    }
}
