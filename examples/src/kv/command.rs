//! A write to `/kv` as it travels in the log: format, operation, key length (two bytes, little-endian),
//! key, value. Format 2 has a condition before the key, and is used only when there is one.

use raft_ext::ReleaseLine;

use super::{Condition, DecodeError, append_line};
use crate::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

const PLAIN: u8 = 1;
const CONDITIONAL: u8 = 2;

/// What a write does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Sets the value.
    Put = 1,
    /// Removes the key.
    Delete = 2,
    /// Adds to the end of the value, which starts out empty. From line 1.3 on.
    Append = 3,
}

impl Op {
    pub(super) fn decode(number: u8, binary: ReleaseLine) -> Result<Self, DecodeError> {
        match number {
            1 => Ok(Self::Put),
            2 => Ok(Self::Delete),
            3 if binary >= append_line() => Ok(Self::Append),
            _ => Err(DecodeError::TooNew { what: "operation", number, binary }),
        }
    }

    /// Its name in an export.
    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Delete => "delete",
            Self::Append => "append",
        }
    }
}

/// One write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// What to do.
    pub op: Op,
    /// At most [`MAX_KEY_BYTES`] long.
    pub key: &'a [u8],
    /// At most [`MAX_VALUE_BYTES`] long, and empty for a delete.
    pub value: &'a [u8],
    /// Unless it holds when the write is applied, nothing changes.
    pub condition: Condition,
}

impl<'a> Command<'a> {
    /// A write with no condition.
    pub fn new(op: Op, key: &'a [u8], value: &'a [u8]) -> Self {
        Self { op, key, value, condition: Condition::default() }
    }

    /// The bytes to propose.
    pub fn encode(&self) -> Vec<u8> {
        let key_len = (self.key.len() as u16).to_le_bytes();
        let (format, condition) = match self.condition.is_empty() {
            true => (PLAIN, Vec::new()),
            false => (CONDITIONAL, self.condition.encode()),
        };
        [&[format, self.op as u8], &key_len[..], &condition, self.key, self.value].concat()
    }

    /// Reads a command as a binary on line `binary` would.
    pub fn decode(bytes: &'a [u8], binary: ReleaseLine) -> Result<Self, DecodeError> {
        let Some((&[format, op, low, high], mut rest)) = bytes.split_first_chunk() else {
            return Err(DecodeError::Malformed("a command is shorter than its header"));
        };
        let condition = match format {
            PLAIN => Condition::default(),
            CONDITIONAL => Condition::decode(&mut rest)?,
            _ => {
                return Err(DecodeError::TooNew { what: "command format", number: format, binary });
            }
        };
        let op = Op::decode(op, binary)?;
        let (key, value) = rest
            .split_at_checked(u16::from_le_bytes([low, high]).into())
            .ok_or(DecodeError::Malformed("a command is shorter than its key"))?;
        check_sizes(op, key.len(), value.len())?;
        Ok(Self { op, key, value, condition })
    }
}

pub(super) fn check_sizes(op: Op, key: usize, value: usize) -> Result<(), DecodeError> {
    let max_value = if op == Op::Delete { 0 } else { MAX_VALUE_BYTES };
    if key > MAX_KEY_BYTES || value > max_value {
        return Err(DecodeError::Malformed("a key or value is past its limit"));
    }
    Ok(())
}
