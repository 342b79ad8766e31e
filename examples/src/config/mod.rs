//! A member's configuration file, and the kinds of value in it.
//!
//! It is read as the library reads the operator's files: forgivingly, with every complaint naming
//! the file and the line, and with paths relative to the file.

mod node;

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use node::NodeConfig;
pub(crate) use node::{Clients, FOUNDING_BACKUP, NodeTemplate, TlsFiles};

const FORMAT: u64 = 1;

/// A path in a file, trimmed.
#[derive(Debug, Deserialize)]
#[serde(from = "Typed<PathBuf>")]
pub(crate) struct FilePath(pub PathBuf);

impl From<Typed<PathBuf>> for FilePath {
    fn from(typed: Typed<PathBuf>) -> Self {
        Self(typed.0)
    }
}

impl Serialize for FilePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.display())
    }
}

/// A string in a file, trimmed and then parsed as a `T`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Typed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Typed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim() {
            "" => Err(D::Error::custom("this value must not be empty")),
            text => text.parse().map(Self).map_err(D::Error::custom),
        }
    }
}

impl<T: Display> Display for Typed<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Display> Serialize for Typed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A number in a file that must lie in `MIN..=MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Within<const MIN: u64, const MAX: u64>(pub u64);

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = i64::deserialize(deserializer)?;
        let within = u64::try_from(number).ok().filter(|number| (MIN..=MAX).contains(number));
        within.map(Self).ok_or_else(|| {
            D::Error::custom(format!("{number} is out of range; give a number from {MIN} to {MAX}"))
        })
    }
}

impl<const MIN: u64, const MAX: u64> Display for Within<MIN, MAX> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// The largest member id: TOML has no larger integer.
pub(crate) const MAX_ID: u64 = i64::MAX as u64;
type Id = Within<1, MAX_ID>;

fn quoted(text: impl Display) -> toml::Value {
    toml::Value::String(text.to_string())
}
