//! A value with a compare-and-set, in a directory that several hosts share and cannot lock.
//!
//! Each value is a file of its own, named by its number, and never changed. A writer that has read
//! *n* publishes *n* + 1 with `link(2)`, which fails if that name is taken.
//!
//! Old files are removed, so a writer that stalls may find the name free again, and leave a *stray*
//! there. But they are removed oldest first. So a file is the first of its name if the one that it
//! follows is still there afterwards. Writers and readers both check that, and so nobody takes a
//! stray for the value, or builds on one.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use raft_ext_core::ClaimSite;
use serde::{Deserialize, Serialize};

use crate::files::{Draft, parent, sync_directory};

const FORMAT: u64 = 1;
/// No more are kept than the check needs, so deleting the latest does not bring an old value back.
const KEPT: u64 = 2;
/// How often in a row the directory may change under a reader.
const MAX_READS: usize = 16;

pub(super) struct Generations(pub PathBuf);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Generation {
    number: u64,
    pub site: ClaimSite,
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contents {
    format: u64,
    /// Tells it from any other file of its number.
    tag: u64,
    follows: u64,
    /// What the first generation was told of its origin.
    pub origin: String,
    pub value: String,
}

/// Gives the value to write to a site.
pub(super) type Value<'a> = &'a dyn Fn(ClaimSite) -> String;

pub(super) fn site_of(file: &Metadata) -> ClaimSite {
    #[cfg(unix)]
    let id = std::os::unix::fs::MetadataExt::ino(file);
    #[cfg(not(unix))]
    let id = 0;
    let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    ClaimSite::new(id, born.map(|since| since.as_nanos() as u64))
}

impl Generations {
    /// The last but one and the last, or `None` if the directory has not been made.
    pub fn latest(&self) -> io::Result<Option<[Generation; 2]>> {
        for _ in 0..MAX_READS {
            let numbers = match self.numbers() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                numbers => numbers?,
            };
            if let Some(&number @ 1..) = numbers.last()
                && let Some(last) = self.read(number)?
                && let Some(before) = self.read(number - 1)?
                && before.contents.tag == last.contents.follows
            {
                return Ok(Some([before, last]));
            }
        }
        Err(io::Error::other("files are missing from it, or others keep changing it"))
    }

    /// Makes the directory with `value` in it, unless it has been made. Files take after `model`.
    pub fn begin(&self, origin: &str, value: Value, model: &Metadata) -> io::Result<bool> {
        let draft = tempfile::Builder::new().prefix(".claim-").tempdir_in(parent(&self.0))?;
        let inside = Self(draft.path().to_owned());
        let first = inside.write(0, 0, origin, value, model)?.ok_or(ErrorKind::AlreadyExists)?;
        inside.write(1, first, origin, value, model)?;
        share(draft.path(), model)?;
        // Renaming onto a directory fails unless that is empty, and this one never is.
        match fs::rename(draft.path(), &self.0) {
            Ok(()) => sync_directory(parent(&self.0)).map(|()| true),
            Err(_) if self.0.is_dir() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Publishes `value` if `last` is still the latest. After `false` it may have done so all the same.
    pub fn publish(&self, last: &Generation, value: Value, model: &Metadata) -> io::Result<bool> {
        let (number, Contents { tag, origin, .. }) =
            (last.number.saturating_add(1), &last.contents);
        if self.write(number, *tag, origin, value, model)?.is_none()
            || self.read(last.number)?.as_ref() != Some(last)
        {
            return Ok(false);
        }
        // The value is published. What is left over is the next writer's to remove.
        _ = self.remove_below((number + 1).saturating_sub(KEPT));
        Ok(true)
    }

    fn write(
        &self,
        number: u64,
        follows: u64,
        origin: &str,
        value: Value,
        model: &Metadata,
    ) -> io::Result<Option<u64>> {
        let mut draft = Draft::like(self.path(number), model, false)?;
        let tag = getrandom::u64().map_err(io::Error::other)?;
        let value = value(site_of(&draft.file().metadata()?));
        let contents = Contents { format: FORMAT, tag, follows, origin: origin.to_owned(), value };
        draft.file().write_all(&serde_json::to_vec(&contents)?)?;
        Ok(draft.finish_if_new()?.then_some(tag))
    }

    fn read(&self, number: u64) -> io::Result<Option<Generation>> {
        let is_gone = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
        };
        let read = || -> io::Result<_> {
            let file = File::open(self.path(number))?;
            Ok((site_of(&file.metadata()?), io::read_to_string(file)?))
        };
        let (site, text) = match read() {
            Err(error) if is_gone(&error) => return Ok(None),
            found => found?,
        };
        let found: serde_json::Value = serde_json::from_str(&text)?;
        if found["format"] != FORMAT {
            let problem = format!("this build reads format {FORMAT}, not {}", found["format"]);
            return Err(io::Error::other(problem));
        }
        Ok(Some(Generation { number, site, contents: serde_json::from_value(found)? }))
    }

    fn remove_below(&self, limit: u64) -> io::Result<()> {
        for number in self.numbers()?.into_iter().take_while(|number| *number < limit) {
            // A listing can miss a file while others change the directory.
            if number > 0 && self.path(number - 1).try_exists()? {
                break;
            }
            fs::remove_file(self.path(number))?;
        }
        Ok(())
    }

    fn numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.0.join(number.to_string())
    }
}

