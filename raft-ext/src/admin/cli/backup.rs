//! `backup`: saves the cluster's state in a file.
//!
//! The backup arrives in a temporary file and is checked as it comes. Only a whole one gets the name
//! that was asked for, so a failure never costs the backup that had that name before.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::interrupt::until_signal;
use super::{Console, Progress};
use crate::admin::client::Client;
use crate::admin::failure::{Failure, FailureKind, Result};
use crate::admin::files::Draft;
use crate::admin::forms::Request;
use crate::admin::text::{timestamp, unix_seconds};
use crate::driver::{BackupError, BackupInfo, BackupReader};

/// The arguments of a `backup` subcommand, which [`Console::backup`] runs.
///
/// It is not part of [`Command`](super::Command), because many stores have their own of that name.
#[derive(Debug, clap::Args)]
#[command(about = "Save the cluster's data in a file, from which a new cluster can start")]
#[command(long_about = None)]
pub struct BackupArgs {
    /// Where to save it; only an earlier backup is replaced
    file: PathBuf,
    /// Take one member's data as it is, which needs no quorum and may lack the latest writes
    #[arg(long)]
    local: bool,
}

impl Console {
    /// Fetches a backup from a member, checks it, and saves it where only its owner can read it.
    pub fn backup(&self, BackupArgs { file: path, local }: BackupArgs) -> Result<()> {
        let (client, progress) = (self.client()?, Progress::new(self));
        check_replaceable(&path)?;
        let mut draft = Draft::secret(&path)?;
        let (out, name) = (draft.file().try_clone()?, path.clone());
        let saved = until_signal(move || {
            let input = progress.reading("saving the backup", ask(&client, local)?);
            save(input, out, &name)
        })?;
        let interrupted = || Failure::refused("interrupted", "interrupted; no backup was saved");
        let (info, bytes) = saved.ok_or_else(interrupted)??;
        draft.finish()?;
        self.describe_backup(&path, &info, bytes);
        Ok(())
    }

    fn describe_backup(&self, path: &Path, info: &BackupInfo, bytes: u64) {
        let mut text = format!(
            "Saved {}: {bytes} bytes of data, for release line {}.",
            path.display(),
            info.line
        );
        let mut json = json!({
            "file": path.display().to_string(),
            "bytes": bytes,
            "line": info.line.to_string(),
            "taken_at": timestamp(unix_seconds(info.taken_at)),
        });
        if let Some(origin) = info.origin {
            let (member, epoch, index) = (origin.member, origin.epoch_number, origin.index);
            text += &format!("\nIt is member {member}'s state at index {index} of epoch {epoch}, ");
            text += match origin.is_linearizable {
                true => "with every write acknowledged before it began.",
                false => "and may lack later writes.",
            };
            json["cluster"] = origin.cluster.to_string().into();
            json["member"] = member.0.into();
            json["epoch"] = epoch.into();
            json["index"] = index.into();
            json["linearizable"] = origin.is_linearizable.into();
        }
        self.announce(&json, text);
    }
}

/// A slip of the hand must not cost a key or a configuration.
fn check_replaceable(path: &Path) -> Result<()> {
    if !path.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0) {
        return Ok(());
    }
    let existing = File::open(path).map_err(BackupError::Io).and_then(BackupReader::open);
    existing.map(drop).map_err(|_| {
        Failure::file(path, "already exists and is not known to be a backup; choose another name")
    })
}

fn ask(client: &Client, local: bool) -> Result<impl Read + use<>> {
    let (key, request) = (client.key()?, Request::Backup { local });
    let asked = client
        .with_failover(|remote| remote.ask_for_stream(&key, &request).map_err(Failure::harmless));
    asked.map_err(|failure| match failure.kind() {
        _ if failure.code() == "bad_request" => Failure::refused(
            "unsupported",
            "the member's build gives no backups; upgrade it, or name another with --node",
        ),
        FailureKind::Transient if !local => {
            failure.with_line("Without a quorum, --local saves what one member has.")
        }
        _ => failure,
    })
}

/// Copies a backup to `out`, and gives its description and the size of its state if it is whole.
fn save(input: impl Read, out: impl Write, path: &Path) -> Result<(BackupInfo, u64)> {
    let mut copy = Copying { input, out, write_error: None };
    let checked = BackupReader::open(&mut copy)
        .and_then(|backup| Ok((backup.info().clone(), backup.verify()?)));
    checked.map_err(|error| match copy.write_error {
        Some(error) => Failure::file(path, error),
        None => Failure::refused(
            "incomplete",
            format!("no backup was saved; see the member's log, and try again: {error}"),
        ),
    })
}

/// Writes all that is read through it.
struct Copying<R, W> {
    input: R,
    out: W,
    /// Kept so that a full disk is not blamed on the member.
    write_error: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Copying<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.input.read(buffer)?;
        self.out
            .write_all(&buffer[..size])
            .map_err(|error| self.write_error.insert(error).kind())?;
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &[u8] = include_bytes!("../../../tests/driver/format-1.backup");

    #[test]
    fn only_a_backup_that_arrives_whole_and_is_written_whole_is_saved() {
        let (path, mut copy) = (Path::new("monday"), Vec::new());
        save(WHOLE, &mut copy, path).unwrap();
        assert_eq!(copy, WHOLE);
        for size in 0..WHOLE.len() {
            assert_eq!(save(&WHOLE[..size], io::sink(), path).unwrap_err().code(), "incomplete");
            assert_eq!(save(WHOLE, &mut copy[..size], path).unwrap_err().code(), "bad_file");
        }
    }
}
