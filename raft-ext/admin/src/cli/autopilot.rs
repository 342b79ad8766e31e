//! `autopilot`: runs one until it is stopped, and prints what it does.

use std::io;
use std::time::Duration;

use serde_json::json;

use super::Console;
use super::arguments::AutopilotArgs;
use super::interrupt::until_signal;
use crate::autopilot::{AutopilotFile, Runner};
use crate::failure::{Failure, Result};
use crate::log;
use crate::text::plain_line;

pub(super) fn run(console: &Console, args: &AutopilotArgs) -> Result<()> {
    let options = console.options();
    if options.node.is_some() || options.operator_key.is_some() {
        let message = "an autopilot watches every member, with the key that its file names; leave out --node and --key";
        return Err(Failure::usage(message));
    }
    // From here on, warnings and last words wait for no reader either.
    log::stderr();
    let mut file = AutopilotFile::load(&args.file)?;
    file.client = options.config.clone().unwrap_or(file.client);
    file.grace = args.grace_ms.map_or(file.grace, Duration::from_millis);
    file.promote |= args.promote;
    if args.exit_with_stdin {
        std::thread::Builder::new().spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        })?;
    }
    let (connector, is_json) = (console.connector.clone(), options.json);
    let work = move || {
        let connect = || connector.connect(&file.client);
        Runner::new(&file, &connect, &|kind, message| tell(is_json, kind, message))?.run()
    };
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
