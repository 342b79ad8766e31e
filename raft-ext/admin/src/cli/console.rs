//! A command's way to the cluster and to the terminal.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;

use super::{MemberSetup, Options, Replayer};
use crate::claim::ClaimStore;
use crate::client::{Carrier, Client, ClientFile};
use crate::failure::{Failure, FailureKind, Result};
use crate::log;
use crate::program::Program;
use crate::text::plain;

/// Runs the operator's subcommands, and lets your own behave as they do.
///
/// Standard output gets text or, with `--json`, JSON and nothing else. Text never holds a character
/// that a terminal would obey.
#[derive(derive_more::Debug)]
#[debug("Console({:?})", connector.options)]
pub struct Console {
    pub(super) connector: Connector,
    pub(super) member_setup: Option<Box<dyn MemberSetup>>,
    pub(super) replayer: Option<Box<dyn Replayer>>,
}

/// Makes a console's clients, on any thread.
#[derive(Clone)]
pub(super) struct Connector {
    program: Program,
    options: Options,
    carrier: Option<Arc<dyn Carrier>>,
    claim_store: Option<Arc<dyn ClaimStore>>,
}

impl Connector {
    pub fn connect(&self, path: &Path) -> Result<Client> {
        let program = self.program;
        let file = ClientFile::load(program, path)?;
        let client = match &self.carrier {
            Some(carrier) => Client::with_carrier(file, carrier.clone()),
            None => Client::new(file)?,
        };
        let client = self.claim_store.clone().into_iter().fold(client, Client::with_claim_store);
        let client = client.with_key_file(self.options.operator_key.clone());
        let client = client.on_warning(move |message| to_stderr(program, message));
        self.options.node.into_iter().try_fold(client, Client::with_node)
    }
}

impl Console {
    /// The console of one run of `program`.
    pub fn new(program: Program, options: Options) -> Self {
        let connector = Connector { program, options, carrier: None, claim_store: None };
        Self { connector, member_setup: None, replayer: None }
    }

    /// Has `carrier` take its requests, in place of the default HTTP client.
    pub fn with_carrier(mut self, carrier: impl Carrier) -> Self {
        self.connector.carrier = Some(Arc::new(carrier));
        self
    }

    /// Keeps the claim in `store`, whatever `client.toml` says.
    pub fn with_claim_store(mut self, store: impl ClaimStore) -> Self {
        self.connector.claim_store = Some(Arc::new(store));
        self
    }

    /// Has `member add` also write the new member's own files, and say how to start it.
    pub fn with_member_setup(self, setup: impl MemberSetup + 'static) -> Self {
        Self { member_setup: Some(Box::new(setup)), ..self }
    }

    /// Has `quarantine replay` bring lost writes back through `replayer`. Without one it is refused.
    pub fn with_replayer(self, replayer: impl Replayer + 'static) -> Self {
        Self { replayer: Some(Box::new(replayer)), ..self }
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.connector.options
    }

    /// A client for the cluster that the options name. Its warnings go to standard error.
    pub fn client(&self) -> Result<Client> {
        let unnamed = || Failure::usage("name the cluster with -c DIR/client.toml");
        self.connector.connect(self.options().config.as_deref().ok_or_else(unnamed)?)
    }

    /// Prints what was asked for, as `json` or as `text`. A command that cannot has failed.
    pub fn show(&self, json: &impl Serialize, text: impl Display) -> Result<()> {
        let output = if self.options().json {
            serde_json::to_string(json).map_err(io::Error::other)?
        } else {
            plain(&text.to_string())
        };
        Ok(log::print(output)?)
    }

    /// Prints what has been done. It stays done, and the exit status says so, if nobody is reading.
    pub fn announce(&self, json: &impl Serialize, text: impl Display) {
        let _ = self.show(json, text);
    }

    /// Tells the operator of a snag that does not alter the command's outcome.
    pub fn warn(&self, message: impl Display) {
        to_stderr(self.program(), &message.to_string());
    }

    /// Prints why a command failed, if it did, [flushes the log](log::flush), and gives the exit
    /// status.
    ///
    /// | Status | Meaning |
    /// |---|---|
    /// | 0 | Done |
    /// | 1 | Refused or failed; nothing changed |
    /// | 2 | Bad usage |
    /// | 3 | Outcome unknown |
    pub fn exit(&self, result: Result<()>) -> ExitCode {
        let status = result.map_or_else(|failure| self.explain(&failure), |()| 0);
        log::flush();
        ExitCode::from(status)
    }

    /// As [`exit`](Self::exit), for a command whose work cannot be waited for.
    pub(super) fn abort(&self, failure: Failure) -> ! {
        std::process::exit(self.explain(&failure).into())
    }

    fn explain(&self, failure: &Failure) -> u8 {
        let (status, outcome) = match failure.kind() {
            FailureKind::Refused | FailureKind::Transient => (1, "refused"),
            FailureKind::Usage => (2, "bad-usage"),
            FailureKind::Unknown => (3, "unknown"),
        };
        self.warn(failure);
        if self.options().json {
            self.announce(&failure.to_json(outcome), "");
        }
        status
    }

    pub(super) fn program(&self) -> Program {
        self.connector.program
    }
}

pub(super) fn to_stderr(program: Program, message: &str) {
    log::say(format!("{program}: {}", plain(message)));
}
