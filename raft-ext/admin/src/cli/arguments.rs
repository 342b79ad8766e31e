//! The command line. Doc comments on variants and fields are its help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use raft_ext_core::{Binary, CommitRule, JoinPolicy, MemberId, PublicKey, ReleaseLine, Zone};

use crate::client::{Endpoint, GRACE, Host, MAX_ID};
use crate::files::MAX_MILLISECONDS;
use crate::keys::OperatorName;

/// The options of every command that reaches a cluster: `-c`, `--node`, `--key` and `--json`.
///
/// They are global, so they may come before or after a subcommand.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reaching a cluster", about = None, long_about = None)]
#[group(skip)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's client.toml
    #[arg(short, long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Talk to this member only, rather than to the best one that answers
    #[arg(long, global = true, value_name = "ID", value_parser = member_id)]
    pub node: Option<MemberId>,
    /// Sign with this operator key, rather than the one that client.toml names
    #[arg(long = "key", global = true, value_name = "FILE")]
    pub operator_key: Option<PathBuf>,
    /// Write JSON, and nothing else, to standard output
    #[arg(long, global = true)]
    pub json: bool,
}

/// One of the operator's subcommands, for a [`Console`](super::Console) to run.
///
/// It is opaque, so that later releases can add subcommands and flags.
#[derive(derive_more::Debug, Subcommand)]
#[command(about = None, long_about = None)]
pub enum Command {
    #[command(flatten)]
    #[doc(hidden)]
    #[non_exhaustive]
    Run(#[debug(skip)] Operation),
}

#[derive(Subcommand)]
pub enum Operation {
    /// Show the members by zone, what losing each zone would mean, and what to do next
    Status {
        /// Show it again every second
        #[arg(long)]
        watch: bool,
    },
    /// Check that an emergency would work now, and that nothing is about to expire
    Doctor,
    /// Wait until the cluster serves, or until an emergency is wholly over
    Wait(WaitArgs),
    /// Show a member's recent events
    Events,
    /// Show the signed history of emergencies
    Audit,
    /// End the adoption of a raft-rs store, once every member runs the new binary; no way back
    Found,
    /// Change the membership
    #[command(subcommand)]
    Member(MemberCommand),
    /// Take a zone out of the vote for planned work, or put it back
    #[command(subcommand)]
    Zone(ZoneCommand),
    /// Keep every autopilot from acting for a time
    Pause(PauseArgs),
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
        #[command(flatten)]
        protection: Protection,
    },
    /// Recover from the loss of a quorum
    #[command(subcommand)]
    Emergency(EmergencyCommand),
    /// Sign a plan with the key that --key names; needs no network
    Sign(SignArgs),
    /// Recover from the loss of a zone unattended, where that loses no write; runs until stopped
    Autopilot(AutopilotArgs),
    /// Look after the claim, which keeps two zones from both recovering
    #[command(subcommand)]
    Claim(ClaimCommand),
    /// Get back the writes that an emergency set aside (all but replay need --node)
    #[command(subcommand)]
    Quarantine(QuarantineCommand),
    /// Edit the operators.toml beside client.toml
    #[command(subcommand)]
    Operator(OperatorCommand),
}

#[derive(Args)]
pub struct WaitArgs {
    pub goal: Goal,
    /// Give up after this long, with status 1; 0 looks once
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Goal {
    /// A member in the latest epoch serves a linearizable read
    Serving,
    /// That, and every member that answers is in normal mode with no alarm
    Normal,
}

#[derive(Subcommand)]
pub enum ZoneCommand {
    /// Move the lead away and demote the zone's voters; returns once its members can be stopped
    Drain(ZoneArgs),
    /// Give back the votes that the drain took, once the members have caught up
    Resume(ZoneArgs),
}

#[derive(Args)]
pub struct ZoneArgs {
    pub zone: Zone,
    /// Give up after this long without headway
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    pub timeout: Duration,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct PauseArgs {
    /// For how long from now, such as 90s, 30m or 2h; it replaces any earlier pause
    #[arg(long = "for", value_name = "TIME", value_parser = milliseconds)]
    pub for_ms: Option<u64>,
    /// End the pause
    #[arg(long)]
    pub end: bool,
}

#[derive(Args)]
pub struct SignArgs {
    /// The file that `emergency plan` wrote; the signature is added to it
    pub file: PathBuf,
    /// Sign although acknowledged writes may be lost
    #[arg(long)]
    pub accept_data_loss: bool,
}

#[derive(Args)]
pub struct AutopilotArgs {
    /// Its autopilot.toml
    pub file: PathBuf,
    /// For how long nothing must commit before it acts, if not as the file says
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=MAX_MILLISECONDS))]
    pub grace_ms: Option<u64>,
    /// Give members that return their votes back, once they are stable
    #[arg(long)]
    pub promote: bool,
    /// Exit when standard input closes, so as never to outlive a demo or a test
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
}

