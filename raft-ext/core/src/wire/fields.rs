//! Protobuf's fields, read and written in place.
//!
//! Generated code would first copy each of raft-rs's messages into a type of its own, and that
//! costs more than all the checks on it. Everything else on the wire is rare, and uses generated code.

use crate::types::DecodeError;

const NUMBER: u8 = 0;
const FIXED_64: u8 = 1;
const BYTES: u8 = 2;
const FIXED_32: u8 = 5;

/// What a field holds.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// A number of fixed width, which only a field of a newer release can be.
    Fixed,
}

/// Gives each field of `message` to `take`, with its tag.
#[inline(always)]
pub(super) fn read<'a>(
    mut message: &'a [u8],
    mut take: impl FnMut(u64, Value<'a>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while !message.is_empty() {
        let (tag, value) = take_field(&mut message).ok_or_else(damaged)?;
        take(tag, value)?;
    }
    Ok(())
}

#[cold]
pub(super) fn damaged() -> DecodeError {
    DecodeError::malformed("a field is cut short, or of the wrong type")
}

#[inline(always)]
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = take_number(rest)?;
    let value = match key as u8 & 7 {
        NUMBER => Value::Number(take_number(rest)?),
        BYTES => Value::Bytes(take_bytes(rest)?),
        FIXED_64 => rest.split_off(..8).map(|_| Value::Fixed)?,
        FIXED_32 => rest.split_off(..4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    (1..1 << 29).contains(&(key >> 3)).then_some((key >> 3, value))
}

/// Takes a length, and that many bytes.
#[inline]
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(rest)?).ok()?;
    rest.split_off(..length)
}

#[inline(always)]
fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if shift == 63 && byte > 1 {
            return None;
        } else if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}

/// Where fields go: into a buffer, or into a count of their bytes. Tags are below 16.
pub(super) trait Sink: Sized {
    fn raw(&mut self, bytes: &[u8]);
    fn byte(&mut self, byte: u8);

    #[inline(always)]
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// Zero is left out.
    #[inline(always)]
    fn number(&mut self, tag: u8, number: u64) {
        if number != 0 {
            self.byte(tag << 3 | NUMBER);
            self.varint(number);
        }
    }

    /// So are empty bytes.
    #[inline(always)]
    fn bytes(&mut self, tag: u8, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.begin(tag, bytes.len());
            self.raw(bytes);
        }
    }

    /// Begins a field whose `length` bytes are to follow.
    #[inline(always)]
    fn begin(&mut self, tag: u8, length: usize) {
        self.byte(tag << 3 | BYTES);
        self.varint(length as u64);
    }
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }
}

/// How many bytes some fields take.
pub(super) struct Length(usize);

impl Length {
    #[inline(always)]
    pub fn of(put: impl FnOnce(&mut Self)) -> usize {
        let mut length = Self(0);
        put(&mut length);
        length.0
    }
}

impl Sink for Length {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    #[inline(always)]
    fn byte(&mut self, _: u8) {
        self.0 += 1;
    }
}
