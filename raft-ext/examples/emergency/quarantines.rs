//! Shows the operator what the storage has set aside.

use raft_ext::admin::server::{QuarantineStore, QuarantineWriter};
use raft_ext::{Checkpoint, Epoch, Quarantine};

use super::storage::Memory;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl QuarantineStore for Memory {
    fn quarantines(&self) -> Result<Vec<Quarantine>> {
        Ok(self.descriptions.values().cloned().collect())
    }

    fn export_quarantine(&self, epoch: Epoch) -> Result<QuarantineWriter> {
        let (entries, snapshot) = self.quarantines.get(&epoch).ok_or("it was deleted")?.clone();
        let old_state = snapshot.as_ref().map(Checkpoint::from_snapshot).transpose()?;
        Ok(Box::new(move |out| {
            let fork = out.quarantine().fork;
            if let Some((checkpoint, state)) = old_state.filter(|(at, _)| at.index() > fork) {
                out.snapshot(&checkpoint, &state[..])?;
            }
            Ok(out.entries(entries)?)
        }))
    }

    fn delete_quarantine(&mut self, epoch: Epoch) -> Result<()> {
        self.quarantines.remove(&epoch);
        self.descriptions.remove(&epoch);
        Ok(())
    }
}
