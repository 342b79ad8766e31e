//! A claim in a file, on any file system with hard links.
//!
//! A new claim is one line in the file itself. The first change moves it to [`Generations`] in the
//! directory `FILE.d`, and leaves a notice in the file. A signer that knows only the one line cannot
//! read that notice, and so takes no claim behind the others' backs.
//!
//! Each value says which file it was written to, so a copy, or a backup that is put back, is
//! [found out](Claim::found_at) as soon as it is read.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use raft_ext_core::{Claim, ClaimSite, ClusterId};
use sha2::{Digest, Sha256};

use super::generations::{Generation, Generations, site_of};
use super::{ClaimStore, from_line, to_line};
use crate::failure::{Failure, Result};
use crate::files::{self, Draft, NewFile};

const NOTICE: &str = "This claim is kept in the directory of the same name with .d added.";
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct FileClaim(pub PathBuf);

/// The claim of a new cluster.
pub(crate) fn new_file(path: PathBuf, cluster: ClusterId) -> NewFile {
    NewFile::knowing_itself(path, move |file| line_at(&Claim::new(cluster), site_of(file)))
}

fn line_at(claim: &Claim, site: ClaimSite) -> String {
    to_line(&claim.clone().stored_at(site).encode())
}

/// No file has this site.
fn nowhere() -> ClaimSite {
    ClaimSite::new(u64::MAX, None)
}

/// Names the value that a directory began with, wherever that is stored.
fn origin(claim: &Claim) -> String {
    hex::encode(Sha256::digest(line_at(claim, nowhere())))
}

impl ClaimStore for FileClaim {
    fn read(&self) -> Result<Option<Bytes>> {
        Ok(self.paths()?.look()?.map(|found| found.claim.encode()))
    }

    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        let paths = self.paths()?;
        let claim = Claim::decode(Bytes::copy_from_slice(new)).map_err(|why| paths.fault(why))?;
        let Some(found) = paths.look()? else {
            return if expected.is_none() { paths.create(&claim) } else { Ok(false) };
        };
        let is_expected = |found: &Found| expected == Some(&found.claim.encode());
        if !is_expected(&found) {
            return Ok(false);
        }
        // Most swaps of this kind are probes, which must not shut out a signer of an older release.
        if expected == Some(new) && (found.has_notice() || found.latest.is_none()) {
            return paths.rehearse(&found).map(|()| true);
        }
        if found.has_notice() {
            return paths.publish(&found, &claim);
        }
        let _lock = paths.keep_older_signers_out(&found.model)?;
        let Some(found) = paths.look()?.filter(is_expected) else { return Ok(false) };
        let is_published = paths.publish(&found, &claim)?;
        if is_published {
            NewFile::public(paths.file, format!("{NOTICE}\n")).write()?;
        }
        Ok(is_published)
    }

    fn rehearse(&self, _: &[u8]) -> Result<()> {
        let paths = self.paths()?;
        paths.look()?.iter().try_for_each(|found| paths.rehearse(found))
    }
}

impl FileClaim {
    /// Signers who come by different links must use the same directory.
    fn paths(&self) -> Result<Paths> {
        let file = files::behind_links(&self.0).map_err(|error| Failure::file(&self.0, error))?;
        Ok(Paths { generations: Generations(file.with_added_extension("d")), file })
    }
}

struct Paths {
    file: PathBuf,
    generations: Generations,
}

struct Found {
    claim: Claim,
    latest: Option<Generation>,
    /// `latest` was written to another site.
    has_moved: bool,
    /// The [`origin`] of the claim in the file itself, unless that holds the notice.
    own: Option<String>,
    /// The file's. Whoever can read that can read the generations.
    model: Metadata,
}

impl Found {
    fn has_notice(&self) -> bool {
        self.own.is_none()
    }
}

