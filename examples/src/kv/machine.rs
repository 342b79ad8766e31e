//! The state as the driver sees it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raft_ext::driver::{BoxError, OnDisk, SnapshotWriter, StateMachine, Syncer};
use raft_ext::{Emergency, Position, ReleaseLine, Verdict};
use tokio::sync::watch;

use super::draft::Draft;
use super::file::{Ending, Failure, Health};
use super::state::State;
use super::value::Values;
use super::version::OVERHEAD_BYTES;
use super::writer::{Home, Opened, Writer};
use super::{
    Answer, Command, Expire, Found, Op, Outcome, ReadError, Refused, Request, View, snapshot,
};
use crate::limits::MAX_VALUE_BYTES;

/// The name of the state's file in a member's data directory.
pub const STATE_FILE: &str = "state.redb";
/// The entry that an imported backup stands for.
pub(super) const IMPORT_INDEX: u64 = 1;

/// A command that may look at more keys than this is applied off the Raft thread.
const MAX_QUICK_KEYS: usize = 2048;
/// So is the next command of a batch that has taken this long, which lets heartbeats in.
const MAX_BATCH_TIME: Duration = Duration::from_millis(25);
/// How many steps of sweeping go with each write, which makes work for two, and with each tick.
const SWEEP_PER_WRITE: usize = 4;
const SWEEP_PER_TICK: usize = 4096;
/// How many commands back the state's hash is remembered.
const TRAIL: usize = 1 << 17;

/// The store's state on one member.
pub struct Machine {
    pub(super) binary: ReleaseLine,
    pub(super) draft: Draft,
    pub(super) writer: Writer,
    home: Home,
    position: Option<Position>,
    batch_began: Option<Instant>,
    views: watch::Sender<View>,
    /// The index of each of the latest commands, and the state's hash after it.
    trail: VecDeque<(u64, u64)>,
}

impl Machine {
    /// Opens the state in `data_dir` for a binary on line `binary`, and changes nothing there.
    pub fn open(binary: ReleaseLine, data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(STATE_FILE);
        let health = Health::new(&path);
        let mut opened = health.guard(|| Opened::existing(&path))?;
        let saved = opened.as_mut().map(|opened| health.guard(|| read(opened, &health)));
        let mut machine = Self::new(binary, Home::File(path), opened, health)?;
        if let Some((draft, position)) = saved.transpose()?.flatten() {
            (machine.draft, machine.position) = (draft, Some(position));
            machine.note_hash(position.index());
            machine.publish();
        }
        Ok(machine)
    }

    /// An empty state that no member runs. Its file in `directory` goes when it does.
    pub fn scratch(binary: ReleaseLine, directory: &Path) -> io::Result<Self> {
        Self::new(binary, Home::Scratch(directory.to_owned()), None, Health::new(directory))
    }

    fn new(
        binary: ReleaseLine,
        home: Home,
        opened: Option<Opened>,
        health: Arc<Health>,
    ) -> io::Result<Self> {
        let writer = Writer::start(home.clone(), opened, health)?;
        let (draft, views, trail) = Default::default();
        Ok(Self { binary, draft, writer, home, position: None, batch_began: None, views, trail })
    }

    /// The state as it is now.
    pub fn view(&self) -> View {
        View(Arc::new(self.draft.state.clone()))
    }

    /// Gives the state after each batch. It is empty while the member restores or starts over.
    pub fn views(&self) -> watch::Receiver<View> {
        self.views.subscribe()
    }

    /// All that `/kv` knows of `key`.
    pub fn find(&self, key: &[u8]) -> Found {
        self.draft.state.find(key)
    }

    /// The hash of the whole state after entry `index`, which must have been applied. `None` if
    /// that is too long ago.
    pub fn hash_after(&self, index: u64) -> Option<u64> {
        let later = self.trail.partition_point(|(written, _)| *written <= index);
        Some(self.trail[later.checked_sub(1)?].1)
    }

    /// Gives up every revision and lease id that any cluster can have used by `now`. Do it to the
    /// state of a backup from `taken_at` that is to found a cluster. Both are in microseconds.
    pub fn leap(&mut self, taken_at: i64, now: i64) {
        // Leaps can take a state ahead of the clock, and a later restore of the same backup must
        // still begin higher. At half the clock's pace, that lead is lost in the end.
        self.draft.leap(now, now.saturating_sub(taken_at) / 2);
    }

