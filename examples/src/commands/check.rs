//! `zonekv check`: what a file says, as zonekv reads it. It contacts nothing and changes nothing.

use std::path::Path;

use serde_json::{Value, json};

use super::Console;
use crate::cli::FileKind;
use crate::config::{ClientConfig, NodeConfig, Operators};
use crate::credential::OperatorKey;
use crate::failure::Result;
use crate::{files, plan_file};

pub fn run(console: Console, kind: FileKind, path: &Path) -> Result<()> {
    let understood = match kind {
        FileKind::Node => json!(NodeConfig::load(path)?),
        FileKind::Client => json!(ClientConfig::load(path)?),
        FileKind::Operators => super::keys::describe(&Operators::load(path)?),
        FileKind::Key => describe_key(&OperatorKey::load(path)?),
        FileKind::Plan => {
            let plan = plan_file::parse(path, &files::read(path)?)?;
            return console.show(&plan_file::describe(&plan), plan);
        }
    };
    console.show(&understood, format!("{understood:#}"))
}

fn describe_key(key: &OperatorKey) -> Value {
    json!({ "name": key.name().as_str(), "public_key": key.secret_key().public_key().to_string() })
}
