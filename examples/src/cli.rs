//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use raft_ext::admin::cli::{self, BackupArgs, Console, Options};
use raft_ext::admin::client::Host;
use raft_ext::{Binary, CommitRule, MemberId, ReleaseLine};

use crate::PROGRAM;
use crate::commands::{self, FounderSpec, HostSpec, ImportArgs, Keys, NodeFiles};
use crate::config::MAX_ID;

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 refused or failed (nothing changed), 2 bad usage, 3 outcome unknown.";

/// A replicated key-value store that survives the loss of a zone. With no command, runs the demo.
#[derive(Parser)]
#[command(name = "zonekv", version, after_help = EXIT_STATUS)]
pub struct Cli {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lose a zone and recover, by hand and by autopilot, on real processes
    Demo,
    /// Write the files for a new cluster
    Init(InitArgs),
    /// Run one member
    Serve(ServeArgs),
    /// Show what a file says, or what is wrong with it; contacts no member
    Check {
        /// Which kind of file it is
        kind: FileKind,
        /// The file
        file: PathBuf,
    },
    /// Set a key's value
    Put(WriteArgs),
    /// Add to the end of a key's value (from cluster version 1.3)
    Append(WriteArgs),
    /// Print a key's value
    Get {
        key: OsString,
    },
    /// Delete a key
    Del {
        key: OsString,
    },
    Backup(BackupArgs),
    /// Save a running etcd's keys and leases in a file, from which a new cluster can start
    ImportEtcd(ImportArgs),
    #[command(flatten)]
    Admin(cli::Command),
    /// Issue a member a new certificate and key, from the ca.key beside client.toml; also renews
    /// the operator's own
    Certificate {
        #[arg(value_parser = member_id)]
        id: MemberId,
        /// A host that clients reach it by, besides the one in client.toml; may be repeated
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<Host>,
    },
    /// Issue a client a certificate and key, which open every key of the store
    ClientCertificate {
        name: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    Node,
    Client,
    Operators,
    Key,
    Plan,
    Autopilot,
}

#[derive(Args)]
pub struct InitArgs {
    /// Where to write them
    pub dir: PathBuf,
    /// A founding member; repeat for each
    #[arg(long = "member", required = true, value_name = "ID:ZONE[:learner]")]
    pub members: Vec<FounderSpec>,
    /// A member's host, if not 127.0.0.1; repeat for each
    #[arg(long = "host", value_name = "ID=HOST")]
    pub hosts: Vec<HostSpec>,
    /// Member ID serves clients on port N + 2*ID, and peers on the next
    #[arg(long, default_value_t = 7000, value_name = "N")]
    pub base_port: u16,
    /// cross-zone acknowledges only what two zones hold; under majority an emergency can lose
    /// writes [default: cross-zone if emergencies are on or the backup had it, else majority]
    #[arg(long, value_name = "RULE")]
    pub commit_rule: Option<CommitRule>,
    /// Allow operators to recover from the loss of a quorum
    #[arg(long)]
    pub enable_emergency: bool,
    /// Also write autopilot.toml, its key and a claim; implies --enable-emergency
    #[arg(long)]
    pub autopilot: bool,
    /// Make a certificate authority and certificates, and use TLS everywhere
    #[arg(long)]
    pub tls: bool,
    /// Let clients that show no certificate read and write every key
    #[arg(long, requires = "tls")]
    pub anonymous_clients: bool,
    /// Begin with the data in a file that `backup` wrote
    #[arg(long, value_name = "FILE")]
    pub from_backup: Option<PathBuf>,
}

#[derive(Args)]
pub struct ServeArgs {
    /// The member's node-ID.toml
    pub file: PathBuf,
    /// Behave as this release
    #[arg(long, default_value = "1.2.0", value_name = "VERSION")]
    pub binary_version: Binary,
    /// The line that the release follows, if not the minor before it (4.0 may follow 3.9)
    #[arg(long, value_name = "LINE")]
    pub follows: Option<ReleaseLine>,
    /// Listen beyond loopback without TLS
    #[arg(long)]
    pub allow_plaintext: bool,
    /// The least severe records to log
    #[arg(long, value_enum, default_value = "info", value_name = "LEVEL")]
    pub log_level: LogLevel,
    /// Exit with this status, and not 1, after a failure that a restart would not cure
    #[arg(long, value_name = "STATUS", value_parser = clap::value_parser!(u8).range(1..))]
    pub permanent_exit_status: Option<u8>,
    /// Exit when standard input closes, so as never to outlive the demo or a test
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
}

impl From<LogLevel> for slog::Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::Error,
            LogLevel::Warn => Self::Warning,
            LogLevel::Info => Self::Info,
        }
    }
}

#[derive(Args)]
pub struct WriteArgs {
    pub key: OsString,
    #[arg(allow_negative_numbers = true)]
    pub value: OsString,
}

pub fn member_id(text: &str) -> Result<MemberId, String> {
    let id = text.parse().ok().filter(|id: &MemberId| id.0 <= MAX_ID);
    id.ok_or_else(|| format!("a member's id is a whole number from 1 to {MAX_ID}"))
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    let console = Console::new(PROGRAM, options).with_member_setup(NodeFiles).with_replayer(Keys);
    console.exit(commands::run(&console, command))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
