//! `autopilot`: runs one until it is stopped, and prints what it does.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use super::Console;
use super::arguments::AutopilotArgs;
use super::console::Connector;
use super::interrupt::until_signal;
use crate::autopilot::{AutopilotFile, Runner, Source};
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::log;
use crate::text::plain_line;

/// `autopilot.toml`, with what the command line says in its place.
struct Files {
    path: PathBuf,
    grace: Option<Duration>,
    promote: bool,
    client: Option<PathBuf>,
    connector: Connector,
    hung_up: Arc<AtomicBool>,
}

impl Source for Files {
    fn file(&self) -> Result<AutopilotFile> {
        let mut file = AutopilotFile::load(&self.path)?;
        file.client = self.client.clone().unwrap_or(file.client);
        file.grace = self.grace.unwrap_or(file.grace);
        file.promote |= self.promote;
        Ok(file)
    }

    fn connect(&self, path: &Path) -> Result<Client> {
        self.connector.connect(path)
    }

    fn is_reload_wanted(&self) -> bool {
        self.hung_up.swap(false, Ordering::Relaxed)
    }
}

pub(super) fn run(console: &Console, args: &AutopilotArgs) -> Result<()> {
    let options = console.options();
    if options.node.is_some() || options.operator_key.is_some() {
        let message = "an autopilot watches every member, with the key that its file names; leave out --node and --key";
        return Err(Failure::usage(message));
    }
    // From here on, warnings and last words wait for no reader either.
    log::stderr();
    let files = Files {
        path: args.file.clone(),
        grace: args.grace_ms.map(Duration::from_millis),
        promote: args.promote,
        client: options.config.clone(),
        connector: console.connector.clone(),
        hung_up: Arc::default(),
    };
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGHUP, files.hung_up.clone())?;
    if args.exit_with_stdin {
        std::thread::Builder::new().spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        })?;
    }
    let is_json = options.json;
    let work = move || Runner::run(files, &|kind, message| tell(is_json, kind, message));
    until_signal(work)?.unwrap_or(Ok(()))
}

/// Text goes where a member's log goes. The autopilot goes on if nobody is reading.
fn tell(is_json: bool, kind: &str, message: &str) {
    let at = log::now();
    match is_json {
        true => {
            log::stdout().line(json!({ "at": at, "kind": kind, "message": message }).to_string())
        }
        false => log::stderr().line(format!("{at} {kind}: {}", plain_line(message))),
    }
}
