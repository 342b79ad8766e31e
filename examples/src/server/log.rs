//! The log: one line of plain text for each record, on standard error.
//!
//! `slog-term` would pass on the line breaks and terminal escapes in users' text.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::time::SystemTime;

use raft_ext::admin::plain_line;
use slog::{Drain, KV, Key, Level, Logger, OwnedKVList, Record, Serializer};

pub(super) fn to_stderr(level: Level) -> Logger {
    Logger::root(Stderr.filter_level(level).ignore_res(), slog::o!())
}

struct Stderr;

impl Drain for Stderr {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, context: &OwnedKVList) -> Result<(), slog::Never> {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let mut line = Line(format!("{now} {} {}", record.level().as_short_str(), record.msg()));
        let _ = record.kv().serialize(record, &mut line);
        let _ = context.serialize(record, &mut line);
        // A log that cannot be written is no reason to stop serving.
        let _ = std::io::stderr().write_all((plain_line(&line.0) + "\n").as_bytes());
        Ok(())
    }
}

struct Line(String);

impl Serializer for Line {
    fn emit_arguments(&mut self, key: Key, value: &fmt::Arguments<'_>) -> slog::Result {
        Ok(write!(self.0, ", {key}: {value}")?)
    }
}