impl Paths {
    fn look(&self) -> Result<Option<Found>> {
        let (model, text) = match File::open(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => {
                let file = opened.map_err(|error| self.fault(error))?;
                let model = file.metadata().map_err(|error| self.fault(error))?;
                (model, files::decode_text(&self.file, &files::read_open(&self.file, file)?)?)
            }
        };
        let own = (text.trim() != NOTICE).then(|| self.decode(&text)).transpose()?;
        let latest = self.generations.latest().map_err(|error| self.fault_within(error))?;
        let claim = match (&own, &latest) {
            (None, None) => return Err(self.fault_within("it is missing, and holds the claim")),
            (Some(own), None) => own.clone().found_at(site_of(&model)),
            (_, Some([before, last])) => {
                // Someone has written another claim to the file, and may have acted on it.
                let is_forked = own.as_ref().is_some_and(|own| origin(own) != last.contents.origin);
                // Putting back a recent backup may leave its last file in place, but not both.
                let is_restored = self.decode(&before.contents.value)?.has_moved(before.site);
                let site = if is_forked || is_restored { nowhere() } else { last.site };
                self.decode(&last.contents.value)?.found_at(site)
            }
        };
        let latest = latest.map(|[_, last]| last);
        let has_moved = match &latest {
            Some(last) => self.decode(&last.contents.value)?.has_moved(last.site),
            None => false,
        };
        Ok(Some(Found { claim, latest, has_moved, own: own.as_ref().map(origin), model }))
    }

    /// A value that follows a moved one reads as restored. So that one is first written again here.
    fn publish(&self, found: &Found, claim: &Claim) -> Result<bool> {
        if !found.has_moved {
            return self.append(found, claim);
        }
        self.append(found, &found.claim)?;
        match self.look()? {
            Some(again) if again.claim == found.claim => self.append(&again, claim),
            _ => Ok(false),
        }
    }

    fn append(&self, found: &Found, claim: &Claim) -> Result<bool> {
        let value = |site| line_at(claim, site);
        let published = match &found.latest {
            Some(latest) => self.generations.publish(latest, &value, &found.model),
            None => {
                self.generations.begin(found.own.as_deref().unwrap_or(""), &value, &found.model)
            }
        };
        published.map_err(|error| self.fault_within(error))
    }

    /// Shows that a value could be published, and makes durable the one that is there.
    fn rehearse(&self, found: &Found) -> Result<()> {
        let beside =
            if found.has_notice() { self.generations.0.join("0") } else { self.file.clone() };
        let draft = Draft::like(beside, &found.model, false);
        draft.and_then(Draft::rehearse).map_err(|error| self.fault(error))
    }

    /// A directory whose file was deleted is still the claim, so it only gets its notice back.
    fn create(&self, claim: &Claim) -> Result<bool> {
        let mut draft = Draft::begin(&self.file, false)?;
        let create = || -> io::Result<bool> {
            let is_new = self.generations.latest()?.is_none();
            // It holds no secret, and every signer must read it, whatever this one's umask is.
            #[cfg(unix)]
            draft.file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            let site = site_of(&draft.file().metadata()?);
            let text = if is_new { line_at(claim, site) } else { format!("{NOTICE}\n") };
            draft.file().write_all(text.as_bytes())?;
            Ok(draft.finish_if_new()? && is_new)
        };
        create().map_err(|error| self.fault(error))
    }

