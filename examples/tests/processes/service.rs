//! Running under a supervisor: signals, exit statuses, and directories that it made.

use std::fs::Permissions;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::bounds::{connect, status_line};
use crate::support::*;

#[test]
fn sighup_reloads_the_operators_for_requests_and_for_plans() {
    let mut cluster = Cluster::init("--member 1:a --member 2:b", MAJORITY).running();
    let listed = cluster.read("operators.toml");
    cluster.edit("operators.toml", |text| text + "[[operators]]\n");
    assert_mentions(&cluster.reload(1), &["old ones stay in use", "operators.toml:"]);
    cluster.ok("--node 1 version release");

    cluster.edit("operators.toml", |_| listed);
    cluster.ok("operator add second");
    cluster.ok("operator retire operator");
    cluster.reload(1);
    cluster.http.await_status(1, |status| status["unready"][0].is_object());
    cluster.reload(2);
    cluster.http.await_status(1, |status| status["unready"][0].is_null());
    assert_mentions(&cluster.refused("version hold", "unauthorized"), &["retired"]);

    cluster.edit("client.toml", |text| text.replace("operator.key", "operator-second.key"));
    cluster.kill(&[2]);
    cluster.recover("--lost-zone b", "lossless");
    assert_eq!(cluster.ok("audit")[0]["operator"], "second");
}

#[test]
fn sigterm_waits_for_a_slow_upload_and_not_for_an_idle_caller() {
    let mut cluster = Cluster::init("--member 1:a", "").running();
    let port = cluster.http.port(1);
    let _idle = connect(port, "");
    let mut upload = connect(port, "PUT /kv/key HTTP/1.1\r\nContent-Length: 4\r\n\r\nsl");
    // Connections are accepted in order.
    assert_mentions(&status_line(connect(port, "GET /status HTTP/1.1\r\n\r\n")), &["200"]);
    cluster.signal(1, Signal::TERM);
    until("the port stays open", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err());
    // The slowness of the client is what is being tried.
    std::thread::sleep(Duration::from_millis(2500));
    upload.write_all(b"ow").unwrap();
    assert_mentions(&status_line(upload), &["200"]);
    assert_eq!(cluster.await_exit(1).0, Some(0));
}

#[test]
fn a_failure_that_no_restart_cures_can_have_an_exit_status_of_its_own() {
    let mut cluster = Cluster::init("--member 1:a --member 2:a:learner", "").running();
    let serve = |cluster: &mut Cluster, id, file: &str| {
        let args = ["serve", file, "--exit-with-stdin", "--permanent-exit-status", "78"];
        let command = cluster.command(&args);
        cluster.sandbox.spawn(id, command).unwrap();
        cluster.await_exit(id)
    };
    assert_eq!(serve(&mut cluster, 3, "client.toml").0, Some(78));
    let (status, why) = serve(&mut cluster, 3, "node-1.toml");
    assert!(status == Some(1) && why.contains("in use"), "{why}");
    cluster.ok("member remove 2");
    cluster.await_failure(2);
    let (status, why) = serve(&mut cluster, 2, "node-2.toml");
    assert!(status == Some(78) && why.contains("removed"), "{why}");
}

#[test]
fn a_directory_that_was_made_beforehand_works_and_becomes_private() {
    let cluster = Cluster::init("--member 1:a --member 2:a:learner", "");
    cluster.edit("node-1.toml", |text| text.replace("data-1", "closed/data"));
    let set_mode = |cluster: &Cluster, name, mode| {
        std::fs::set_permissions(cluster.path(name), Permissions::from_mode(mode)).unwrap()
    };
    for directory in ["closed/data", "data-2/something-else"] {
        std::fs::create_dir_all(cluster.path(directory)).unwrap();
    }
    for (name, mode) in [("closed/data", 0o755), ("data-2", 0o755), ("closed", 0o111)] {
        set_mode(&cluster, name, mode);
    }
    let cluster = cluster.running();
    set_mode(&cluster, "closed", 0o700);
    let mode = |name| cluster.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("closed/data"), mode("data-2")], [0o700, 0o755]);
}
