//! Entity tags, and the conditions that a write can put on them (RFC 9110, section 13).

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use super::DecodeError;
use crate::limits::{MAX_ETAGS, MAX_TOMBSTONES};

/// Names one value of one key: the index of the write that made it, and a hash of its bytes.
///
/// Both are in every snapshot that any release wrote, so all members agree on it. The index alone
/// would not do: after an emergency, another write to the key can get the index of a lost one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Etag {
    index: u64,
    hash: u64,
}

/// The hash in an [`Etag`]. Conditions in the log depend on it, so it can never change.
pub(super) fn hash(value: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(value)
}

impl Etag {
    /// The tag of `value`, as written by the entry at `index`.
    pub fn of(index: u64, value: &[u8]) -> Self {
        Self::new(index, hash(value))
    }

    pub(super) fn new(index: u64, hash: u64) -> Self {
        Self { index, hash }
    }
}

/// With its quotes.
impl fmt::Display for Etag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}-{:016x}\"", self.index, self.hash)
    }
}

impl FromStr for Etag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (index, hash) = text.trim_matches('"').split_once('-').ok_or(())?;
        let hash = u64::from_str_radix(hash, 16).map_err(drop)?;
        let etag = Self { index: index.parse().map_err(drop)?, hash };
        // Tags are compared as text, so another spelling is another tag.
        if etag.to_string() == text { Ok(etag) } else { Err(()) }
    }
}

/// The values that a header names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tags {
    /// Any value at all: `*`.
    Any,
    /// At most [`MAX_ETAGS`] of them.
    These(Vec<Etag>),
}

impl Tags {
    fn include(&self, current: Option<Etag>) -> bool {
        match self {
            Self::Any => current.is_some(),
            Self::These(etags) => current.is_some_and(|current| etags.contains(&current)),
        }
    }
}

/// What must hold of a key's value for a request to go ahead. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// The value must be among these.
    pub if_match: Option<Tags>,
    /// The value must not be among these.
    pub if_none_match: Option<Tags>,
    /// The key must not have been written or deleted after this index. Tags cannot say that of a
    /// key that has no value.
    pub if_unmodified: Option<NonZeroU64>,
}

/// In a command, each list is one of these bytes, or else a count and that many tags. The index
/// follows them, or 0.
const ABSENT: u8 = 0xff;
const ANY: u8 = 0xfe;

impl Condition {
    /// Whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the write at `index` goes ahead, on a key that was last `modified` at that index.
    ///
    /// Members differ in which old deletes they still remember, and must all decide alike. So an
    /// index is too old once there has been room since for a delete to be forgotten.
    pub fn admits(&self, index: u64, current: Option<Etag>, modified: u64) -> bool {
        let is_unmodified = |since: NonZeroU64| {
            modified <= since.get() && index.saturating_sub(since.get()) <= MAX_TOMBSTONES as u64
        };
        self.holds(current) && self.if_unmodified.is_none_or(is_unmodified)
    }

    /// Whether its tags allow a value with the tag `current`, or no value.
    pub fn holds(&self, current: Option<Etag>) -> bool {
        self.is_matched(current)
            && self.if_none_match.as_ref().is_none_or(|tags| !tags.include(current))
    }

    /// Whether `if_match` alone does.
    pub fn is_matched(&self, current: Option<Etag>) -> bool {
        self.if_match.as_ref().is_none_or(|tags| tags.include(current))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let half = |tags: &Option<Tags>| match tags {
            None => vec![ABSENT],
            Some(Tags::Any) => vec![ANY],
            Some(Tags::These(etags)) => {
                let numbers = etags.iter().flat_map(|etag| [etag.index, etag.hash]);
                [etags.len() as u8].into_iter().chain(numbers.flat_map(u64::to_le_bytes)).collect()
            }
        };
        let since = self.if_unmodified.map_or(0, NonZeroU64::get).to_le_bytes();
        [&half(&self.if_match)[..], &half(&self.if_none_match), &since].concat()
    }

    /// Takes one from the front of `bytes`.
    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, DecodeError> {
        let mut decode = || {
            let (if_match, if_none_match) = (half(bytes)?, half(bytes)?);
            Some(Self { if_match, if_none_match, if_unmodified: NonZeroU64::new(number(bytes)?) })
        };
        let condition = decode().filter(|condition| !condition.is_empty());
        condition.ok_or(DecodeError::Malformed("a command's condition is empty or cut short"))
    }
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))
}

fn half(bytes: &mut &[u8]) -> Option<Option<Tags>> {
    let count = match *bytes.split_off_first()? {
        ABSENT => return Some(None),
        ANY => return Some(Some(Tags::Any)),
        count => Some(usize::from(count)).filter(|&count| count <= MAX_ETAGS)?,
    };
    let etags = (0..count).map(|_| Some(Etag { index: number(bytes)?, hash: number(bytes)? }));
    Some(Some(Tags::These(etags.collect::<Option<_>>()?)))
}
