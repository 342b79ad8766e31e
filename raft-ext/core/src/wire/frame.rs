//! The encoding of an envelope.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use prost::Message as _;
use raft::eraftpb::{Entry, Message, MessageType, Snapshot};

use super::{FORMAT, Wire, append, check_limit, parse, pb, strip_format};
use crate::message::{Envelope, SharedHeader};
use crate::registry::Checkpoint;
use crate::types::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES, MAX_SIGNAL_BYTES};
use crate::types::{DecodeError, Rule, codec};

/// More than the framing of one entry, and of the envelope, can take.
const ENTRY_FRAMING: usize = 48;
const ENVELOPE_FRAMING: usize = 1024;
const RECENT_HEADERS: usize = 8;

pub(crate) fn encode(envelope: &Envelope, buffer: &mut Vec<u8>) {
    let is_signal = envelope.signal.is_some();
    let header =
        envelope.header.encoded(|header| Wire::<pb::Header>::put(header).encode_to_vec().into());
    let head = pb::HeadOutline { header: Some(header.clone()), to: envelope.message.to, is_signal };
    buffer.push(FORMAT);
    head.encode_length_delimited(buffer).expect("a vector grows to fit");
    match envelope.signal.as_deref() {
        None => append(&put_message(&envelope.message), buffer),
        Some(signal) => append(&Wire::<pb::Signal>::put(signal), buffer),
    }
}

pub(crate) fn decode(bytes: Bytes) -> Result<Envelope, DecodeError> {
    let size = bytes.len();
    let mut rest = strip_format(bytes)?;
    let head =
        pb::HeadOutline::decode_length_delimited(&mut rest).map_err(DecodeError::malformed)?;
    let (message, signal) = if head.is_signal {
        check_limit(size, MAX_FRAME_BYTES, "bytes")?;
        check_limit(rest.len(), MAX_SIGNAL_BYTES, "bytes")?;
        (Message { to: head.to, ..Message::default() }, Some(Box::new(parse(rest)?)))
    } else {
        check_entry_count(&rest, size)?;
        let message = pb::RaftMessage::decode(rest).map_err(DecodeError::malformed)?;
        check_limit(size - indivisible(&message), MAX_FRAME_BYTES, "bytes")?;
        (take_message(message, head.to)?, None)
    };
    Ok(Envelope { message, header: decode_header(head.header)?, signal })
}

thread_local! {
    /// The last headers that this thread decoded, newest first. They change no result.
    static RECENT: RefCell<VecDeque<(Box<[u8]>, SharedHeader)>> = const { RefCell::new(VecDeque::new()) };
}

/// A peer's header is nearly always the same as its last, byte for byte.
fn decode_header(bytes: Option<Bytes>) -> Result<SharedHeader, DecodeError> {
    let bytes = bytes.ok_or_else(|| DecodeError::malformed("an envelope has no header"))?;
    RECENT.with_borrow_mut(|recent| {
        if let Some((_, header)) = recent.iter().find(|(known, _)| **known == *bytes) {
            return Ok(header.clone());
        }
        let decoded = pb::Header::decode(&*bytes).map_err(DecodeError::malformed)?;
        let header = SharedHeader::new(Wire::take(decoded)?);
        if bytes.len() <= ENVELOPE_FRAMING {
            recent.truncate(RECENT_HEADERS - 1);
            recent.push_front(((*bytes).into(), header.clone()));
        }
        Ok(header)
    })
}

/// An empty entry is two bytes here and about a hundred in memory, so count before decoding.
fn check_entry_count(bytes: &[u8], frame_size: usize) -> Result<(), DecodeError> {
    if bytes.len() <= 2 * MAX_FRAME_ENTRIES {
        return Ok(());
    }
    let outline = pb::RaftMessageOutline::decode(bytes).map_err(DecodeError::malformed)?;
    if outline.entries.len() > 1 {
        check_limit(frame_size, MAX_FRAME_BYTES, "bytes")?;
    }
    check_limit(outline.entries.len(), MAX_FRAME_ENTRIES, "entries")
}

/// The bytes that no sender could have left for another frame: a snapshot's, or a sole entry's.
/// A `RawNode` sends either at any size, and an adopted store must not lose that.
fn indivisible(message: &pb::RaftMessage) -> usize {
    match (&message.snapshot, &message.entries[..]) {
        (Some(snapshot), _) => snapshot.len(),
        (None, [entry]) => entry.data.len() + entry.context.len(),
        (None, _) => 0,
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

fn put_message(message: &Message) -> pb::RaftMessage {
    // Any prefix of an append is a valid append. A proposal is never cut: one that does not fit is
    // refused before it is sent.
    let may_cut = message.get_msg_type() == MessageType::MsgAppend || !Rule::WholeBatch.holds();
    let count = if may_cut { fitting(&message.entries).max(1) } else { message.entries.len() };
    let put_entry = |entry: &Entry| pb::RaftEntry {
        kind: codec::number(entry.entry_type),
        term: entry.term,
        index: entry.index,
        data: codec::bytes(&entry.data),
        context: codec::bytes(&entry.context),
    };
    pb::RaftMessage {
        kind: codec::number(message.msg_type),
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.iter().take(count).map(put_entry).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        snapshot: message.snapshot.as_ref().map(|snapshot| codec::bytes(&snapshot.data)),
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: codec::bytes(&message.context),
        priority: message.priority,
        request_snapshot: message.request_snapshot,
    }
}

fn take_message(sent: pb::RaftMessage, to: u64) -> Result<Message, DecodeError> {
    let unknown = || DecodeError::malformed("unknown raft-rs type");
    let mut entries = Vec::with_capacity(sent.entries.len());
    for pb::RaftEntry { kind, term, index, data, context } in sent.entries {
        let (data, context) = (codec::fit(data), codec::fit(context));
        let mut entry = Entry { term, index, data, context, ..Default::default() };
        entry.set_entry_type(codec::entry_type(kind).ok_or_else(unknown)?);
        entries.push(entry);
    }
    let mut message = Message {
        to,
        from: sent.from,
        term: sent.term,
        log_term: sent.log_term,
        index: sent.index,
        entries: codec::fit(entries),
        commit: sent.commit,
        commit_term: sent.commit_term,
        reject: sent.reject,
        reject_hint: sent.reject_hint,
        context: codec::fit(sent.context),
        priority: sent.priority,
        request_snapshot: sent.request_snapshot,
        ..codec::message(codec::message_type(sent.kind).ok_or_else(unknown)?)
    };
    if let Some(data) = sent.snapshot {
        message.set_snapshot(take_snapshot(data)?);
    }
    Ok(message)
}

fn take_snapshot(data: Bytes) -> Result<Snapshot, DecodeError> {
    match Checkpoint::from_snapshot_data(data.clone()) {
        Ok((checkpoint, _)) => Ok(checkpoint.snapshot_with(data)),
        // The node has to see this one, so that it stops and says why.
        Err(DecodeError::NewerFormat { .. }) => {
            Ok(Snapshot { data: codec::fit(data), ..Snapshot::default() })
        }
        Err(error) => Err(error),
    }
}
