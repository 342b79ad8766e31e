use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex};

use raft_ext::driver::{BoxError, SnapshotWriter, StateMachine};
use raft_ext::{Bytes, ReleaseLine};

use super::Gate;

/// Keeps every command, so that any loss, repeat or reordering shows. Clones share their state,
/// which makes it a machine on a disk of its own if it is `durable`.
#[derive(Clone, Default)]
pub struct History {
    state: Arc<Mutex<State>>,
    pub durable: bool,
    pub writing: Gate,
    pub restoring: Gate,
}

#[derive(Default)]
struct State {
    commands: Vec<String>,
    applied: u64,
    calls: Vec<String>,
}

impl History {
    pub fn commands(&self) -> Vec<String> {
        self.state.lock().unwrap().commands.clone()
    }

    /// The calls other than `apply` since this was last asked.
    pub fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().calls)
    }
}

impl StateMachine for History {
    type Output = String;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<String, BoxError> {
        let command = String::from_utf8(command.into())?;
        assert_ne!(command, "panic", "told to panic");
        let mut state = self.state.lock().unwrap();
        assert!(index > state.applied, "entry {index} was applied twice");
        state.applied = index;
        state.commands.push(command.clone());
        Ok(command)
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
        (state.commands, state.applied) = (commands, at);
        state.calls.push(format!("restore at {line}"));
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        let mut state = self.state.lock().unwrap();
        (state.commands, state.applied) = (Vec::new(), 0);
        state.calls.push("reset".into());
        Ok(())
    }

    fn applied_index(&self) -> u64 {
        u64::from(self.durable) * self.state.lock().unwrap().applied
    }
}
