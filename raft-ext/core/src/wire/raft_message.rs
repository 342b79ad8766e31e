//! raft-rs's messages, as the schema's `RaftMessage`. The tests hold the two together.

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, Snapshot};

use super::check_limit;
use super::fields::Value::{self, Number};
use super::fields::{self, Length, Sink};
use crate::registry::Checkpoint;
use crate::types::limits::{MAX_FRAME_BYTES, MAX_FRAME_ENTRIES};
use crate::types::{DecodeError, codec};

/// Appends `message`, with `entries` in place of its own.
pub(super) fn put(message: &Message, entries: &[Entry], out: &mut Vec<u8>) {
    out.number(1, codec::number(message.msg_type) as u64);
    out.number(2, message.from);
    out.number(3, message.term);
    out.number(4, message.log_term);
    out.number(5, message.index);
    for entry in entries {
        out.begin(6, Length::of(|length| put_entry(entry, length)));
        put_entry(entry, out);
    }
    out.number(7, message.commit);
    out.number(8, message.commit_term);
    if let Some(snapshot) = message.snapshot.as_ref() {
        out.begin(9, snapshot.data.len());
        out.raw(&snapshot.data);
    }
    out.number(10, message.reject.into());
    out.number(11, message.reject_hint);
    out.bytes(12, &message.context);
    out.number(13, message.priority as u64);
    out.number(14, message.request_snapshot);
}

#[inline]
fn put_entry(entry: &Entry, out: &mut impl Sink) {
    out.number(1, codec::number(entry.entry_type) as u64);
    out.number(2, entry.term);
    out.number(3, entry.index);
    out.bytes(4, &entry.data);
    out.bytes(5, &entry.context);
}

/// Fills in `message` from `body`, which is a part of `frame`, and shares its memory.
pub(super) fn take(frame: &Bytes, body: &[u8], message: &mut Message) -> Result<(), DecodeError> {
    let (mut count, mut snapshot) = (0, None);
    fields::read(body, |tag, value| {
        match (tag, value) {
            (1, Number(kind)) => message.set_msg_type(known(kind, codec::message_type)?),
            (2, Number(from)) => message.from = from,
            (3, Number(term)) => message.term = term,
            (4, Number(term)) => message.log_term = term,
            (5, Number(index)) => message.index = index,
            (6, Value::Bytes(entry)) => {
                // Only a sole entry may pass the limit of a frame.
                if count == 1 {
                    check_limit(frame.len(), MAX_FRAME_BYTES, "bytes")?;
                }
                // An empty entry is two bytes here, and about a hundred in memory.
                count += 1;
                if count <= MAX_FRAME_ENTRIES {
                    message.entries.push(take_entry(frame, entry)?);
                }
            }
            (7, Number(commit)) => message.commit = commit,
            (8, Number(term)) => message.commit_term = term,
            (9, Value::Bytes(data)) => snapshot = Some(data),
            (10, Number(reject)) => message.reject = reject != 0,
            (11, Number(hint)) => message.reject_hint = hint,
            (12, Value::Bytes(context)) => message.context = codec::fit(frame.slice_ref(context)),
            (13, Number(priority)) => message.priority = priority as i64,
            (14, Number(index)) => message.request_snapshot = index,
            (..=14, _) => return Err(fields::damaged()),
            _ => {}
        }
        Ok(())
    })?;
    check_limit(count, MAX_FRAME_ENTRIES, "entries")?;
    if let Some(data) = snapshot {
        message.set_snapshot(take_snapshot(frame.slice_ref(data))?);
    }
    Ok(())
}