    fn note_hash(&mut self, index: u64) {
        if self.trail.len() == TRAIL {
            self.trail.pop_front();
        }
        self.trail.push_back((index, self.draft.state.hash()));
    }

    fn publish(&self) {
        self.views.send_replace(self.view());
    }

    /// Says whether there has been a commit since the last time.
    pub(super) fn follow_file(&mut self) -> io::Result<bool> {
        let stored = self.writer.take_stored()?;
        Ok(stored.map(|stored| self.draft.state.values.follow(stored)).is_some())
    }

    fn save(&mut self, position: Position) {
        let Draft { state, early, late, last_id, last_ended, .. } = &mut self.draft;
        let ending = Ending::new(state.header, position.encode(), *last_id, state.hash());
        self.writer.queue(early.drain(..).chain(late.drain(..)), Some(ending));
        (*last_ended, self.position) = (*last_id, Some(position));
    }

    fn request(&mut self, request: Request) -> Result<Outcome, ReadError> {
        let draft = &mut self.draft;
        match request {
            Request::Begin(begin) => draft.begin(begin),
            _ if !draft.state.header.is_in_use() => return Err(Refused::NotInUse.into()),
            Request::Txn(txn) => return draft.txn(&txn).map(Outcome::Txn),
            Request::Grant(grant) => return Ok(Outcome::Lease(draft.grant(grant)?)),
            Request::Renew(id) => return Ok(Outcome::Lease(draft.renew(id)?)),
            Request::Compact(revision) => draft.compact(revision)?,
            Request::Revoke(id) => draft.revoke(id, None)?,
            Request::Expire(Expire { id, renewed }) => draft.revoke(id, Some(renewed))?,
        }
        Ok(Outcome::Done)
    }

    fn write(&mut self, index: u64, command: Command<'_>) -> Result<Outcome, ReadError> {
        let (Command { op, key, value, condition }, draft) = (command, &mut self.draft);
        if !condition.is_empty() {
            draft.state.header.notes.has_conditions = true;
            let Found { value, modified } = draft.state.find(key);
            if !condition.admits(index, value.map(|(_, etag)| etag), modified) {
                return Err(Refused::ConditionFailed.into());
            }
        }
        let prev = draft.state.current(key).cloned();
        let replaced_bytes = prev.as_ref().map_or(0, |prev| prev.cost()) + OVERHEAD_BYTES;
        let version = match (op, prev) {
            (Op::Delete, None) => {
                draft.note_delete(key.into());
                return Ok(Outcome::Written(None));
            }
            (Op::Delete, Some(prev)) => {
                draft.delete(prev);
                None
            }
            (Op::Append, Some(prev)) if prev.len as usize + value.len() > MAX_VALUE_BYTES => {
                return Err(Refused::TooLarge.into());
            }
            (Op::Append, Some(prev)) => {
                let whole = [&draft.state.values.load(&prev)?[..], value].concat();
                Some(draft.put(op, key, whole.into(), prev.lease))
            }
            _ => Some(draft.put(op, key, Bytes::copy_from_slice(value), 0)),
        };
        draft.compact_behind(replaced_bytes);
        Ok(Outcome::Written(version.map(|version| version.etag())))
    }
}

/// The state that the file's last batch left, if one has ended.
fn read(opened: &mut Opened, health: &Arc<Health>) -> Result<Option<(Draft, Position)>, Failure> {
    let Some((ending, parts)) = opened.file.load()? else { return Ok(None) };
    let mut values = Values::default();
    values.follow(opened.file.stored(health)?);
    let state = State::assemble(parts, values).map_err(Failure::damage)?;
    if state.hash() != ending.hash {
        return Err(Failure::damage("it does not hold the keys that it did"));
    }
    let position = Position::decode(ending.position).map_err(Failure::damage)?;
    Ok(Some((Draft::new(state, ending.last_id), position)))
}

impl StateMachine for Machine {
    type Output = Result<Answer, Refused>;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<Self::Output, BoxError> {
        self.writer.wait_for_room()?;
        self.batch_began.get_or_insert_with(Instant::now);
        self.draft.begin_entry(index);
        let outcome = match Request::from_command(&command) {
            Some(request) => self.request(request?),
            None => self.write(index, Command::decode(&command, self.binary)?),
        };
        self.note_hash(index);
        self.draft.sweep(SWEEP_PER_WRITE * self.draft.early.len());
        // A batch of small commands can make many large values, so they do not wait for its end.
        self.writer.queue(self.draft.early.drain(..), None);
        self.follow_file()?;
        match outcome {
            Ok(outcome) => Ok(Ok(Answer { revision: self.draft.state.header.revision, outcome })),
            Err(ReadError::Refused(refused)) => Ok(Err(refused)),
            Err(ReadError::Disk(error)) => Err(error.into()),
        }
    }

