//! What each command does.

mod change;
mod check;
mod data;
mod emergency;
mod history;
mod init;
mod keys;
mod member;
mod next_step;
mod outage;
mod status;

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

pub use init::{FounderSpec, HostSpec};

use crate::cli::{Command, EmergencyCommand, Operation, OperatorCommand, Options};
use crate::client::Cluster;
use crate::failure::{Failure, Result};
use crate::kv::Op;
use crate::text::plain;

pub fn run(options: &Options, command: Option<Command>) -> Result<()> {
    let console = Console::new(options);
    match command {
        None if options.config.is_some() || options.node.is_some() => {
            Err(Failure::usage("name a command, such as `status`; see `zonekv --help`"))
        }
        None | Some(Command::Demo) if options.json => {
            Err(Failure::usage("the demo tells a story, and has no --json"))
        }
        None | Some(Command::Demo) => crate::demo::run(),
        Some(Command::Init(args)) => init::run(console, &args),
        Some(Command::Check { kind, file }) => check::run(console, kind, &file),
        Some(Command::Serve(args)) => crate::server::serve(&args),
        Some(Command::Operate(Operation::Operator(OperatorCommand::Keygen { name, out }))) => {
            keys::generate(console, name, out)
        }
        Some(Command::Operate(operation)) => operate(&Cluster::open(options)?, console, operation),
    }
}

fn operate(cluster: &Cluster, console: Console, operation: Operation) -> Result<()> {
    match operation {
        Operation::Put(write) => data::write(cluster, console, Op::Put, &write.key, &write.value),
        Operation::Append(write) => {
            data::write(cluster, console, Op::Append, &write.key, &write.value)
        }
        Operation::Del { key } => data::write(cluster, console, Op::Delete, &key, "".as_ref()),
        Operation::Get { key } => data::read(cluster, console, &key),
        Operation::Status { watch: false } => status::show(cluster, console),
        Operation::Status { watch: true } => status::watch(cluster, console),
        Operation::Events => history::events(cluster, console),
        Operation::Audit => history::audit(cluster, console),
        Operation::Member(command) => member::run(cluster, console, command),
        Operation::Version(command) => change::version(cluster, console, command),
        Operation::Downgrade(command) => change::downgrade(cluster, console, command),
        Operation::CommitRule { rule } => change::commit_rule(cluster, console, rule),
        Operation::Emergency(EmergencyCommand::Plan(args)) => {
            emergency::plan(cluster, console, args)
        }
        Operation::Emergency(EmergencyCommand::Apply(args)) => {
            emergency::apply(cluster, console, &args)
        }
        Operation::Emergency(EmergencyCommand::Fence) => emergency::fence(cluster, console),
        Operation::Quarantine(command) => history::quarantine(cluster, console, command),
        Operation::Operator(command) => keys::operator(cluster, console, command),
        Operation::Certificate { id, hosts } => keys::certificate(cluster, console, id, hosts),
    }
}

/// Standard output, as JSON or as plain text.
#[derive(Clone, Copy)]
pub struct Console {
    json: bool,
}

impl Console {
    pub fn new(options: &Options) -> Self {
        Self { json: options.json }
    }

    /// Prints what was asked for; a command that cannot has failed.
    fn show(self, json: &impl Serialize, text: impl Display) -> Result<()> {
        let output = if self.json {
            serde_json::to_string(json).map_err(io::Error::other)?
        } else {
            plain(&text.to_string())
        };
        Ok(io::stdout().write_all((output + "\n").as_bytes())?)
    }

    /// Reports what has been done. It stays done, and the exit status says so, if nobody is reading.
    pub fn announce(self, json: &impl Serialize, text: impl Display) {
        let _ = self.show(json, text);
    }
}
