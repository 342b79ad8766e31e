//! Stores of the claim that race, hang, or belong to another user.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::Value;

use crate::autopilot::AUTOPILOT;
use crate::support::*;

/// It compares and writes in two steps, and makes the file anew.
const NAIVE: &str = r#"[ $1 = read ] && exec cat claim; read old; read new
    [ "$old" = "$(cat claim)" ] || exec echo differs; echo "$new" > new.$$; mv new.$$ claim; echo swapped"#;
/// The same with no process between the steps, which leaves them only microseconds apart.
const QUICK: &str = r#"[ $1 = read ] && exec cat claim; read old; read new; read now < claim
    [ "$old" = "$now" ] || exec echo differs; echo "$new" > claim; echo swapped"#;

fn with_script(cluster: &Cluster, script: &str) {
    fs::write(cluster.path("store.sh"), script).unwrap();
    cluster.use_claim("command = ['sh', 'store.sh']");
}

#[test]
fn a_check_refuses_a_script_that_is_not_atomic_and_passes_it_under_a_lock() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT);
    for script in [NAIVE, QUICK] {
        with_script(&cluster, script);
        cluster.refused("claim check", "claim_not_atomic");
    }
    with_script(&cluster, &format!("exec 9>> lock; flock 9; {NAIVE}"));
    assert!(cluster.ok("claim check")["races"].as_u64() >= Some(10));
}

#[test]
#[cfg(target_os = "linux")]
fn it_refuses_such_a_script_on_a_host_with_one_core() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT);
    with_script(&cluster, QUICK);
    let own = fs::read_to_string("/proc/self/status").unwrap();
    let cores = own.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let mut check = std::process::Command::new("taskset");
    check.args(["-c", cores.trim().split([',', '-']).next().unwrap()]).arg(&cluster.program);
    check.args(["-c", "client.toml", "--json", "claim", "check"]).current_dir(cluster.path(""));
    let said = check.output().unwrap().stdout;
    assert_mentions(&String::from_utf8_lossy(&said), &["claim_not_atomic"]);
}

#[test]
fn a_zone_is_recovered_while_the_claim_is_checked() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running();
    let pilot =
        cluster.command(&["autopilot", "autopilot.toml", "--grace-ms=1000", "--exit-with-stdin"]);
    cluster.sandbox.spawn(14, pilot).unwrap();
    cluster.text("doctor");
    cluster.kill(&[1, 2]);
    let is_recovered = || cluster.http.status(3)["mode"] == "degraded";
    until("the zone is not recovered", || {
        cluster.ok("claim check")["outcome"] == "done" && is_recovered()
    });
    cluster.http.put(3, "key", "value");
    assert_eq!(cluster.ok("status")["claim_fault"], Value::Null);
}

#[test]
fn reading_commands_leave_the_claim_as_it_is() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running();
    let file = || {
        let file = cluster.path("claim").metadata().unwrap();
        (file.ino(), file.modified().unwrap(), fs::read_dir(cluster.path("")).unwrap().count())
    };
    for is_script in [false, true] {
        is_script.then(|| with_script(&cluster, NAIVE));
        let before = file();
        for command in ["doctor", "status", "claim show"] {
            assert!(!cluster.run(command).stdout.contains("FAULT the claim"), "{command}");
            assert_eq!(file(), before, "{command}");
        }
    }
}

#[test]
fn what_root_writes_under_a_strict_umask_stays_open_to_the_claims_owner() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running();
    let home = cluster.path("home");
    fs::create_dir(&home).unwrap();
    if rustix::process::geteuid().is_root() {
        chown(&home, Some(65534), Some(65534)).unwrap();
    }
    cluster.use_claim("file = 'home/claim'");
    let zonekv = format!("'{}' -c client.toml", cluster.program.display());
    cluster.shell(&format!("umask 077; {zonekv} claim create > /dev/null"));
    cluster.ok("claim adopt");
    let list = |directory| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    for path in list(home.clone()).chain(list(home.join("claim.d"))) {
        let (file, owner) = (path.metadata().unwrap(), home.metadata().unwrap().uid());
        assert!(file.uid() == owner && file.mode() & 0o644 == 0o644, "{path:?}: {file:?}");
    }
}

#[test]
fn a_claim_on_a_mount_that_hangs_is_named_by_each_command_and_by_the_autopilot() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running();
    // Opening a pipe that has no writer blocks, as such a mount does.
    cluster.shell("rm claim; mkfifo claim");
    let pilot = cluster.command(&["autopilot", "autopilot.toml", "--exit-with-stdin"]);
    cluster.sandbox.spawn(14, pilot).unwrap();
    std::thread::scope(|scope| {
        for command in ["doctor", "status", "claim show", "claim adopt", "claim check"] {
            let cluster = &cluster;
            scope.spawn(move || {
                until(command, || {
                    cluster.run(&format!("--json {command}")).stdout.contains("claim_unreachable")
                });
            });
        }
    });
    until("the autopilot says nothing", || cluster.sandbox.log(14).contains("did not answer"));
}
