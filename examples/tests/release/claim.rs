//! A claim that the last release made, during the upgrade and after it.

use crate::builds::{ALL, Build};
use crate::support::*;

const AUTOPILOT: &str = "--autopilot --commit-rule cross-zone";
/// The autopilot runs in the sandbox as if it were this member.
const PILOT: u64 = 14;

#[test]
#[ignore = "needs the release"]
fn it_is_adopted_once_every_member_is_upgraded_and_then_holds_back_a_rival() {
    let mut cluster = Cluster::released(AUTOPILOT);
    let load = Load::start(&cluster.http, "key", &ALL);
    cluster.kill(&[3]);
    cluster.recover("--lost-zone b", "lossless");
    cluster.start(&[3]);
    cluster.fail_back(1, &[3]);

    cluster.switch_to(Build::Today);
    [1, 2].into_iter().for_each(|id| cluster.move_to(id, Build::Today, &load));
    cluster.refused("claim adopt", "marks_unknown");
    cluster.move_to(3, Build::Today, &load);
    cluster.ok("claim adopt");
    until("doctor faults the claim", || !cluster.run("--json doctor").stdout.contains("\"claim_"));

    cluster.network.partition(&[1, 2], &[3]);
    cluster.out_of_reach(&[1, 2], || cluster.recover("--lost-zone a", "lossless"));
    cluster.out_of_reach(&[3], || cluster.await_refusal_to_plan("--lost-zone b", "claim_refused"));
    // A signer that was left on the release cannot read the claim, and takes that for a no.
    cluster.switch_to(Build::Released);
    let rival = "emergency plan --lost-zone b --reason drill --out rival.json";
    let ran = cluster.out_of_reach(&[3], || cluster.run(rival));
    assert!(ran.status == 1 && ran.stderr.contains("claim"), "{ran:?}");

    cluster.switch_to(Build::Today);
    cluster.network.heal();
    cluster.fail_back(3, &[1, 2]);
    cluster.http.assert_holds(&ALL, &load.finish());
}

#[test]
#[ignore = "needs the release"]
fn an_autopilot_of_either_build_recovers_a_member_of_the_other() {
    for (pilot, survivor) in [(Build::Released, Build::Today), (Build::Today, Build::Released)] {
        let mut cluster = Cluster::released(AUTOPILOT);
        let load = Load::start(&cluster.http, "key", &ALL);
        cluster.move_to(1, Build::Today, &load);
        cluster.move_to(3, survivor, &load);
        cluster.http.await_status(3, |status| {
            ALL.iter().all(|&id| member(status, id)["keys_published"] == true)
        });
        cluster.switch_to(pilot);
        let arguments = ["autopilot", "autopilot.toml", "--grace-ms", "200", "--exit-with-stdin"];
        let command = cluster.command(&arguments);
        cluster.sandbox.spawn(PILOT, command).unwrap();
        until("the autopilot has not started", || cluster.sandbox.log(PILOT).contains("started"));

        cluster.kill(&[1, 2]);
        cluster.await_role(3, &[1, 2], "fenced");
        load.await_progress();
        cluster.http.assert_holds(&[3], &load.finish());
        assert_eq!(cluster.ok("audit")[0]["automatic"], true);
    }
}

#[test]
#[ignore = "needs the release"]
fn a_downgrade_that_would_switch_the_autopilot_off_has_to_be_meant() {
    let mut cluster = Cluster::init_by(Build::Released.program(), TWO_PLUS_ONE, AUTOPILOT);
    cluster.version = "1.3.0";
    let mut cluster = cluster.running();
    cluster.await_everywhere("protocol_level", 2);
    cluster.switch_to(Build::Today);
    for id in ALL {
        cluster.start_on(id, Build::Today);
        cluster.await_healthy(id);
    }
    for step in ["validate", "enable"] {
        let refusal = cluster.refused(&format!("downgrade {step} 1.2"), "ends_protection");
        assert_mentions(&refusal, &["no autopilot acts"]);
    }
    cluster.ok("downgrade enable 1.2 --accept-loss-of-protection");
    cluster.await_everywhere("protocol_level", 1);
}
