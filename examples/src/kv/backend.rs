//! Keeps a read of the state's file from holding up a member's other clients.
//!
//! A small value is loaded on the thread that serves its client, since it is nearly always in redb's
//! cache. If it is not, the disk may take any time. So that thread first hands its other tasks on.

use raft_ext::store::DeferredFile;
use redb::{BackendError, StorageBackend};
use tokio::runtime::{Handle, RuntimeFlavor};

#[derive(Debug)]
pub(super) struct Backend(pub DeferredFile);

impl StorageBackend for Backend {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let mut read = || self.0.read(offset, out);
        // Only the server's runtime has another thread to hand them to.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(read),
            _ => read(),
        }
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}
