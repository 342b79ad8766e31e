//! The encoding of an envelope: a format version, the schema's `Head`, and a message or a signal.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use prost::Message as _;
use raft::eraftpb::{Entry, Message, MessageType};

use super::fields::{self, Length, Sink, Value};
use super::{FORMAT, Wire, append, check_limit, parse, pb, raft_message, strip_format};
use crate::message::{Envelope, SharedHeader};
use crate::types::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES, MAX_SIGNAL_BYTES};
use crate::types::{DecodeError, Rule};

/// More than the framing of one entry, and of the envelope, can take.
const ENTRY_FRAMING: usize = 48;
const ENVELOPE_FRAMING: usize = 1024;
const RECENT_HEADERS: usize = 8;

pub(crate) fn encode(envelope: &Envelope, buffer: &mut Vec<u8>) {
    buffer.push(FORMAT);
    buffer.varint(Length::of(|length| put_head(envelope, length)) as u64);
    put_head(envelope, buffer);
    match envelope.signal.as_deref() {
        None => raft_message::put(&envelope.message, carried(&envelope.message), buffer),
        Some(signal) => append(&Wire::<pb::Signal>::put(signal), buffer),
    }
}

#[inline]
fn put_head(envelope: &Envelope, out: &mut impl Sink) {
    let header =
        envelope.header.encoded(|header| Wire::<pb::Header>::put(header).encode_to_vec().into());
    out.bytes(1, header);
    out.number(2, envelope.message.to);
    out.number(3, envelope.signal.is_some().into());
}

pub(crate) fn decode(bytes: Bytes) -> Result<Envelope, DecodeError> {
    let size = bytes.len();
    let frame = strip_format(bytes)?;
    let (mut body, mut header, mut to, mut is_signal) = (&frame[..], None, 0, false);
    fields::read(fields::take_bytes(&mut body).ok_or_else(fields::damaged)?, |tag, value| {
        match (tag, value) {
            (1, Value::Bytes(bytes)) => header = Some(bytes),
            (2, Value::Number(id)) => to = id,
            (3, Value::Number(flag)) => is_signal = flag != 0,
            (..=3, _) => return Err(fields::damaged()),
            _ => {}
        }
        Ok(())
    })?;
    let (mut message, mut signal) = (Message { to, ..Message::default() }, None);
    if is_signal {
        check_limit(size, MAX_FRAME_BYTES, "bytes")?;
        check_limit(body.len(), MAX_SIGNAL_BYTES, "bytes")?;
        signal = Some(Box::new(parse(frame.slice_ref(body))?));
    } else {
        raft_message::take(&frame, body, &mut message)?;
        check_limit(size.saturating_sub(indivisible(&message)), MAX_FRAME_BYTES, "bytes")?;
    }
    let header = header.ok_or_else(|| DecodeError::malformed("an envelope has no header"))?;
    Ok(Envelope { header: decode_header(header)?, message, signal })
}

thread_local! {
    /// The last headers that this thread decoded, newest first. They change no result.
    static RECENT: RefCell<VecDeque<(Box<[u8]>, SharedHeader)>> = const { RefCell::new(VecDeque::new()) };
}

/// A peer's header is nearly always the same as its last, byte for byte.
fn decode_header(bytes: &[u8]) -> Result<SharedHeader, DecodeError> {
    RECENT.with_borrow_mut(|recent| {
        if let Some((_, header)) = recent.iter().find(|(known, _)| **known == *bytes) {
            return Ok(header.clone());
        }
        let decoded = pb::Header::decode(bytes).map_err(DecodeError::malformed)?;
        let header = SharedHeader::new(Wire::take(decoded)?);
        if bytes.len() <= ENVELOPE_FRAMING {
            recent.truncate(RECENT_HEADERS - 1);
            recent.push_front((bytes.into(), header.clone()));
        }
        Ok(header)
    })
}

/// The bytes that no sender could have left for another frame: a snapshot's, or a sole entry's.
/// A `RawNode` sends either at any size, and an adopted store must not lose that.
fn indivisible(message: &Message) -> usize {
    match (message.snapshot.as_ref(), message.entries.as_slice()) {
        (Some(snapshot), []) => snapshot.data.len(),
        (None, [entry]) => entry.data.len() + entry.context.len(),
        _ => 0,
    }
}

/// How many of `entries`, from the first, one frame can carry.
pub(crate) fn fitting(entries: &[Entry]) -> usize {
    let mut size = ENVELOPE_FRAMING;
    let fits = |entry: &&Entry| {
        size += entry.data.len() + entry.context.len() + ENTRY_FRAMING;
        size <= MAX_FRAME_BYTES
    };
    entries.iter().take(MAX_FRAME_ENTRIES).take_while(fits).count()
}

/// Any prefix of an append is a valid append. A proposal is never cut: one that does not fit is
/// refused before it is sent.
fn carried(message: &Message) -> &[Entry] {
    let may_cut = message.get_msg_type() == MessageType::MsgAppend || !Rule::WholeBatch.holds();
    match message.entries.as_slice() {
        entries @ [_, _, ..] if may_cut => &entries[..fitting(entries).max(1)],
        entries => entries,
    }
}
