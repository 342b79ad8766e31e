//! Files and arguments as people write them.

use std::net::{Ipv6Addr, TcpListener};

use crate::support::*;

#[test]
fn files_saved_on_windows_or_with_stray_spaces_load() {
    let cluster = Cluster::init("--member 1:a", "--tls");
    for name in [
        "node-1.toml",
        "client.toml",
        "operators.toml",
        "operator.key",
        "ca.crt",
        "node-1.crt",
        "node-1.key",
    ] {
        let pad = if name.ends_with(".toml") || name == "operator.key" { " \t" } else { "" };
        let padded =
            |line: &str| format!("{pad}{}{pad}\r\n", line.replace("= \"a\"", "=  \" A \""));
        cluster.edit(name, |text| {
            format!("\u{feff}{}\r\n", text.lines().map(padded).collect::<String>())
        });
    }
    let cluster = cluster.running();
    assert_mentions(
        &cluster.run("member add 2 --zone b --version 1.2").stderr,
        &["zone b is new; the others are: a."],
    );
    assert_eq!(member(&cluster.ok("status"), 1)["zone"], "a");
    assert_eq!(cluster.run_bare(&["check", "client", "client.toml"]).status, 0);
}

#[test]
fn an_unknown_key_or_a_bad_value_names_the_file_and_the_line() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "--commit-rule majority");
    let cases = [
        ("node", "node-1.toml", "data_dir", "datadir", "`data_dir`"),
        ("node", "node-1.toml", "\nid = 1", "\nid = 0", "from 1 to"),
        ("node", "node-1.toml", "zone = \"a\"", "zone = \"a b\"", "not a valid zone"),
        ("node", "node-1.toml", "zone = \"a\"", "zone = \"b\"", "`founders`"),
        ("node", "node-1.toml", "emergency = false", "emergency = \"no\"", "boolean"),
        ("node", "node-1.toml", "\"majority\"", "\"most\"", "cross-zone"),
        ("node", "node-1.toml", "format = 1", "format = 2", "reads format 1"),
        ("node", "node-1.toml", "{ id = 3", "{ id = 2", "twice"),
        ("client", "client.toml", "address = \"127.0.0.1:", "address = \"127.0.0.1 ", "HOST:PORT"),
        ("operators", "operators.toml", "public_key = \"", "public_key = \"0", "64 hexadecimal"),
    ];
    for (kind, name, good, bad, hint) in cases {
        let text = cluster.read(name);
        let line = text[..text.find(good).unwrap() + good.len()].lines().count();
        std::fs::write(
            cluster.path("typed.toml"),
            text.replacen(good, bad, 1).replace('\n', "\r\n"),
        )
        .unwrap();
        let ran = cluster.run_bare(&["check", kind, "typed.toml"]);
        assert_eq!(ran.status, 1, "{bad}");
        assert_mentions(&ran.stderr, &[&format!("typed.toml:{line}:"), hint]);
    }
}

#[test]
fn init_overwrites_nothing_and_refuses_a_cluster_that_could_not_work() {
    let cluster = Cluster::init("--member 1:a", "");
    let key = cluster.read("operator.key");
    assert_eq!(cluster.run_bare(&["init", ".", "--member", "2:a"]).status, 1);
    assert!(cluster.read("operator.key") == key && !cluster.path("node-2.toml").exists());
    for members in ["1:a --member 1:b", "1:a:learner", "0:a", "1", "1:a:voter?", "40000:a"] {
        let ran = cluster
            .run_bare(&format!("init new --member {members}").split(' ').collect::<Vec<_>>());
        assert!(ran.status == 2 && !cluster.path("new").exists(), "{members}: {ran:?}");
    }
}

#[test]
fn host_names_and_ipv6_work() {
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let second = if has_ipv6 { "[::1]" } else { "127.0.0.1" };
    let mut cluster = Cluster::init(
        "--member 1:a --member 2:b",
        &format!("--tls --host 1=LocalHost --host 2={second}"),
    );
    cluster.start(&[1, 2]);
    cluster.ok("--node 1 put key value");
    assert_eq!(cluster.text("--node 2 get key"), "value");
    assert_mentions(&cluster.text("status"), &["localhost:", second]);
}

#[test]
fn zones_and_reasons_stay_plain_text() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b", MAJORITY).running();
    cluster.kill(&[2]);
    let plan = |zone: &str, reason: &str| {
        cluster.run_bare(&[
            "-c",
            "client.toml",
            "emergency",
            "plan",
            "--lost-zone",
            zone,
            "--reason",
            reason,
            "--out",
            "plan.json",
        ])
    };
    for (zone, reason) in
        [("b\x1b[2J", "fine"), ("b", "red\x1b[31m"), ("b", "two\nlines"), ("b", "\u{202e}reversed")]
    {
        let ran = plan(zone, reason);
        assert!(ran.status == 2 && !ran.stderr.contains(['\x1b', '\u{202e}']), "{ran:?}");
    }
    let reason = "Überflutung \"Halle 3\" {x} %s \\n";
    until("no plan is made", || plan("B", reason).status == 0);
    cluster.ok("emergency apply plan.json");
    cluster.await_healthy(1);
    assert_eq!(cluster.ok("audit")[0]["reason"], reason);
    assert_mentions(&cluster.text("audit"), &[reason]);
}
