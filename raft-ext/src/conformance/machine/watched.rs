//! A state machine, beside a record of what it should hold.
//!
//! A machine need not be able to list its writes, as a counter cannot. So they are listed here, and
//! the machine shows only a digest. Whenever it goes back to a state that it has had before, by a
//! restore, a reset or a restart, the digest must be the one from then.

use std::io::Read;

use bytes::{Buf, Bytes};
use raft::eraftpb::Entry;
use raft_ext_core::conformance::{Contents, DiskError, DiskFaults};

use crate::common::into_bytes;
use crate::driver::{BoxError, SnapshotWriter, StateMachine};
use crate::{Binary, Checkpoint, Emergency, Position, Registry, ReleaseLine};

pub type Fallible<T = ()> = Result<T, BoxError>;

type Open<'a, M, D> = &'a dyn Fn(&D, &Binary, &DiskFaults) -> Fallible<M>;

/// What the test has said about its machine.
pub struct Hooks<'a, M, D> {
    pub open: Open<'a, M, D>,
    pub command: &'a dyn Fn(u64, ReleaseLine) -> Bytes,
    pub digest: &'a dyn Fn(&M) -> Fallible<u64>,
}

#[derive(Clone, Default)]
struct State {
    applied: u64,
    writes: Vec<u64>,
    /// As of the end of the last batch.
    digest: u64,
}

impl State {
    /// What goes before the machine's own bytes in a snapshot.
    fn encode(&self) -> Vec<u8> {
        let head = [self.applied, self.digest, self.writes.len() as u64];
        head.iter().chain(&self.writes).flat_map(|number| number.to_be_bytes()).collect()
    }

    fn decode(bytes: &mut Bytes) -> Self {
        let [applied, digest, count] = [(); 3].map(|()| bytes.get_u64());
        Self { applied, digest, writes: (0..count).map(|_| bytes.get_u64()).collect() }
    }
}

/// What a machine may hold when it is opened.
#[derive(Default)]
pub struct Record {
    empty_digest: u64,
    /// The line of the binary that last had it open, unless it is new.
    line: Option<ReleaseLine>,
    /// The batches that have ended, from the last that was synced.
    batches: Vec<(Position, State)>,
    /// Whether the first of those must survive.
    is_synced: bool,
}

/// A machine's place on a disk.
pub struct Files<D> {
    place: D,
    pub record: Record,
}

impl<D> Files<D> {
    pub fn new(place: D) -> Self {
        Self { place, record: Record::default() }
    }
}

/// A snapshot that is yet to be written.
pub struct View {
    state: State,
    writer: SnapshotWriter,
}

impl View {
    /// On a disk that fails, the driver drops the snapshot whatever the closure makes of the error.
    pub fn write(self, faults: &DiskFaults) -> Fallible<Bytes> {
        if let Err(error) = faults.may_fail() {
            let mut nearly_full: &mut [u8] = &mut [0; 3];
            return (self.writer)(&mut nearly_full).and(Err(error.into()));
        }
        let mut bytes = self.state.encode();
        named("the closure from `snapshot`", (self.writer)(&mut bytes))?;
        Ok(bytes.into())
    }
}

/// Gives a few bytes at a time, as any reader may.
struct Trickle(Bytes);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = buffer.len().min(self.0.len()).min(7);
        self.0.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

/// The part of a file that cannot be read.
struct Unreadable(DiskError);

impl Read for Unreadable {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        Err(std::io::Error::other(self.0))
    }
}

fn named<T>(call: &str, result: Fallible<T>) -> Fallible<T> {
    result.map_err(|error| format!("{call} failed: {error}").into())
}

fn require(holds: bool, fault: &str) -> Fallible {
    if holds { Ok(()) } else { Err(fault.into()) }
}

pub struct Watched<'a, M, D> {
    hooks: &'a Hooks<'a, M, D>,
    machine: M,
    faults: DiskFaults,
    state: State,
    record: Record,
}

impl<'a, M: StateMachine, D> Watched<'a, M, D> {
    /// Call `resume`, `restore` or `reset` next.
    pub fn open(
        hooks: &'a Hooks<'a, M, D>,
        files: &mut Files<D>,
        binary: &Binary,
    ) -> Fallible<Self> {
        let faults = DiskFaults::default();
        let machine = named("opening the machine", (hooks.open)(&files.place, binary, &faults))?;
        let mut record = std::mem::take(&mut files.record);
        match record.line.replace(binary.line()) {
            None => record.empty_digest = named("reading the state", (hooks.digest)(&machine))?,
            // The driver keeps a copy for an older binary, which may know nothing of the files.
            Some(last) => record.is_synced &= last <= binary.line(),
        }
        Ok(Self { hooks, machine, faults, state: State::default(), record })
    }

    pub fn faults(&self) -> &DiskFaults {
        &self.faults
    }

    pub fn can_downgrade(&self, line: ReleaseLine) -> bool {
        self.machine.check_downgrade(line).is_ok()
    }

