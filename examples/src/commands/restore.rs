//! `init --from-backup`: the data that a new cluster's founders begin with.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use raft_ext::ReleaseLine;
use raft_ext::admin::Failure;
use raft_ext::admin::cli::{Console, Progress};
use raft_ext::admin::files::Draft;
use raft_ext::driver::{Backup, BackupInfo, BackupReader, StateMachine};

use crate::Result;
use crate::kv::{Machine, append_line, microseconds};

/// What the backup at `source` says of itself.
pub fn info(source: &Path) -> Result<BackupInfo> {
    let file = File::open(source).map_err(|error| Failure::file(source, error))?;
    let backup = BackupReader::open(file).map_err(|error| Failure::file(source, error))?;
    Ok(backup.info().clone())
}

/// Drafts the founders' backup at `target` from the one at `source`, and gives its release line.
///
/// The data goes through a machine, which proves now that the founders can read it. That also takes
/// out the old cluster's indexes, so that every build gives each value the same tag. And it
/// is the one place where a clock can put the revision past all that the old cluster went on to use.
pub fn draft(console: &Console, source: &Path, target: &Path) -> Result<(Draft, ReleaseLine)> {
    let file = File::open(source).map_err(|error| Failure::file(source, error))?;
    let input = Progress::new(console).reading("reading the backup", file);
    let mut backup = BackupReader::open(input).map_err(|error| Failure::file(source, error))?;
    let (line, mut draft) = (backup.info().line, Draft::secret(target)?);

    let mut machine = Machine::scratch(append_line(), target.parent().unwrap_or(Path::new(".")))?;
    let loaded = machine.import(line, &mut backup);
    machine.leap(microseconds(backup.info().taken_at), microseconds(SystemTime::now()));
    let renumbered = loaded.and_then(|()| Backup::of(&mut machine, line));
    let renumbered = renumbered.map_err(|error| Failure::file(source, error))?;

    let mut progress = Progress::new(console);
    let tell = |bytes| progress.tell_bytes("writing the founders' data", bytes);
    renumbered.write_to(draft.file(), tell).map_err(|error| Failure::file(target, error))?;
    Ok((draft, line))
}
