//! `backup`: saves the cluster's state in a file.
//!
//! The backup arrives in a temporary file and is checked as it comes. Only a whole one gets the name
//! that was asked for, so a failure never costs the backup that had that name before. Nor does a
//! success, unless the new one is of the same cluster and goes at least as far.

use std::fs::File;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use raft_ext_core::{ClusterId, MemberId, ReleaseLine};
use serde_json::json;

use super::interrupt::until_signal;
use super::{Console, Progress, quarantine};
use crate::client::Client;
use crate::failure::{BoxError, Failure, FailureKind, Result};
use crate::files::Draft;
use crate::forms::Request;
use crate::text::{timestamp, unix_seconds};

/// How a store's backups are read. `raft-ext` has this for the driver's.
pub trait BackupFormat: 'static {
    /// What the start of `input` says, or `None` if that is no backup at all.
    fn label(input: &mut dyn Read) -> Result<Option<BackupLabel>, BoxError>;

    /// Reads a backup to its end, and fails unless it is whole. Also gives the size of its state.
    fn verify(input: &mut dyn Read) -> Result<(BackupLabel, u64), BoxError>;
}

/// What a backup says of itself.
#[derive(Clone, Copy, Debug)]
pub struct BackupLabel {
    /// The release line in whose format the state is written.
    pub line: ReleaseLine,
    /// When it was taken.
    pub taken_at: SystemTime,
    /// Where, unless it is of data that no cluster held.
    pub origin: Option<TakenOn>,
}

/// The member that a backup was taken on, and the point in its history.
#[derive(Clone, Copy, Debug)]
pub struct TakenOn {
    /// The cluster.
    pub cluster: ClusterId,
    /// The member.
    pub member: MemberId,
    /// The number of the member's epoch.
    pub epoch_number: u64,
    /// The last entry that the state reflects.
    pub index: u64,
    /// Whether it holds every write that was acknowledged before it was asked for.
    pub is_linearizable: bool,
}

/// The arguments of a `backup` subcommand, which [`Console::backup`] runs.
///
/// It is not part of [`Command`](super::Command), because many stores have their own of that name.
#[derive(Debug, clap::Args)]
#[command(about = "Save the cluster's data in a file, from which a new cluster can start")]
#[command(long_about = None)]
pub struct BackupArgs<F: BackupFormat> {
    /// Where to save it; only an earlier backup of this cluster is replaced
    file: PathBuf,
    /// Take one member's data as it is, which needs no quorum and may lack the latest writes
    #[arg(long)]
    local: bool,
    /// Take the data that the member named with --node set aside on entering this epoch
    #[arg(long, value_name = "EPOCH", conflicts_with = "local")]
    quarantine: Option<u64>,
    #[arg(skip)]
    format: PhantomData<F>,
}

impl Console {
    /// Fetches a backup from a member, checks it, and saves it where only its owner can read it.
    pub fn backup<F: BackupFormat>(&self, args: BackupArgs<F>) -> Result<()> {
        let BackupArgs { file: path, local, quarantine, .. } = args;
        let (client, progress) = (self.client()?, Progress::new(self));
        let request = match quarantine {
            None => Request::Backup { local },
            Some(epoch) => {
                quarantine::named(&client).map(|_| Request::BackupQuarantine { epoch })?
            }
        };
        existing_backup::<F>(&path)?;
        let mut draft = Draft::secret(&path)?;
        let (out, name) = (draft.file().try_clone()?, path.clone());
        let saved = until_signal(move || {
            let input = progress.reading("saving the backup", ask(&client, &request)?);
            save::<F>(input, out, &name)
        })?;
        let interrupted = || Failure::refused("interrupted", "interrupted; no backup was saved");
        let (info, bytes) = saved.ok_or_else(interrupted)??;
        check_has_data(&info)?;
        // Read again, since another backup may have got there meanwhile.
        if let Some(why) = existing_backup::<F>(&path)?.and_then(|old| why_keep(&old, &info)) {
            return Err(Failure::file(&path, format!("{why}; choose another name, or move it")));
        }
        draft.finish()?;
        self.describe_backup(&path, &info, bytes);
        Ok(())
    }

