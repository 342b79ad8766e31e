//! The lines of `quarantine export`.

use std::io::{self, Read, Write};

use raft_ext_core::raft::eraftpb::Entry;
use raft_ext_core::{Checkpoint, Quarantine, application_entry};
use serde::Serialize;
use serde_json::json;

use crate::forms::plain::base64;

/// How much of a snapshot one line holds, so that no line grows with the state.
const PIECE_BYTES: u64 = 48 << 10;

/// Writes what one quarantine holds, one JSON object a line.
///
/// Every line has `epoch`, `index`, `term`, `committed` and `compacted`. The rest depends on whether
/// you can decode what was lost.
///
/// | What was lost | As it is | Decoded |
/// |---|---|---|
/// | A command in the log | [`command`](Self::command) | [`decoded_command`](Self::decoded_command) |
/// | Commands that are left only in a snapshot | [`snapshot`](Self::snapshot) | [`decoded_state`](Self::decoded_state) |
///
/// Write the snapshot's lines first.
#[derive(derive_more::Debug)]
#[debug("ExportWriter({quarantine:?})")]
pub struct ExportWriter<'a> {
    quarantine: &'a Quarantine,
    out: &'a mut dyn Write,
}

#[derive(Serialize)]
struct Line<T> {
    epoch: u64,
    index: u64,
    term: Option<u64>,
    committed: bool,
    compacted: bool,
    #[serde(flatten)]
    content: T,
}

impl<'a> ExportWriter<'a> {
    /// Writes the lines of `quarantine` to `out`, which should be buffered.
    pub fn new(quarantine: &'a Quarantine, out: &'a mut dyn Write) -> Self {
        Self { quarantine, out }
    }

    /// The quarantine that is being exported.
    pub fn quarantine(&self) -> &'a Quarantine {
        self.quarantine
    }

    /// Writes a command from after the fork, in base64 under `raw`.
    pub fn command(&mut self, index: u64, term: u64, command: &[u8]) -> io::Result<()> {
        self.decoded_command(index, term, json!({ "raw": base64(command) }))
    }

    /// Writes the [command](Self::command) in each of these entries from after the fork. Give them
    /// as they were in the log.
    pub fn entries(&mut self, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
        let fork = self.quarantine.fork;
        let lost = entries.into_iter().filter(|entry| entry.index > fork);
        lost.filter_map(application_entry)
            .try_for_each(|entry| self.command(entry.index, entry.term, &entry.data))
    }

    /// Writes a command from after the fork, as the `fields` of a struct or a map.
    pub fn decoded_command(
        &mut self,
        index: u64,
        term: u64,
        fields: impl Serialize,
    ) -> io::Result<()> {
        self.line(index, Some(term), fields)
    }

    /// Writes the whole `state` of a snapshot from after the fork, in pieces. Each line has a piece
    /// in base64 under `state`, its `offset`, and the release `line` in whose format the state is.
    pub fn snapshot(&mut self, checkpoint: &Checkpoint, mut state: impl Read) -> io::Result<()> {
        let (line, mut offset) = (checkpoint.line().to_string(), 0);
        loop {
            let mut piece = Vec::new();
            let size = state.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? as u64;
            let fields = json!({ "line": line, "offset": offset, "state": base64(piece) });
            self.decoded_state(checkpoint.index(), fields)?;
            if size < PIECE_BYTES {
                return Ok(());
            }
            offset += size;
        }
    }

    /// Writes a part of such a snapshot's state as of entry `index`, as the `fields` of a struct
    /// or a map.
    pub fn decoded_state(&mut self, index: u64, fields: impl Serialize) -> io::Result<()> {
        self.line(index, None, fields)
    }

    /// Only an entry in the log still has its term.
    fn line(&mut self, index: u64, term: Option<u64>, content: impl Serialize) -> io::Result<()> {
        let (epoch, compacted) = (self.quarantine.epoch.number(), term.is_none());
        let committed = compacted || index <= self.quarantine.committed;
        let line = Line { epoch, index, term, committed, compacted, content };
        serde_json::to_writer(&mut *self.out, &line)?;
        self.out.write_all(b"\n")
    }
}
