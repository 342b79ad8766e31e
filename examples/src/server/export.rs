//! Shows the writes in a quarantine as keys and values.
//!
//! Most are still log entries. Those that the member had already compacted are found in its
//! quarantined snapshot, as the keys last written after the fork.

use base64::prelude::*;
use raft_ext::ReleaseLine;
use raft_ext::admin::ExportWriter;
use raft_ext::driver::{BoxError, Export, Handle};
use serde::Serialize;

use crate::kv::{Command, Machine, Op, SnapshotReader};

/// What a line of the export says of one write.
#[derive(Serialize)]
struct Fields<'a> {
    op: &'static str,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_text: Option<&'a str>,
    value: String,
}

impl<'a> From<Command<'a>> for Fields<'a> {
    fn from(Command { op, key, value }: Command<'a>) -> Self {
        let key_text = str::from_utf8(key).ok();
        let [key, value] = [key, value].map(|bytes| BASE64_STANDARD.encode(bytes));
        Self { op: op.name(), key, key_text, value }
    }
}

/// A quarantine can hold what a later binary wrote before a downgrade, and exporting applies none
/// of it, so it is read with all that this build knows.
fn any_line() -> ReleaseLine {
    crate::kv::append_line()
}

pub(super) fn write(driver: &Handle<Machine>, out: &mut ExportWriter<'_>) -> Result<(), BoxError> {
    let export = driver.export_quarantine(out.quarantine().epoch)?;
    let export = export.ok_or("the quarantine was deleted during the export")?;
    write_compacted(&export, out)?;
    for entry in export.entries() {
        let entry = entry?;
        match Command::decode(&entry.command, any_line()) {
            Ok(command) => out.decoded_command(entry.index, entry.term, Fields::from(command))?,
            Err(_) => out.command(entry.index, entry.term, &entry.command)?,
        }
    }
    Ok(())
}

fn write_compacted(export: &Export, out: &mut ExportWriter<'_>) -> Result<(), BoxError> {
    let fork = export.quarantine().fork;
    let first_logged = export.entries().next().transpose()?.map_or(u64::MAX, |entry| entry.index);
    let snapshot = export.old_state()?.and_then(|state| state.snapshot);
    let Some((_, state)) = snapshot.filter(|(checkpoint, _)| checkpoint.index() > fork) else {
        return Ok(());
    };
    for record in SnapshotReader::new(state, any_line())? {
        let record = record?;
        // A logged put or delete says all that its record does. A logged append does not.
        let logged = record.index >= first_logged && record.op != Op::Append;
        if record.index > fork && !logged {
            let op = if record.op == Op::Append { Op::Put } else { record.op };
            let command = Command { op, key: &record.key, value: &record.value };
            out.decoded_state(record.index, Fields::from(command))?;
        }
    }
    Ok(())
}
