//! What each of zonekv's own commands does. The operator's commands are the library's.

mod certificate;
mod check;
mod data;
mod import_etcd;
mod init;
mod member;
mod replay;
mod restore;
mod seen;

use raft_ext::admin::Failure;
use raft_ext::admin::cli::Console;

pub use import_etcd::ImportArgs;
pub use init::{FounderSpec, HostSpec};
pub use member::NodeFiles;
pub use replay::Keys;

use crate::Result;
use crate::cli::Command;
use crate::kv::Op;

pub fn run(console: &Console, command: Option<Command>) -> Result<()> {
    let options = console.options();
    if command.is_none() && (options.config.is_some() || options.node.is_some()) {
        return Err(Failure::usage("name a command, such as `status`; see `zonekv --help`"));
    }
    match command.unwrap_or(Command::Demo) {
        Command::Demo if options.json => {
            Err(Failure::usage("the demo tells a story, and has no --json"))
        }
        Command::Demo => crate::demo::run(),
        Command::Init(args) => init::run(console, &args),
        Command::Serve(args) => crate::server::serve(console, &args),
        Command::Check { kind, file } => check::run(console, kind, &file),
        Command::Put(write) => data::write(console, Op::Put, &write.key, &write.value),
        Command::Append(write) => data::write(console, Op::Append, &write.key, &write.value),
        Command::Get { key } => data::read(console, &key),
        Command::Del { key } => data::write(console, Op::Delete, &key, "".as_ref()),
        Command::Backup(args) => console.backup(args),
        Command::ImportEtcd(args) => import_etcd::run(console, &args),
        Command::Admin(command) => console.run(command),
        Command::ClientCertificate { name } => certificate::for_client(console, &name),
        Command::Certificate { id, hosts } => certificate::run(console, id, hosts),
    }
}
