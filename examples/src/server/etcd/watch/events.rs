//! Reads events from a view, and encodes them once for all watches that want the same.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use crate::etcd::pb::Event;
use crate::kv::{Change, Range, ReadError, Refused, Revision, Span, View};
use crate::limits::MAX_CALL_BYTES;

/// The number of `WatchResponse.events`.
const EVENTS_FIELD: u32 = 11;
/// A batch ends with the revision that takes it past either of these.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_CHANGES: usize = 2000;
/// What etcd's clients take at once unless they say otherwise, less room for the header.
const FRAGMENT_BYTES: usize = MAX_CALL_BYTES - 256;
const MAX_BATCH_BYTES: usize = 2 << 30;
const SHARED_BYTES: usize = 8 << 20;
/// About what it costs to keep a batch, besides its events.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// Which events a watch wants, and in what form.
#[derive(PartialEq, Eq, Hash)]
pub struct Interest {
    pub span: Span,
    pub no_puts: bool,
    pub no_deletes: bool,
    pub prev_kv: bool,
}

impl Interest {
    fn wants(&self, change: &Change<'_>) -> bool {
        let is_filtered = if change.is_delete() { self.no_deletes } else { self.no_puts };
        !is_filtered && self.span.contains(change.key())
    }
}

/// A watch's events in some whole revisions.
pub struct Batch {
    /// As fields of a `WatchResponse`.
    pub events: Bytes,
    /// The offsets at which a watch that takes fragments has them cut.
    pub cuts: Vec<usize>,
    pub last: Revision,
}

pub struct Source {
    pub view: View,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    batches: HashMap<(Arc<Interest>, Revision), Arc<Batch>>,
    bytes: usize,
}

impl Source {
    pub fn new(view: View) -> Self {
        Self { view, shared: Mutex::default() }
    }

    pub fn batch(&self, interest: &Arc<Interest>, from: Revision) -> Result<Arc<Batch>, ReadError> {
        let shared = || self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let name = (interest.clone(), from);
        if let Some(batch) = shared().batches.get(&name) {
            return Ok(batch.clone());
        }
        let batch = Arc::new(self.read(interest, from)?);
        let (mut shared, size) = (shared(), batch.events.len() + BATCH_OVERHEAD_BYTES);
        if shared.bytes + size <= SHARED_BYTES {
            shared.bytes += size;
            shared.batches.insert(name, batch.clone());
        }
        Ok(batch)
    }

    fn read(&self, interest: &Interest, from: Revision) -> Result<Batch, ReadError> {
        let (mut events, mut cuts, mut last) = (Vec::new(), Vec::new(), from);
        for (seen, change) in self.view.changes(from)?.enumerate() {
            if change.revision() > last && (events.len() >= BATCH_BYTES || seen >= BATCH_CHANGES) {
                return Ok(Batch { events: events.into(), cuts, last });
            }
            last = change.revision();
            if !interest.wants(&change) {
                continue;
            }
            let (event, before) = (self.event(&change, interest)?, events.len());
            prost::encoding::message::encode(EVENTS_FIELD, &event, &mut events);
            let fragment_start = cuts.last().copied().unwrap_or(0);
            if events.len() > MAX_BATCH_BYTES {
                return Err(ReadError::Refused(Refused::TooLarge));
            } else if events.len() - fragment_start > FRAGMENT_BYTES && before > fragment_start {
                cuts.push(before);
            }
        }
        Ok(Batch { events: events.into(), cuts, last: self.view.revision() })
    }

    fn event(&self, change: &Change<'_>, interest: &Interest) -> Result<Event, ReadError> {
        let (kv, mut prev) = (change.kv()?, if interest.prev_kv { change.prev()? } else { None });
        // A transaction can put a key and then delete it. etcd gives what came before both.
        if prev.as_ref().is_some_and(|prev| prev.mod_revision == kv.mod_revision) {
            let (span, revision) = (Span::one(kv.key.clone()), kv.mod_revision - 1);
            prev = self.view.range(&Range { span, revision, ..Range::default() })?.kvs.pop();
        }
        Ok(Event {
            is_delete: change.is_delete(),
            kv: Some(kv.into()),
            prev_kv: prev.map(Into::into),
        })
    }
}
