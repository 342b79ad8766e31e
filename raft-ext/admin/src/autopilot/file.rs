//! `autopilot.toml`: how one autopilot behaves.

use std::path::{Path, PathBuf};
use std::time::Duration;

use raft_ext_core::Zone;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use toml::Spanned;

use crate::external::External;
use crate::failure::Result;
use crate::files::{self, FORMAT, TomlFile};
use crate::forms::plain::Field;

const GRACE: Duration = Duration::from_secs(5);
const PROMOTE_AFTER: Duration = Duration::from_secs(10);
const FENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// What an `autopilot.toml` says. Paths in the file are relative to it.
///
/// The claim is not named here but in `client.toml`, so that people's plans take the same one.
#[derive(Clone, Debug)]
pub struct AutopilotFile {
    pub(crate) client: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) grace: Duration,
    pub(crate) promote: bool,
    pub(crate) promote_after: Duration,
    pub(crate) relies_on: Vec<Zone>,
    pub(crate) fence: Option<External>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "format")]
    _format: Option<u64>,
    client: Field<PathBuf>,
    key: Field<PathBuf>,
    grace_ms: Option<Spanned<i64>>,
    #[serde(default)]
    promote: bool,
    promote_after_ms: Option<Spanned<i64>>,
    #[serde(default)]
    relies_on: Vec<Field<Zone>>,
    fence: Option<Fence>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { command = [\"./power-off\"] }")]
struct Fence {
    command: Spanned<Vec<String>>,
    timeout_ms: Option<Spanned<i64>>,
}

impl AutopilotFile {
    /// Reads the file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read(path)?)
    }

    /// Reads `bytes` as the contents of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = TomlFile::new(path, bytes)?;
        let contents: Contents = file.parse(FORMAT)?;
        let directory = files::directory_of(path);
        let time = |given: Option<Spanned<i64>>, default| {
            file.milliseconds(given.as_ref()).map(|time| time.unwrap_or(default))
        };
        let fence = |Fence { command, timeout_ms }| {
            file.command(directory, &command, time(timeout_ms, FENCE_TIMEOUT)?)
        };
        Ok(Self {
            client: directory.join(contents.client.0),
            key: directory.join(contents.key.0),
            grace: time(contents.grace_ms, GRACE)?,
            promote: contents.promote,
            promote_after: time(contents.promote_after_ms, PROMOTE_AFTER)?,
            relies_on: contents.relies_on.into_iter().map(|zone| zone.0).collect(),
            fence: contents.fence.map(fence).transpose()?,
        })
    }
}

/// The file's keys, with its paths resolved and its defaults filled in.
impl Serialize for AutopilotFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = json!({
            "client": self.client.display().to_string(),
            "key": self.key.display().to_string(),
            "grace_ms": self.grace.as_millis() as u64,
            "promote": self.promote,
            "promote_after_ms": self.promote_after.as_millis() as u64,
            "relies_on": self.relies_on.iter().map(Zone::as_str).collect::<Vec<_>>(),
            "fence": self.fence.as_ref().map(External::describe),
        });
        fields.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<AutopilotFile> {
        let text = format!("client = 'client.toml'\nkey = 'autopilot.key'\n{rest}");
        AutopilotFile::parse(Path::new("dir/autopilot.toml"), text.as_bytes())
    }

    #[test]
    fn promotion_and_fencing_are_off_unless_asked_for() {
        let file = parse("").unwrap();
        assert!(
            !file.promote && file.fence.is_none() && file.key == Path::new("dir/autopilot.key")
        );
        let file = parse("grace_ms = 250\n[fence]\ncommand = ['./off', 'a b']").unwrap();
        assert_eq!(file.grace, Duration::from_millis(250));
        assert_eq!(file.fence.unwrap().arguments, ["a b"]);
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("format = 2", "reads format 1"),
            ("grace = 5", "unknown field"),
            ("grace_ms =\u{a0}5", "no-break space"),
            ("grace_ms\u{a0}= 5", "no-break space"),
            ("grace_ms = 0", "out of range"),
            ("fence = { command = [] }", "name a program"),
            ("fence = { command = 'off a' }", "expected a sequence"),
            ("fence = 'off'", "such as"),
            ("relies_on = 'a'", "expected a sequence"),
            ("relies_on = ['']", "must not be empty"),
        ] {
            let failure = parse(line).unwrap_err().to_string();
            assert!(failure.contains("autopilot.toml:3: ") && failure.contains(cause), "{failure}");
        }
    }
}
