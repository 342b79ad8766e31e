//! `operators.toml`: the public keys of those who may change the cluster.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use raft_ext::{Operator, PublicKey};
use serde::Deserialize;
use toml::Spanned;
use toml_edit::{Table, value};

use super::{FORMAT, Source, Typed, edit_tables};
use crate::failure::{Failure, Result};
use crate::files::{self, NewFile};
use crate::limits::MAX_OPERATOR_NAME_LEN;
use crate::text::joined;

/// A name that is safe in a file name, a header and a log line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OperatorName(String);

impl OperatorName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for OperatorName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if (1..=MAX_OPERATOR_NAME_LEN).contains(&name.len()) && name.chars().all(allowed) {
            return Ok(Self(name));
        }
        Err(format!(
            "an operator's name is 1 to {MAX_OPERATOR_NAME_LEN} ASCII letters, digits or any of - _ . @"
        ))
    }
}

impl fmt::Display for OperatorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The operators that a member trusts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operators {
    #[serde(rename = "format")]
    _format: Option<u64>,
    operators: Spanned<Vec<Listed>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: Spanned<Typed<OperatorName>>,
    public_key: Spanned<Typed<PublicKey>>,
    #[serde(default)]
    retired: bool,
}

impl Operators {
    pub(crate) const FILE_NAME: &str = "operators.toml";

    pub(crate) fn load(path: &Path) -> Result<Vec<Operator>> {
        Self::parse(path, &files::read(path)?)
    }

    /// Reads `bytes` as the contents of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Operator>> {
        let source = Source::new(path, bytes)?;
        let file: Self = source.parse()?;
        let listed = file.operators.get_ref();
        source.distinct("operator", listed.iter().map(|listed| &listed.name))?;
        source.distinct("key", listed.iter().map(|listed| &listed.public_key))?;
        if listed.iter().all(|listed| listed.retired) {
            return Err(
                source.complain(&file.operators, "list at least one operator who is not retired")
            );
        }
        let convert = |listed: &Listed| {
            let mut operator =
                Operator::new(listed.name.get_ref().0.as_str(), listed.public_key.get_ref().0);
            operator.retired = listed.retired;
            operator
        };
        Ok(listed.iter().map(convert).collect())
    }

    pub(crate) fn new_file(directory: &Path, name: &OperatorName, key: &PublicKey) -> NewFile {
        let text = format!(
            "# Who may change this cluster: the same on every member, and read when a member starts.\n\
             # Retire a key rather than delete it: past emergencies are verified with it.\n\
             format = {FORMAT}\n\n[[operators]]\nname = \"{name}\"\npublic_key = \"{key}\"\n"
        );
        NewFile::public(directory.join(Self::FILE_NAME), text)
    }

    /// The file at `path` with one more operator.
    pub(crate) fn with_added(path: &Path, name: &OperatorName, key: &PublicKey) -> Result<NewFile> {
        if Self::load(path)?.iter().any(|operator| operator.name == name.0 || operator.key == *key)
        {
            let problem = format!(
                "{name}, or that key, is already listed; a new key needs a new name, such as {name}-2"
            );
            return Err(Failure::file(path, problem));
        }
        edit_tables(path, "operators", |operators| {
            operators.push(Table::from_iter([
                ("name", value(name.as_str())),
                ("public_key", value(key.to_string())),
            ]));
        })
    }

    /// The file at `path` with one operator retired.
    pub(crate) fn with_retired(path: &Path, name: &OperatorName) -> Result<NewFile> {
        let operators = Self::load(path)?;
        let Some(position) = operators.iter().position(|operator| operator.name == name.0) else {
            let known = joined(operators.iter().map(|operator| &operator.name), ", ");
            return Err(Failure::file(
                path,
                format!("no operator is named {name}; the operators are {known}"),
            ));
        };
        if operators.iter().all(|operator| operator.retired || operator.name == name.0) {
            return Err(Failure::file(
                path,
                format!("{name} is the last active operator; run `operator add` first"),
            ));
        }
        edit_tables(path, "operators", |tables| {
            if let Some(table) = tables.get_mut(position) {
                table.insert("retired", value(true));
            }
        })
    }
}
