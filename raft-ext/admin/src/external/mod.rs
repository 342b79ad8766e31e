//! A command of the operator's own, run with no shell and for a bounded time.

#[cfg(unix)]
mod group;
#[cfg(unix)]
mod running;
#[cfg(unix)]
mod startable;
#[cfg(all(test, unix))]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::bounded;
use crate::failure::{Failure, Result};
use crate::text::plain_line;

/// How long a look at a few files may take.
const CHECK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct External {
    /// Where it runs, and what a relative path to the program starts from.
    pub directory: PathBuf,
    pub program: String,
    pub arguments: Vec<String>,
    pub timeout: Duration,
}

impl External {
    /// Runs it to a successful end, and gives its output. `prepare` adds arguments and variables.
    ///
    /// However it ends, what it has started in its process group has been killed by then.
    pub fn run(&self, input: &str, prepare: impl FnOnce(&mut Command)) -> Result<String> {
        self.run_from(Instant::now(), input, prepare)
    }

    /// The same, but it is given its input only at `start`, and its time-out runs from then.
    pub fn run_from(
        &self,
        start: Instant,
        input: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<String> {
        let run = |mut command| {
            prepare(&mut command);
            running::to_end(command, start, input.as_bytes(), self.timeout)
        };
        self.command().and_then(run).map_err(|error| self.fault(&error))
    }

    /// Shows that it could start now, as this user, and runs nothing.
    pub fn check(&self) -> Result<()> {
        let check = |command: Command| {
            let name = command.get_program().to_string_lossy().into_owned();
            bounded::within(CHECK_PATIENCE, &name, move || startable::check(&command))?
        };
        self.command().and_then(check).map_err(|error| self.fault(&error))
    }

    /// As a file gives it.
    pub fn describe(&self) -> serde_json::Value {
        let words: Vec<_> = [&self.program].into_iter().chain(&self.arguments).collect();
        serde_json::json!({ "command": words, "timeout_ms": self.timeout.as_millis() as u64 })
    }

    fn command(&self) -> io::Result<Command> {
        let directory = std::path::absolute(self.directory.join("."))?;
        let program = Path::new(&self.program);
        let is_bare_name = program.components().count() == 1;
        let mut command =
            Command::new(if is_bare_name { program.to_owned() } else { directory.join(program) });
        command.args(&self.arguments).current_dir(directory);
        Ok(command)
    }

    fn fault(&self, error: &io::Error) -> Failure {
        Failure::refused("command_failed", plain_line(&format!("{}: {error}", self.program)))
    }
}

/// Only a process group can end all that a command has started.
#[cfg(not(unix))]
mod running {
    use super::*;

    pub fn check(_: &Command) -> io::Result<()> {
        Err(io::Error::other("commands are run only on Unix"))
    }

    pub fn to_end(command: Command, _: Instant, _: &[u8], _: Duration) -> io::Result<String> {
        check(&command).map(|()| String::new())
    }
}
#[cfg(not(unix))]
use running as startable;
