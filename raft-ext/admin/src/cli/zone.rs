//! `zone drain` and `zone resume`.
//!
//! Each looks at the cluster, takes the one step that is due, and looks again. It remembers nothing,
//! so it can be interrupted at any point and run again, on any host.

use std::time::{Duration, Instant};

use raft_ext_core::Zone;
use serde_json::json;

use super::arguments::{ZoneArgs, ZoneCommand};
use super::{Console, Progress};
use crate::client::Client;
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::StatusView;
use crate::survey::{Due, ZoneWork};
use crate::text::joined;

const PAUSE: Duration = Duration::from_millis(50);
/// Refusals that another look explains, or that end as members catch up.
const PASSING: [&str; 7] = [
    "lagging",
    "no_answer",
    "no_live_quorum",
    "version_unknown",
    "member_fenced",
    "not_voter",
    "not_learner",
];

pub(super) fn run(console: &Console, client: &Client, command: ZoneCommand) -> Result<()> {
    let (status, zone, text) = match command {
        ZoneCommand::Drain(args) => {
            let status = pursue(console, client, &args, |work| work.drain())?;
            let text = drained(client, &status, &args.zone);
            (status, args.zone, text)
        }
        ZoneCommand::Resume(args) => {
            let status = pursue(console, client, &args, |work| work.resume())?;
            let text = resumed(client, &status, &args.zone);
            (status, args.zone, text)
        }
    };
    let voters: Vec<_> = status.voters().map(|member| member.id.0).collect();
    let json = json!({
        "outcome": "done",
        "zone": zone.as_str(),
        "voters": voters,
        "protected": status.protected,
    });
    console.announce(&json, text);
    Ok(())
}

/// Takes the steps that `due` names until there is none, and gives the last status.
fn pursue(
    console: &Console,
    client: &Client,
    ZoneArgs { zone, timeout }: &ZoneArgs,
    due: impl Fn(&ZoneWork) -> Result<Due>,
) -> Result<StatusView> {
    let (key, mut progress) = (client.key()?, Progress::new(console));
    let (mut has_begun, mut last_headway, mut since) = (false, 0, Instant::now());
    let look = || {
        let survey = client.survey()?;
        let choice = client.weigh(&survey, &survey.statuses()[0]);
        client.refuse_contested(&choice)?;
        Ok((due(&ZoneWork { survey: &survey, status: &choice.status, zone })?, choice.status))
    };
    let failure = loop {
        let obstacle = match look() {
            Err(failure) => break failure,
            Ok((Due::Nothing, status)) => return Ok(status),
            Ok((Due::Wait { why, headway }, _)) => {
                if std::mem::replace(&mut last_headway, headway) != headway {
                    since = Instant::now();
                }
                why
            }
            Ok((Due::Ask(request), _)) => match client.submit(&key, &request) {
                Ok(_) => {
                    (has_begun, since) = (true, Instant::now());
                    continue;
                }
                Err(failure) if may_pass(&failure) => {
                    has_begun |= failure.kind() == FailureKind::Unknown;
                    failure
                }
                Err(failure) => break failure,
            },
        };
        if since.elapsed() >= *timeout {
            break obstacle;
        }
        progress.tell(format_args!("waiting: {obstacle}"));
        std::thread::sleep(PAUSE);
    };
    if !has_begun {
        return Err(failure);
    }
    let message = format!(
        "{failure}\nThis stopped part-way, so stop no member yet. Run it again, or go back with the other `zone` command. See:\n  {}",
        client.command("status")
    );
    Err(Failure::new(FailureKind::Unknown, failure.code(), message))
}

/// A step of unknown outcome is safe to repeat: the second is refused, or changes nothing.
fn may_pass(failure: &Failure) -> bool {
    matches!(failure.kind(), FailureKind::Transient | FailureKind::Unknown)
        || PASSING.contains(&failure.code())
}

fn drained(client: &Client, status: &StatusView, zone: &Zone) -> String {
    let ids = status.members.iter().filter(|member| member.zone == *zone).map(|member| member.id);
    let risk = status.one_zone.as_ref().map(|alone| {
        format!(
            " Until it is resumed, writes live in zone {} alone, and its loss can lose them.",
            alone.zone
        )
    });
    format!(
        "Zone {zone} is drained, and its members ({}) can be stopped.{}\nNext, once they run again:\n  {}",
        joined(ids, ", "),
        risk.unwrap_or_default(),
        client.command(format!("zone resume {zone}"))
    )
}

fn resumed(client: &Client, status: &StatusView, zone: &Zone) -> String {
    let own = status.voters().filter(|member| member.zone == *zone);
    let ids: Vec<_> = own.map(|member| member.id).collect();
    if ids.is_empty() {
        let promote = client.command("member promote ID");
        return format!(
            "Zone {zone} is not drained, but has no voter. To give it one:\n  {promote}"
        );
    }
    format!("Zone {zone} is in service. Its voters are: {}.", joined(ids, ", "))
}
