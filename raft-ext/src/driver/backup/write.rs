//! Writing a backup.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use super::{BackupError, BackupInfo, BackupOrigin, FORMAT, MAGIC};
use crate::ReleaseLine;
use crate::driver::chunks::ChunkWriter;
use crate::driver::{BoxError, SnapshotWriter, StateMachine};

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
    pub fn write_to(self, out: impl Write, progress: impl FnMut(u64)) -> Result<u64, BackupError> {
        let mut chunks = ChunkWriter::begin(out, MAGIC, FORMAT)?;
        chunks.fill(&self.info.encode());
        chunks.end_chunk()?;
        let mut state = State { chunks, size: 0, progress, failure: None };
        let written = (self.view)(&mut state);
        state.failure.map_or(Ok(()), Err)?;
        written.map_err(BackupError::StateMachine)?;
        state.chunks.finish()?.flush()?;
        (state.progress)(state.size);
        Ok(state.size)
    }
}

struct State<W, P> {
    chunks: ChunkWriter<W>,
    size: u64,
    progress: P,
    /// Kept so that a failing file is neither blamed on the machine nor hidden by it.
    failure: Option<io::Error>,
}

impl<W: Write, P: FnMut(u64)> Write for State<W, P> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunks.is_full() && self.failure.is_none() {
            match self.chunks.end_chunk() {
                Ok(_) => (self.progress)(self.size),
                Err(error) => self.failure = Some(error),
            }
        }
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.to_string()));
        }
        let taken = self.chunks.fill(bytes);
        self.size += taken as u64;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backup").field(&self.info).finish()
    }
}
