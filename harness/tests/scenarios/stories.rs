//! Runs the golden scripts in `tests/stories`. `UPDATE_GOLDENFILES=1` rewrites their output.
//!
//! The output names events and refusals by their stable codes, so rewording a message changes none.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;

use goldenscript::{Block, Context};
use raft_ext::{Change, CommitRule, Event, JoinPolicy, MemberId, Outcome, Plan, Scope};
use raft_ext_harness::{Cluster, Reply, line};

use crate::support::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `on` is the member that is asked.
#[derive(goldenscript::Command)]
enum Command {
    /// Starts members 1, 2, 3 and so on in these zones, with member 1 leading.
    Cluster {
        zones: String,
        #[arg(key, optional)]
        rule: CommitRule,
    },
    Put {
        key: String,
        value: String,
        #[arg(key)]
        on: u64,
    },
    /// A write that needs release line `needs`.
    Append {
        key: String,
        value: String,
        #[arg(key)]
        needs: String,
        #[arg(key)]
        on: u64,
    },
    Get {
        key: String,
        #[arg(key)]
        on: u64,
    },
    Crash(Vec<u64>),
    Restart {
        ids: Vec<u64>,
        #[arg(key)]
        version: Option<String>,
    },
    Wipe(u64),
    /// Cuts two zones apart.
    Cut(String, String),
    Heal,
    /// Lets ten election time-outs pass.
    Wait,
    Add {
        id: u64,
        #[arg(key)]
        zone: String,
        #[arg(key)]
        version: String,
        #[arg(key)]
        on: u64,
    },
    Promote {
        ids: Vec<u64>,
        #[arg(key)]
        on: u64,
    },
    Remove {
        id: u64,
        #[arg(key)]
        on: u64,
    },
    Downgrade {
        target: String,
        #[arg(key)]
        on: u64,
    },
    /// Plans for the loss of a zone or, with none, to end a conflict.
    Plan {
        #[arg(key)]
        lost: Option<String>,
        #[arg(key)]
        on: u64,
    },
    /// Signs and applies the last plan.
    Apply,
    Status(Vec<u64>),
    Forecast(u64),
    Quarantine(u64),
}

#[derive(Default)]
struct Story {
    cluster: Option<Cluster>,
    plan: Option<Plan>,
}

impl goldenscript::Runner for Story {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &Context) -> Result<String> {
        if let Command::Cluster { zones, rule } = command {
            let mut cluster = Cluster::builder(zones).commit_rule(*rule).start();
            cluster.take_events();
            self.cluster = Some(cluster);
            return Ok(String::new());
        }
        let c = self.cluster.as_mut().ok_or("start a cluster first")?;
        Ok(match command {
            Command::Put { key, value, on } => {
                format!("put {key}: {}", reply(c.put(*on, key, value)))
            }
            Command::Append { key, value, needs, on } => {
                format!("append {key}: {}", reply(c.append(*on, needs, key, value)))
            }
            Command::Get { key, on } => format!("get {key}: {}", reply(c.get(*on, key))),
            Command::Add { id, zone, version, on } => {
                format!("add {id}: {}", outcome(c.add_learner(*on, *id, zone, version)))
            }
            Command::Promote { ids: members, on } => {
                format!("promote: {}", outcome(c.change(*on, Change::Promote(ids(members)))))
            }
            Command::Remove { id, on } => {
                format!("remove {id}: {}", outcome(c.change(*on, Change::Remove(MemberId(*id)))))
            }
            Command::Downgrade { target, on } => {
                let change = Change::EnableDowngrade {
                    target: line(target),
                    join: JoinPolicy::TargetOrNext,
                };
                format!("downgrade to {target}: {}", outcome(c.change(*on, change)))
            }
            Command::Plan { lost: zone, on } => {
                match c.plan(*on, zone.as_deref().map_or(Scope::ResolveConflict, lost)) {
                    Ok(plan) => summary(self.plan.insert(plan)),
                    Err(refusal) => format!("plan: refused, {}", refusal.code()),
                }
            }
            Command::Apply => {
                match c.apply_emergency(&c.sign(self.plan.as_ref().ok_or("plan first")?)) {
                    Ok(epoch) => format!("apply: decided epoch {}", epoch.number()),
                    Err(refusal) => format!("apply: refused, {}", refusal.code()),
                }
            }
            Command::Restart { ids, version } => {
                ids.iter().map(|&id| restart(c, id, version.as_deref())).collect()
            }
            Command::Status(ids) => ids.iter().map(|&id| status(c, id)).collect(),
            Command::Forecast(id) => {
                let forecasts = c.registry(*id).forecast().into_iter();
                forecasts
                    .map(|f| format!("if zone {} is lost: {:?}\n", f.zone, f.outlook))
                    .collect()
            }
            Command::Quarantine(id) => {
                format!("m{id} has quarantined writes to {:?}", c.quarantined_keys(*id))
            }
            fault => disturb(c, fault),
        })
    }

    /// Each block ends with what the members announced during it.
    fn end_block(&mut self, _: &Block) -> Result<String> {
        let c = self.cluster.as_mut().ok_or("start a cluster first")?;
        c.settle();
        let mut told = BTreeMap::<u64, Vec<String>>::new();
        for (id, event) in c.take_events() {
            told.entry(id).or_default().extend(announcement(&event));
        }
        let mut output = String::new();
        for (id, events) in told.iter().filter(|(_, events)| !events.is_empty()) {
            writeln!(output, "  m{id}: {}", events.join(", "))?;
        }
        Ok(output)
    }

    fn end_script(&mut self) -> Result<()> {
        Ok(self.cluster.as_ref().ok_or("an empty story")?.check()?)
    }
}

