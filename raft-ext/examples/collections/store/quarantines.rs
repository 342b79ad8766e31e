//! What emergencies have had the store set aside: a directory for each epoch.

use raft_ext::admin::server::{QuarantineStore, QuarantineWriter};
use raft_ext::{Epoch, Quarantine};

use super::files::{Files, pack, unpack};
use super::{Store, name_in};
use crate::Result;

pub fn list(files: &Files) -> Result<Vec<Quarantine>> {
    let (all, mut whole) = (files.inside("quarantines")?, Vec::new());
    for epoch in all.numbers()? {
        let about = all.inside(&epoch.to_string())?.get("about")?;
        whole.extend(about.map(|bytes| Quarantine::decode(bytes.into())).transpose()?);
    }
    Ok(whole)
}

impl Store {
    fn files_of(&self, epoch: Epoch) -> Result<Files> {
        self.files.inside("quarantines")?.inside(&epoch.number().to_string())
    }

    /// A rewind is ordered again after a crash, when what it set aside may be gone from the log.
    pub(super) fn set_aside(&mut self, quarantine: Quarantine, with_state: bool) -> Result {
        if self.quarantines.iter().any(|held| held.epoch == quarantine.epoch) {
            return Ok(());
        }
        let files = self.files_of(quarantine.epoch)?;
        let entries = self.log.entries[self.log.position(quarantine.fork + 1)..].to_vec();
        files.put("entries", &pack(entries)?)?;
        files.put("state", &if with_state { self.machine.dump()? } else { Vec::new() })?;
        // This one comes last, and says that the others are whole.
        files.put("about", &quarantine.encode())?;
        self.quarantines.push(quarantine);
        Ok(())
    }
}

impl QuarantineStore for Store {
    fn quarantines(&self) -> Result<Vec<Quarantine>> {
        Ok(self.quarantines.clone())
    }

    fn export_quarantine(&self, epoch: Epoch) -> Result<QuarantineWriter> {
        let files = self.files_of(epoch)?;
        let read = move |name| unpack(&files.get(name)?.ok_or("the quarantine was deleted")?);
        let fields = |command: &[u8]| serde_json::json!({ "name": name_in(command), "command": String::from_utf8_lossy(command) });
        Ok(Box::new(move |out| {
            let (state, entries) = (read("state")?, read("entries")?);
            let first_in_log = entries.first().map_or(u64::MAX, |first| first.index);
            let truncated = out.quarantine().fork + 1..first_in_log;
            for made in state.iter().filter(|made| truncated.contains(&made.index)) {
                out.decoded_state(made.index, fields(&made.data))?;
            }
            for entry in entries.into_iter().filter_map(raft_ext::application_entry) {
                out.decoded_command(entry.index, entry.term, fields(&entry.data))?;
            }
            Ok(())
        }))
    }

    fn delete_quarantine(&mut self, epoch: Epoch) -> Result {
        self.files.inside("quarantines")?.discard(&epoch.number().to_string())?;
        self.quarantines.retain(|held| held.epoch != epoch);
        Ok(())
    }
}
