//! `zonekv check`: what a file says, as zonekv reads it. It contacts nothing and changes nothing.

use std::path::Path;

use raft_ext::admin::cli::Console;
use raft_ext::admin::client::ClientFile;
use raft_ext::admin::{OperatorKey, operators_file, plan_file};
use serde_json::json;

use crate::cli::FileKind;
use crate::config::NodeConfig;
use crate::{PROGRAM, Result};

pub fn run(console: &Console, kind: FileKind, path: &Path) -> Result<()> {
    let understood = match kind {
        FileKind::Node => json!(NodeConfig::load(path)?),
        FileKind::Client => json!(ClientFile::load(PROGRAM, path)?),
        FileKind::Operators => operators_file::describe(&operators_file::load(path)?),
        FileKind::Key => {
            let operator = OperatorKey::load(PROGRAM, path)?.operator();
            json!({ "name": operator.name, "public_key": operator.key.to_string() })
        }
        FileKind::Plan => {
            let plan = plan_file::load(path)?;
            return console.show(&plan_file::describe(&plan), plan);
        }
    };
    console.show(&understood, format!("{understood:#}"))
}
