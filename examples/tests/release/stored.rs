//! Stopped clusters that the releases wrote, started on today's build.
//!
//! Each archive in `samples` is the whole directory of a cluster of three: settings, throwaway keys,
//! data with snapshots, a seal and quarantines, and a plan file. Releases that have them add a backup
//! and a claim. `held.json` is what that release said of it all. `.ci/release --sample` writes one.

use std::fs;
use std::path::Path;
use std::process::Command;

use raft_ext::admin::plan_file;
use serde_json::{Value, json};

use crate::builds::{ALL, Build, SHORT_LOG};
use crate::support::*;

/// More than fit between two snapshots.
const WRITES: u64 = 40;

#[test]
fn a_stopped_cluster_of_the_first_release_opens_whole() {
    assert_opens_whole("tests/release/samples/41ec769.tar.gz".as_ref());
}

#[test]
fn a_stopped_cluster_of_the_second_release_opens_whole() {
    assert_opens_whole("tests/release/samples/f9966e3.tar.gz".as_ref());
}

/// The archive is kept if `SAMPLE` names a place for it.
#[test]
#[ignore = "needs the release"]
fn a_fresh_sample_opens_whole() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    let archive = std::env::var_os("SAMPLE").map_or(scratch.path().to_owned(), Into::into);
    write_sample(&archive);
    assert_opens_whole(&archive);
}

fn write_sample(archive: &Path) {
    let program = Build::Released.program();
    let has_claims =
        Command::new(&program).args(["help", "claim"]).output().unwrap().status.success();
    let options = format!("{MAJORITY} {}", if has_claims { "--autopilot" } else { "" });
    let cluster = Cluster::init_by(program, TWO_PLUS_ONE, &options);
    let mut cluster = cluster.with(SHORT_LOG).proxied().running();
    cluster.kill(&[3]);
    (0..WRITES).for_each(|n| drop(cluster.http.put(1, &format!("lost-{n}"), "value")));
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.start(&[1, 2]);
    cluster.fail_back(3, &[1, 2]);
    cluster.ok("commit-rule cross-zone");

    (0..WRITES).for_each(|n| drop(cluster.http.put(1, &format!("kept-{n}"), n.to_string())));
    until("a member has no snapshot of the new history", || {
        ALL.iter().all(|&id| cluster.http.metric(id, "snapshots_taken_total") > 0.0)
    });
    let mut held = json!({ "members": ALL.map(|id| holdings(&cluster, id)) });
    assert!(held["members"][0]["exported"].as_array().unwrap().len() as u64 >= WRITES, "{held:#}");
    if has_claims {
        cluster.ok("backup saved");
    }
    cluster.kill(&[3]);
    let sealed = cluster.strand_a_seal("--lost-zone b", [1, 2]);
    held["sealed"] = sealed.into();
    held["seals"] = cluster.http.status(sealed)["seals"].take();
    held["base_port"] = cluster.sandbox.base_port().into();
    if has_claims {
        held["claim"] = cluster.ok("claim show");
    }
    cluster.kill(&[sealed]);
    fs::write(cluster.path("held.json"), format!("{held:#}\n")).unwrap();
    tar(&cluster, archive, &["-cz", "--exclude=*.log", "--owner=0", "--group=0", "."]);
}

fn assert_opens_whole(archive: &Path) {
    let (mut cluster, held) = unpack(archive);
    let sealed = held["sealed"].as_u64().unwrap();
    cluster.start(&[sealed]);
    let status = cluster.http.status(sealed);
    assert_eq!((status["mode"].as_str(), status["epoch"].as_u64()), (Some("sealed"), Some(1)));
    assert_includes(&status["seals"], &held["seals"]);
    let path = cluster.path("plan.json");
    let plan = plan_file::parse(&path, &fs::read(&path).unwrap()).unwrap();
    assert_eq!(plan.coordinator().0, 3 - sealed);

    // The coordinator aborts its plan as it starts.
    cluster.start(&[3 - sealed, 3]);
    assert_holds_what_was_kept(&cluster, &ALL);
    assert_includes(&json!(ALL.map(|id| holdings(&cluster, id))), &held["members"]);
    cluster.await_everywhere("protocol_level", 2);
    if !held["claim"].is_null() {
        assert_includes(&cluster.ok("claim show"), &held["claim"]);
        cluster.ok("claim adopt");
        let from_backup = format!("--from-backup {}", cluster.path("saved").display());
        assert_holds_what_was_kept(&Cluster::init("--member 7:x", &from_backup).running(), &[7]);
    }

    cluster.kill(&[1, 2]);
    cluster.recover("--lost-zone a", "lossless");
    assert_holds_what_was_kept(&cluster, &[3]);
}

/// The sample's cluster, stopped, with its ports replaced by free ones, and its `held.json`.
fn unpack(archive: &Path) -> (Cluster, Value) {
    let cluster = Cluster::init(TWO_PLUS_ONE, "");
    for file in cluster.path("").read_dir().unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    tar(&cluster, archive, &["-xz", "--no-same-owner"]);
    let held: Value = serde_json::from_str(&cluster.read("held.json")).unwrap();
    let old_base = held["base_port"].as_u64().unwrap();
    for id in ALL {
        let (old, new) = (format!(":{}\"", old_base + 2 * id), cluster.http.port(id));
        for file in ["client.toml", &format!("node-{id}.toml")] {
            cluster.edit(file, |text| {
                let lines = text.lines().filter(|line| !line.starts_with("dial = "));
                lines.map(|line| line.replace(&old, &format!(":{new}\"")) + "\n").collect()
            });
        }
        cluster.configure(id, &format!("peer_listen = '127.0.0.1:{}'", new + 1));
    }
    // The proxies take the place of the addresses in the registry.
    (cluster.proxied(), held)
}

fn tar(cluster: &Cluster, archive: &Path, arguments: &[&str]) {
    let mut tar = Command::new("tar");
    tar.arg("-f").arg(archive).arg("-C").arg(cluster.path("")).args(arguments);
    assert!(tar.status().unwrap().success());
}

/// What a member holds besides its keys, as far as every release can show it.
fn holdings(cluster: &Cluster, id: u64) -> Value {
    let fetch = |route| cluster.http.insist(id, route, &[]).json();
    let mut exported = cluster.export(id);
    exported.sort_by(|one, other| one.0.cmp(&other.0));
    json!({
        "quarantines": fetch("GET /quarantines"),
        "exported": exported.into_iter().map(|(.., line)| line).collect::<Value>(),
        "emergencies": fetch("GET /emergencies"),
    })
}

#[track_caller]
fn assert_holds_what_was_kept(cluster: &Cluster, ids: &[u64]) {
    for &id in ids {
        for n in 0..WRITES {
            assert_eq!(cluster.http.get(id, &format!("kept-{n}")), Some(n.to_string()));
        }
        assert_eq!(cluster.http.get(id, "lost-0"), None);
    }
}

/// Today's answers may have more fields than the release's, but must have all of those.
#[track_caller]
fn assert_includes(today: &Value, released: &Value) {
    match (today, released) {
        (Value::Array(today), Value::Array(released)) if today.len() == released.len() => {
            today.iter().zip(released).for_each(|(one, other)| assert_includes(one, other));
        }
        (Value::Object(today), Value::Object(released)) => {
            released.iter().for_each(|(field, value)| assert_includes(&today[field], value));
        }
        _ => assert_eq!(today, released),
    }
}
