//! Release lines, and what a binary declares about itself.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use semver::Version;

use crate::types::ParseError;

const MAX_VERSION_LEN: usize = 128;
/// Begins each identifier of a version's build metadata that names an ability.
const ABILITY: &str = "with--";

/// `major.minor`. Patch and pre-release parts never affect compatibility.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}.{}", major, minor)]
pub struct ReleaseLine {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl ReleaseLine {
    /// The line `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The major version.
    pub fn major(self) -> u32 {
        self.major
    }

    /// The minor version.
    pub fn minor(self) -> u32 {
        self.minor
    }
}

impl FromStr for ReleaseLine {
    type Err = ParseError;

    /// `1.3`, `v1.3.0` and `1.3.0-rc.1` are the same line.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(|binary: Binary| binary.line())
    }
}

/// A binary's version, and the release line it follows.
///
/// ```
/// # use raft_ext_core as raft_ext;
/// # use raft_ext::{Binary, ReleaseLine};
/// let binary: Binary = "1.3.2".parse()?;
/// assert_eq!(binary.follows(), Some(ReleaseLine::new(1, 2)));
///
/// // The first line of a major version has to say which line came before it.
/// let binary = "4.0.0".parse::<Binary>()?.following("3.9".parse()?)?;
/// assert_eq!(binary.follows(), Some(ReleaseLine::new(3, 9)));
/// # Ok::<(), raft_ext::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    version: Box<str>,
    line: ReleaseLine,
    follows: Option<ReleaseLine>,
}

impl Binary {
    /// Declares the line that this binary upgrades from, in place of the minor before its own.
    pub fn following(self, line: ReleaseLine) -> Result<Self, ParseError> {
        if line >= self.line {
            let expected = "a line older than the binary's own";
            return Err(ParseError::new("followed line", &line.to_string(), expected));
        }
        Ok(Self { follows: Some(line), ..self })
    }

    /// Declares that this build can do something that earlier builds of its line cannot. `name` is
    /// ASCII letters, digits and `-`.
    ///
    /// A member publishes its binary whenever it starts on another, so the registry shows which
    /// members [have](Self::has_ability) the ability. Nothing keeps out a build that lacks it, as
    /// the cluster version keeps out a line: prefer a new line where you can ship one.
    ///
    /// It travels in the version's build metadata, as in `1.2.0+with--NAME`, which every release of
    /// this library carries. Those that know of abilities leave it out when they show the version.
    pub fn with_ability(&self, name: &str) -> Result<Self, ParseError> {
        let joint = if self.version.contains('+') { '.' } else { '+' };
        let marked = format!("{}{joint}{ABILITY}{name}", self.version).parse::<Self>().ok();
        let marked = marked.filter(|marked| marked.has_ability(name)).ok_or_else(|| {
            ParseError::new("ability", name, "a short name of letters, digits and -")
        })?;
        Ok(Self { follows: self.follows, ..marked })
    }

    /// Whether it was declared [with](Self::with_ability) that ability.
    pub fn has_ability(&self, name: &str) -> bool {
        self.build_metadata().any(|part| part.strip_prefix(ABILITY) == Some(name))
    }

    fn build_metadata(&self) -> impl Iterator<Item = &str> {
        self.version.split('+').skip(1).flat_map(|build| build.split('.'))
    }

    /// Its version with its abilities, as it is stored and sent.
    pub(crate) fn full_version(&self) -> &str {
        &self.version
    }

    /// Its release line.
    pub fn line(&self) -> ReleaseLine {
        self.line
    }

    /// The line it upgrades from and downgrades to.
    pub fn follows(&self) -> Option<ReleaseLine> {
        self.follows
    }

    /// Stands in for a peer's binary, of which an envelope gives only the lines.
    pub(crate) fn of_lines(line: ReleaseLine, follows: Option<ReleaseLine>) -> Self {
        Self { follows: follows.filter(|follows| *follows < line), ..Self::of_line(line) }
    }

    /// Stands in for a binary of which only the line is known.
    pub(crate) fn of_line(line: ReleaseLine) -> Self {
        let follows = line.minor.checked_sub(1).map(|minor| ReleaseLine::new(line.major, minor));
        Self { version: format!("{line}.0").into(), line, follows }
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first_ability = self.version.match_indices(ABILITY).find_map(|(at, _)| {
            let before = &self.version[..at];
            before.strip_suffix(['+', '.']).filter(|_| before.contains('+'))
        });
        f.pad(first_ability.unwrap_or(&self.version))
    }
}

impl FromStr for Binary {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let bare = text.trim();
            let bare = bare.strip_prefix(['v', 'V']).unwrap_or(bare);
            let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
            let patch = if numbers.matches('.').count() == 1 { ".0" } else { "" };
            let full = format!("{numbers}{patch}{suffix}");
            let version = Version::parse(&full).ok().filter(|_| full.len() <= MAX_VERSION_LEN)?;
            let line =
                ReleaseLine::new(version.major.try_into().ok()?, version.minor.try_into().ok()?);
            Some(Self { version: full.into(), ..Self::of_line(line) })
        };
        parse().ok_or_else(|| {
            ParseError::new("version", text, "a form such as 1.3, v1.3.0 or 1.3.0-rc.1")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patch_and_pre_release_parts_do_not_change_the_line() {
        for text in ["1.3", "v1.3.0", " V1.3.7 ", "1.3.0-rc.1", "1.3-rc.1", "1.3.0+build.5"] {
            assert_eq!(text.parse(), Ok(ReleaseLine::new(1, 3)), "{text}");
        }
    }

    #[test]
    fn abilities_travel_with_a_version_and_are_not_shown() {
        for text in ["1.3.0", "1.3.0-rc.with--x", "1.3.0+build.5"] {
            let plain: Binary = text.parse().unwrap();
            let able = plain.with_ability("x").unwrap().with_ability("y").unwrap();
            let received: Binary = able.full_version().parse().unwrap();
            assert!(received.has_ability("x") && received.has_ability("y"), "{text}");
            assert!(!plain.has_ability("x") && !received.has_ability("z"), "{text}");
            assert!(received != plain && received.to_string() == text, "{text}");
            assert!(plain.with_ability("a.b").is_err() && plain.with_ability("a b").is_err());
        }
    }

    #[test]
    fn other_text_is_not_a_version() {
        for text in ["", "1", "1.x", "1.2.3.4", "1,3", "-1.3", "4294967296.0"] {
            assert!(text.parse::<Binary>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_binary_cannot_follow_its_own_line() {
        let binary: Binary = "4.0".parse().unwrap();
        assert_eq!(binary.follows(), None);
        assert!(binary.following(ReleaseLine::new(4, 0)).is_err());
    }
}
