//! Founding a cluster that begins with data.
//!
//! The data stands for entry 1 of term 1, so every founder starts from the same snapshot and any
//! later member is sent one. Raft cannot see whether two founders were given the same data. So the
//! stamp of the founders names it too, and members that differ refuse each other on contact.

use raft::eraftpb::HardState;
use sha2::{Digest, Sha256};

use crate::emergency::LocalRecord;
use crate::node::config::Config;
use crate::node::storage::Write;
use crate::registry::Checkpoint;
use crate::types::{Evidence, ReleaseLine, Stamp, StartError};
use crate::wire;

impl Config {
    /// The write that prepares an empty storage for a founder that begins with data. Store it
    /// durably, load the state machine from its snapshot, and then start the node. If a crash leaves
    /// only its local record, the node refuses to start: empty the storage, and import again.
    ///
    /// `state` is what [`Checkpoint::to_snapshot`] takes: the state in the format of `line`, or a
    /// reference that names its contents. Every founder must be given the very same bytes.
    pub fn import(&self, line: ReleaseLine, state: &[u8]) -> Result<Write, StartError> {
        self.validate()?;
        if self.founders.is_empty() || self.adopt {
            let fault = "only a founder of a new cluster imports data; list the founders, and leave `adopt` off";
            return Err(StartError::Config(fault.into()));
        }
        if line > self.binary.line() {
            let (member, version) = (self.member.id, self.binary.clone());
            return Err(StartError::Version { member, version, allowed: vec![line] });
        }
        let mut registry = self.seed_registry();
        let founders = Stamp::number(registry.founders.0).to_be_bytes();
        let digest = Sha256::new().chain_update(founders).chain_update(state).finalize();
        registry.founders = Evidence(Some(Stamp::from_digest(&digest.into())));
        registry.start_history(1, 1);
        let checkpoint = Checkpoint { index: 1, line, registry: registry.into(), notes: None };
        let blank =
            LocalRecord::new(self.cluster, self.member.id, self.new_disk(), self.binary.line());
        // The record may be stored first, so it says that there is data to follow.
        let local = LocalRecord { adopted_at: 1, ..blank };
        Ok(Write {
            snapshot: Some(checkpoint.to_snapshot(state)),
            hard_state: Some(HardState { term: 1, commit: 1, ..HardState::default() }),
            local_record: Some(wire::encode(&local)),
            must_sync: true,
            ..Write::default()
        })
    }
}