    /// Signers of an older release replace the file under this lock. Among the others nothing
    /// depends on it. It is opened for writing, since NFS gives an exclusive lock on no other file.
    fn keep_older_signers_out(&self, model: &Metadata) -> Result<File> {
        let path = self.file.with_added_extension("lock");
        let lock = || {
            if !path.try_exists()? {
                Draft::like(path.clone(), model, false)?.finish_if_new()?;
            }
            let file = File::options().write(true).open(&path)?;
            let began = Instant::now();
            while let Err(TryLockError::WouldBlock) = file.try_lock() {
                if began.elapsed() > LOCK_PATIENCE {
                    let problem = format!("another process has held it for {LOCK_PATIENCE:?}");
                    return Err(io::Error::other(problem));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(file)
        };
        lock().map_err(|error| Failure::file(&path, error))
    }

    fn decode(&self, line: &str) -> Result<Claim> {
        let bytes = from_line(line.as_bytes()).map_err(|problem| self.fault(problem))?;
        Claim::decode(bytes).map_err(|error| self.fault(error))
    }

    fn fault(&self, problem: impl std::fmt::Display) -> Failure {
        Failure::file(&self.file, problem)
    }

    fn fault_within(&self, problem: impl std::fmt::Display) -> Failure {
        Failure::file(&self.generations.0, problem)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;

    use super::*;
    use raft_ext_core::ClaimRefusal;

    /// The store does not look at the cluster, so that serves as a counter.
    fn value(count: u64) -> Bytes {
        Claim::new(ClusterId(count)).encode()
    }

    fn claim_in(path: &Path) -> Claim {
        Claim::decode(FileClaim(path.to_owned()).read().unwrap().unwrap()).unwrap()
    }

    fn add_one(path: &Path) -> bool {
        let found = claim_in(path);
        let new = value(found.cluster().0 + 1);
        FileClaim(path.to_owned()).swap(Some(&found.encode()), &new).unwrap()
    }

    fn created() -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("claim");
        assert!(FileClaim(path.clone()).swap(None, &value(0)).unwrap());
        assert!(!FileClaim(path.clone()).swap(None, &value(9)).unwrap());
        (directory, path)
    }

    fn is_copy(path: &Path) -> bool {
        claim_in(path).check_original(None) == Err(ClaimRefusal::Copy)
    }

    #[test]
    fn of_writers_that_race_for_one_value_one_wins_whichever_path_they_come_by() {
        let (directory, real) = created();
        let link = directory.path().join("link");
        symlink(&real, &link).unwrap();
        for count in 0..12 {
            let wins = std::thread::scope(|scope| {
                let swap = |path: &PathBuf| {
                    let store = FileClaim(path.clone());
                    scope.spawn(move || store.swap(Some(&value(count)), &value(count + 1)).unwrap())
                };
                [&real, &real, &link, &link].map(swap).map(|writer| writer.join().unwrap())
            });
            assert_eq!(wins.iter().filter(|won| **won).count(), 1);
        }
        assert_eq!(claim_in(&real), Claim::new(ClusterId(12)));
    }

    #[test]
    fn a_claim_of_one_line_opens_and_is_closed_to_older_signers_by_its_first_change() {
        let directory = tempfile::tempdir().unwrap();
        let (path, line) = (directory.path().join("claim"), to_line(&value(0)));
        fs::write(&path, format!("\u{feff}{}\r\n", line.trim())).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o664)).unwrap();
        assert!(FileClaim(path.clone()).swap(Some(&value(0)), &value(0)).unwrap());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

        assert!(add_one(&path) && !is_copy(&path));
        assert!(from_line(&fs::read(&path).unwrap()).is_err());
        for file in [path.clone(), directory.path().join("claim.d/1")] {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o664);
        }
    }

    #[test]
    fn an_older_signer_that_stalled_puts_no_value_back() {
        let (_directory, path) = created();
        assert!(add_one(&path));
        fs::write(&path, to_line(&value(0))).unwrap();
        assert_eq!(claim_in(&path), Claim::new(ClusterId(1)));
        fs::write(&path, to_line(&value(7))).unwrap();
        assert!(is_copy(&path));
    }

    #[test]
    fn a_backup_of_the_value_before_is_found_out_although_its_last_file_is_still_in_place() {
        let (directory, path) = created();
        assert!(add_one(&path));
        let [oldest, backup] = ["claim.d/0", "backup"].map(|name| directory.path().join(name));
        fs::copy(&oldest, &backup).unwrap();
        assert!(add_one(&path));
        fs::remove_file(directory.path().join("claim.d/2")).unwrap();
        assert!(FileClaim(path.clone()).read().is_err());
        fs::rename(backup, oldest).unwrap();
        assert!(is_copy(&path));
    }

    #[test]
    fn creating_a_claim_beside_its_directory_only_puts_the_notice_back() {
        let (_directory, path) = created();
        assert!(add_one(&path));
        fs::remove_file(&path).unwrap();
        assert!(!FileClaim(path.clone()).swap(None, &value(9)).unwrap());
        assert_eq!(claim_in(&path), Claim::new(ClusterId(1)));
    }

    #[test]
    fn a_copy_is_found_out_whenever_it_was_made() {
        for changes in [0, 1, 20] {
            let (directory, path) = created();
            (0..changes).for_each(|_| assert!(add_one(&path)));
            let other = tempfile::tempdir().unwrap();
            let mut copy = std::process::Command::new("cp");
            copy.arg("-Rp").arg(directory.path().join(".")).arg(other.path());
            assert!(copy.status().unwrap().success());
            assert!(is_copy(&other.path().join("claim")) && !is_copy(&path), "{changes}");
        }
    }
}
