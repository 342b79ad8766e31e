//! The command line.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use raft_ext::{Binary, CommitRule, JoinPolicy, PublicKey, ReleaseLine, Zone};

use crate::client::GRACE;
use crate::commands::{self, Console, FounderSpec, HostSpec};
use crate::config::{Endpoint, Host, MAX_ID, OperatorName};
use crate::text::plain;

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

#[derive(Args)]
#[command(next_help_heading = "Reaching a cluster")]
pub struct Options {
    /// The cluster's client.toml
    #[arg(short, long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Talk to this member only, rather than to the best one that answers
    #[arg(long, global = true, value_name = "ID", value_parser = member_id)]
    pub node: Option<u64>,
    /// Sign with this operator key, rather than the one that client.toml names
    #[arg(long = "key", global = true, value_name = "FILE")]
    pub operator_key: Option<PathBuf>,
    /// Write JSON, and nothing else, to standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Lose a zone and recover, twice, on real processes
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
    #[command(flatten)]
    Operate(Operation),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    Node,
    Client,
    Operators,
    Key,
    Plan,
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
    /// majority, or cross-zone to acknowledge only what two zones hold
    #[arg(long, default_value = "majority", value_name = "RULE")]
    pub commit_rule: CommitRule,
    /// Allow operators to recover from the loss of a quorum
    #[arg(long)]
    pub enable_emergency: bool,
    /// Make a certificate authority and certificates, and use TLS everywhere
    #[arg(long)]
    pub tls: bool,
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

#[derive(Subcommand)]
pub enum Operation {
    /// Set a key's value
    Put(WriteArgs),
    /// Add to the end of a key's value (from cluster version 1.3)
    Append(WriteArgs),
    /// Print a key's value
    Get { key: OsString },
    /// Delete a key
    Del { key: OsString },
    /// Show the members by zone, what losing each zone would mean, and what to do next
    Status {
        /// Show it again every second
        #[arg(long)]
        watch: bool,
    },
    /// Show a member's recent events
    Events,
    /// Show the signed history of emergencies
    Audit,
    /// Change the membership
    #[command(subcommand)]
    Member(MemberCommand),
    /// Stop the cluster version from rising, or let it rise
    #[command(subcommand)]
    Version(VersionCommand),
    /// Go back one release line
    #[command(subcommand)]
    Downgrade(DowngradeCommand),
    /// Choose when a write counts as committed
    CommitRule {
        /// majority or cross-zone
        rule: CommitRule,
    },
    /// Recover from the loss of a quorum
    #[command(subcommand)]
    Emergency(EmergencyCommand),
    /// Get back the writes that an emergency set aside on one member (needs --node)
    #[command(subcommand)]
    Quarantine(QuarantineCommand),
    /// Edit the operators.toml beside client.toml
    #[command(subcommand)]
    Operator(OperatorCommand),
    /// Issue a member a new certificate and key, from the ca.key beside client.toml
    Certificate {
        #[arg(value_parser = member_id)]
        id: u64,
        /// A host that clients reach it by, besides the one in client.toml; may be repeated
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<Host>,
    },
}

#[derive(Args)]
pub struct WriteArgs {
    pub key: OsString,
    #[arg(allow_negative_numbers = true)]
    pub value: OsString,
}

#[derive(Subcommand)]
pub enum MemberCommand {
    /// Add a learner, and write its node-ID.toml beside client.toml
    Add(AddArgs),
    /// Make learners voters, all in one step
    Promote {
        #[arg(required = true, value_name = "ID", value_parser = member_id)]
        ids: Vec<u64>,
    },
    /// Make a voter a learner
    Demote {
        #[arg(value_parser = member_id)]
        id: u64,
    },
    /// Remove a member and retire its id
    Remove {
        #[arg(value_parser = member_id)]
        id: u64,
    },
    /// Remove a member and give its place to a learner, in one step
    Replace {
        #[arg(value_parser = member_id)]
        old: u64,
        #[arg(value_parser = member_id)]
        new: u64,
    },
    /// Change where the other members reach a member
    SetAddress {
        #[arg(value_parser = member_id)]
        id: u64,
        #[arg(value_name = "HOST:PORT")]
        address: Endpoint,
        /// Also change its address in client.toml
        #[arg(long, value_name = "HOST:PORT")]
        client_address: Option<Endpoint>,
    },
    /// Make a voter the leader
    TransferLeader {
        #[arg(value_parser = member_id)]
        id: u64,
    },
}

#[derive(Args)]
pub struct AddArgs {
    #[arg(value_parser = member_id)]
    pub id: u64,
    /// Its zone
    #[arg(long)]
    pub zone: Zone,
    /// The release that it will run
    #[arg(long)]
    pub version: Binary,
    /// The line that the release follows, if not the minor before it
    #[arg(long, value_name = "LINE")]
    pub follows: Option<ReleaseLine>,
    /// Its host
    #[arg(long, default_value = "127.0.0.1")]
    pub host: Host,
    /// Where members reach it, if not its usual port on that host
    #[arg(long, value_name = "HOST:PORT", requires = "client_address")]
    pub peer_address: Option<Endpoint>,
    /// Where clients reach it, if not its usual port on that host
    #[arg(long, value_name = "HOST:PORT", requires = "peer_address", conflicts_with = "host")]
    pub client_address: Option<Endpoint>,
}

#[derive(Subcommand)]
pub enum VersionCommand {
    /// Keep the cluster version where it is, so that any member can still roll back
    Hold,
    /// Let it rise once every member runs the next line
    Release,
}

#[derive(Subcommand)]
pub enum DowngradeCommand {
    /// Check that a downgrade could begin; changes nothing
    Validate { target: ReleaseLine },
    /// Lower the cluster version, and have each member get ready for the older binary
    Enable {
        target: ReleaseLine,
        /// Which new members may join meanwhile: target-or-next or target-only
        #[arg(long, default_value = "target-or-next", value_name = "POLICY")]
        join: JoinPolicy,
    },
    /// Give up a downgrade
    Cancel,
}

#[derive(Subcommand)]
pub enum EmergencyCommand {
    /// Probe the members and write a plan; changes nothing
    Plan(PlanArgs),
    /// Sign a plan with the operator's key and carry it out
    Apply(ApplyArgs),
    /// Carry the latest emergency's record to every member that it gave up and that answers
    Fence,
}

#[derive(Args)]
pub struct ApplyArgs {
    /// The file that `emergency plan` wrote
    pub file: PathBuf,
    /// Go ahead although acknowledged writes may be lost
    #[arg(long)]
    pub accept_data_loss: bool,
    /// How much longer than the coordinator the other members have to say where they stand
    #[arg(long, value_name = "MS", default_value_t = GRACE.as_millis() as u16)]
    pub wait_ms: u16,
}

#[derive(Args)]
#[command(group = ArgGroup::new("scope").required(true))]
pub struct PlanArgs {
    /// Give up every member in this zone
    #[arg(long, group = "scope", value_name = "ZONE")]
    pub lost_zone: Option<Zone>,
    /// Keep only these members; repeat for each
    #[arg(long = "survivor", group = "scope", value_name = "ID", value_parser = member_id)]
    pub survivors: Vec<u64>,
    /// End a conflict between rival emergencies, keeping the side of --node
    #[arg(long, group = "scope")]
    pub resolve_conflict: bool,
    /// Why, for the audit history
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Where to write the plan
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
}

#[derive(Subcommand)]
pub enum QuarantineCommand {
    /// List the member's quarantines
    List,
    /// Print their writes, one JSON object a line
    Export {
        /// Only the quarantine of this epoch
        #[arg(long)]
        epoch: Option<u64>,
    },
    /// Delete them for good
    Delete {
        /// Only the quarantine of this epoch
        #[arg(long)]
        epoch: Option<u64>,
    },
}

#[derive(Subcommand)]
pub enum OperatorCommand {
    /// List the operators
    List,
    /// List a new operator, and write their key to operator-NAME.key
    Add {
        name: OperatorName,
        /// List this public key, and make none
        #[arg(long, value_name = "HEX")]
        public_key: Option<PublicKey>,
    },
    /// Stop accepting a key; past emergencies can still be verified with it
    Retire { name: OperatorName },
    /// Make a key and print its public half; needs no cluster
    Keygen {
        name: OperatorName,
        /// Where to write the key
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

pub fn member_id(text: &str) -> Result<u64, String> {
    let id = text.trim().parse().ok().filter(|id| (1..=MAX_ID).contains(id));
    id.ok_or_else(|| format!("a member's id is a whole number from 1 to {MAX_ID}"))
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    let Err(failure) = commands::run(&options, command) else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "zonekv: {}", plain(&failure.message));
    if options.json {
        let problem = serde_json::json!({ "outcome": failure.outcome(), "code": failure.code, "error": failure.message });
        Console::new(&options).announce(&problem, "");
    }
    ExitCode::from(failure.exit_status())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
