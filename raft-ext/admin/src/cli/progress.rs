//! Tells the operator how long work is getting on.

use std::fmt::Display;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use super::Console;
use super::console::to_stderr;
use crate::program::Program;

const INTERVAL: Duration = Duration::from_secs(1);

/// Writes a line to standard error at most once a second, and none for work that is done by then.
#[derive(Debug)]
pub struct Progress {
    program: Program,
    last: Instant,
}

impl Progress {
    /// For work that begins now.
    pub fn new(console: &Console) -> Self {
        Self { program: console.program(), last: Instant::now() }
    }

    /// Says where the work stands, if a line is due.
    pub fn tell(&mut self, line: impl Display) {
        if self.last.elapsed() >= INTERVAL {
            self.last = Instant::now();
            to_stderr(self.program, &line.to_string());
        }
    }

    /// Says that `bytes` of the work that is described as `doing` are done, if a line is due.
    pub fn tell_bytes(&mut self, doing: impl Display, bytes: u64) {
        self.tell(format_args!("{doing}: {} MiB so far", bytes >> 20));
    }

    /// `input`, which tells how much of it has been read.
    pub fn reading(self, doing: impl Display, input: impl Read) -> impl Read {
        Reading { progress: self, doing, input, bytes: 0 }
    }
}

struct Reading<D, R> {
    progress: Progress,
    doing: D,
    input: R,
    bytes: u64,
}

impl<D: Display, R: Read> Read for Reading<D, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let size = self.input.read(out)?;
        self.bytes += size as u64;
        self.progress.tell_bytes(&self.doing, self.bytes);
        Ok(size)
    }
}
