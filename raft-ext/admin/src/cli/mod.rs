//! The operator's subcommands, for `clap`.
//!
//! Flatten [`Options`] into your arguments and [`Command`] into your subcommands. A [`Console`] then
//! runs them, and turns any command's result into the exit status.
//!
//! They are `status`, `doctor`, `wait`, `events`, `audit`, `found`, `member`, `zone`, `pause`,
//! `version`, `downgrade`, `commit-rule`, `emergency`, `sign`, `autopilot`, `claim`, `quarantine` and
//! `operator`.
//!
//! # Example
//!
//! ```no_run
//! use clap::{Parser, Subcommand};
//! use raft_ext_admin::{Program, cli};
//!
//! #[derive(Parser)]
//! struct Arguments {
//!     #[command(flatten)]
//!     options: cli::Options,
//!     #[command(subcommand)]
//!     command: Command,
//! }
//!
//! #[derive(Subcommand)]
//! enum Command {
//!     /// Run one member
//!     Serve,
//!     #[command(flatten)]
//!     Admin(cli::Command),
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let Arguments { options, command } = Arguments::parse();
//!     let console = cli::Console::new(Program::new("mystore"), options);
//!     console.exit(match command {
//!         Command::Serve => serve(),
//!         Command::Admin(command) => console.run(command),
//!     })
//! }
//! # fn serve() -> Result<(), raft_ext_admin::Failure> { Ok(()) }
//! ```

mod arguments;
mod autopilot;
mod backup;
mod change;
mod claim;
mod console;
mod doctor;
mod emergency;
mod found;
mod history;
mod interrupt;
mod member;
mod operator;
mod pause;
mod progress;
mod quarantine;
mod replay;
mod sign;
mod status;
mod wait;
mod zone;

pub use arguments::{Command, Options};
pub use backup::{BackupArgs, BackupFormat, BackupLabel, TakenOn};
pub use console::Console;
pub use member::{MemberSetup, NewMember};
pub use progress::Progress;
pub use replay::{LostKey, LostWrite, Replayed, Replayer};

use crate::failure::Result;
use arguments::Operation;

impl Console {
    /// Runs one of the operator's subcommands.
    pub fn run(&self, Command::Run(operation): Command) -> Result<()> {
        match operation {
            Operation::Status { watch: false } => status::show(self, &self.client()?),
            Operation::Status { watch: true } => status::watch(self, &self.client()?),
            Operation::Doctor => doctor::run(self, self.client()?),
            Operation::Wait(args) => wait::run(self, &self.client()?, &args),
            Operation::Events => history::events(self, &self.client()?),
            Operation::Audit => history::audit(self, &self.client()?),
            Operation::Found => found::run(self, &self.client()?),
            Operation::Member(command) => member::run(self, &self.client()?, command),
            Operation::Zone(command) => zone::run(self, &self.client()?, command),
            Operation::Pause(args) => pause::run(self, &self.client()?, &args),
            Operation::Version(command) => change::version(self, &self.client()?, command),
            Operation::Downgrade(command) => change::downgrade(self, &self.client()?, command),
            Operation::CommitRule { rule, protection } => {
                change::commit_rule(self, &self.client()?, rule, protection)
            }
            Operation::Emergency(command) => emergency::run(self, self.client()?, command),
            Operation::Sign(args) => sign::run(self, &args),
            Operation::Autopilot(args) => autopilot::run(self, &args),
            Operation::Claim(command) => claim::run(self, &self.client()?, command),
            Operation::Quarantine(command) => quarantine::run(self, &self.client()?, command),
            Operation::Operator(command) => operator::run(self, command),
        }
    }
}
