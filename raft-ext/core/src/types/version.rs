//! Release lines, and what a binary declares about itself.

use std::fmt;
use std::str::FromStr;

use semver::Version;

use crate::types::ParseError;

const MAX_VERSION_LEN: usize = 128;

/// `major.minor`. Patch and pre-release parts never affect compatibility.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

impl fmt::Display for ReleaseLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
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
        f.pad(&self.version)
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
