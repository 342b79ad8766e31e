//! `zone drain`, `zone resume` and `pause`.
//!
//! `ZONEKV_RESTARTS` says how often every member is restarted under load.

use serde_json::{Value, json};

use crate::autopilot::{AUTOPILOT, PILOT, with_quick_promotion};
use crate::faults::setting;
use crate::support::*;

impl Cluster {
    /// Runs a command that tries again by itself, and so must succeed the first time.
    #[track_caller]
    pub fn at_once(&self, command: &str) -> Value {
        let ran = self.run(&format!("--json {command}"));
        assert_eq!(ran.status, 0, "`{command}`: {ran:?}");
        ran.json()
    }

    /// Runs a command that must give up with exit `status`, and returns its code and its words.
    #[track_caller]
    fn gives_up(&self, command: &str, status: i32) -> String {
        let ran = self.run(&format!("--json {command} --timeout 1"));
        assert_eq!(ran.status, status, "`{command}`: {ran:?}");
        ran.stdout
    }
}

fn piloted() -> Cluster {
    with_quick_promotion(Cluster::init(TWO_PLUS_ONE, AUTOPILOT)).running_with_keys_published()
}

#[test]
fn every_member_is_restarted_under_load_with_no_emergency_and_no_write_in_doubt() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running_with_keys_published();
    let autopilot = cluster.command(&["autopilot", "autopilot.toml", "--exit-with-stdin"]);
    cluster.sandbox.spawn(PILOT, autopilot).unwrap();
    cluster.http.await_status(3, |status| status["autopilots"][0]["last_heard_ms"].is_u64());
    let load = Load::patient(&cluster.http, "key", &[1, 2, 3, 1, 2, 3]);
    for _ in 0..setting("ZONEKV_RESTARTS", 1) {
        for (zone, ids, others) in [("a", &[1, 2][..], &[3][..]), ("b", &[3], &[1, 2])] {
            cluster.ok(&format!("member transfer-leader {}", ids[0]));
            load.await_progress();
            assert_eq!(cluster.at_once(&format!("zone drain {zone}"))["voters"], json!(others));
            ids.iter().for_each(|&id| cluster.stop(id));
            load.await_progress();
            cluster.start(ids);
            let resumed = cluster.at_once(&format!("zone resume {zone}"));
            assert_eq!(
                (&resumed["voters"], &resumed["protected"]),
                (&json!([1, 2, 3]), &json!(true))
            );
        }
    }
    load.await_progress();
    cluster.http.assert_holds(&[1, 2, 3], &load.finish_without_doubt());
    assert_eq!(cluster.ok("audit"), json!([]));
    assert!(!cluster.has_exited(PILOT));
}

#[test]
fn a_drain_is_shown_and_gives_back_exactly_the_votes_that_it_took() {
    let members = format!("{TWO_PLUS_ONE} --member 4:a:learner");
    let mut cluster = Cluster::init(&members, CROSS_ZONE).with("snapshot_entries = 5").running();
    assert_mentions(&cluster.refused("zone drain c", "unknown_zone"), &["a, b"]);
    cluster.refused("zone resume c", "unknown_zone");
    assert_eq!(cluster.at_once("zone resume a")["voters"], json!([1, 2, 3]));

    cluster.kill(&[2]);
    for _ in 0..2 {
        assert_eq!(cluster.at_once("zone drain A")["voters"], json!([3]));
    }
    assert_mentions(&cluster.refused("zone drain b", "last_voter"), &["zone resume a"]);
    (0..10).for_each(|n| drop(cluster.http.put(3, &format!("key-{n}"), "value")));
    cluster.stop(3);
    cluster.start(&[3]);
    let status = cluster.http.await_status(3, |status| status["unavailable"].is_null());
    assert_eq!(status["drains"][0]["voters"], json!([1, 2]));
    assert_eq!(
        (&status["one_zone"]["zone"], &status["one_zone"]["code"]),
        (&json!("b"), &json!("drained"))
    );
    let text = cluster.text("status");
    assert_mentions(&text, &["in zone b alone for", "zone a is drained", "zone resume a"]);
    assert!(!text.contains("silent members"), "{text}");

    assert_mentions(&cluster.gives_up("zone resume a", 1), &["member 2 in zone a does not answer"]);
    cluster.ok("member remove 2");
    assert_eq!(cluster.at_once("zone resume a")["voters"], json!([1, 3]));
    let status = cluster.http.status(1);
    assert_eq!((&status["drains"], &status["one_zone"]), (&json!([]), &Value::Null));
}

