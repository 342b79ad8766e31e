//! Frames: `checksum: u32, length: u32, kind: u8, payload`, little-endian.
//!
//! The checksum is a CRC-32 of everything after it. The format's version is in the handshake.

use std::io::{self, Read};

pub(super) const HEADER_LEN: usize = 9;

/// A payload's first allocation. Past this, memory is spent only on bytes that have arrived.
const EAGER_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Kind {
    Hello = 1,
    Envelope = 2,
    /// Asks for a sign of life.
    Ping = 3,
    /// A piece of a snapshot's body.
    Chunk = 4,
    /// Ends a snapshot's body, and holds its length. It is empty if the sender gives up.
    End = 5,
    /// Opens a transfer that can be resumed, and holds its name.
    Begin = 6,
    /// From the caller, the name of a transfer to go on with. In answer, the number of its frames
    /// that have arrived, or nothing if the transfer is unknown.
    Resume = 7,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("a frame failed its checksum; suspect the network, or memory at either end")]
    Checksum,
    #[error("a frame is of unknown kind {0}")]
    UnknownKind(u8),
    #[error("a frame of kind {0:?} came out of turn")]
    OutOfTurn(Kind),
}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// Appends a frame whose payload `fill` appends. If that exceeds `limit`, appends nothing.
pub(crate) fn append(
    out: &mut Vec<u8>,
    kind: Kind,
    limit: usize,
    fill: impl FnOnce(&mut Vec<u8>),
) -> Result<(), FrameError> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_LEN]);
    fill(out);
    let length = out.len() - start - HEADER_LEN;
    let Some(encoded) = u32::try_from(length).ok().filter(|_| length <= limit) else {
        out.truncate(start);
        return Err(FrameError::TooLong { length, limit });
    };
    let frame = &mut out[start..];
    frame[4..8].copy_from_slice(&encoded.to_le_bytes());
    frame[8] = kind as u8;
    let checksum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    Ok(())
}

/// A frame that holds one number, or nothing.
pub(super) fn of_number(kind: Kind, number: Option<u64>) -> Result<Vec<u8>, FrameError> {
    let mut out = Vec::new();
    append(&mut out, kind, 8, |out| out.extend(number.into_iter().flat_map(u64::to_le_bytes)))?;
    Ok(out)
}

/// The number in the payload of such a frame.
pub(super) fn number(payload: &[u8]) -> Option<u64> {
    payload.try_into().ok().map(u64::from_le_bytes)
}

/// Reads one frame. A payload longer than `limit` is refused before any of it is read.
pub(crate) fn read(input: &mut impl Read, limit: usize) -> io::Result<(Kind, Vec<u8>)> {
    let mut header = [0; HEADER_LEN];
    input.read_exact(&mut header)?;
    let length = payload_len(&header);
    if length > limit {
        return Err(FrameError::TooLong { length, limit }.into());
    }
    let payload = read_payload(input, length)?;
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header[4..]);
    checksum.update(&payload);
    if checksum.finalize().to_le_bytes() != header[..4] {
        return Err(FrameError::Checksum.into());
    }
    Ok((Kind::from_repr(header[8]).ok_or(FrameError::UnknownKind(header[8]))?, payload))
}

/// Reads one frame, which must be of the kind expected.
pub(crate) fn expect(input: &mut impl Read, expected: Kind, limit: usize) -> io::Result<Vec<u8>> {
    match read(input, limit)? {
        (kind, payload) if kind == expected => Ok(payload),
        (kind, _) => Err(FrameError::OutOfTurn(kind).into()),
    }
}

/// Whether `buffered` starts with a whole frame, which can then be read without waiting.
pub(crate) fn is_whole(buffered: &[u8]) -> bool {
    buffered.split_first_chunk().is_some_and(|(header, rest)| rest.len() >= payload_len(header))
}

fn payload_len(header: &[u8; HEADER_LEN]) -> usize {
    u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize
}

fn read_payload(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut payload = Vec::new();
    while payload.len() < length {
        let have = payload.len();
        let more = (length - have).min(have.max(EAGER_BYTES));
        payload.reserve_exact(more);
        payload.resize(have + more, 0);
        input.read_exact(&mut payload[have..])?;
    }
    Ok(payload)
}
