//! A log that nobody waits for.
//!
//! Whatever reads a process's output may stall or die, and a write to a full pipe blocks. So lines go
//! into a bounded queue, and a thread writes them. When the queue is full the oldest lines are
//! dropped and counted, so the last words are always kept. A line in their place says how many.
//!
//! ```
//! # #[cfg(feature = "server")] {
//! let logger = raft_ext_admin::log::logger(slog::Level::Info);
//! slog::info!(logger, "serving"; "port" => 7002);
//! raft_ext_admin::log::flush();
//! # }
//! ```

#[cfg(feature = "server")]
mod records;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use crate::text::plain;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long a process that is ending waits for the reader.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

static STDERR: OnceLock<Arc<Log>> = OnceLock::new();
static STDOUT: OnceLock<Arc<Log>> = OnceLock::new();

/// A `slog` logger that writes a line of plain text to standard error for each record of at least
/// `level`. From then on, a panic's message and a `Console`'s warnings go the same way.
#[cfg(feature = "server")]
pub fn logger(level: slog::Level) -> slog::Logger {
    use slog::Drain;
    slog::Logger::root(records::Records(stderr()).filter_level(level).ignore_res(), slog::o!())
}

/// Waits up to two seconds for the queued lines to be written. Call it before the process ends,
/// unless `Console::exit` ends it.
pub fn flush() {
    started().for_each(|log| log.flush(FLUSH_PATIENCE));
}

/// How many lines the process has dropped. `GET /metrics` shows it.
pub fn dropped_lines() -> u64 {
    started().map(|log| log.state().dropped).sum()
}

fn started() -> impl Iterator<Item = &'static Arc<Log>> {
    STDERR.get().into_iter().chain(STDOUT.get())
}

/// Lines of text. The default hook would block a thread that panics, and so hide its death.
pub(crate) fn stderr() -> &'static Log {
    STDERR.get_or_init(|| {
        std::panic::set_hook(Box::new(|panic| {
            let (thread, trace) = (std::thread::current(), std::backtrace::Backtrace::capture());
            let mut text = format!("{} thread {} {panic}", now(), thread.name().unwrap_or("?"));
            if trace.status() == std::backtrace::BacktraceStatus::Captured {
                text += &format!("\n{trace}");
            }
            say(plain(&text));
            flush();
        }));
        Log::start(io::stderr(), |gap| format!("{} WARN {gap}", now()))
    })
}

/// Lines of JSON.
pub(crate) fn stdout() -> &'static Log {
    let note = |gap: &str| {
        serde_json::json!({ "at": now(), "kind": "dropped", "message": gap }).to_string()
    };
    STDOUT.get_or_init(|| Log::start(io::stdout(), note))
}

/// A line on standard error. It is queued in a process that has a log there, and is otherwise
/// written at once, as a short command's should be.
pub(crate) fn say(line: String) {
    match STDERR.get() {
        Some(log) => log.line(line),
        None => drop(io::stderr().write_all((line + "\n").as_bytes())),
    }
}

/// A line on standard output, as for [`say`].
pub(crate) fn print(line: String) -> io::Result<()> {
    let Some(log) = STDOUT.get() else { return io::stdout().write_all((line + "\n").as_bytes()) };
    log.line(line);
    Ok(())
}

pub(crate) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

#[derive(Default)]
pub(crate) struct Log {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    bytes: usize,
    is_writing: bool,
    dropped: u64,
}

impl Log {
    /// `note` makes the line that tells of a gap.
    fn start(out: impl Write + Send + 'static, note: fn(&str) -> String) -> Arc<Self> {
        let log = Arc::new(Self::default());
        let writer = log.clone();
        // With no thread the log is as one that nobody reads.
        let _ =
            std::thread::Builder::new().name("log".into()).spawn(move || writer.write(out, note));
        log
    }

    pub fn line(&self, line: String) {
        let mut state = self.state();
        state.bytes += line.len();
        while state.bytes > MAX_QUEUED_BYTES && state.pop().is_some() {
            state.dropped += 1;
        }
        state.lines.push_back(line);
        self.changed.notify_all();
    }

    fn flush(&self, patience: Duration) {
        let is_behind = |state: &mut State| state.is_writing || !state.lines.is_empty();
        drop(self.changed.wait_timeout_while(self.state(), patience, is_behind));
    }

    /// A pipe that is closed fails each write, which only counts as a drop.
    fn write(&self, mut out: impl Write, note: fn(&str) -> String) {
        let (mut state, mut told) = (self.state(), 0);
        loop {
            let Some(line) = state.pop() else {
                state.is_writing = false;
                self.changed.notify_all();
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let dropped = state.dropped;
            state.is_writing = true;
            drop(state);
            let gap = match dropped - told {
                0 => String::new(),
                count => {
                    note(&format!("{count} lines were dropped, since nothing read them")) + "\n"
                }
            };
            let written = out.write_all(format!("{gap}{line}\n").as_bytes());
            state = self.state();
            match written {
                Ok(()) => told = dropped,
                Err(_) => state.dropped += 1,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn pop(&mut self) -> Option<String> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_reader_that_stalls_misses_old_lines_and_is_told_how_many() {
        const LINES: u64 = 10_000;
        let (reader, writer) = io::pipe().unwrap();
        let log = Log::start(writer, str::to_owned);
        (0..LINES).for_each(|n| log.line(format!("{n:01000}")));
        log.line("last words".into());
        log.flush(Duration::from_millis(1));
        assert!(log.state().bytes <= MAX_QUEUED_BYTES);

        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        let (mut read, mut missed) = (0, 0);
        for line in lines.take_while(|line| line != "last words") {
            match line.split_once(" lines were dropped") {
                Some((count, _)) => missed += count.parse::<u64>().unwrap(),
                None => read += 1,
            }
        }
        assert!(missed > 0 && missed == log.state().dropped && read + missed == LINES);
    }

    #[test]
    fn lines_for_a_closed_pipe_are_counted() {
        struct Closed;
        impl Write for Closed {
            fn write(&mut self, _: &[u8]) -> io::Result<usize> {
                Err(io::ErrorKind::BrokenPipe.into())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let log = Log::start(Closed, str::to_owned);
        (0..3).for_each(|n| log.line(n.to_string()));
        log.flush(Duration::from_secs(60));
        assert_eq!(log.state().dropped, 3);
    }
}
