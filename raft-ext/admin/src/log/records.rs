//! `slog`'s records as lines. `slog-term` would pass on the line breaks and terminal escapes in users'
//! text.

use std::fmt::{self, Write};

use slog::{Drain, KV, Key, OwnedKVList, Record, Serializer};

pub struct Records(pub &'static super::Log);

impl Drain for Records {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &Record<'_>, context: &OwnedKVList) -> Result<(), slog::Never> {
        let level = record.level().as_short_str();
        let mut line = Line(format!("{} {level} {}", super::now(), record.msg()));
        let _ = record.kv().serialize(record, &mut line);
        let _ = context.serialize(record, &mut line);
        self.0.line(crate::text::plain_line(&line.0));
        Ok(())
    }
}

struct Line(String);

impl Serializer for Line {
    fn emit_arguments(&mut self, key: Key, value: &fmt::Arguments<'_>) -> slog::Result {
        Ok(write!(self.0, ", {key}: {value}")?)
    }
}
