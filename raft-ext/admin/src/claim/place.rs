//! Where `client.toml` says that the claim is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use super::ClaimStore;
use super::command::CommandClaim;
use super::file::FileClaim;
use crate::external::External;
use crate::failure::Result;
use crate::files::TomlFile;
use crate::forms::plain::Field;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    File(PathBuf),
    Command(External),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { file = \"claim\" }")]
pub(crate) struct PlaceForm {
    file: Option<Field<PathBuf>>,
    command: Option<Spanned<Vec<String>>>,
    timeout_ms: Option<Spanned<i64>>,
}

impl Place {
    pub fn parse(file: &TomlFile<'_>, directory: &Path, form: &Spanned<PlaceForm>) -> Result<Self> {
        match form.get_ref() {
            PlaceForm { file: Some(path), command: None, timeout_ms: None } => {
                Ok(Self::File(directory.join(&path.0)))
            }
            PlaceForm { file: None, command: Some(words), timeout_ms } => {
                let timeout = file.milliseconds(timeout_ms.as_ref())?.unwrap_or(DEFAULT_TIMEOUT);
                Ok(Self::Command(file.command(directory, words, timeout)?))
            }
            _ => Err(file.complain(form, "give either `file`, or `command` and any `timeout_ms`")),
        }
    }

    pub fn open(&self) -> Arc<dyn ClaimStore> {
        match self.clone() {
            Self::File(path) => Arc::new(FileClaim(path)),
            Self::Command(command) => Arc::new(CommandClaim(command)),
        }
    }

    pub fn describe(&self) -> Value {
        match self {
            Self::File(path) => json!({ "file": path.display().to_string() }),
            Self::Command(command) => command.describe(),
        }
    }
}
