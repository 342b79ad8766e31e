//! Names that people type, each checked and given one spelling.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use derive_more::Display;

use crate::types::limits::{MAX_ADDRESS_LEN, MAX_ZONE_LEN};
use crate::types::{MemberId, ParseError};

/// A failure domain. Names are lower-cased, so `A` and `a` are one zone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Zone(Arc<str>);

impl Zone {
    /// The name, in lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Zone {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim();
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || name.len() > MAX_ZONE_LEN || !name.chars().all(plain) {
            let expected = "1 to 63 ASCII letters, digits, '-', '_' or '.'";
            return Err(ParseError::new("zone", text, expected));
        }
        Ok(Self(name.to_ascii_lowercase().into()))
    }
}

/// Where the transport reaches a member, usually `host:port`. The core only compares addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Address(Arc<str>);

impl Address {
    /// The address as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Host names are the same in either case.
    pub(crate) fn is_same(&self, other: &Address) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let address = text.trim();
        let plain = address.bytes().all(|byte| byte.is_ascii_graphic());
        if address.is_empty() || address.len() > MAX_ADDRESS_LEN || !plain {
            let expected = "1 to 255 ASCII characters without spaces, such as host:7001";
            return Err(ParseError::new("address", text, expected));
        }
        // An IPv6 address has many spellings.
        let socket = address.parse::<SocketAddr>();
        Ok(Self(socket.map_or_else(|_| address.into(), |socket| socket.to_string().into())))
    }
}

/// Who a member is, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its id.
    pub id: MemberId,
    /// Its zone, which never changes.
    pub zone: Zone,
    /// Where its peers reach it.
    pub address: Address,
}

impl MemberInfo {
    /// Describes a member.
    pub fn new(id: MemberId, zone: Zone, address: Address) -> Self {
        Self { id, zone, address }
    }
}

/// Whether `text` fits in `max` bytes and can neither break a line nor drive a terminal.
pub(crate) fn is_plain_text(text: &str, max: usize) -> bool {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    !text.is_empty() && text.len() <= max && !text.chars().any(|c| c.is_control() || reorders(c))
}

/// Writes items as `1, 2, 3`, or `none`.
pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Finds the choice that `text` spells, in either case and with `_` for `-`.
pub(crate) fn choose<T: fmt::Display + Copy>(text: &str, choices: &[T]) -> Option<T> {
    let name = text.trim().to_ascii_lowercase().replace('_', "-");
    choices.iter().copied().find(|choice| choice.to_string() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_has_one_spelling() {
        assert_eq!(" EU-West ".parse::<Zone>(), "eu-west".parse());
        for bad in ["", "a b", "a\u{1b}[2J", "é", &"a".repeat(MAX_ZONE_LEN + 1)] {
            assert!(bad.parse::<Zone>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn two_spellings_of_an_address_are_the_same() {
        let same = |a: &str, b: &str| a.parse::<Address>().unwrap().is_same(&b.parse().unwrap());
        assert!(same("[0:0::1]:70", "[::1]:70"));
        assert!(same("Node1:70", "node1:70"));
        assert!(!same("node1:70", "node1:71"));
    }
}
