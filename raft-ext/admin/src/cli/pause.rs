//! `pause`: keeps every autopilot from acting for a time.

use std::time::{Duration, Instant};

use super::Console;
use super::arguments::PauseArgs;
use super::change::announce;
use crate::client::Client;
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::{Request, StatusView};
use crate::text::duration;

/// How long the members outside the quorum that committed it have to hear of it.
const SPREAD: Duration = Duration::from_secs(2);

pub(super) fn run(console: &Console, client: &Client, args: &PauseArgs) -> Result<()> {
    let request = Request::Pause { for_ms: args.for_ms.unwrap_or(0) };
    let done = client.submit(&client.key()?, &request);
    let done = done.map_err(|failure| with_way_round(client, args, failure))?;
    // The operator may stop a zone next, and any member that is left may be asked for a plan.
    let lacks_it = |own: &StatusView| own.is_serving() && Some(own.last_index) < done.index;
    let began = Instant::now();
    while began.elapsed() < SPREAD
        && client.survey().is_ok_and(|survey| survey.statuses().iter().any(lacks_it))
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    let text = match args.for_ms {
        Some(time) => format!(
            "No autopilot acts for the next {}, so a zone that is lost meanwhile needs an emergency by hand. To end that sooner:\n  {}",
            duration(time),
            client.command("pause --end")
        ),
        None => "The autopilots are not paused.".to_owned(),
    };
    announce(console, done, text);
    Ok(())
}

fn with_way_round(client: &Client, args: &PauseArgs, failure: Failure) -> Failure {
    let is_stuck = matches!(failure.kind(), FailureKind::Transient | FailureKind::Unknown);
    match failure.code() {
        "bad_request" | "marks_unknown" => failure.with_line(
            "A pause needs every member on a build that knows of pauses. Until then, stop the autopilots' processes.",
        ),
        _ if !is_stuck => failure,
        _ if args.end => failure.with_line(format_args!(
            "A pause ends early only while the cluster commits. It does not hold back a person, so if a zone is lost, recover by hand:\n  {}",
            client.command("status")
        )),
        _ => failure.with_line(
            "A pause begins only while the cluster commits, so do not count on this one. To keep the autopilots from acting now, stop their processes.",
        ),
    }
}
