//! `zonekv check`: what a file says, as zonekv reads it. It contacts nothing and changes nothing.

use std::fs::File;
use std::path::Path;

use raft_ext::admin::cli::{Console, Progress};
use raft_ext::admin::client::ClientFile;
use raft_ext::admin::{AutopilotFile, Failure, OperatorKey, operators_file, plan_file};
use raft_ext::driver::BackupReader;
use serde_json::json;

use crate::cli::FileKind;
use crate::config::NodeConfig;
use crate::server::Identity;
use crate::{PROGRAM, Result};

pub fn run(console: &Console, kind: FileKind, path: &Path) -> Result<()> {
    let understood = match kind {
        FileKind::Node => json!(node(console, path)?),
        FileKind::Client => json!(ClientFile::load(PROGRAM, path)?),
        FileKind::Operators => operators_file::describe(&operators_file::load(path)?),
        FileKind::Autopilot => json!(AutopilotFile::load(path)?),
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

/// Also tries the files that it names, as `serve` would. They may well be on another host.
fn node(console: &Console, path: &Path) -> Result<NodeConfig> {
    let node = NodeConfig::load(path)?;
    let is_here = |path: &Path| {
        let opened = File::open(path);
        opened
            .inspect_err(|error| {
                console.warn(format!("{} was not checked: {error}", path.display()))
            })
            .is_ok()
    };
    if is_here(&node.operators.0) {
        operators_file::load(&node.operators.0)?;
    }
    if node.tls.as_ref().is_some_and(|tls| tls.paths().all(is_here)) {
        Identity::load(&node)?;
    }
    if let Some(path) = node.from_backup.as_ref().map(|path| &path.0).filter(|path| is_here(path)) {
        let input = Progress::new(console).reading("checking the backup", File::open(path)?);
        let checked = BackupReader::open(input).and_then(BackupReader::verify);
        checked.map_err(|error| Failure::file(path, error))?;
    }
    Ok(node)
}
