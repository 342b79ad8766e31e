//! The three kinds of configuration file: a member's, a client's, and the list of operators.
//!
//! They are TOML, read forgivingly, and every complaint names the file and the line. Paths in a
//! file are relative to that file, so a directory can be moved or copied to another host.

mod client;
mod endpoint;
mod node;
mod operators;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;
use toml_edit::{ArrayOfTables, DocumentMut};

pub use client::ClientConfig;
pub(crate) use endpoint::{Endpoint, Host};
pub use node::NodeConfig;
pub(crate) use node::{NodeTemplate, TlsFiles};
pub(crate) use operators::OperatorName;
pub use operators::Operators;

use crate::failure::{Failure, Result};
use crate::files::{self, NewFile};

const FORMAT: u64 = 1;

/// The text of a file, kept so that a complaint can name its line.
struct Source<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Source<'a> {
    fn new(path: &'a Path, bytes: &[u8]) -> Result<Self> {
        // Text pasted from a web page has no-break spaces. Inside a string they may be meant.
        let plain_spaces = |line: &str| {
            let (bare, quoted) = line.split_at(line.find(['"', '\'']).unwrap_or(line.len()));
            bare.replace('\u{a0}', " ") + quoted
        };
        let text = files::decode_text(path, bytes)?;
        Ok(Self { path, text: text.split_inclusive('\n').map(plain_spaces).collect() })
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<Spanned<u64>>,
        }
        // The format comes first: a newer file's unknown keys are not the cause of its refusal.
        if let Some(format) = self.deserialize::<Versioned>()?.format
            && *format.get_ref() != FORMAT
        {
            let problem = format!(
                "this zonekv reads format {FORMAT}, not {format}; use the zonekv that wrote the file"
            );
            return Err(self.complain(&format, problem));
        }
        self.deserialize()
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.complain_at(offset, error.message())
        })
    }

    fn complain<T>(&self, about: &Spanned<T>, problem: impl Display) -> Failure {
        self.complain_at(about.span().start, problem)
    }

    fn complain_at(&self, offset: usize, problem: impl Display) -> Failure {
        files::at_line(self.path, files::line_of(self.text.as_bytes(), offset), problem)
    }

    /// Refuses the first of `values` that repeats an earlier one.
    fn distinct<'v, T: PartialEq + Display + 'v>(
        &self,
        what: &str,
        values: impl Iterator<Item = &'v Spanned<T>>,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for value in values {
            if seen.contains(&value.get_ref()) {
                return Err(self.complain(value, format!("{what} {value} is listed twice")));
            }
            seen.push(value.get_ref());
        }
        Ok(())
    }

    fn resolve(&self, path: &mut FilePath) {
        path.0 = self.path.parent().unwrap_or(Path::new("")).join(&path.0);
    }
}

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

/// The file at `path` with its `[[name]]` tables changed by `edit`, and its comments kept.
fn edit_tables(path: &Path, name: &str, edit: impl FnOnce(&mut ArrayOfTables)) -> Result<NewFile> {
    let mut document: DocumentMut =
        files::read_text(path)?.parse().map_err(|error| Failure::file(path, error))?;
    let tables = document.remove(name).and_then(|item| item.into_array_of_tables().ok());
    let mut tables = tables.unwrap_or_default();
    edit(&mut tables);
    document.insert(name, tables.into());
    Ok(NewFile::public(path.to_owned(), document.to_string()))
}
