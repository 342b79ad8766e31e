//! A store that answers in time, whatever is behind it.
//!
//! A swap that was given up may yet be made. That is as safe as a signer that stalls: it changes
//! only the value that it expected, and nobody signs on the strength of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::ClaimStore;
use crate::bounded;
use crate::failure::{Failure, Result};

pub(crate) struct Impatient {
    pub store: Arc<dyn ClaimStore>,
    /// Where it is, for the operator.
    pub name: String,
    pub limit: Duration,
}

impl Impatient {
    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn ClaimStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let late = |error| Failure::refused("claim_unreachable", format!("{}: {error}", self.name));
        bounded::within(self.limit, &self.name, move || work(&*store)).map_err(late)?
    }
}

impl ClaimStore for Impatient {
    fn read(&self) -> Result<Option<Bytes>> {
        self.ask(|store| store.read())
    }

    fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
        let (expected, new) = (expected.map(<[u8]>::to_vec), new.to_vec());
        self.ask(move |store| store.swap(expected.as_deref(), &new))
    }

    fn rehearse(&self, value: &[u8]) -> Result<()> {
        let value = value.to_vec();
        self.ask(move |store| store.rehearse(&value))
    }
}
