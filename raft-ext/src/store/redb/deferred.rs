//! Keeps redb from writing to its file until the store itself is written to.
//!
//! Opening a database marks it in use and may repair it. Those changes wait here, so neither a
//! refused binary nor a failed check alters the file. They are replayed in order with their
//! syncs, which is as safe from a crash as making them at once.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

/// A backend for redb that leaves its file as it is until it is told to [write through](Self::write_through).
///
/// Open a state machine's database on it, and a member that is refused at start-up changes nothing.
#[derive(Clone, Debug)]
pub struct DeferredFile {
    device: Arc<dyn StorageBackend>,
    /// `None` once changes go straight to the device.
    held: Arc<Mutex<Option<Held>>>,
}

#[derive(Debug)]
struct Held {
    device_len: u64,
    len: u64,
    changes: Vec<Change>,
}

#[derive(Debug)]
enum Change {
    Write(u64, Vec<u8>),
    Resize(u64),
    Sync,
}

impl DeferredFile {
    /// Holds back every change to `device`.
    pub fn new(device: Box<dyn StorageBackend>) -> io::Result<Self> {
        let len = device.len()?;
        let held = Held { device_len: len, len, changes: Vec::new() };
        Ok(Self { device: device.into(), held: Arc::new(Mutex::new(Some(held))) })
    }

    /// Makes the changes held so far, and holds no more.
    pub fn write_through(&self) -> io::Result<()> {
        let (mut held, device) = (self.held(), &self.device);
        for change in held.iter().flat_map(|held| &held.changes) {
            match change {
                Change::Write(offset, data) => device.write(*offset, data),
                Change::Resize(len) => device.set_len(*len),
                Change::Sync => device.sync_data(),
            }?;
        }
        *held = None;
        Ok(())
    }

    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the change was held back.
    fn hold(&self, change: impl FnOnce() -> Change) -> bool {
        let mut held = self.held();
        let Some(held) = held.as_mut() else { return false };
        let change = change();
        if let Change::Resize(len) = change {
            held.len = len;
        }
        held.changes.push(change);
        true
    }
}

impl Held {
    fn read(&self, device: &dyn StorageBackend, start: u64, out: &mut [u8]) -> io::Result<()> {
        let end = start.saturating_add(out.len() as u64);
        if end > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let within = |offset: u64| (offset.clamp(start, end) - start) as usize;
        let (stored, added) = out.split_at_mut(within(self.device_len));
        device.read(start, stored)?;
        added.fill(0);
        for change in &self.changes {
            match change {
                Change::Write(offset, data) => {
                    let overlap = &mut out[within(*offset)..within(offset + data.len() as u64)];
                    let skipped = start.saturating_sub(*offset).min(data.len() as u64) as usize;
                    overlap.copy_from_slice(&data[skipped..][..overlap.len()]);
                }
                Change::Resize(len) => out[within(*len)..].fill(0),
                Change::Sync => {}
            }
        }
        Ok(())
    }
}

impl StorageBackend for DeferredFile {
    fn len(&self) -> Result<u64, BackendError> {
        let held = self.held().as_ref().map(|held| held.len);
        held.map_or_else(|| self.device.len(), Ok)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if let Some(held) = self.held().as_ref() {
            return Ok(held.read(&*self.device, offset, out)?);
        }
        self.device.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        if self.hold(|| Change::Resize(len)) {
            return Ok(());
        }
        self.device.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.hold(|| Change::Sync) {
            return Ok(());
        }
        self.device.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.hold(|| Change::Write(offset, data.to_vec())) {
            return Ok(());
        }
        self.device.write(offset, data)
    }
}
