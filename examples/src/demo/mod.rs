//! `zonekv demo`: three real processes lose a zone three times. An operator recovers without loss,
//! then the autopilot does, and then an operator accepts a loss and gets the writes back.
//!
//! It types the commands that an operator would, and checks everything that it claims.

mod stage;

use std::time::Instant;

use raft_ext::MemberId;
use serde_json::Value;

use crate::Result;
use stage::{Stage, ensure};

const ZONE_A: [u64; 2] = [1, 2];

pub fn run() -> Result<()> {
    let mut stage = Stage::new()?;
    perform(&mut stage).map_err(|failure| stage.explain(failure))
}

fn perform(stage: &mut Stage) -> Result<()> {
    found_cluster(stage)?;
    lose_zone_losslessly(stage)?;
    fail_back(stage)?;
    leave_it_to_the_autopilot(stage)?;
    let lost = lose_zone_with_writes(stage)?;
    recover_lost_writes(stage, &lost)?;
    stage.heading("The record, and every write read back from every member")?;
    stage.zonekv(&["audit"])?;
    let count = stage.read_everything_back(&[1, 2, 3])?;
    stage.say(format!("All {count} acknowledged writes are right on all three members. Stopping them and deleting their files."))
}

fn found_cluster(stage: &mut Stage) -> Result<()> {
    stage.heading("Three members in two zones: 1 and 2 in zone a, 3 in zone b")?;
    stage.init("--member 1:a --member 2:a --member 3:b --autopilot")?;
    stage.start(&[1, 2, 3])?;
    stage.await_status(3, "the cluster to form", |status| {
        status.protected && status.members.iter().all(|member| member.version.is_some())
    })?;
    stage.write(1, "first", 20)?;
    stage.zonekv(&["status"])?;
    stage.zonekv(&["doctor"])?;
    stage.heading("A member two release lines ahead is refused")?;
    stage.refused(&["member", "add", "4", "--zone", "b", "--version", "1.4.0"])
}

fn lose_zone_losslessly(stage: &mut Stage) -> Result<()> {
    stage.heading(
        "Zone a, the majority, is lost. Under the cross-zone rule, recovery is lossless",
    )?;
    stage.kill(&ZONE_A)?;
    stage.await_status(3, "member 3 to miss its leader", |status| !status.is_serving())?;
    stage.refused(&["put", "greeting", "hello"])?;
    plan(stage, "zone a lost power", "lossless")?;
    stage.zonekv(&["emergency", "apply", "plan.json"])?;
    let count = stage.read_everything_back(&[3])?;
    stage.say(format!("Member 3 was never restarted, and all {count} writes are there."))?;
    stage.write(3, "degraded", 20).map(drop)
}

fn plan(stage: &Stage, reason: &str, verdict: &str) -> Result<()> {
    stage.zonekv(&[
        "emergency",
        "plan",
        "--lost-zone",
        "a",
        "--reason",
        reason,
        "--out",
        "plan.json",
    ])?;
    let plan: Value = serde_json::from_slice(&stage.file("plan.json")?).unwrap_or_default();
    ensure(plan["verdict"] == verdict, format!("the verdict should be {verdict}"))
}

fn fail_back(stage: &mut Stage) -> Result<()> {
    stage.heading("Zone a returns with its disks, is fenced, and rejoins")?;
    return_zone_a(stage)?;
    stage.zonekv(&["--node", "1", "events"])?;
    promote_zone_a(stage)
}

fn return_zone_a(stage: &mut Stage) -> Result<()> {
    stage.start(&ZONE_A)?;
    stage.await_status(3, "zone a to rejoin as learners", |status| {
        ZONE_A.iter().all(|&id| {
            status
                .member(MemberId(id))
                .is_some_and(|member| member.role == "learner" && member.lag == Some(0))
        })
    })
}

fn promote_zone_a(stage: &Stage) -> Result<()> {
    stage.zonekv(&["member", "promote", "1", "2"])?;
    stage.await_status(3, "degraded mode to end", |status| status.mode == "normal")
}

fn leave_it_to_the_autopilot(stage: &mut Stage) -> Result<()> {
    stage.heading("With the autopilot running, zone b is lost and returns, and nobody types")?;
    stage.edit("autopilot.toml", "promote_after_ms = 10000", "promote_after_ms = 500")?;
    stage.start_autopilot(&["--grace-ms", "1000", "--promote"])?;
    stage.kill(&[3])?;
    let killed = Instant::now();
    stage.await_status(1, "the autopilot to recover", |status| {
        status.mode == "degraded" && status.is_serving()
    })?;
    stage.say(format!("Zone a serves alone, {:.1?} after the kill.", killed.elapsed()))?;
    stage.write(1, "unattended", 20)?;
    stage.start(&[3])?;
    stage.await_autopilot("promoted:")?;
    stage.zonekv(&["wait", "normal", "--timeout", "30"])?;
    stage.stop_autopilot()
}

/// Returns the keys that only zone a held.
fn lose_zone_with_writes(stage: &mut Stage) -> Result<Vec<String>> {
    stage.heading(
        "Again under plain majority, with member 3 behind. Now recovery may lose writes",
    )?;
    stage.zonekv(&["commit-rule", "majority", "--accept-loss-of-protection"])?;
    stage.zonekv(&["member", "transfer-leader", "1"])?;
    stage.read_everything_back(&[3])?;
    stage.kill(&[3])?;
    let lost = stage.write(1, "zone-a-only", 3)?;
    stage.kill(&ZONE_A)?;
    stage.start(&[3])?;
    stage.await_status(3, "member 3 to start", |_| true)?;
    plan(stage, "zone a flooded", "may-lose")?;
    stage.refused(&["emergency", "apply", "plan.json"])?;
    stage.zonekv(&["emergency", "apply", "plan.json", "--accept-data-loss"])?;
    stage.await_status(3, "the loss to show as unknown", |status| {
        status.entries_potentially_lost.is_none()
    })?;
    stage.refused(&["get", &lost[0]])?;
    stage.write(3, "after", 20)?;
    Ok(lost)
}

fn recover_lost_writes(stage: &mut Stage, lost: &[String]) -> Result<()> {
    stage.heading("Zone a returns again, and hands back what was lost")?;
    return_zone_a(stage)?;
    stage.await_status(3, "the lost writes to be counted", |status| {
        status.entries_potentially_lost >= Some(lost.len() as u64)
    })?;
    stage.zonekv(&["status"])?;
    stage.zonekv(&["--node", "1", "quarantine", "export"])?;
    stage.say("It is for you to decide what becomes of them. Here they are brought back:")?;
    stage.zonekv(&["quarantine", "replay"])?;
    promote_zone_a(stage)
}