#[derive(Subcommand)]
pub enum ClaimCommand {
    /// List the plans that it has been taken for
    Show,
    /// Race writers for it, to show that its store's compare-and-set is atomic; it may be in use
    Check,
    /// Make an empty claim where client.toml says, for a cluster that has never had one
    Create,
    /// Make this claim the cluster's only one, after it was moved, copied or restored
    Adopt {
        /// Do so although it knows of an emergency that these members do not, whose side may be serving
        #[arg(long)]
        accept_two_histories: bool,
    },
    /// Take out a plan, if the members show that it can make no rival
    Drop {
        plan_id: String,
        /// Do so without that proof; if the plan is ever applied, both zones may take writes
        #[arg(long)]
        accept_two_histories: bool,
    },
}

#[derive(Subcommand)]
pub enum MemberCommand {
    /// Add a learner, list it in client.toml, and write any files that it needs beside that
    Add(AddArgs),
    /// Make learners voters, all in one step
    Promote {
        #[arg(required = true, value_name = "ID", value_parser = member_id)]
        ids: Vec<MemberId>,
    },
    /// Make a voter a learner
    Demote {
        #[arg(value_parser = member_id)]
        id: MemberId,
        #[command(flatten)]
        protection: Protection,
    },
    /// Remove a member; its id can never be used again
    Remove {
        #[arg(value_parser = member_id)]
        id: MemberId,
        #[command(flatten)]
        losses: RemovalLosses,
    },
    /// Remove a member and give its place to a learner, in one step
    Replace {
        #[arg(value_parser = member_id)]
        old: MemberId,
        #[arg(value_parser = member_id)]
        new: MemberId,
        #[command(flatten)]
        losses: RemovalLosses,
    },
    /// Change where the other members reach a member
    SetAddress {
        #[arg(value_parser = member_id)]
        id: MemberId,
        #[arg(value_name = "HOST:PORT")]
        address: Endpoint,
        /// Also change its address in client.toml
        #[arg(long, value_name = "HOST:PORT")]
        client_address: Option<Endpoint>,
    },
    /// Make a voter the leader
    TransferLeader {
        #[arg(value_parser = member_id)]
        id: MemberId,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Protection {
    /// Go ahead although one zone will commit alone, so that its loss can lose writes
    #[arg(long)]
    pub accept_loss_of_protection: bool,
}

#[derive(Args, Clone, Copy)]
pub struct RemovalLosses {
    #[command(flatten)]
    pub protection: Protection,
    /// Go ahead although the member's quarantine may hold the only copy of acknowledged writes
    #[arg(long)]
    pub accept_data_loss: bool,
}

#[derive(Args)]
pub struct AddArgs {
    #[arg(value_parser = member_id)]
    pub id: MemberId,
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
        /// Go ahead although the autopilot will not act until the cluster is upgraded again
        #[arg(long)]
        accept_loss_of_protection: bool,
    },
    /// Give up a downgrade
    Cancel,
}

#[derive(Subcommand)]
pub enum EmergencyCommand {
    /// Probe the members and write a plan; changes nothing
    Plan(PlanArgs),
    /// Carry out a plan, signing it with the operator's key unless `sign` has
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
    pub survivors: Vec<MemberId>,
    /// End a conflict between rival emergencies, keeping the side of --node
    #[arg(long, group = "scope")]
    pub resolve_conflict: bool,
    /// Why, for the audit history
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Who is to sign it, if not the owner of the key at hand; needs no key
    #[arg(long, value_name = "NAME")]
    pub operator: Option<OperatorName>,
    /// Do without the claim that client.toml names; the plan may then lose writes
    #[arg(long)]
    pub without_claim: bool,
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
    /// Bring back every member's lost writes, unless their keys were written since; list the rest
    Replay(ReplayArgs),
    /// Delete the member's quarantines for good
    Delete {
        /// Only the quarantine of this epoch
        #[arg(long)]
        epoch: Option<u64>,
        /// Those of all epochs; needed if it has several
        #[arg(long, conflicts_with = "epoch")]
        all: bool,
        /// Go ahead although they may hold the only copy of acknowledged writes
        #[arg(long)]
        accept_data_loss: bool,
    },
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Also apply the writes that a lossless emergency set aside, which were never acknowledged
    #[arg(long)]
    pub include_unacknowledged: bool,
    /// Do not wait for this member, and give up any later writes that it holds; repeat for each
    #[arg(long = "give-up", value_name = "ID", value_parser = member_id)]
    pub given_up: Vec<MemberId>,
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
        /// It is an autopilot's key, which can only recover without loss
        #[arg(long)]
        automatic: bool,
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

fn member_id(text: &str) -> Result<MemberId, String> {
    let id = text.parse().ok().filter(|id: &MemberId| id.0 <= MAX_ID);
    id.ok_or_else(|| format!("a member's id is a whole number from 1 to {MAX_ID}"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let time =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| "give a number of seconds, such as 30 or 0.5".to_owned())
}

fn milliseconds(text: &str) -> Result<u64, String> {
    let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let count = time.and_then(|time| u64::try_from(time.as_millis()).ok()).filter(|ms| *ms > 0);
    count.ok_or_else(|| "give a time with its unit, such as 90s, 30m or 1h30m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        let program = Options::augment_args(clap::Command::new("mystore"));
        Command::augment_subcommands(program).debug_assert();
    }
}
