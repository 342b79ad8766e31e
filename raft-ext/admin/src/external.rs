//! A command of the operator's own, run with no shell and for a bounded time.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::failure::{Failure, Result};
use crate::text::plain_line;

/// Several times the largest claim.
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// How much of a failed command's standard error is quoted.
const QUOTED_BYTES: u64 = 1024;
const POLL: Duration = Duration::from_millis(2);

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
    pub fn run(&self, input: &str, prepare: impl FnOnce(&mut Command)) -> Result<String> {
        self.try_run(input, prepare).map_err(|error| {
            Failure::refused("command_failed", format!("{}: {error}", plain_line(&self.program)))
        })
    }

    /// As a file gives it.
    pub fn describe(&self) -> serde_json::Value {
        let words: Vec<_> = [&self.program].into_iter().chain(&self.arguments).collect();
        serde_json::json!({ "command": words, "timeout_ms": self.timeout.as_millis() as u64 })
    }

    /// Its streams are files. A pipe would block a command that writes much, and could be held open
    /// for good by a process that the command leaves behind.
    fn try_run(&self, input: &str, prepare: impl FnOnce(&mut Command)) -> io::Result<String> {
        let (mut stdin, stdout, stderr) =
            (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut command = self.command()?;
        prepare(command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?));
        let status = self.wait(command.spawn()?)?;
        if !status.success() {
            let complaint = plain_line(start_of(stderr, QUOTED_BYTES)?.trim());
            return Err(io::Error::other(format!(
                "it ended with {status}, saying \"{complaint}\""
            )));
        }
        if stdout.metadata()?.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!("it printed over {MAX_OUTPUT_BYTES} bytes")));
        }
        start_of(stdout, MAX_OUTPUT_BYTES)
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

    fn wait(&self, mut child: Child) -> io::Result<ExitStatus> {
        let began = Instant::now();
        while began.elapsed() < self.timeout {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            std::thread::sleep(POLL);
        }
        child.kill()?;
        // A process that hangs on a mount dies only when the mount answers.
        std::thread::Builder::new().spawn(move || child.wait())?;
        Err(io::Error::other(format!("it did not end within {:?}, and was killed", self.timeout)))
    }
}

fn start_of(mut file: File, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
