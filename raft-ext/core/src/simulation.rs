//! What the simulator needs from the inside of a node. None of it is part of the stable interface.

use crate::message::{Envelope, Signal};
use crate::types::{Epoch, Windows};

/// Makes every registry on this thread remember at most this many terms and emergencies.
pub fn set_windows(terms: usize, emergencies: usize) {
    let Windows { spans, audited } = Windows::FULL;
    crate::types::limits::WINDOWS
        .set(Windows { spans: terms.clamp(1, spans), audited: emergencies.clamp(1, audited) });
}

/// The epoch of the emergency whose record an envelope carries. It need not be the sender's.
pub fn record_in(envelope: &Envelope) -> Option<Epoch> {
    match envelope.signal.as_deref()? {
        Signal::Record { record, .. } => Some(record.epoch()),
        _ => None,
    }
}
