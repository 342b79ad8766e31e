//! Feeds a command and collects its output, over pipes that never block.
//!
//! What ends the wait is the command's exit, and not the end of its output. So a process that it
//! leaves behind with the pipes open holds up nothing.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::group::Group;

/// Several times the largest claim.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How much of a failed command's standard error is quoted.
const QUOTED_BYTES: usize = 1024;
/// No pipe holds more, so one turn takes all that a command had written when it ended.
const TURN_BYTES: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(2);

pub(super) fn to_end(
    mut command: Command,
    start: Instant,
    mut input: &[u8],
    limit: Duration,
) -> io::Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group::new()?.start(command, limit)?;
    let child = group.command();
    let mut stdin = Some(unblocked(child.stdin.take())?);
    let (mut stdout, mut stderr) =
        (unblocked(child.stdout.take())?, unblocked(child.stderr.take())?);
    let (mut output, mut complaint) = (Vec::new(), Vec::new());
    std::thread::sleep(start.saturating_duration_since(Instant::now()));
    let status = loop {
        let status = child.try_wait()?;
        stdin.take_if(|stdin| !feed(stdin, &mut input));
        collect(&mut stdout, &mut output)?;
        collect(&mut stderr, &mut complaint)?;
        complaint.truncate(QUOTED_BYTES);
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!("it printed over {MAX_OUTPUT_BYTES} bytes")));
        }
        match status {
            Some(status) => break status,
            None if start.elapsed() < limit => std::thread::sleep(POLL),
            None => {
                let problem = format!("it did not end within {limit:?}, and was killed");
                return Err(io::Error::other(problem));
            }
        }
    };
    if !status.success() {
        let complaint = String::from_utf8_lossy(complaint.trim_ascii());
        return Err(io::Error::other(format!("it ended with {status}, saying \"{complaint}\"")));
    }
    Ok(String::from_utf8_lossy(&output).into_owned())
}

fn unblocked<P: AsFd>(pipe: Option<P>) -> io::Result<P> {
    let pipe = pipe.expect("the stream is piped");
    rustix::fs::fcntl_setfl(&pipe, rustix::fs::OFlags::NONBLOCK)?;
    Ok(pipe)
}

/// Says whether there is more to write. A command need not read its input.
fn feed(pipe: &mut impl Write, input: &mut &[u8]) -> bool {
    match pipe.write(input) {
        Ok(written) => {
            *input = &input[written..];
            !input.is_empty()
        }
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
    }
}

fn collect(pipe: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    match pipe.take(TURN_BYTES).read_to_end(bytes) {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}