    pub fn close(self) -> Record {
        self.record
    }

    pub fn command(&self, write: u64, line: ReleaseLine) -> Bytes {
        (self.hooks.command)(write, line)
    }

    pub fn applied(&self) -> u64 {
        self.state.applied
    }

    pub fn contents(&self) -> Contents {
        let State { applied, writes, digest } = &self.state;
        Contents::new(*applied, writes.iter().copied()).with_state(digest)
    }

    fn digest(&self) -> Fallible<u64> {
        named("reading the state", (self.hooks.digest)(&self.machine))
    }

    /// Where a machine that has just been opened says that it stands.
    pub fn position(&mut self) -> Fallible<Option<Position>> {
        let Some(disk) = self.machine.on_disk() else { return Ok(None) };
        let position = named("`position`", disk.position())?;
        let is_known = self.record.batches.iter().any(|(saved, _)| Some(*saved) == position);
        let is_sound = is_known || !self.record.is_synced && position.is_none();
        let fault = "`position` has gone back to before the last `sync` or `reset`";
        require(is_sound, fault).map(|()| position)
    }

    /// Goes on from that position.
    pub fn resume(&mut self, position: Position) -> Fallible {
        let batches = &mut self.record.batches;
        while batches.pop_if(|(saved, _)| *saved != position).is_some() {}
        self.state = batches.last().expect("the position was checked").1.clone();
        let fault =
            "after a crash, the state is not the one that `end_batch` saved with its position";
        require(self.digest()? == self.state.digest, fault)
    }

    pub fn reset(&mut self) -> Fallible {
        // One that fails may have given up the position, or not.
        self.record.is_synced = false;
        named("`reset`", self.machine.reset())?;
        self.record.batches.clear();
        self.state = State { digest: self.digest()?, ..State::default() };
        require(self.state.digest == self.record.empty_digest, "`reset` leaves some state behind")
    }

    /// The entry's context is the number of its write.
    pub fn apply(
        &mut self,
        entry: Entry,
        emergency: Option<&Emergency>,
        changed_members: Option<&Registry>,
    ) -> Fallible {
        self.state.applied = entry.index;
        if let Some(emergency) = emergency {
            named("`emergency`", self.machine.emergency(entry.index, emergency))?;
        }
        if let Ok(write) = entry.context[..].try_into() {
            self.state.writes.push(u64::from_be_bytes(write));
            named("`apply`", self.machine.apply(entry.index, into_bytes(entry.data)))?;
        } else if let Some(registry) = changed_members {
            named("`members_changed`", self.machine.members_changed(entry.index, registry))?;
        }
        Ok(())
    }

    pub fn end_batch(&mut self, position: Option<Position>) -> Fallible {
        let (mut saved, mut ended) = (None, Ok(()));
        if let Some(disk) = self.machine.on_disk() {
            let position =
                position.ok_or("the node does not know which history that entry is in")?;
            ended = named("`end_batch`", disk.end_batch(position));
            saved = Some(position);
        }
        if ended.is_ok() {
            self.machine.batch_applied();
        }
        // A batch that ends in an error may have been saved all the same.
        self.state.digest = self.digest()?;
        self.record.batches.extend(saved.map(|position| (position, self.state.clone())));
        ended?;
        named("`tick`", self.machine.tick())?;
        require(self.digest()? == self.state.digest, "`tick` changes the state")
    }

    pub fn sync(&mut self) -> Fallible {
        let Some(disk) = self.machine.on_disk() else { return Ok(()) };
        named("`sync`", disk.sync().and_then(|syncer| syncer()))?;
        self.record.batches = Vec::from_iter(self.record.batches.pop());
        self.record.is_synced = !self.record.batches.is_empty();
        Ok(())
    }

    pub fn view(&mut self, line: ReleaseLine) -> Fallible<View> {
        let writer = named("`snapshot`", self.machine.snapshot(line))?;
        Ok(View { state: self.state.clone(), writer })
    }

    /// Call `end_restore` next.
    pub fn restore(&mut self, checkpoint: &Checkpoint, mut bytes: Bytes) -> Fallible {
        self.state = State::decode(&mut bytes);
        // A restore may give up the position, synced or not.
        self.record.is_synced = false;
        let (index, line) = (checkpoint.index(), checkpoint.line());
        if let Err(error) = self.faults.may_fail() {
            let mut half = Trickle(bytes.split_to(bytes.len() / 2)).chain(Unreadable(error));
            return self.machine.restore(index, line, &mut half).and(Err(error.into()));
        }
        named("`restore`", self.machine.restore(index, line, &mut Trickle(bytes)))
    }

    pub fn end_restore(&mut self, position: Option<Position>) -> Fallible {
        let wanted = self.state.digest;
        self.end_batch(position)?;
        let fault = "`restore` gives another state than there was when `snapshot` was called";
        require(self.state.digest == wanted, fault)?;
        self.sync()
    }
}
