//! Copies of the claim, and the commands that look after it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::autopilot::AUTOPILOT;
use crate::support::*;

const PILOT: u64 = 14;

fn with_claim() -> Cluster {
    Cluster::init(TWO_PLUS_ONE, AUTOPILOT).with("tick_ms = 30").proxied().running()
}

impl Cluster {
    pub fn shell(&self, script: &str) {
        let ran = Command::new("sh").args(["-ec", script]).current_dir(self.path("")).status();
        assert!(ran.unwrap().success(), "{script}");
    }

    pub fn use_claim(&self, place: &str) {
        let set = |line: &str| match line.starts_with("claim = ") {
            true => format!("claim = {{ {place} }}\n"),
            false => format!("{line}\n"),
        };
        self.edit("client.toml", |text| text.lines().map(set).collect());
    }

    fn forecast_for(&self, options: &str, zone: &str) -> Value {
        let status = self.ok(&format!("{options} status"));
        let zones = status["zones"].as_array().unwrap();
        zones.iter().find(|one| one["zone"] == zone).unwrap()["if_lost"].clone()
    }

    fn recover_zone_b_behind_a_partition(&self) {
        self.network.partition(&[1, 2], &[3]);
        self.out_of_reach(&[1, 2], || self.recover("--lost-zone a", "lossless"));
    }
}

#[test]
fn a_copy_is_shown_as_one_and_takes_no_plan_until_it_is_adopted() {
    let cluster = with_claim();
    cluster.shell("cp -p claim copy");
    cluster.use_claim("file = 'copy'");
    assert_mentions(&cluster.run("doctor").stdout, &["a copy of the claim"]);
    assert_eq!(cluster.ok("status")["claim_fault"]["code"], "claim_copied");
    assert_eq!(cluster.forecast_for("", "a"), "may-lose");

    cluster.ok("claim adopt");
    cluster.await_other_faults(&[]);
    cluster.recover_zone_b_behind_a_partition();
    cluster.use_claim("file = 'claim'");
    cluster.out_of_reach(&[3], || cluster.await_refusal_to_plan("--lost-zone b", "claim_copied"));
}

#[test]
fn a_claim_that_is_created_beside_another_is_adopted_only_while_the_cluster_serves() {
    let cluster = with_claim();
    assert_mentions(&cluster.await_other_faults(&[])["notes"].to_string(), &["claim_unmarked"]);
    cluster.use_claim("file = 'second'");
    assert_eq!(cluster.ok("claim create")["adopted"], true);
    cluster.recover_zone_b_behind_a_partition();
    cluster.use_claim("file = 'third'");
    cluster.out_of_reach(&[3], || {
        assert_eq!(cluster.ok("claim create")["adopted"], false);
        cluster.await_refusal_to_plan("--lost-zone b", "claim_copied");
    });
}

#[test]
fn a_backup_that_is_put_back_in_the_middle_of_an_outage_takes_no_plan() {
    let cluster = with_claim();
    cluster.shell("mkdir backup; cp -Rp claim* backup");
    cluster.recover_zone_b_behind_a_partition();
    cluster.shell("rm -r claim*; cp -Rp backup/* .");
    cluster.out_of_reach(&[3], || cluster.await_refusal_to_plan("--lost-zone b", "claim_copied"));
}

#[test]
fn an_autopilot_whose_store_cannot_tell_a_copy_is_found_out_by_the_members() {
    let mut cluster = with_claim();
    let store = r#"[ $2 = read ] && exec cat $1; read old; read new
        [ "$old" = "$(cat $1)" ] || exec echo differs; echo "$new" > $1; echo swapped"#;
    fs::write(cluster.path("store.sh"), store).unwrap();
    cluster.shell("cp claim copy");
    cluster.use_claim("command = ['sh', 'store.sh', 'claim']");
    cluster.ok("claim adopt");
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[1, 2, 3]);

    cluster.use_claim("command = ['sh', 'store.sh', 'copy']");
    let command = cluster.command(&["autopilot", "autopilot.toml", "--exit-with-stdin"]);
    cluster.sandbox.spawn(PILOT, command).unwrap();
    let is_shown = |status: &Value| status["autopilots"][0]["concern"]["code"] == "claim_copied";
    cluster.http.await_status(3, is_shown);
    cluster.await_other_faults(&["autopilot_concern", "claim_copied"]);
}

#[test]
fn a_plan_is_dropped_only_once_the_members_show_that_it_makes_no_rival() {
    let cluster = with_claim();
    cluster.recover_zone_b_behind_a_partition();
    let drop = format!("claim drop {}", cluster.ok("claim show")[0]["plan_id"].as_str().unwrap());
    cluster.out_of_reach(&[3], || cluster.refused(&drop, "plan_may_be_applied"));

    cluster.ok(&drop);
    assert_eq!(cluster.ok("claim show"), json!([]));
    cluster.out_of_reach(&[3], || cluster.await_refusal_to_plan("--lost-zone b", "claim_refused"));
}

