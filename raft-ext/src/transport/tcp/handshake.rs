//! The first bytes each end sends: `"RAFTEXT"`, the format's version, and a hello frame.
//!
//! A hello is `cluster: u64, from: u64, to: u64, purpose: u8`, then the sender's address.
//!
//! A member that cannot read a hello answers with one addressed to itself, and hangs up.

use std::io::{self, Read};

use super::frame::{self, Kind};
use crate::limits::MAX_ADDRESS_LEN;
use crate::{Address, ClusterId, MemberId};

const MAGIC: &[u8; 7] = b"RAFTEXT";
const VERSION: u8 = 1;
const MAX_HELLO_LEN: usize = 3 * 8 + 1 + MAX_ADDRESS_LEN;

/// What a connection will carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Purpose {
    Envelopes = 1,
    Snapshot = 2,
    /// Appends and proposals, apart from other envelopes.
    Entries = 3,
    /// A snapshot that can go on over another connection.
    ResumableSnapshot = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub cluster: ClusterId,
    pub from: MemberId,
    pub to: MemberId,
    pub purpose: Purpose,
    pub address: Address,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("the other end is not a raft-ext member; check the address")]
    Stranger,
    #[error("the other end uses TLS and this member does not; set up TLS on all members or none")]
    UnexpectedTls,
    #[error("the other end speaks wire format {0} and this member {VERSION}; upgrade the older")]
    Version(u8),
    #[error("the other end's hello is malformed")]
    Malformed,
    #[error(
        "the other end belongs to cluster {theirs}, not {ours}; check the address, \
         or add that member to this cluster under a new id, with an empty data directory"
    )]
    ForeignCluster { theirs: ClusterId, ours: ClusterId },
    #[error("a call for member {wanted} reached member {reached}; check both addresses")]
    WrongMember { wanted: MemberId, reached: MemberId },
    #[error(
        "the other end runs the first release of raft-ext, which this one cannot work with; \
         take every member through release f9966e3 first, or stop them all and upgrade them together"
    )]
    FirstRelease,
}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

impl Hello {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut out = [&MAGIC[..], &[VERSION]].concat();
        frame::append(&mut out, Kind::Hello, MAX_HELLO_LEN, |out| {
            for number in [self.cluster.0, self.from.0, self.to.0] {
                out.extend_from_slice(&number.to_le_bytes());
            }
            out.push(self.purpose as u8);
            out.extend_from_slice(self.address.as_str().as_bytes());
        })?;
        Ok(out)
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let (mut magic, mut version) = ([0; MAGIC.len()], [0]);
        input.read_exact(&mut magic)?;
        match magic {
            _ if magic == *MAGIC => input.read_exact(&mut version)?,
            // How a TLS alert or handshake record begins.
            [0x15 | 0x16, 0x03, ..] => return Err(HandshakeError::UnexpectedTls.into()),
            _ => return Err(HandshakeError::Stranger.into()),
        }
        if version != [VERSION] {
            return Err(HandshakeError::Version(version[0]).into());
        }
        let payload = frame::expect(input, Kind::Hello, MAX_HELLO_LEN)?;
        Ok(Self::parse(&payload).ok_or(HandshakeError::Malformed)?)
    }

    /// Checks that the two hellos of a connection agree. Both ends do, so both can say why not.
    pub fn check(&self, theirs: &Self) -> Result<(), HandshakeError> {
        if theirs.cluster != self.cluster {
            let (theirs, ours) = (theirs.cluster, self.cluster);
            return Err(HandshakeError::ForeignCluster { theirs, ours });
        }
        // Every later release knows all of today's purposes.
        if (theirs.from, theirs.to) == (self.to, self.to) && theirs.purpose != self.purpose {
            return Err(HandshakeError::FirstRelease);
        }
        for (wanted, reached) in [(self.to, theirs.from), (theirs.to, self.from)] {
            if wanted != reached {
                return Err(HandshakeError::WrongMember { wanted, reached });
            }
        }
        Ok(())
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (cluster, rest) = payload.split_first_chunk()?;
        let (from, rest) = rest.split_first_chunk()?;
        let (to, rest) = rest.split_first_chunk()?;
        let (&purpose, address) = rest.split_first()?;
        Some(Self {
            cluster: ClusterId(u64::from_le_bytes(*cluster)),
            from: MemberId(u64::from_le_bytes(*from)),
            to: MemberId(u64::from_le_bytes(*to)),
            purpose: Purpose::from_repr(purpose)?,
            address: str::from_utf8(address).ok()?.parse().ok()?,
        })
    }
}
