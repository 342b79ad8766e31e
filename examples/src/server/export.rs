//! Shows the writes in a quarantine as keys and values.
//!
//! Most are still log entries. Those that the member had already compacted are found in its
//! quarantined snapshot, as the keys last written after the fork.

use std::collections::BTreeSet;

use raft_ext::ReleaseLine;
use raft_ext::admin::ExportWriter;
use raft_ext::driver::{BoxError, Export, Handle};

use crate::kv::{Command, Machine, Op, SnapshotReader};
use crate::lost_write::Fields;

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
    let snapshot = export.old_state()?.and_then(|state| state.snapshot);
    let Some((_, state)) = snapshot.filter(|(checkpoint, _)| checkpoint.index() > fork) else {
        return Ok(());
    };
    let logged = self_contained(export)?;
    for record in SnapshotReader::new(state, any_line())? {
        let record = record?;
        if record.index > fork && !logged.contains(&record.index) {
            let op = if record.op == Op::Append { Op::Put } else { record.op };
            let command = Command::new(op, &record.key, &record.value);
            out.decoded_state(record.index, Fields::from(command))?;
        }
    }
    Ok(())
}

/// The logged writes that say all that their records do. What an append or a condition comes to
/// depends on earlier writes, which may have left the log.
fn self_contained(export: &Export) -> Result<BTreeSet<u64>, BoxError> {
    let mut indexes = BTreeSet::new();
    for entry in export.entries() {
        let entry = entry?;
        let command = Command::decode(&entry.command, any_line());
        if command.is_ok_and(|command| command.op != Op::Append && command.condition.is_empty()) {
            indexes.insert(entry.index);
        }
    }
    Ok(indexes)
}
