//! Conversions between the crate's types and their encoded forms.
//!
//! Decoding checks every invariant that the rest of the crate relies on, so a value that decodes
//! cannot make it panic.
//!
//! The formats are frozen, so they stand together here and not beside their types. That makes this
//! the one module which both uses the layers below `node` and is used by them.

#[macro_use]
mod macros;
mod fields;
pub(crate) mod frame;
mod raft_message;
mod signals;
mod state;
mod values;

/// The schema's messages, under the names of the types that they hold.
mod pb {
    pub use raft_ext_proto::*;
    pub use raft_ext_proto::{
        Local as LocalRecord, Record as DecisionRecord, Standing as Activity, Terms as PlanBody,
    };
}

use bytes::{Buf, Bytes};
use prost::Message;

use crate::emergency::Plan;
use crate::types::DecodeError;
use crate::types::limits::MAX_SIGNAL_BYTES;

/// The first byte of whatever is stored or sent. Control entries and checkpoints have a format for
/// each protocol level, so that a release refuses those of a level that it does not support.
pub(crate) const FORMAT: u8 = 1;

/// A type that is encoded as the protobuf value `P`.
pub(crate) trait Wire<P>: Sized {
    fn put(&self) -> P;
    fn take(value: P) -> Result<Self, DecodeError>;
}

/// A type that is encoded as a protobuf message.
pub(crate) trait Encoded: Wire<Self::Message> {
    type Message: Message + Default;
    const NEWEST: u8 = FORMAT;

    /// The oldest format that holds this value, which is the one that it is written in.
    fn format(&self) -> u8 {
        FORMAT
    }
}

pub(crate) fn encode<T: Encoded>(value: &T) -> Bytes {
    let mut bytes = vec![value.format()];
    append(&value.put(), &mut bytes);
    bytes.into()
}

pub(crate) fn decode<T: Encoded>(mut bytes: Bytes) -> Result<T, DecodeError> {
    let format = take_format(&mut bytes, T::NEWEST)?;
    let value: T = parse(bytes)?;
    if value.format() != format {
        return Err(DecodeError::malformed(format_args!("not what format {format} holds")));
    }
    Ok(value)
}

/// Decodes something that is small unless it is hostile.
pub(crate) fn decode_small<T: Encoded>(bytes: Bytes) -> Result<T, DecodeError> {
    check_limit(bytes.len(), MAX_SIGNAL_BYTES, "bytes")?;
    decode(bytes)
}

/// The bytes of [`Plan::next_attempt`]. In protobuf a later number replaces an earlier one, and a
/// list grows, so this leaves alone whatever a newer release has put in the plan.
pub(crate) fn renumber(plan: &Plan) -> Bytes {
    let (epoch, mut bytes) = (plan.epoch(), plan.encode().to_vec());
    let superseded = vec![epoch.put()];
    append(&pb::Terms { number: epoch.number() + 1, superseded, ..Default::default() }, &mut bytes);
    bytes.into()
}

pub(crate) fn strip_format(mut bytes: Bytes) -> Result<Bytes, DecodeError> {
    take_format(&mut bytes, FORMAT).map(|_| bytes)
}

fn take_format(bytes: &mut Bytes, supported: u8) -> Result<u8, DecodeError> {
    match bytes.try_get_u8() {
        Ok(found) if found > supported => Err(DecodeError::NewerFormat { found, supported }),
        Ok(found @ FORMAT..) => Ok(found),
        _ => Err(DecodeError::malformed("no format version")),
    }
}

fn append(message: &impl Message, buffer: &mut Vec<u8>) {
    message.encode(buffer).expect("a vector grows to fit");
}

fn parse<T: Encoded>(bytes: Bytes) -> Result<T, DecodeError> {
    T::take(T::Message::decode(bytes).map_err(DecodeError::malformed)?)
}

fn check_limit(size: usize, limit: usize, unit: &'static str) -> Result<(), DecodeError> {
    if size > limit { Err(DecodeError::TooLarge { size, limit, unit }) } else { Ok(()) }
}

impl<P, T: Wire<P>> Wire<Vec<P>> for Vec<T> {
    fn put(&self) -> Vec<P> {
        self.iter().map(T::put).collect()
    }

    fn take(values: Vec<P>) -> Result<Self, DecodeError> {
        let mut taken = Vec::with_capacity(values.len());
        for value in values {
            taken.push(T::take(value)?);
        }
        Ok(taken)
    }
}

impl<P, T: Wire<P>> Wire<Option<P>> for Option<T> {
    fn put(&self) -> Option<P> {
        self.as_ref().map(T::put)
    }

    fn take(value: Option<P>) -> Result<Self, DecodeError> {
        value.map(T::take).transpose()
    }
}

impl<P, T: Wire<P>> Wire<P> for std::sync::Arc<T> {
    fn put(&self) -> P {
        T::put(self)
    }

    fn take(value: P) -> Result<Self, DecodeError> {
        T::take(value).map(Self::new)
    }
}
