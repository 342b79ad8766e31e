//! Cover: what takes it away beforehand, and the losses that it must see through.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::autopilot::{AUTOPILOT, PILOT, with_quick_promotion};
use crate::support::*;

fn zone<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut zones = status["zones"].as_array().into_iter().flatten();
    zones.find(|one| one["zone"] == name).unwrap_or(&Value::Null)
}

fn quick() -> Cluster {
    with_quick_promotion(Cluster::init(TWO_PLUS_ONE, AUTOPILOT))
}

impl Cluster {
    fn covered(self) -> Self {
        let mut cluster = self.running_with_keys_published();
        cluster.start_autopilot(PILOT, "autopilot.toml");
        cluster.await_faults("", &[]);
        cluster
    }

    /// Waits until member `id` gives `code` as the reason that a zone is not covered, and returns
    /// that reason, which `doctor` and the metrics must give too.
    #[track_caller]
    fn await_gap(&self, id: u64, name: &str, code: &str) -> String {
        let status = self.http.await_status(id, |status| zone(status, name)["reason_code"] == code);
        assert_eq!(zone(&status, name)["covered"], false);
        assert_eq!(self.http.metric(id, &format!("zone_covered{{zone=\"{name}\"}}")), 0.0);
        let cause = format!("FAULT zone {name} is not covered");
        until("doctor finds no fault", || self.run("doctor").stdout.contains(&cause));
        zone(&status, name)["reason"].as_str().unwrap().to_owned()
    }

    fn emergencies(&self, id: u64) -> usize {
        self.ok(&format!("--node {id} audit")).as_array().unwrap().len()
    }
}

#[test]
fn a_zone_is_covered_only_while_an_autopilot_keeps_proving_it() {
    let mut cluster = quick().running_with_keys_published();
    assert_mentions(&cluster.await_gap(1, "a", "autopilot_silent"), &["key autopilot"]);
    cluster.start_autopilot(PILOT, "autopilot.toml");
    cluster.await_faults("", &[]);
    for (id, name) in [(1, "b"), (3, "a")] {
        cluster.http.await_status(id, |status| zone(status, name)["covered"] == true);
    }
    assert_mentions(&cluster.text("status"), &["Covered"]);
    assert!(!cluster.text("--node 3 events").contains("planned"));
    assert!(!cluster.sandbox.log(3).contains("planned"));
    cluster.signal(PILOT, Signal::STOP);
    cluster.await_gap(1, "b", "autopilot_silent");
}

#[test]
fn each_step_that_would_fail_is_named_beforehand() {
    let mut cluster = quick().proxied();
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['./power-off'] }\n");
    let script = cluster.path("power-off");
    let set_mode = |mode| fs::set_permissions(&script, fs::Permissions::from_mode(mode)).unwrap();
    fs::write(&script, "#!/bin/sh\n").unwrap();
    set_mode(0o755);
    cluster = cluster.covered();

    set_mode(0o644);
    cluster.signal(PILOT, Signal::HUP);
    assert_mentions(&cluster.await_gap(1, "b", "autopilot_fence"), &["power-off"]);
    set_mode(0o755);

    fs::rename(cluster.path("autopilot.key"), cluster.path("moved")).unwrap();
    assert_mentions(&cluster.await_gap(1, "b", "autopilot_files"), &["autopilot.key"]);
    fs::rename(cluster.path("moved"), cluster.path("autopilot.key")).unwrap();

    // Both follow their leader, so nothing else shows that they could not recover together.
    until("member 3 does not lead", || {
        cluster.run("member transfer-leader 3");
        cluster.leader(1) == 3
    });
    cluster.network.partition(&[1], &[2]);
    assert_mentions(&cluster.await_gap(3, "b", "autopilot_verdict"), &["may lose writes"]);
    cluster.network.heal();

    cluster.kill(&[2]);
    assert_mentions(&cluster.await_gap(3, "b", "autopilot_members"), &["member 2"]);
    cluster.start(&[2]);
    cluster.await_faults("", &[]);
    assert_eq!(cluster.emergencies(3), 0);
}

#[test]
fn a_hang_up_has_it_read_its_file_and_it_does_not_cover_the_zone_that_it_relies_on() {
    let mut cluster = quick().covered();
    let good = cluster.read("autopilot.toml");
    cluster.edit("autopilot.toml", |text| text + "relies_on = a\n");
    cluster.signal(PILOT, Signal::HUP);
    assert_mentions(&cluster.await_gap(1, "b", "autopilot_files"), &["autopilot.toml"]);

    cluster.edit("autopilot.toml", |_| good + "relies_on = ['a']\n");
    cluster.signal(PILOT, Signal::HUP);
    let status = cluster.http.await_status(1, |status| zone(status, "b")["covered"] == true);
    assert_eq!(zone(&status, "a")["reason_code"], "autopilot_in_zone");
    assert_mentions(
        &cluster.await_faults("", &[])["notes"].to_string(),
        &["zone a is not covered"],
    );
}

#[test]
fn it_finds_a_member_that_its_file_does_not_list() {
    let mut cluster = quick();
    fs::copy(cluster.path("client.toml"), cluster.path("own.toml")).unwrap();
    cluster.edit("autopilot.toml", |text| text.replace("client.toml", "own.toml"));
    cluster = cluster.covered();
    cluster.ok("member add 4 --zone b --version 1.2.0");
    cluster.start(&[4]);
    cluster.ok("member replace 3 4");
    cluster.await_faults("", &[]);
    cluster.kill(&[1, 2]);
    cluster.await_role(4, &[1, 2], "fenced");
}

