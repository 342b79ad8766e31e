//! Recovery with nobody typing, the claim, and the limits of an automatic key.
//!
//! `ZONEKV_FLAPS` says for how many rounds the link between the zones flaps.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::faults::{assert_linearizable, setting};
use crate::support::*;

pub const AUTOPILOT: &str = "--autopilot --commit-rule cross-zone";
/// Autopilots run in the sandbox as if they were these members.
const PILOTS: [u64; 2] = [14, 15];
pub const PILOT: u64 = PILOTS[0];

impl Cluster {
    pub fn start_autopilot(&mut self, id: u64, arguments: &str) {
        let line = format!("autopilot {arguments} --grace-ms 200 --exit-with-stdin");
        let command = self.command(&line.split_whitespace().collect::<Vec<_>>());
        self.sandbox.spawn(id, command).unwrap();
        self.await_log(id, "started");
    }

    /// As `running`, and waits for what an autopilot needs to know of every member.
    pub fn running_with_keys_published(self) -> Self {
        let cluster = self.running();
        let has_all = |status: &Value| {
            cluster.founders.iter().all(|&id| member(status, id)["keys_published"] == true)
        };
        cluster.founders.iter().for_each(|&id| drop(cluster.http.await_status(id, has_all)));
        cluster
    }

    #[track_caller]
    pub fn await_log(&self, id: u64, words: &str) {
        until(&format!("no {words:?} in the log"), || self.sandbox.log(id).contains(words));
    }

    /// Waits until all of `ids` are normal in one epoch, and returns its number.
    #[track_caller]
    pub fn await_calm(&self, ids: &[u64]) -> u64 {
        eventually(|| {
            let statuses: Vec<_> = ids.iter().map(|&id| self.http.status(id)).collect();
            for status in &statuses {
                assert!(
                    status["mode"] != "conflict" && status["alarms"] == json!([]),
                    "{status:#}"
                );
            }
            let is_calm = |status: &Value| {
                status["mode"] == "normal"
                    && status["unavailable"].is_null()
                    && status["plan_id"] == statuses[0]["plan_id"]
            };
            let epoch = statuses[0]["epoch"].as_u64().filter(|_| statuses.iter().all(is_calm));
            epoch.ok_or_else(|| format!("{statuses:#?}"))
        })
    }
}

pub fn with_quick_promotion(cluster: Cluster) -> Cluster {
    cluster.edit("autopilot.toml", |text| text.replace("after_ms = 10000", "after_ms = 10"));
    cluster.with("tick_ms = 30")
}

#[test]
fn either_zone_is_lost_and_comes_back_with_nobody_typing() {
    let mut cluster =
        with_quick_promotion(Cluster::init(TWO_PLUS_ONE, AUTOPILOT)).running_with_keys_published();
    let fence =
        r#"["sh", "-c", 'grep -q lossless && echo "$FENCE_ZONES: $FENCE_MEMBERS" >> fenced']"#;
    cluster.edit("autopilot.toml", |text| format!("{text}fence = {{ command = {fence} }}\n"));
    // With one signer, this much is atomic.
    let store = r#"[ $1 = read ] && exec cat claim; read old; read new
        [ "$old" = "$(cat claim)" ] || exec echo differs; echo "$new" > claim; echo swapped"#;
    std::fs::write(cluster.path("store.sh"), store).unwrap();
    let by_command = "command = ['sh', 'store.sh']";
    cluster.edit("client.toml", |text| text.replace("file = \"claim\"", by_command));
    cluster.start_autopilot(PILOT, "autopilot.toml --promote");
    let load = Load::start(&cluster.http, "key", &[1, 2, 3]);
    for (lost, kept) in [(&[1, 2][..], 3), (&[3], 1)] {
        load.await_progress();
        cluster.kill(lost);
        cluster.await_role(kept, lost, "fenced");
        assert_eq!(cluster.ok("wait serving --timeout 60")["mode"], "degraded");
        cluster.refused("wait normal --timeout 0", "timeout");
        load.await_progress();
        cluster.start(lost);
        cluster.await_calm(&[1, 2, 3]);
        cluster.ok("wait normal --timeout 60");
    }
    cluster.http.assert_holds(&[1, 2, 3], &load.finish());

    assert_mentions(&cluster.read("client.toml"), &[by_command]);
    assert_mentions(&cluster.read("fenced"), &["a: 1 2\n", "b: 3\n"]);
    let audit = cluster.ok("audit");
    let audit = audit.as_array().unwrap();
    assert!(audit.iter().all(|one| one["automatic"] == true && one["verdict"] == "lossless"));
    assert_mentions(&cluster.text("audit"), &["Epoch 1 (automatic)", "Epoch 2 (automatic)"]);
    assert_mentions(&cluster.text("--node 1 events"), &["was begun automatically"]);
    assert_eq!(cluster.http.metric(1, "automatic_emergencies"), audit.len() as f64);
    assert_eq!(cluster.http.metric(1, "autopilot_running{operator=\"autopilot\"}"), 1.0);
    cluster.stop(PILOT);
}

