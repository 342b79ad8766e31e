//! Saving a cluster's data, and founding another cluster on it.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn restored(old: &Cluster, members: &str, options: &str) -> Cluster {
    Cluster::init(members, &format!("{options} --from-backup {}", old.path("saved").display()))
}

#[test]
fn a_new_cluster_of_other_members_begins_with_the_data_in_a_backup() {
    let mut old = Cluster::init("--member 7:x", "");
    old.version = "1.3.0";
    let old = old.running();
    let large = "large".repeat(300_000);
    for (key, value) in [("large", &*large), ("empty", ""), ("gone", "x"), ("log", "a")] {
        old.http.put(7, key, value);
    }
    old.ok("del gone");
    old.ok("append log b");
    let saved = old.ok("backup saved");
    assert!(saved["linearizable"] == true && saved["line"] == "1.3", "{saved}");
    assert_eq!(old.path("saved").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    old.http.put(7, "later", "x");

    let mut new = restored(&old, TWO_PLUS_ONE, MAJORITY);
    new.start(&[1]);
    assert_mentions(&new.await_failure(1), &["founding.backup", "release line 1.3"]);
    new.version = "1.3.0";
    let mut new = new.running();
    assert_ne!(new.http.status(1)["cluster"], saved["cluster"]);
    new.ok("member add 4 --zone b --version 1.3.0");
    new.start(&[4]);
    let read = |id| new.http.insist(id, "GET /kv/log", &[]).header("ETag").to_owned();
    assert!(read(1).starts_with("\"1-") && read(1) == read(4));
    for id in [3, 4] {
        let values = ["large", "empty", "log", "gone", "later"].map(|key| new.http.get(id, key));
        assert!(values == [Some(large.clone()), Some("".into()), Some("ab".into()), None, None]);
    }

    // The backup is needed once, and never undoes what was written since.
    new.http.put(1, "log", "new");
    new.kill(&[1, 2, 3]);
    new.start(&[1]);
    let check = || new.run_bare(&["check", "node", "node-2.toml"]).status;
    assert_eq!(check(), 0);
    std::fs::write(new.path("founding.backup"), "damaged").unwrap();
    assert_eq!(check(), 1);
    std::fs::remove_file(new.path("founding.backup")).unwrap();
    new.start(&[2, 3]);
    assert_eq!([1, 2].map(|id| new.http.get(id, "log").unwrap()), ["new", "new"]);
    new.kill(&[3]);
    std::fs::remove_dir_all(new.path("data-3")).unwrap();
    new.start(&[3]);
    assert_mentions(&new.await_failure(3), &["founding.backup", "first starts"]);
}

#[test]
fn a_backup_that_fails_or_is_damaged_costs_no_file_and_founds_nothing() {
    let mut old = Cluster::init("--member 1:a --member 2:b", "--autopilot").running();
    old.http.put(1, "key", "value");
    assert_mentions(&old.refused("backup operator.key", "bad_file"), &["already exists"]);
    old.refused("--key autopilot.key backup saved", "needs_person");
    old.ok("backup saved");
    let whole = std::fs::read(old.path("saved")).unwrap();

    old.kill(&[2]);
    old.http.await_status(1, |status| !status["unavailable"].is_null());
    let files = || old.path("").read_dir().unwrap().count();
    let (before, refused) = (files(), old.run("backup saved"));
    assert!(refused.status == 1 && refused.stderr.contains("--local"), "{refused:?}");
    assert_eq!((files(), &std::fs::read(old.path("saved")).unwrap()), (before, &whole));
    assert_eq!(old.ok("backup saved --local")["linearizable"], false);

    let mut flipped = whole.clone();
    flipped[whole.len() - 20] ^= 1;
    for bad in [&whole[..whole.len() - 1], &flipped, &[&whole[..], b"\n"].concat(), b"text", b""] {
        std::fs::write(old.path("bad"), bad).unwrap();
        let ran = old.run_bare(&["init", "new", "--member", "1:a", "--from-backup", "bad"]);
        assert!(ran.status == 1 && ran.stderr.contains("backup"), "{ran:?}");
        assert_eq!(old.path("new").read_dir().map_or(0, Iterator::count), 0);
    }

    // A later release line reads it too.
    let mut new = restored(&old, "--member 1:a", "");
    new.version = "1.3.0";
    let new = new.running();
    new.ok("append key s");
    assert_eq!(new.http.get(1, "key").unwrap(), "values");
}

#[test]
fn a_backup_replaces_only_an_earlier_one_of_the_same_cluster() {
    let mut cluster = Cluster::init("--member 1:a --member 2:a:learner", "").running();
    cluster.http.put(2, "key", "old");
    cluster.ok("backup saved");
    cluster.stop(2);
    cluster.http.put(1, "key", "new");
    cluster.ok("backup saved");
    let (path, good) = (cluster.path("saved"), std::fs::read(cluster.path("saved")).unwrap());

    let other = Cluster::init("--member 1:a", "").running();
    (0..20).for_each(|_| drop(other.http.put(1, "key", "other")));
    let refusal = other.refused(&format!("backup {}", path.display()), "bad_file");
    assert_mentions(&refusal, &["another cluster"]);

    cluster.ok("member add 3 --zone b --version 1.2.0");
    cluster.kill(&[1]);
    cluster.start(&[2, 3]);
    cluster.http.await_status(2, |status| status["applied_index"].as_u64() > Some(0));
    assert_mentions(&cluster.refused("--node 2 backup saved --local", "bad_file"), &["later"]);
    cluster.http.status(3);
    cluster.refused("--node 3 backup saved --local", "no_data");
    cluster.refused("--node 3 backup fresh --local", "no_data");
    assert!(std::fs::read(&path).unwrap() == good && !cluster.path("fresh").exists());
}

#[test]
fn founders_that_were_given_different_backups_are_told_to_compare_them() {
    let old = Cluster::init("--member 1:a", "").running();
    old.ok("backup saved");
    old.http.put(1, "key", "value");
    old.ok("backup later");
    let mut new = restored(&old, TWO_PLUS_ONE, "");
    let later = old.path("later").display().to_string();
    new.edit("node-3.toml", |text| text.replace("founding.backup", &later));
    new.start(&[1, 2, 3]);
    let status = new.http.await_status(3, |status| status["alarms"][0].is_object());
    assert_mentions(&status["alarms"][0].to_string(), &["backup"]);
    assert_mentions(&new.text("status"), &["Compare `founders`", "the backups"]);
}

/// Zone a takes a write that member 3 never sees, and is given up while it is stopped.
fn zone_a_given_up(setting: &str) -> Cluster {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, MAJORITY).with(setting).running();
    (0..5).for_each(|n| drop(cluster.http.put(3, &format!("old{n}"), "shared")));
    cluster.kill(&[3]);
    (0..5).for_each(|n| drop(cluster.http.put(1, "lost", n.to_string())));
    cluster.stop(1);
    cluster.kill(&[2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");
    cluster.http.put(3, "new", "x");
    cluster
}

#[track_caller]
fn assert_holds_the_old_history(old: &Cluster) {
    let new = restored(old, "--member 1:a", "").running();
    let values = ["old0", "old4", "lost", "new"].map(|key| new.http.get(1, key));
    assert_eq!(values, [Some("shared".into()), Some("shared".into()), Some("4".into()), None]);
}

#[test]
fn the_state_that_a_member_set_aside_makes_a_backup() {
    for setting in ["", "snapshot_entries = 4"] {
        let mut cluster = zone_a_given_up(setting);
        cluster.start(&[1]);
        cluster.await_role(3, &[1], "learner");
        cluster.refused("--node 1 backup saved --quarantine 2", "no_such_quarantine");
        assert_eq!(cluster.run("backup saved --quarantine 1").status, 2);
        cluster.kill(&[3]);
        let saved = cluster.ok("--node 1 backup saved --quarantine 1");
        assert!(saved["epoch"] == 0 && saved["linearizable"] == false, "{saved}");
        assert_holds_the_old_history(&cluster);
    }
}