#[test]
fn the_side_that_the_claim_holds_back_is_told_so_and_can_only_go_on_under_a_higher_number() {
    let cluster = with_claim();
    cluster.recover_zone_b_behind_a_partition();
    cluster.out_of_reach(&[3], || {
        assert_eq!(cluster.forecast_for("--node 1", "b"), "may-lose");
        cluster.recover("--lost-zone b --without-claim", "may-lose");
    });
    assert_eq!(cluster.http.status(1)["epoch"], 2);
    assert_eq!(cluster.ok("claim show")[1]["survivors"], json!([1, 2]));
}

#[test]
fn an_automatic_key_neither_fetches_nor_submits_a_record() {
    let cluster = with_claim();
    cluster.network.partition(&[1, 2], &[3]);
    let automatic = "--key autopilot.key";
    cluster.out_of_reach(&[1, 2], || {
        cluster.plan(&format!("--lost-zone a {automatic}"));
        cluster.ok(&format!("{automatic} emergency apply plan.json"));
    });
    let ask = |key: &str, id, body: &str| {
        cluster.admin(id, &cluster.credential(&cluster.key(key), id, body), body).json()
    };
    let fetch = r#"{"op":"latest-record"}"#;
    let record = ask("operator.key", 3, fetch)["record"].take();
    let submit = json!({ "op": "accept-record", "record": record }).to_string();
    assert_eq!(ask("autopilot.key", 1, &submit)["code"], "needs_person");
    assert_eq!(ask("autopilot.key", 3, fetch)["code"], "needs_person");
    assert_eq!(ask("operator.key", 1, &submit)["mode"], "fenced");
}

#[test]
fn a_claim_that_is_moved_with_its_directory_is_adopted_by_one_command() {
    let cluster = with_claim();
    cluster.ok("claim adopt");
    cluster.shell("mkdir moved; cp -Rp claim claim.d moved");
    cluster.use_claim("file = 'moved/claim'");
    cluster.ok("claim adopt");
    cluster.await_other_faults(&[]);
}

#[test]
fn creating_a_claim_does_not_wipe_the_plans_in_the_directory_beside_it() {
    let cluster = with_claim();
    cluster.recover_zone_b_behind_a_partition();
    cluster.shell("rm claim");
    let created = cluster.run("claim create");
    let plan = "--json emergency plan --lost-zone b --reason drill --out rival.json";
    if created.status == 0 {
        cluster.out_of_reach(&[3], || {
            eventually(|| {
                let ran = cluster.run(plan);
                assert_ne!(ran.status, 0, "zone a may go on beside zone b: {ran:?}");
                let is_held = ran.json()["code"].as_str().unwrap().starts_with("claim_");
                is_held.then_some(()).ok_or(format!("{ran:?}"))
            })
        });
    }
}

#[test]
fn a_refused_lossless_plan_without_the_claim_stops_counting_or_is_a_fault() {
    let cluster = Cluster::init(TWO_PLUS_ONE, CROSS_ZONE).with("tick_ms = 30").proxied().running();
    cluster.edit("client.toml", |text| format!("claim = {{ file = 'claim' }}\n{text}"));
    cluster.ok("claim create");
    cluster.network.partition(&[1, 2], &[3]);
    let plan = cluster.out_of_reach(&[1, 2], || cluster.plan("--lost-zone a --without-claim"));
    assert_eq!(plan["verdict"], "lossless");
    cluster.network.heal();
    cluster.http.put(3, "link", "is back");
    assert_eq!(cluster.run("emergency apply plan.json").status, 1);
    cluster.http.put(3, "and", "it commits");

    let doctor = cluster.run("doctor");
    if !doctor.stdout.contains("claim drop") {
        assert_eq!(cluster.forecast_for("", "b"), "lossless", "{doctor:?}");
    }
}

#[test]
fn a_claim_that_shows_no_plan_once_all_are_dropped_holds_nobody_back() {
    let mut cluster = with_claim();
    cluster.await_other_faults(&[]);
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['false'] }\n");
    let arguments = ["autopilot", "autopilot.toml", "--grace-ms", "200", "--exit-with-stdin"];
    let command = cluster.command(&arguments);
    cluster.sandbox.spawn(PILOT, command).unwrap();
    until("the claim is not marked", || cluster.path("claim.d").exists());
    cluster.kill(&[1, 2]);
    until("too few attempts", || cluster.sandbox.log(PILOT).matches("took the claim").count() > 4);
    cluster.kill(&[PILOT, 3]);
    cluster.start(&[1, 2]);

    while let Some(id) = cluster.ok("claim show")[0]["plan_id"].as_str() {
        cluster.ok(&format!("claim drop {id} --accept-two-histories"));
    }
    eventually(|| {
        let ran = cluster.run("--json emergency plan --lost-zone b --reason drill --out plan.json");
        assert_ne!(ran.json()["code"], "claim_refused", "{ran:?}");
        (ran.status == 0).then_some(()).ok_or(format!("{ran:?}"))
    });
}