#[test]
fn it_signs_nothing_without_the_claim_or_the_fence_and_promotes_only_if_asked() {
    let mut cluster =
        with_quick_promotion(Cluster::init(TWO_PLUS_ONE, AUTOPILOT)).running_with_keys_published();
    cluster.edit("autopilot.toml", |text| text + "fence = { command = ['cat', 'power-is-off'] }\n");
    cluster.edit("autopilot.toml", |text| text.replace("promote = true", ""));
    std::fs::rename(cluster.path("claim"), cluster.path("unmounted")).unwrap();
    cluster.start_autopilot(PILOT, "autopilot.toml");
    let concern = |code: &'static str| {
        move |status: &Value| status["autopilots"][0]["concern"]["code"] == code
    };
    cluster.http.await_status(3, concern("claim_missing"));
    cluster.await_faults(
        "",
        &["autopilot_concern", "autopilot_claim", "autopilot_claim", "claim_missing"],
    );
    assert_mentions(&cluster.text("status"), &["CANNOT ACT", "there is no claim"]);
    cluster.kill(&[1, 2]);
    cluster.await_log(PILOT, "taking the claim failed");
    std::fs::rename(cluster.path("unmounted"), cluster.path("claim")).unwrap();
    cluster.await_log(PILOT, "fencing failed");
    assert_eq!(cluster.http.await_status(3, concern("step_failed"))["epoch"], 0);

    // An autopilot that dies with the claim taken holds up no other.
    cluster.signal(PILOT, Signal::KILL);
    std::fs::write(cluster.path("power-is-off"), "").unwrap();
    cluster.start_autopilot(PILOTS[1], "autopilot.toml");
    cluster.await_role(3, &[1, 2], "fenced");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    assert!(!cluster.sandbox.log(PILOTS[1]).contains("promoted:"));
}

#[test]
fn a_loss_of_writes_is_left_to_a_person_and_an_automatic_key_can_do_nothing_else() {
    let members = format!("{TWO_PLUS_ONE} --member 4:b:learner");
    let mut cluster = Cluster::init(&members, "--autopilot --commit-rule majority")
        .with("tick_ms = 30")
        .running();
    for command in [
        "member promote 4",
        "member demote 3",
        "member remove 3",
        "member transfer-leader 3",
        "member add 5 --zone b --version 1.2",
        "commit-rule cross-zone",
        "version hold",
        "--node 3 quarantine export",
        "emergency plan --survivor 3 --reason drill --out plan.json",
        "emergency plan --lost-zone a --without-claim --reason drill --out plan.json",
        "emergency plan --lost-zone a --operator operator --reason drill --out plan.json",
    ] {
        cluster.refused(&format!("--key autopilot.key {command}"), "needs_person");
    }
    cluster.start_autopilot(PILOT, "autopilot.toml");
    cluster.kill(&[1, 2]);
    cluster.http.await_status(3, |status| status["autopilots"][0]["concern"]["code"] == "may_lose");
    let series = "autopilot_concern{operator=\"autopilot\",reason=\"may_lose\"}";
    assert_eq!(cluster.http.metric(3, series), 1.0);
    assert_eq!(cluster.ok("claim show"), json!([]));

    cluster.plan("--lost-zone a --key autopilot.key");
    cluster.ok("sign plan.json --key autopilot.key --accept-data-loss");
    cluster.refused("--key autopilot.key emergency apply plan.json", "needs_person");
    cluster.refused("emergency apply plan.json", "needs_person");
    cluster.recover("--lost-zone a", "may-lose");
    assert_eq!(cluster.ok("audit")[0]["automatic"], false);
}