    fn describe_backup(&self, path: &Path, info: &BackupLabel, bytes: u64) {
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
fn existing_backup<F: BackupFormat>(path: &Path) -> Result<Option<BackupLabel>> {
    if !path.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0) {
        return Ok(None);
    }
    let why = match File::open(path).map_err(BoxError::from).and_then(|mut old| F::label(&mut old))
    {
        Ok(Some(label)) => return Ok(Some(label)),
        Ok(None) => "is not a backup".to_owned(),
        Err(error) => format!("cannot be compared with the new backup ({error})"),
    };
    Err(Failure::file(path, format!("already exists and {why}; choose another name")))
}

fn check_has_data(backup: &BackupLabel) -> Result<()> {
    let Some(TakenOn { member, index: 0, .. }) = backup.origin else { return Ok(()) };
    let message = format!(
        "member {member} has applied nothing, so no backup was saved; name another with --node, \
         or see whether `quarantine list` shows a state that it set aside"
    );
    Err(Failure::refused("no_data", message))
}

/// Why `old` may hold something that `new` lacks, other than what was overwritten or deleted since.
fn why_keep(old: &BackupLabel, new: &BackupLabel) -> Option<String> {
    let Some((old, new)) = old.origin.zip(new.origin) else {
        return Some("is a backup of data that did not come from this cluster".into());
    };
    if old.cluster != new.cluster {
        return Some(format!("is a backup of another cluster, {}", old.cluster));
    }
    // Each alone can rise while the other falls: an emergency goes back to an earlier index, and a
    // zone that was given up runs on in an earlier epoch.
    (old.epoch_number > new.epoch_number || old.index > new.index).then(|| {
        let place = |at: TakenOn| format!("index {} of epoch {}", at.index, at.epoch_number);
        format!("holds a later state, {}, than member {}'s, {}", place(old), new.member, place(new))
    })
}

fn ask(client: &Client, request: &Request) -> Result<impl Read + use<>> {
    let key = client.key()?;
    let asked = client
        .with_failover(|remote| remote.ask_for_stream(&key, request).map_err(Failure::harmless));
    asked.map_err(|failure| match failure.kind() {
        _ if failure.code() == "bad_request" => Failure::refused(
            "unsupported",
            "the member's build gives no such backup; upgrade it, or name another with --node",
        ),
        FailureKind::Transient if *request == (Request::Backup { local: false }) => {
            failure.with_line("Without a quorum, --local saves what one member has.")
        }
        _ => failure,
    })
}

/// Copies a backup to `out`, and gives its description and the size of its state if it is whole.
fn save<F: BackupFormat>(
    input: impl Read,
    out: impl Write,
    path: &Path,
) -> Result<(BackupLabel, u64)> {
    let mut copy = Copying { input, out, write_error: None };
    F::verify(&mut copy).map_err(|error| match copy.write_error {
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

    const WHOLE: &[u8] = b"backup";

    struct Word;

    impl BackupFormat for Word {
        fn label(_: &mut dyn Read) -> Result<Option<BackupLabel>, BoxError> {
            Ok(Some(at(1, 10)))
        }

        fn verify(input: &mut dyn Read) -> Result<(BackupLabel, u64), BoxError> {
            Ok(input.read_exact(&mut [0; WHOLE.len()]).map(|()| (at(1, 10), 0))?)
        }
    }

    fn at(epoch_number: u64, index: u64) -> BackupLabel {
        let (cluster, member) = (ClusterId(1), MemberId(1));
        let origin = Some(TakenOn { cluster, member, epoch_number, index, is_linearizable: true });
        BackupLabel { line: ReleaseLine::new(1, 0), taken_at: SystemTime::UNIX_EPOCH, origin }
    }

    #[test]
    fn a_backup_is_kept_if_either_its_epoch_or_its_index_is_later() {
        let kept = [at(1, 10), at(1, 11), at(2, 10), at(1, 9), at(2, 9), at(0, 11)]
            .map(|new| why_keep(&at(1, 10), &new).is_some());
        assert_eq!(kept, [false, false, false, true, true, true]);
        assert!(why_keep(&BackupLabel { origin: None, ..at(1, 10) }, &at(1, 10)).is_some());
    }

    #[test]
    fn only_a_backup_that_arrives_whole_and_is_written_whole_is_saved() {
        let (path, mut copy) = (Path::new("monday"), Vec::new());
        save::<Word>(WHOLE, &mut copy, path).unwrap();
        assert_eq!(copy, WHOLE);
        for size in 0..WHOLE.len() {
            let cut_short = save::<Word>(&WHOLE[..size], io::sink(), path);
            assert_eq!(cut_short.unwrap_err().code(), "incomplete");
            assert_eq!(
                save::<Word>(WHOLE, &mut copy[..size], path).unwrap_err().code(),
                "bad_file"
            );
        }
    }
}
