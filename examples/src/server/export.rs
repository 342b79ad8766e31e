//! Shows the writes in a quarantine as keys and values.
//!
//! Most are still log entries, and each is shown as it was asked for, so that all members show it
//! alike. The member's old state gives the rest, as lines of their own: the keys whose entries it
//! had already compacted, and what came of the transactions that it knew to be committed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use raft_ext::ReleaseLine;
use raft_ext::admin::ExportWriter;
use raft_ext::driver::{BoxError, Export, Handle};

use crate::kv::{Command, Machine, Op, Record, Request, SnapshotReader};
use crate::lost_write::{Line, Write};

/// A quarantine can hold what a later binary wrote before a downgrade, and exporting applies none
/// of it to this member, so it is read with all that this build knows.
fn any_line() -> ReleaseLine {
    crate::kv::append_line()
}

/// `None` for a command that this build cannot read.
fn lines(command: &bytes::Bytes) -> Option<Vec<Line>> {
    match Request::from_command(command) {
        Some(request) => Some(Line::of_request(&request.ok()?)),
        None => Some(vec![Line::Write(Command::decode(command, any_line()).ok()?.into())]),
    }
}

pub(super) fn write(
    driver: &Handle<Machine>,
    scratch_dir: &Path,
    out: &mut ExportWriter<'_>,
) -> Result<(), BoxError> {
    let export = driver.export_quarantine(out.quarantine().epoch)?;
    let export = export.ok_or("the quarantine was deleted during the export")?;
    write_old_state(&export, scratch_dir, out)?;
    for entry in export.entries() {
        let entry = entry?;
        let Some(lines) = lines(&entry.command) else {
            out.command(entry.index, entry.term, &entry.command)?;
            continue;
        };
        for line in lines {
            out.decoded_command(entry.index, entry.term, line.fields())?;
        }
    }
    Ok(())
}

/// What the lost entries that are known to be committed leave for the old state to say.
#[derive(Default)]
struct Logged {
    /// The entries that say all that their keys' records do. What any other comes to depends on
    /// earlier writes, which may have left the log.
    self_contained: BTreeSet<u64>,
    /// The keys that transactions may have written, each with the last such entry.
    undecided: BTreeMap<Vec<u8>, u64>,
    last_request: u64,
}

impl Logged {
    fn of(export: &Export) -> Result<Self, BoxError> {
        let mut logged = Self::default();
        for entry in export.entries() {
            let entry = entry?;
            let Some(lines) = lines(&entry.command).filter(|_| entry.committed) else { continue };
            if lines.iter().all(|line| matches!(line, Line::Write(write) if write.stands_alone())) {
                logged.self_contained.insert(entry.index);
            } else if Request::from_command(&entry.command).is_some() {
                logged.last_request = entry.index;
            }
            for line in lines {
                if let Line::Write(Write { key, is_undecided: true, .. }) = line {
                    logged.undecided.insert(key, entry.index);
                }
            }
        }
        Ok(logged)
    }
}

fn write_old_state(
    export: &Export,
    scratch_dir: &Path,
    out: &mut ExportWriter<'_>,
) -> Result<(), BoxError> {
    let Some(old) = export.old_state()? else { return Ok(()) };
    let (fork, mut logged) = (export.quarantine().fork, Logged::of(export)?);
    let snapshot = old.snapshot.filter(|(checkpoint, _)| checkpoint.index() > fork);
    let mut show = |record: Record| {
        // A transaction that left the key alone shows the value that it stayed at.
        let index = logged.undecided.remove(&record.key).unwrap_or(0).max(record.index);
        match index > fork && !logged.self_contained.contains(&index) {
            true => out.decoded_state(index, Line::Write(record.into()).fields()),
            false => Ok(()),
        }
    };
    if logged.last_request > snapshot.as_ref().map_or(0, |(checkpoint, _)| checkpoint.index()) {
        let mut spare = Machine::scratch(any_line(), scratch_dir)?;
        export.rebuild(&mut spare)?;
        spare.view().records().try_for_each(|record| show(record?))?;
    } else if let Some((_, state)) = snapshot {
        for record in SnapshotReader::new(state, any_line())? {
            show(record?)?;
        }
    }
    for (key, index) in logged.undecided {
        let absent = Write::from(Command::new(Op::Delete, &key, &[]));
        out.decoded_state(index, Line::Write(absent).fields())?;
    }
    Ok(())
}
