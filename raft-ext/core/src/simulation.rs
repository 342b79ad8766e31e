//! What the simulator needs from the inside of a node. None of it is part of the stable interface.

use raft::eraftpb::{Entry, Message};

use crate::message::{Envelope, Signal};
use crate::registry::{Change, Kind, Op, control};
use crate::types::{ClusterId, Epoch, ReleaseLine, Windows};

/// Makes every registry on this thread remember at most this many terms and emergencies.
pub fn set_windows(terms: usize, emergencies: usize) {
    let Windows { spans, audited } = Windows::FULL;
    crate::types::limits::WINDOWS
        .set(Windows { spans: terms.clamp(1, spans), audited: emergencies.clamp(1, audited) });
}

/// Lets a `RawNode`'s message travel among envelopes.
pub fn bare_envelope(message: Message) -> Envelope {
    Envelope::of_bare(ClusterId(0), ReleaseLine::new(0, 0), message)
}

/// The epoch of the emergency whose record an envelope carries. It need not be the sender's.
pub fn record_in(envelope: &Envelope) -> Option<Epoch> {
    match envelope.signal.as_deref()? {
        Signal::Record { record, .. } => Some(record.epoch()),
        _ => None,
    }
}

/// The change that an entry holds, if it was asked for with `Node::propose_change`.
pub fn change_in(entry: &Entry) -> Option<Change> {
    let Kind::Control(control) = control::classify(entry).ok()? else { return None };
    let Op::Requested { change, .. } = control.op else { return None };
    Some(change)
}
