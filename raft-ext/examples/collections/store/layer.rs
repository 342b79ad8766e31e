//! What the store does for a `Node`, beyond what it did for a `RawNode`.

use raft_ext::{Bytes, Checkpoint, Rewind, SnapshotWanted, Write, raft};

use super::Store;
use crate::Result;

impl Store {
    /// The node starts from whatever a crash leaves of these parts, if they are stored in order.
    pub fn write(&mut self, write: Write) -> Result {
        for part in write.split() {
            if let Some(record) = part.local_record {
                self.files.put("local-record", &record)?;
                self.local_record = Some(record);
            }
            part.rewind.map_or(Ok(()), |rewind| self.rewind(rewind))?;
            part.snapshot.map_or(Ok(()), |snapshot| self.install(&snapshot))?;
            self.log.append(part.entries)?;
            part.hard_state.map_or(Ok(()), |hard_state| self.set_hard_state(hard_state))?;
        }
        Ok(())
    }

    fn rewind(&mut self, Rewind { keep, quarantine, .. }: Rewind) -> Result {
        if let Some(quarantine) = quarantine {
            self.set_aside(quarantine, keep.is_none())?;
        }
        match keep {
            Some(index) => self.log.drop_after(index),
            None => self.clear_log().and_then(|()| self.machine.restore(0, &[])),
        }
    }

    /// Makes what the node waits for. `checkpoint` is that of the machine's last index.
    pub fn meet(&mut self, wanted: SnapshotWanted, checkpoint: Checkpoint) -> Result {
        if wanted.compact {
            return self.log.start_after(checkpoint.index(), checkpoint.term(), Some(checkpoint));
        }
        self.offer.set(Some(checkpoint.to_snapshot(&self.machine.dump()?)));
        Ok(())
    }
}

impl raft_ext::Storage for Store {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.local_record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.log.checkpoint.clone())
    }
}
