//! `operators.toml`: the public keys of those who may change the cluster.
//!
//! Every member has the same file. Put what it lists in [`Config::operators`](raft_ext_core::Config::operators)
//! to turn emergencies on.

use std::path::Path;

use raft_ext_core::{Operator, PublicKey};
use serde::Deserialize;
use toml::Spanned;
use toml_edit::{Table, value};

use crate::failure::{Failure, Result};
use crate::files::{self, FORMAT, NewFile, TomlFile, edit_tables};
use crate::forms::plain::Field;
use crate::keys::OperatorName;
use crate::text::joined;

pub(crate) const FILE_NAME: &str = "operators.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "format")]
    _format: Option<u64>,
    operators: Spanned<Vec<Listed>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: Spanned<Field<OperatorName>>,
    public_key: Spanned<Field<PublicKey>>,
    #[serde(default)]
    retired: bool,
    #[serde(default)]
    automatic: bool,
}

/// Reads the file at `path`.
pub fn load(path: &Path) -> Result<Vec<Operator>> {
    parse(path, &files::read(path)?)
}

/// Reads `bytes` as the contents of the file at `path`.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Operator>> {
    let file = TomlFile::new(path, bytes)?;
    let contents: Contents = file.parse(FORMAT)?;
    let listed = contents.operators.get_ref();
    file.check_distinct("operator", listed.iter().map(|listed| &listed.name))?;
    file.check_distinct("key", listed.iter().map(|listed| &listed.public_key))?;
    if listed.iter().all(|listed| listed.retired || listed.automatic) {
        let problem = "list at least one operator who is not retired, and is a person";
        return Err(file.complain(&contents.operators, problem));
    }
    let convert = |listed: &Listed| {
        let mut operator =
            Operator::new(listed.name.get_ref().0.as_str(), listed.public_key.get_ref().0);
        operator.retired = listed.retired;
        operator.automatic = listed.automatic;
        operator
    };
    Ok(listed.iter().map(convert).collect())
}

/// The JSON form of a list of operators: each one's `name`, `public_key`, `retired` and `automatic`.
pub fn describe(operators: &[Operator]) -> serde_json::Value {
    let describe = |operator: &Operator| {
        serde_json::json!({
            "name": operator.name,
            "public_key": operator.key.to_string(),
            "retired": operator.retired,
            "automatic": operator.automatic,
        })
    };
    operators.iter().map(describe).collect()
}

/// The file of a new cluster, in `directory`.
pub(crate) fn first(directory: &Path, operators: &[Operator]) -> NewFile {
    let mut text = format!(
        "# Who may change this cluster: the same on every member, and read when a member starts or reloads.\n\
         # Retire a key rather than delete it: past emergencies are verified with it.\n\
         format = {FORMAT}\n"
    );
    text.extend(operators.iter().map(|operator| format!("\n[[operators]]\n{}", table(operator))));
    NewFile::public(directory.join(FILE_NAME), text)
}

fn table(Operator { name, key, automatic, .. }: &Operator) -> Table {
    let fields = [("name", value(name)), ("public_key", value(key.to_string()))];
    fields.into_iter().chain(automatic.then(|| ("automatic", value(true)))).collect()
}

/// The file at `path` with one more operator.
pub(crate) fn with_added(path: &Path, operator: &Operator) -> Result<NewFile> {
    let Operator { name, key, .. } = operator;
    if load(path)?.iter().any(|listed| listed.name == *name || listed.key == *key) {
        let problem = format!(
            "{name}, or that key, is already listed; a new key needs a new name, such as {name}-2"
        );
        return Err(Failure::file(path, problem));
    }
    edit_tables(path, "operators", |operators| operators.push(table(operator)))
}

/// The file at `path` with one operator retired.
pub(crate) fn with_retired(path: &Path, name: &str) -> Result<NewFile> {
    let operators = load(path)?;
    let Some(position) = operators.iter().position(|operator| operator.name == name) else {
        let known = joined(operators.iter().map(|operator| &operator.name), ", ");
        let problem = format!("no operator is named {name}; the operators are {known}");
        return Err(Failure::file(path, problem));
    };
    if operators.iter().all(|one| one.retired || one.automatic || one.name == name) {
        let problem = format!("{name} is the last active operator; run `operator add` first");
        return Err(Failure::file(path, problem));
    }
    edit_tables(path, "operators", |tables| {
        if let Some(table) = tables.get_mut(position) {
            table.insert("retired", value(true));
        }
    })
}
