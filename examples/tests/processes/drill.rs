//! Losing the majority zone, recovering online, and failing back.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

fn drill(options: &str) {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, options).running();
    cluster.ok("put greeting hello");
    let load = Load::start(&cluster.http, "key", &[1, 2, 3]);
    load.await_progress();

    cluster.kill(&[1, 2]);
    cluster.http.await_status(3, |status| !status["unavailable"].is_null());
    assert_eq!(cluster.http.ask(3, "GET /health", &[]).status, 503);
    assert_eq!(cluster.http.ask(3, "PUT /kv/refused", b"x").status, 503);
    assert_mentions(&cluster.text("status"), &["NO ANSWER", "emergency plan --lost-zone a"]);

    let plan = cluster.recover("--lost-zone a", "lossless");
    assert_eq!((&plan["epoch"], &plan["survivors"]), (&json!(1), &json!([3])));
    load.await_progress();
    let status = cluster.await_role(3, &[1, 2], "fenced");
    assert_eq!(
        (&status["mode"], &status["entries_potentially_lost"]),
        (&json!("degraded"), &json!(0))
    );
    assert_eq!(cluster.text("get greeting"), "hello");

    cluster.start(&[1, 2]);
    assert_eq!(cluster.await_role(3, &[1, 2], "learner")["mode"], "degraded");
    assert_mentions(&cluster.text("--node 3 status"), &["member promote 1 2"]);
    cluster.fail_back(3, &[1, 2]);
    load.await_progress();
    cluster.http.assert_holds(&[1, 2, 3], &load.finish());
    assert_eq!(cluster.http.get(1, "refused"), None);
    cluster.http.await_status(1, |status| status["protected"] == true);
}

#[test]
fn a_lost_zone_is_recovered_from_and_failed_back() {
    drill(CROSS_ZONE);
}

#[test]
fn the_drill_passes_over_tls() {
    drill(&format!("{CROSS_ZONE} --tls"));
}

fn demo_in(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonekv"));
    command.current_dir(directory).env("TMPDIR", directory);
    command
}

fn assert_nothing_is_left(directory: &Path, story: &str) {
    assert_eq!(directory.read_dir().unwrap().count(), 0);
    let base_port = story.split_once("--base-port ").unwrap().1.lines().next().unwrap();
    let base_port: u16 = base_port.parse().unwrap();
    for port in base_port + 2..base_port + 8 {
        until("a member of the demo lives on", || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
    }
}

#[test]
fn the_demo_shows_every_outcome_and_leaves_nothing_behind() {
    let directory = tempfile::tempdir().unwrap();
    let output = demo_in(directory.path()).output().unwrap();
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{story}\n{}", String::from_utf8_lossy(&output.stderr));
    assert_mentions(
        &story,
        &[
            "is not admitted",
            "Verdict: lossless",
            "Epoch 2 (automatic)",
            "Verdict: may-lose",
            "right on all three members",
        ],
    );
    assert_nothing_is_left(directory.path(), &story);
}

#[test]
fn an_interrupted_demo_leaves_nothing_behind() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo =
        demo_in(directory.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let story: Vec<_> = lines.by_ref().take_while(|line| !line.contains("node-3.toml")).collect();
    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    lines.for_each(drop);
    assert_eq!(demo.wait().unwrap().code(), Some(1));
    assert_nothing_is_left(directory.path(), &story.join("\n"));
}