#[test]
fn a_drain_that_was_interrupted_is_finished_or_undone_and_a_replacement_ends_one() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with("tick_ms = 30").running();
    for (command, voters) in [("resume", json!([1, 2, 3])), ("drain", json!([3]))] {
        let body = r#"{"op":"change","change":{"drain":"a"}}"#;
        let key = cluster.key("operator.key");
        until("no drain is noted", || {
            cluster.admin(3, &cluster.credential(&key, 3, body), body).status == 200
        });
        cluster.ok("member demote 2");
        assert_mentions(&cluster.text("status"), &["NOT FINISHED"]);
        assert_eq!(cluster.at_once(&format!("zone {command} a"))["voters"], voters);
    }
    assert_eq!(cluster.at_once("zone resume a")["voters"], json!([1, 2, 3]));

    cluster.at_once("zone drain b");
    cluster.stop(3);
    cluster.refused("member remove 3", "ends_protection");
    cluster.refused("commit-rule majority", "ends_protection");
    cluster.ok("member add 4 --zone b --version 1.2");
    cluster.start(&[4]);
    cluster.ok("member replace 3 4");
    cluster
        .http
        .await_status(1, |status| status["drains"] == json!([]) && status["protected"] == true);
}

#[test]
fn no_zone_is_drained_while_the_others_could_not_carry_on() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).with("tick_ms = 30").running();
    cluster.ok("member transfer-leader 1");
    cluster.kill(&[3]);
    cluster.http.await_status(1, |status| member(status, 3)["last_heard_ms"].as_u64() > Some(400));
    assert_mentions(&cluster.gives_up("zone drain a", 1), &["member 3 in zone b does not answer"]);
    assert_eq!(cluster.await_role(1, &[1, 2, 3], "voter")["drains"], json!([]));
}

#[test]
fn an_emergency_that_leaves_only_the_drained_zone_ends_its_drain() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with("tick_ms = 30").running();
    cluster.at_once("zone drain b");
    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "may-lose");
    let status = cluster.await_role(3, &[3], "voter");
    assert_eq!((&status["drains"], &status["one_zone"]["code"]), (&json!([]), &json!("degraded")));
}

#[test]
fn the_autopilot_promotes_nobody_in_a_drained_zone() {
    let mut cluster = piloted();
    cluster.kill(&[3]);
    cluster.recover("--lost-zone b", "lossless");
    cluster.at_once("zone drain b");
    cluster.start(&[3]);
    cluster.await_role(1, &[3], "learner");
    cluster.refused("--key autopilot.key member promote 3", "drained");
    cluster.start_autopilot(PILOT, "autopilot.toml --promote");
    cluster.at_once("zone resume b");
    cluster.await_role(1, &[3], "voter");
}

#[test]
fn members_hold_an_automatic_key_to_a_pause_through_restarts_and_emergencies() {
    let mut cluster = piloted();
    let automatic = |command: &str| format!("--key autopilot.key {command}");
    for typed in ["pause", "pause --for 2", "pause --for 0s", "pause --for 2h --end"] {
        assert_eq!(cluster.run(typed).status, 2, "{typed}");
    }
    cluster.refused(&automatic("pause --end"), "needs_person");
    cluster.ok("pause --for 2h");
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[3]);
    let left =
        cluster.http.await_status(3, |status| status["paused_for_ms"].as_u64() < Some(7_201_001));
    assert!(left["paused_for_ms"].as_u64() > Some(7_000_000), "{left:#}");
    assert_mentions(&cluster.text("status"), &["PAUSED", "no autopilot acts for another"]);
    cluster.await_refusal_to_plan("--lost-zone a --key autopilot.key", "paused");
    assert_mentions(&cluster.run("pause --end").stderr, &["recover by hand"]);

    // A person can draft a plan for the automatic key, and no member takes that either.
    cluster.plan("--lost-zone a --operator autopilot");
    cluster.ok(&automatic("sign plan.json"));
    cluster.refused("emergency apply plan.json", "paused");
    cluster.recover("--lost-zone a", "lossless");
    cluster.start(&[1, 2]);
    cluster.await_role(3, &[1, 2], "learner");
    cluster.refused(&automatic("member promote 1 2"), "paused");
    cluster.ok("pause --end");
    cluster.ok(&automatic("member promote 1 2"));
}

#[test]
fn a_zone_that_is_lost_in_a_pause_is_recovered_once_the_pause_has_run_out() {
    let mut cluster = piloted();
    cluster.start_autopilot(PILOT, "autopilot.toml");
    cluster.ok("pause --for 3s");
    cluster.kill(&[1, 2]);
    let status = cluster.http.await_status(3, |status| status["epoch"] != 0);
    assert_eq!(status["paused_for_ms"], Value::Null);
}
