//! Three members on raft-ext's driver.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use raft_ext::driver::{self, BoxError, Handle, Options, SnapshotWriter, StateMachine};
use raft_ext::store::MemoryStore;
use raft_ext::transport::MemoryNetwork;
use raft_ext::{Bytes, MemberId, ReleaseLine};

use super::{Leader, RETAINED_ENTRIES, SNAPSHOT_ENTRIES};

/// What the counter says of itself. It never does block, but a machine is taken to unless it says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    NeverBlocks,
    MayBlock,
}

/// Starts a cluster whose first member leads.
pub fn start(machine: Machine) -> Result<Vec<Handle<Counter>>> {
    let network = MemoryNetwork::new();
    let mut options = Options::default();
    options.snapshot_entries = SNAPSHOT_ENTRIES;
    options.retain_entries = RETAINED_ENTRIES;
    let start = |id| {
        let (config, transport) = (crate::founder(id)?, network.transport(MemberId(id)));
        let store = MemoryStore::new();
        Ok(driver::start(&config, options.clone(), store, transport, Counter(0, machine))?)
    };
    let members = (1..=3).map(start).collect::<Result<Vec<_>>>()?;
    members[0].campaign().wait()?;
    for _ in 0..1000 {
        if members[0].status().wait()?.leader == Some(MemberId(1)) {
            return Ok(members);
        }
        sleep(Duration::from_millis(1));
    }
    bail!("member 1 did not win its election")
}

impl Leader for Handle<Counter> {
    async fn write(&self, command: Bytes) -> Result<()> {
        self.propose(command).await?;
        Ok(())
    }
}

pub struct Counter(u64, Machine);

impl StateMachine for Counter {
    type Output = u64;

    fn apply(&mut self, _: u64, command: Bytes) -> Result<u64, BoxError> {
        self.0 += command.len() as u64;
        Ok(self.0)
    }

    fn blocks(&self) -> bool {
        self.1 == Machine::MayBlock
    }

    fn snapshot(&mut self, _: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let state = self.0.to_le_bytes();
        Ok(Box::new(move |out| Ok(out.write_all(&state)?)))
    }

    fn restore(&mut self, _: u64, _: ReleaseLine, input: &mut dyn Read) -> Result<(), BoxError> {
        let mut state = [0; 8];
        input.read_exact(&mut state)?;
        self.0 = u64::from_le_bytes(state);
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0 = 0;
        Ok(())
    }
}
