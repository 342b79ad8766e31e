//! What differs between raft-rs's two codecs.
//!
//! | A field that holds | `protobuf-codec` | `prost-codec` |
//! |---|---|---|
//! | bytes | `Bytes` | `Vec<u8>` |
//! | a list | `RepeatedField` | `Vec` |
//! | a kind | an enum | `i32` |
//!
//! These functions suit either without asking which it is. Neither codec ever encodes anything
//! here: `wire` has a schema of its own, so the bytes are the same under both.

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};

/// Turns bytes or a list into the type of the field that it is put in.
#[inline]
pub(crate) fn fit<T, Field: From<T>>(value: T) -> Field {
    value.into()
}

/// The bytes in a field. Under `prost-codec` that is a copy.
#[inline]
pub(crate) fn bytes<Field: Clone + Into<Bytes>>(field: &Field) -> Bytes {
    field.clone().into()
}

/// A field that holds a kind.
pub(crate) trait Numbered: Copy {
    fn number(self) -> i32;
}

impl Numbered for i32 {
    #[inline]
    fn number(self) -> i32 {
        self
    }
}

impl Numbered for EntryType {
    #[inline]
    fn number(self) -> i32 {
        self as i32
    }
}

impl Numbered for MessageType {
    #[inline]
    fn number(self) -> i32 {
        self as i32
    }
}

#[inline]
pub(crate) fn number(kind: impl Numbered) -> i32 {
    kind.number()
}

/// Under `prost-codec`, `get_entry_type` would panic on a damaged entry from a storage.
#[inline]
pub(crate) fn has_type(entry: &Entry, wanted: EntryType) -> bool {
    number(entry.entry_type) == number(wanted)
}

/// A message of this kind, with nothing in it.
#[inline]
pub(crate) fn message(kind: MessageType) -> Message {
    let mut message = Message::default();
    message.set_msg_type(kind);
    message
}

pub(crate) fn entry_type(number: i32) -> Option<EntryType> {
    use EntryType::*;
    [EntryNormal, EntryConfChange, EntryConfChangeV2]
        .into_iter()
        .find(|kind| *kind as i32 == number)
}

pub(crate) fn message_type(number: i32) -> Option<MessageType> {
    use MessageType::*;
    const ALL: [MessageType; 19] = [
        MsgHup,
        MsgBeat,
        MsgPropose,
        MsgAppend,
        MsgAppendResponse,
        MsgRequestVote,
        MsgRequestVoteResponse,
        MsgSnapshot,
        MsgHeartbeat,
        MsgHeartbeatResponse,
        MsgUnreachable,
        MsgSnapStatus,
        MsgCheckQuorum,
        MsgTransferLeader,
        MsgTimeoutNow,
        MsgReadIndex,
        MsgReadIndexResp,
        MsgRequestPreVote,
        MsgRequestPreVoteResponse,
    ];
    ALL.into_iter().find(|kind| *kind as i32 == number)
}