fn disturb(c: &mut Cluster, fault: &Command) -> String {
    match fault {
        Command::Crash(ids) => ids.iter().for_each(|&id| c.crash(id)),
        Command::Wipe(id) => c.wipe(*id),
        Command::Cut(left, right) => c.cut_zones(left, right),
        Command::Heal => c.heal(),
        Command::Wait => c.tick(10 * ELECTION),
        _ => unreachable!("not a fault"),
    }
    String::new()
}

fn restart(c: &mut Cluster, id: u64, version: Option<&str>) -> String {
    c.stop(id);
    let version = version.map_or_else(|| c.binary_of(id).to_string(), str::to_owned);
    match c.restart_on(id, &version) {
        Ok(()) => String::new(),
        Err(_) => format!("m{id} refuses to start on {version}\n"),
    }
}

fn reply(reply: Reply) -> String {
    match reply {
        Reply::Written { epoch, .. } => format!("written in epoch {}", epoch.number()),
        Reply::Value { epoch, value, .. } => {
            format!("{} in epoch {}", value.as_deref().unwrap_or("nothing"), epoch.number())
        }
        Reply::Refused(refusal) => format!("refused, {}", refusal.code()),
        Reply::Voided => "void".into(),
        Reply::Pending | Reply::Unknown => "no answer".into(),
    }
}

fn outcome(outcome: Outcome) -> String {
    match outcome {
        Outcome::Applied { .. } => "applied".into(),
        Outcome::Refused(refusal) => format!("refused, {}", refusal.code()),
        _ => "unknown".into(),
    }
}

fn summary(plan: &Plan) -> String {
    let fenced: Vec<_> = plan.fenced().iter().map(|member| member.id.0).collect();
    let (number, kept, source) = (plan.epoch().number(), survivors_of(plan), plan.source());
    format!(
        "plan for epoch {number}: keep {kept:?}, fence {fenced:?}, source m{source}, {:?}",
        plan.verdict()
    )
}

fn status(c: &Cluster, id: u64) -> String {
    let (status, version) = (c.status(id), c.cluster_version(id));
    let mut text =
        format!("m{id}: {:?} in epoch {}, version {version}", status.mode, status.epoch.number());
    if status.gated {
        text += ", gated";
    }
    if !status.registry.emergencies().is_empty() {
        let most = status.losses.potential.map_or("unknown".into(), |most| most.to_string());
        text += &format!(", lost {} to {most}", status.losses.confirmed);
    }
    let members = status.registry.members().iter();
    let members: Vec<_> =
        members.map(|m| format!("{}{} {}", m.info.zone, m.info.id, m.role)).collect();
    format!("{text} [{}]\n", members.join(", "))
}

fn announcement(event: &Event) -> Option<String> {
    Some(match event {
        Event::ClusterVersionChanged { line } => format!("version {line}"),
        Event::DowngradeChanged { target: Some(_) } => "downgrade began".into(),
        Event::DowngradeChanged { target: None } => "downgrade ended".into(),
        Event::Excluded(why) => format!("stops: {why:?}"),
        Event::Sealed { .. }
        | Event::Unsealed { .. }
        | Event::Installed { .. }
        | Event::Fenced { .. }
        | Event::Quarantined(_)
        | Event::Rejoined { .. }
        | Event::Conflict { .. }
        | Event::DegradedLeft => event.kind().into(),
        _ => return None,
    })
}

macro_rules! stories {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() -> std::io::Result<()> {
            goldenscript::run(&mut Story::default(), concat!("tests/stories/", stringify!($name)))
        }
    )*};
}

stories!(
    lost_zone,
    lost_writes,
    cross_zone_rule,
    restart_gate,
    rival_emergencies,
    upgrade_and_downgrade,
    wiped_disk
);
