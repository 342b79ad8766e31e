//! Writing a backup.

use std::io::Write;
use std::time::SystemTime;

use super::{BackupError, BackupInfo, BackupOrigin, FORMAT, MAGIC};
use crate::ReleaseLine;
use crate::driver::{BoxError, SnapshotWriter, StateMachine, chunks};

/// A state as it was at one moment, ready to be written out. It comes from
/// [`Handle::backup`](crate::driver::Handle::backup), or from [data that you have](Self::of).
///
/// It holds a [view](StateMachine::snapshot) of the machine, so write it or drop it soon.
///
/// # Example
///
/// ```
/// use raft_ext::driver::{self, BackupReader};
/// use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Role, store::MemoryStore};
/// # mod doc { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/mod.rs")); }
/// # let member = doc::member()?;
///
/// let mut file = Vec::new();
/// member.backup().wait()?.write_to(&mut file, |bytes| println!("{bytes} bytes so far"))?;
///
/// // Each founder of the new cluster imports the same backup, and then starts as usual.
/// let me = MemberInfo::new(MemberId(1), "a".parse()?, "host:7000".parse()?);
/// let mut config = Config::new(ClusterId(2), me.clone(), "1.0.0".parse()?, driver::random_seed());
/// config.founders = vec![(me, Role::Voter)];
/// let store = MemoryStore::new();
/// driver::import(&config, &store, BackupReader::open(&file[..])?, |_| ())?;
/// # Ok::<(), driver::BoxError>(())
/// ```
#[must_use = "nothing is saved until it is written"]
#[derive(derive_more::Debug)]
#[debug("Backup({info:?})")]
pub struct Backup {
    info: BackupInfo,
    view: SnapshotWriter,
}

impl Backup {
    pub(in crate::driver) fn take(
        machine: &mut impl StateMachine,
        line: ReleaseLine,
        origin: Option<BackupOrigin>,
        at: SystemTime,
    ) -> Result<Self, BoxError> {
        Ok(Self { info: BackupInfo::new(line, origin, at), view: machine.snapshot(line)? })
    }

    /// Keeps `machine` until its view has been written, since the view may need its files.
    pub(in crate::driver) fn keeping(self, machine: impl StateMachine) -> Self {
        let view: SnapshotWriter = Box::new(move |out| {
            let _kept = machine;
            (self.view)(out)
        });
        Self { info: self.info, view }
    }

    /// What it is a backup of.
    pub fn info(&self) -> &BackupInfo {
        &self.info
    }

    /// Streams it to `out` on the caller's thread, and gives the size of the state. `progress` is
    /// told how much of that has been written. Syncing a file is up to you.
    ///
    /// What a failure leaves in `out` has no end mark, and so never passes for a backup.
    pub fn write_to(
        self,
        mut out: impl Write,
        mut progress: impl FnMut(u64),
    ) -> Result<u64, BackupError> {
        let head = (MAGIC, FORMAT, Some(&self.info.encode()[..]));
        let mut on_chunk = |size| {
            progress(size);
            Ok(())
        };
        let written = chunks::write(&mut out, head, &mut on_chunk, self.view)?;
        let size = written.map_err(BackupError::StateMachine)?;
        out.flush()?;
        progress(size);
        Ok(size)
    }
}