    fn is_slow(&self, command: &Bytes) -> bool {
        let state = &self.draft.state;
        let has_many_keys = match Request::from_command(command) {
            Some(Ok(Request::Txn(txn))) => state.effort(&txn) > MAX_QUICK_KEYS as u64,
            Some(Ok(Request::Revoke(id) | Request::Expire(Expire { id, .. }))) => {
                state.attached_to(id).nth(MAX_QUICK_KEYS).is_some()
            }
            _ => false,
        };
        let is_long = self.batch_began.is_some_and(|began| began.elapsed() > MAX_BATCH_TIME);
        has_many_keys || is_long || !self.writer.has_room()
    }

    fn batch_applied(&mut self) {
        self.batch_began = None;
        self.publish();
    }

    fn tick(&mut self) -> Result<(), BoxError> {
        let has_swept = self.draft.sweep(SWEEP_PER_TICK);
        if let Some(position) = self.position.filter(|_| has_swept) {
            self.save(position);
        }
        if self.follow_file()? || has_swept {
            // Nobody need wake for it, but the view before would keep what has been freed.
            self.views.send_if_modified(|view| {
                *view = self.view();
                false
            });
        }
        Ok(())
    }

    fn emergency(&mut self, index: u64, emergency: &Emergency) -> Result<bool, BoxError> {
        let (plan, mut has_leapt) = (emergency.plan.plan(), false);
        if emergency.verdict == Verdict::MayLose {
            // Each rival may have leapt, and by a clock of its own. So this follows them first.
            let rivals = plan.given_up().iter().map(|rival| rival.planned_at);
            for seconds in rivals.chain([plan.planned_at()]) {
                let now = i64::try_from(seconds.saturating_mul(1_000_000)).unwrap_or(i64::MAX);
                has_leapt = self.draft.leap(now, 0);
            }
        }
        self.note_hash(index);
        Ok(has_leapt)
    }

    fn check_downgrade(&self, _: ReleaseLine) -> Result<(), String> {
        let why = "etcd's API has been used, and an earlier release cannot read its revisions; restore a backup from before that into a new cluster";
        if self.draft.state.header.is_in_use() { Err(why.to_owned()) } else { Ok(()) }
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let state = self.draft.state.clone();
        Ok(Box::new(move |out| Ok(snapshot::write(&state, line, out)?)))
    }

    fn restore(
        &mut self,
        index: u64,
        _: ReleaseLine,
        state: &mut dyn Read,
    ) -> Result<(), BoxError> {
        // The old state goes first, so that a member never holds two.
        self.reset()?;
        self.load(index, state)?;
        self.note_hash(index);
        Ok(())
    }

    fn import(&mut self, line: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        self.restore(IMPORT_INDEX, line, state)?;
        self.draft.state.header.notes.is_restored = true;
        self.draft.leap(0, 0);
        self.note_hash(IMPORT_INDEX);
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.writer.close();
        self.home.remove()?;
        self.writer = Writer::start(self.home.clone(), None, Health::new(self.home.path()))?;
        (self.position, self.trail) = Default::default();
        // Freeing a large state takes long, and so does closing its file.
        let old = (std::mem::take(&mut self.draft), self.views.send_replace(View::default()));
        std::thread::Builder::new().spawn(move || drop(old))?;
        Ok(())
    }

    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        Some(self)
    }
}

impl OnDisk for Machine {
    fn position(&self) -> Result<Option<Position>, BoxError> {
        Ok(self.position)
    }

    fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.position.is_none())
    }

    fn end_batch(&mut self, position: Position) -> Result<(), BoxError> {
        self.save(position);
        Ok(())
    }

    fn sync(&mut self) -> Result<Syncer, BoxError> {
        let wait = self.writer.sync();
        Ok(Box::new(|| Ok(wait()?)))
    }

    /// The release before knows nothing of the file, and needs the snapshot.
    fn needs_copies(&self) -> bool {
        !self.draft.state.header.is_in_use()
    }
}