#[inline]
fn take_entry(frame: &Bytes, body: &[u8]) -> Result<Entry, DecodeError> {
    let mut entry = Entry::default();
    fields::read(body, |tag, value| {
        match (tag, value) {
            (1, Number(kind)) => entry.set_entry_type(known(kind, codec::entry_type)?),
            (2, Number(term)) => entry.term = term,
            (3, Number(index)) => entry.index = index,
            (4, Value::Bytes(data)) => entry.data = codec::fit(frame.slice_ref(data)),
            (5, Value::Bytes(context)) => entry.context = codec::fit(frame.slice_ref(context)),
            (..=5, _) => return Err(fields::damaged()),
            _ => {}
        }
        Ok(())
    })?;
    Ok(entry)
}

#[inline]
fn known<T>(number: u64, kind: impl FnOnce(i32) -> Option<T>) -> Result<T, DecodeError> {
    let kind = i32::try_from(number).ok().and_then(kind);
    kind.ok_or_else(|| DecodeError::malformed("unknown raft-rs type"))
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message as _;

    use super::*;
    use crate::wire::pb;

    /// Numbers of every length, and zero often.
    fn number() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..80u32).prop_map(|(number, shift)| number.checked_shr(shift).unwrap_or(0))
    }

    fn bytes() -> impl Strategy<Value = Bytes> {
        prop_oneof![Just(Bytes::new()), vec(any::<u8>(), 0..200).prop_map(Bytes::from)]
    }

    prop_compose! {
        fn entry()(kind in 0..3, term in number(), index in number(), data in bytes(), context in bytes())
            -> pb::RaftEntry {
            pb::RaftEntry { kind, term, index, data, context }
        }
    }

    prop_compose! {
        fn sent()(
            kind in 0..19,
            [from, term, log_term, index, commit, commit_term, reject_hint, request_snapshot, priority]
                in proptest::array::uniform9(number()),
            entries in vec(entry(), 0..4),
            [reject, has_snapshot] in any::<[bool; 2]>(),
            context in bytes(),
        ) -> pb::RaftMessage {
            // A snapshot of a newer format is passed on unread.
            let (snapshot, priority) = (has_snapshot.then(|| vec![u8::MAX, 1].into()), priority as i64);
            pb::RaftMessage {
                kind, from, term, log_term, index, entries, commit, commit_term, snapshot, reject,
                reject_hint, context, priority, request_snapshot,
            }
        }
    }

    fn read(bytes: &Bytes) -> Result<Message, DecodeError> {
        let mut message = Message::default();
        take(bytes, bytes, &mut message).map(|()| message)
    }

    fn written(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        put(message, &message.entries, &mut bytes);
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_the_schema_writes_is_read_and_written_again_unchanged(sent in sent()) {
            let bytes = Bytes::from(sent.encode_to_vec());
            let got = read(&bytes).unwrap();
            prop_assert_eq!(written(&got), bytes);
            prop_assert_eq!(
                [got.from, got.term, got.log_term, got.index, got.commit, got.commit_term, got.reject_hint],
                [sent.from, sent.term, sent.log_term, sent.index, sent.commit, sent.commit_term, sent.reject_hint]
            );
            for (got, sent) in got.entries.iter().zip(&sent.entries) {
                prop_assert_eq!((got.term, &got.data[..]), (sent.term, &sent.data[..]));
            }
        }

        #[test]
        fn damaged_bytes_are_refused_or_mean_what_the_schema_says(
            sent in sent(),
            damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut bytes = [sent.encode_to_vec(), vec![8, 3]].concat();
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            let bytes = Bytes::from(bytes);
            if let Ok(got) = read(&bytes) {
                prop_assert_eq!(written(&got), pb::RaftMessage::decode(bytes).unwrap().encode_to_vec());
            }
        }
    }

    #[test]
    fn fields_of_a_newer_release_are_passed_over() {
        let fields: [&[u8]; 5] =
            [&[120, 7], &[122, 1, 7], &[121, 0, 0, 0, 0, 0, 0, 0, 0], &[125, 0, 0, 0, 0], &[24, 9]];
        assert_eq!(read(&fields.concat().into()), Ok(Message { term: 9, ..Message::default() }));
    }
}
