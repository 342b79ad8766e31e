use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex};

use raft_ext::driver::{BoxError, OnDisk, SnapshotWriter, StateMachine, Syncer};
use raft_ext::{Bytes, Emergency, Position, Registry, ReleaseLine};

use super::Gate;

/// Keeps every command, so that any loss, repeat or reordering shows. Clones share their state,
/// which makes it a machine on a disk of its own if it is `durable` or `on_disk`.
#[derive(Clone, Default)]
pub struct History {
    state: Arc<Mutex<State>>,
    /// It reports its index.
    pub durable: bool,
    /// It reports its position, and only what it has synced outlasts a power cut.
    pub on_disk: bool,
    /// It lists the members' roles among the commands, whenever they change.
    pub follows_members: bool,
    /// It lists its import and each emergency among the commands.
    pub follows_history: bool,
    pub needs_copies: bool,
    /// Holds up the commands that begin with `slow`.
    pub applying: Gate,
    pub writing: Gate,
    pub restoring: Gate,
    pub syncing: Gate,
}

#[derive(Clone, Default)]
pub struct Files {
    commands: Vec<String>,
    applied: u64,
    position: Option<Position>,
}

#[derive(Default)]
struct State {
    files: Files,
    synced: Files,
    resets: u64,
    batches: u64,
    /// How many commands it held when it was last told of a batch.
    published: usize,
    ticks: u64,
    fails_to_sync: bool,
    calls: Vec<String>,
}

impl History {
    pub fn commands(&self) -> Vec<String> {
        self.files().commands
    }

    pub fn files(&self) -> Files {
        self.state.lock().unwrap().files.clone()
    }

    pub fn durable_files(&self) -> Files {
        self.state.lock().unwrap().synced.clone()
    }

    pub fn put_back(&self, files: &Files) {
        let mut state = self.state.lock().unwrap();
        (state.files, state.synced) = (files.clone(), files.clone());
    }

    pub fn lose_power(&self) {
        self.put_back(&self.durable_files());
    }

    pub fn fail_next_sync(&self) {
        self.state.lock().unwrap().fails_to_sync = true;
    }

    pub fn batches(&self) -> u64 {
        self.state.lock().unwrap().batches
    }

    pub fn published(&self) -> usize {
        self.state.lock().unwrap().published
    }

    pub fn ticks(&self) -> u64 {
        self.state.lock().unwrap().ticks
    }

    /// The calls to `snapshot`, `restore` and `reset` since this was last asked.
    pub fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().calls)
    }
}

impl StateMachine for History {
    type Output = String;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<String, BoxError> {
        if self.is_slow(&command) {
            self.applying.pass();
        }
        let command = String::from_utf8(command.into())?;
        assert_ne!(command, "panic", "told to panic");
        let files = &mut self.state.lock().unwrap().files;
        assert!(index > files.applied, "entry {index} was applied twice");
        files.applied = index;
        files.commands.push(command.clone());
        Ok(command)
    }

    fn is_slow(&self, command: &Bytes) -> bool {
        command.starts_with(b"slow")
    }

    fn batch_applied(&mut self) {
        let mut state = self.state.lock().unwrap();
        state.published = state.files.commands.len();
    }

    fn tick(&mut self) -> Result<(), BoxError> {
        self.state.lock().unwrap().ticks += 1;
        Ok(())
    }

    fn emergency(&mut self, index: u64, emergency: &Emergency) -> Result<bool, BoxError> {
        if self.follows_history {
            self.apply(index, format!("{:?} at {index}", emergency.verdict).into())?;
        }
        Ok(self.follows_history)
    }

    fn import(&mut self, line: ReleaseLine, from: &mut dyn Read) -> Result<(), BoxError> {
        self.restore(1, line, from)?;
        let mark = self.follows_history.then(|| "imported".to_owned());
        self.state.lock().unwrap().files.commands.extend(mark);
        Ok(())
    }

    fn check_downgrade(&self, line: ReleaseLine) -> Result<(), String> {
        let is_new = self.commands().contains(&"new format".to_owned());
        if is_new { Err(format!("{line} cannot read it")) } else { Ok(()) }
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let (view, gate) = (self.commands(), self.writing.clone());
        self.state.lock().unwrap().calls.push(format!("snapshot at {line}"));
        Ok(Box::new(move |out| {
            gate.pass();
            Ok(view.iter().try_for_each(|command| writeln!(out, "{command}"))?)
        }))
    }

    fn restore(&mut self, at: u64, line: ReleaseLine, from: &mut dyn Read) -> Result<(), BoxError> {
        self.restoring.pass();
        let commands = BufReader::new(from).lines().collect::<Result<_, _>>()?;
        let mut state = self.state.lock().unwrap();
        state.files = Files { commands, applied: at, position: None };
        state.calls.push(format!("restore at {line}"));
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        let mut state = self.state.lock().unwrap();
        (state.files, state.synced) = Default::default();
        state.resets += 1;
        state.calls.push("reset".into());
        Ok(())
    }

    fn members_changed(&mut self, index: u64, registry: &Registry) -> Result<bool, BoxError> {
        if self.follows_members {
            let roles: Vec<_> = registry.members().iter().map(|m| m.role.to_string()).collect();
            self.apply(index, format!("{} at {index}", roles.join(" ")).into())?;
        }
        Ok(self.follows_members)
    }

    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        self.on_disk.then_some(self)
    }

    fn applied_index(&self) -> u64 {
        u64::from(self.durable) * self.state.lock().unwrap().files.applied
    }
}

impl OnDisk for History {
    fn position(&self) -> Result<Option<Position>, BoxError> {
        Ok(self.files().position)
    }

    fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.commands().is_empty())
    }

    fn end_batch(&mut self, position: Position) -> Result<(), BoxError> {
        let mut state = self.state.lock().unwrap();
        assert!(position.index() >= state.files.applied);
        state.files.position = Some(Position::decode(position.encode())?);
        state.batches += 1;
        Ok(())
    }

    fn needs_copies(&self) -> bool {
        self.needs_copies
    }

    /// It saves the least that it may: the batches that had ended when it was asked.
    fn sync(&mut self) -> Result<Syncer, BoxError> {
        let (machine, files) = (self.clone(), self.files());
        let resets = self.state.lock().unwrap().resets;
        Ok(Box::new(move || {
            machine.syncing.pass();
            let mut state = machine.state.lock().unwrap();
            if std::mem::take(&mut state.fails_to_sync) {
                return Err("the disk is full".into());
            }
            let index = |files: &Files| files.position.map(|position| position.index());
            if state.resets == resets && index(&files) > index(&state.synced) {
                state.synced = files;
            }
            Ok(())
        }))
    }
}