#[test]
fn people_take_the_same_claim() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).with("tick_ms = 30").proxied().running();
    cluster.refused("claim create", "claim_exists");
    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[3], || {
        assert_eq!(cluster.plan("--lost-zone b --without-claim")["verdict"], "may-lose");
        assert_eq!(cluster.plan("--lost-zone b")["verdict"], "lossless");
    });
    std::fs::rename(cluster.path("plan.json"), cluster.path("late.json")).unwrap();
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    cluster.out_of_reach(&[3], || {
        cluster.refused("emergency apply late.json", "claim_refused");
        assert_mentions(
            &cluster.await_refusal_to_plan("--lost-zone b", "claim_refused"),
            &["held"],
        );
    });
    assert_eq!(cluster.http.status(1)["epoch"], 0);

    let listed = cluster.ok("claim show")[0].take();
    assert_eq!((&listed["survivors"], &listed["epoch"]), (&json!([3]), &json!(1)));
    cluster.refused("claim drop 0", "unknown_plan");
    cluster.ok(&format!("claim drop {}", listed["plan_id"].as_str().unwrap()));
    assert_eq!(cluster.ok("claim show"), json!([]));
    std::fs::remove_file(cluster.path("claim")).unwrap();
    cluster.refused("claim show", "claim_missing");
    // Its value is still in the directory beside it, and must not be started afresh.
    cluster.refused("claim create", "claim_exists");
    assert_eq!(cluster.ok("claim show"), json!([]));
    std::fs::remove_file(cluster.path("claim")).unwrap();
    std::fs::remove_dir_all(cluster.path("claim.d")).unwrap();
    cluster.ok("claim create");
    assert_eq!(cluster.ok("claim show"), json!([]));
}

#[test]
fn an_autopilot_in_each_zone_makes_no_rival_while_the_link_flaps() {
    let (zone_a, zone_b, all) = ([1, 2, 3], [4, 5], [1, 2, 3, 4, 5]);
    let mut cluster = with_quick_promotion(Cluster::init(THREE_PLUS_TWO, AUTOPILOT)).proxied();
    cluster.version = "1.3.0";
    for (name, hidden) in [("a", &zone_b[..]), ("b", &zone_a)] {
        cluster.ok(&format!("operator add {name} --automatic"));
        let client = cluster.out_of_reach(hidden, || cluster.read("client.toml"));
        std::fs::write(cluster.path(&format!("client-{name}.toml")), client).unwrap();
        let text =
            cluster.read("autopilot.toml").replace("client.toml", &format!("client-{name}.toml"));
        let text = text.replace("autopilot.key", &format!("operator-{name}.key"));
        std::fs::write(cluster.path(&format!("{name}.toml")), text).unwrap();
    }
    let mut cluster = cluster.running_with_keys_published();
    cluster.start_autopilot(PILOTS[0], "a.toml --promote");
    cluster.start_autopilot(PILOTS[1], "b.toml --promote");
    assert_linearizable(&mut cluster, |cluster, clients, rng| {
        for round in 0..setting("ZONEKV_FLAPS", 3) {
            let before = cluster.await_calm(&all);
            // These last up to a little more than an emergency takes, so they end at every step of one.
            for _ in 0..rng.u8(1..=2) {
                cluster.network.partition(&zone_a, &zone_b);
                std::thread::sleep(Duration::from_millis(rng.u64(300..1200)));
                cluster.network.heal();
                std::thread::sleep(Duration::from_millis(rng.u64(..200)));
            }
            if round % 2 == 0 {
                cluster.network.partition(&zone_a, &zone_b);
                let has_recovered = |id| cluster.http.status(id)["epoch"].as_u64() > Some(before);
                until("neither zone recovers", || all.into_iter().any(has_recovered));
                clients.await_progress();
                cluster.network.heal();
            }
            clients.await_progress();
        }
        cluster.await_calm(&all);
    });
    let audit = cluster.ok("audit");
    let audit = audit.as_array().unwrap();
    for emergency in audit {
        assert_eq!((&emergency["automatic"], &emergency["given_up"]), (&json!(true), &json!([])));
        assert_eq!(emergency["verdict"], "lossless");
    }
    let by = |name| audit.iter().filter(|emergency| emergency["operator"] == name).count();
    let held = PILOTS.map(|id| cluster.sandbox.log(id).matches("the claim is held").count());
    println!(
        "zone a recovered {} times, and b {}; the claim held them back {held:?}",
        by("a"),
        by("b")
    );
    assert!(!audit.is_empty());
}