/// Opens a new directory to those who could replace `file` beside it, whoever has made it.
#[cfg(unix)]
fn share(directory: &Path, file: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let (outer, directory) = (parent(directory).metadata()?, File::open(directory)?);
    let is_sticky = outer.mode() & 0o1000 != 0;
    let (model, mode) = if is_sticky { (file, 0o755) } else { (&outer, outer.mode() & 0o2777) };
    crate::files::give_away(&directory, model);
    directory.set_permissions(fs::Permissions::from_mode(mode))
}

#[cfg(not(unix))]
fn share(_: &Path, _: &Metadata) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixture {
        directory: tempfile::TempDir,
        store: Generations,
    }

    impl Fixture {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let store = Generations(directory.path().join("claim.d"));
            let model = directory.path().metadata().unwrap();
            assert!(store.begin("", &|_| "first".into(), &model).unwrap());
            assert!(!store.begin("", &|_| "second".into(), &model).unwrap());
            Self { directory, store }
        }

        fn latest(&self) -> Generation {
            self.store.latest().unwrap().unwrap()[1].clone()
        }

        fn publish(&self, last: &Generation, value: Value) -> bool {
            self.store.publish(last, value, &self.directory.path().metadata().unwrap()).unwrap()
        }
    }

    #[test]
    fn a_writer_that_stalls_never_succeeds_however_many_overtake_it() {
        for overtaking in 1..4 * KEPT {
            let fixture = Fixture::new();
            let stall = |_| {
                for n in 1..=overtaking {
                    assert!(fixture.publish(&fixture.latest(), &|_| n.to_string()));
                }
                "stale".to_owned()
            };
            assert!(!fixture.publish(&fixture.latest(), &stall), "{overtaking}");
            assert_eq!(fixture.latest().contents.value, overtaking.to_string());

            assert!(fixture.publish(&fixture.latest(), &|_| "next".into()));
            assert!(fixture.store.numbers().unwrap().len() as u64 <= KEPT);
        }
    }

    #[test]
    fn a_reader_that_sees_nothing_newer_still_takes_no_stray_for_the_value() {
        let fixture = Fixture::new();
        let stale = fixture.latest();
        (0..2 * KEPT).for_each(|_| assert!(fixture.publish(&fixture.latest(), &|_| "new".into())));
        assert!(!fixture.publish(&stale, &|_| "stale".into()));
        for newer in &fixture.store.numbers().unwrap()[1..] {
            fs::remove_file(fixture.store.path(*newer)).unwrap();
        }
        assert!(fixture.store.latest().is_err());
    }
}