#[test]
fn writes_that_live_in_one_zone_are_explained_until_the_promotion_has_settled() {
    let mut cluster = quick();
    cluster.edit("autopilot.toml", |text| text.replace("promote = true", ""));
    cluster = cluster.covered();
    cluster.kill(&[1, 2]);
    assert_mentions(
        &cluster.await_gap(3, "b", "one_zone"),
        &["not returned (1, 2)", "been so for"],
    );
    cluster.start(&[1, 2]);
    cluster.await_role(3, &[1, 2], "learner");
    assert_mentions(&cluster.await_gap(3, "b", "one_zone"), &["not yet promoted (1, 2)"]);

    cluster.edit("autopilot.toml", |text| format!("promote = true\n{text}"));
    cluster.signal(PILOT, Signal::HUP);
    for id in 1..=3 {
        let status = cluster.http.await_status(id, |status| status["mode"] == "normal");
        assert_eq!(status["protected"], true);
    }
    cluster.kill(&[3]);
    cluster.await_role(1, &[3], "fenced");
}

#[test]
fn a_zone_that_keeps_restarting_and_stores_nothing_is_given_up() {
    for (lost, kept) in [(&[3][..], 1), (&[1, 2], 3)] {
        let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).on_faulty_disks().running();
        let autopilot = ["autopilot", "autopilot.toml", "--grace-ms", "3000", "--exit-with-stdin"];
        cluster.sandbox.spawn(PILOT, cluster.command(&autopilot)).unwrap();
        cluster.http.await_status(kept, |status| zone(status, "a")["covered"] == true);
        let load = Load::start(&cluster.http, "key", &[kept]);
        load.await_progress();
        // Each run lasts too short a time for its disk to count as stalled, and the gaps between runs
        // are far shorter than the grace period. It meets no leader until its disk hangs.
        until("the zone is not given up", || {
            cluster.kill(lost);
            cluster.signal(kept, Signal::STOP);
            for &id in lost {
                cluster.disks().slow(id, Duration::ZERO);
                cluster.start(&[id]);
                cluster.http.status(id);
                cluster.disks().hang(id);
                cluster.signal(id, Signal::STOP);
            }
            lost.iter().chain([&kept]).for_each(|&id| cluster.signal(id, Signal::CONT));
            let began = Instant::now();
            let has_ended = |cluster: &Cluster| cluster.http.status(kept)["epoch"] == 1;
            until("the run does not end", || began.elapsed().as_secs() >= 1 || has_ended(&cluster));
            has_ended(&cluster)
        });
        load.await_progress();
        cluster.http.assert_holds(&[kept], &load.finish());
        assert_eq!(cluster.emergencies(kept), 1);
    }
}

#[test]
fn a_survivor_that_is_slow_to_catch_up_costs_no_second_emergency() {
    let mut cluster = quick().proxied().covered();
    cluster.kill(&[2]);
    (0..8).for_each(|n| drop(cluster.http.put(1, &format!("key{n}"), vec![n; 1 << 19])));
    cluster.network.narrow(1, 2, 1 << 18);
    cluster.kill(&[3]);
    cluster.await_log(PILOT, "alarm");
    cluster.start(&[2]);
    cluster.await_log(PILOT, "writes resume once they have caught up");
    cluster.network.heal();
    cluster.http.put(1, "key", "value");
    assert_eq!(cluster.emergencies(1), 1);
}

#[test]
fn an_autopilot_that_wakes_after_the_outage_shuts_nothing_off() {
    let mut cluster = quick();
    let store = r#"[ $1 = read ] && exec cat claim; read old; read new
        if [ -e hold ] && [ $(echo "$new" | wc -c) -gt $(echo "$old" | wc -c) ]; then
            touch held; while [ -e hold ]; do sleep 0.05; done
        fi
        [ "$old" = "$(cat claim)" ] || exec echo differs; echo "$new" > claim; echo swapped"#;
    fs::write(cluster.path("store.sh"), store).unwrap();
    let by_command = "command = ['sh', 'store.sh'], timeout_ms = 60000";
    cluster.edit("client.toml", |text| text.replace("file = \"claim\"", by_command));
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['touch', 'shut-off'] }\n");
    cluster = cluster.covered();

    cluster.signal(PILOT, Signal::STOP);
    cluster.kill(&[1, 2]);
    cluster.http.await_status(3, |status| status["unavailable"].is_object());
    fs::write(cluster.path("hold"), "").unwrap();
    cluster.signal(PILOT, Signal::CONT);
    cluster.await_log(PILOT, "planning");
    until("the claim is not being taken", || cluster.path("held").exists());
    cluster.signal(PILOT, Signal::STOP);
    fs::remove_file(cluster.path("hold")).unwrap();
    cluster.start(&[1, 2]);
    cluster.http.put(3, "key", "value");
    cluster.signal(PILOT, Signal::CONT);
    cluster.await_log(PILOT, "the plan is void");
    assert!(!cluster.path("shut-off").exists());
}

#[test]
fn an_autopilot_that_could_not_shut_the_other_zone_off_leaves_the_claim_alone() {
    let mut cluster = quick().running_with_keys_published();
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['./power-off'] }\n");
    cluster.start_autopilot(PILOT, "autopilot.toml");
    cluster.await_gap(3, "a", "autopilot_fence");
    cluster.kill(&[1, 2]);
    let status = cluster
        .http
        .await_status(3, |status| status["autopilots"][0]["concern"]["code"] == "step_failed");
    assert_mentions(&status["autopilots"][0]["concern"].to_string(), &["power-off"]);
    assert_eq!(cluster.ok("claim show"), serde_json::json!([]));
}
