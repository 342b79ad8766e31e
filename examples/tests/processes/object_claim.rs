//! A claim in an object store. The tests that need a real one start `minio` from the `PATH`.
//!
//! Every command gets credentials and an endpoint on loopback, and no other variable. With no
//! credentials, it would ask the cloud's metadata service for some.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use crate::autopilot::AUTOPILOT;
use crate::support::*;

/// These run in the sandbox as if they were members.
const SERVER: u64 = 13;
const PILOTS: [u64; 2] = [14, 15];
const SECRET: &str = "secret-of-the-test";

fn use_endpoint(cluster: &mut Cluster, endpoint: &str) {
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_METADATA_ENDPOINT", endpoint),
        ("AWS_ACCESS_KEY_ID", "tester"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ];
    cluster.environment = variables.map(|(name, value)| (name, value.to_owned())).into();
}

/// Starts a server with the bucket `claims`, and creates the cluster's claim in it.
fn with_server(mut cluster: Cluster, scheme: &str) -> Cluster {
    let port = cluster.http.port(SERVER);
    std::fs::create_dir_all(cluster.path("objects/claims")).unwrap();
    let mut server = Command::new("minio");
    server.args(["server", "objects", "--quiet", "--certs-dir", "certificates", "--address"]);
    server.arg(format!("127.0.0.1:{port}")).current_dir(cluster.path("")).env_clear();
    server.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", cluster.path(""));
    server.env("MINIO_ROOT_USER", "tester").env("MINIO_ROOT_PASSWORD", SECRET);
    server.env("MINIO_UPDATE", "off").env("MINIO_BROWSER", "off");
    cluster.sandbox.spawn(SERVER, server).expect("minio is in the PATH");
    use_endpoint(&mut cluster, &format!("{scheme}://127.0.0.1:{port}"));
    if scheme == "https" {
        cluster.environment.push(("AWS_CA_BUNDLE", "ca.crt".into()));
    }
    cluster.use_claim("url = 's3://claims/prod/the claim'");
    await_code(&cluster, "claim show", "claim_missing");
    cluster.ok("claim create");
    cluster.text("claim adopt");
    cluster
}

#[track_caller]
fn await_code(cluster: &Cluster, command: &str, code: &str) {
    eventually(|| match cluster.run(&format!("--json {command}")) {
        ran if ran.json()["code"] == code => Ok(()),
        ran => Err(format!("{ran:?}")),
    });
}

/// Runs `commands` through a proxy. `relay` gets each request, and a way to ask the server.
fn through_proxy(
    cluster: &mut Cluster,
    relay: impl Fn(&str, &dyn Fn() -> Vec<u8>) -> Vec<u8> + Sync,
    commands: impl FnOnce(&Cluster),
) {
    let (door, port) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), cluster.http.port(SERVER));
    let (address, has_ended) = (door.local_addr().unwrap(), AtomicBool::new(false));
    use_endpoint(cluster, &format!("http://{address}"));
    let serve = |mut near: TcpStream| -> io::Result<()> {
        let request = read_message(&near)?;
        let ask = || {
            let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            far.write_all(&request).and_then(|()| read_message(&far)).unwrap()
        };
        near.write_all(&relay(&String::from_utf8_lossy(&request), &ask))
    };
    std::thread::scope(|scope| {
        let callers = door.incoming().take_while(|_| !has_ended.load(Relaxed));
        scope.spawn(|| callers.for_each(|near| drop(near.and_then(serve))));
        let ran = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| commands(cluster)));
        has_ended.store(true, Relaxed);
        TcpStream::connect(address).unwrap();
        ran.unwrap();
    });
}

fn read_message(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > "\r\n".len() {}
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut message = head.into_bytes();
    stream.take(length.unwrap_or(0)).read_to_end(&mut message).map(|_| message)
}

#[test]
#[ignore = "needs minio"]
fn with_an_autopilot_in_each_zone_one_side_of_a_partition_recovers() {
    let cluster = Cluster::init(TWO_PLUS_ONE, AUTOPILOT).with("tick_ms = 30").proxied();
    cluster.ok("operator add second --automatic");
    let mut cluster = with_server(cluster.running(), "http");
    for (pilot, key, blind) in
        [(PILOTS[0], "autopilot", &[3][..]), (PILOTS[1], "operator-second", &[1, 2])]
    {
        let client = cluster.out_of_reach(blind, || cluster.read("client.toml"));
        std::fs::write(cluster.path(&format!("client-{pilot}.toml")), client).unwrap();
        let file = format!("client = 'client-{pilot}.toml'\nkey = '{key}.key'\ngrace_ms = 1000\n");
        let name = format!("autopilot-{pilot}.toml");
        std::fs::write(cluster.path(&name), file).unwrap();
        let command = cluster.command(&["autopilot", &name, "--exit-with-stdin"]);
        cluster.sandbox.spawn(pilot, command).unwrap();
    }
    for id in [1, 3] {
        cluster.http.await_status(id, |status| {
            let pilots = status["autopilots"].as_array().unwrap();
            pilots.iter().any(|one| one["last_heard_ms"].is_u64())
        });
    }
    cluster.http.put(3, "before", "value");
    cluster.network.partition(&[1, 2], &[3]);
    let has_recovered = |id: &u64| cluster.http.status(*id)["mode"] == "degraded";
    let winner =
        eventually(|| [1, 3].into_iter().find(has_recovered).ok_or("no side recovers".into()));
    let (loser, pilot) = if winner == 1 { (3, PILOTS[1]) } else { (1, PILOTS[0]) };
    until("the other autopilot is not held back", || {
        let log = cluster.sandbox.log(pilot);
        log.contains("the claim is held") || log.contains("has been decided")
    });
    assert_eq!(cluster.http.status(loser)["epoch"], 0);
    cluster.http.put(winner, "after", "value");
    cluster.network.heal();
    assert!(["before", "after"].iter().all(|key| cluster.http.get(loser, key).is_some()));
}

#[test]
#[ignore = "needs minio"]
fn the_store_passes_the_check_over_tls_and_another_object_is_no_second_claim() {
    let cluster = Cluster::init(TWO_PLUS_ONE, "--autopilot --tls").running();
    cluster.shell("mkdir certificates; cp node-1.crt certificates/public.crt; cp node-1.key certificates/private.key");
    let mut cluster = with_server(cluster, "https");
    assert!(cluster.ok("claim check")["races"].as_u64() >= Some(10));
    cluster.refused("claim create", "claim_exists");
    assert_eq!(cluster.ok("status")["claim_fault"], json!(null));

    cluster.use_claim("url = 's3://claims/moved'");
    cluster.ok("claim create");
    await_code(&cluster, "claim create", "claim_exists");
    cluster.text("claim adopt");
    cluster.use_claim("url = 's3://claims/prod/the claim'");
    until("it is still the claim", || {
        cluster.ok("status")["claim_fault"]["code"] == "claim_copied"
    });

    let fault = |cluster: &Cluster| cluster.refused("claim show", "claim_unreachable");
    cluster.use_claim("url = 's3://none/claim'");
    assert_mentions(&fault(&cluster), &["s3://none/claim", "no such bucket"]);
    cluster.environment.push(("AWS_SECRET_ACCESS_KEY", "another-secret".into()));
    let refusal = fault(&cluster);
    assert!(refusal.contains("403") && !refusal.contains("another-secret"), "{refusal}");
    cluster.environment.push(("AWS_CA_BUNDLE", String::new()));
    assert_mentions(&fault(&cluster).to_lowercase(), &["certificate"]);
}

#[test]
#[ignore = "needs minio"]
fn lost_answers_cost_nothing_and_a_copy_or_a_store_without_conditions_takes_no_plan() {
    let mut cluster = with_server(Cluster::init(TWO_PLUS_ONE, AUTOPILOT).running(), "http");
    let (has_lost, object) = (AtomicBool::new(false), std::sync::Mutex::new(Vec::new()));
    let lose_one = |request: &str, ask: &dyn Fn() -> Vec<u8>| {
        let answer = ask();
        let is_success = answer.starts_with(b"HTTP/1.1 200");
        if is_success && request.starts_with("GET") {
            object.lock().unwrap().clone_from(&answer);
        }
        let is_lost = is_success && request.starts_with("PUT") && !has_lost.swap(true, Relaxed);
        if is_lost { Vec::new() } else { answer }
    };
    cluster.use_claim("url = 's3://claims/second'");
    through_proxy(&mut cluster, lose_one, |cluster| {
        for command in ["claim create", "claim adopt"] {
            cluster.ok(command);
            assert!(has_lost.swap(false, Relaxed));
        }
        assert_eq!(cluster.ok("status")["claim_fault"], json!(null));
    });

    // This store gives that object under any name, and says yes to every write.
    let careless = |_: &str, _: &dyn Fn() -> Vec<u8>| object.lock().unwrap().clone();
    through_proxy(&mut cluster, careless, |cluster| {
        cluster.refused("claim check", "claim_not_atomic");
        cluster.refused("claim adopt", "claim_not_atomic");
        assert_mentions(&cluster.run("--json doctor").stdout, &["claim_not_atomic"]);
        cluster.use_claim("url = 's3://claims/copy'");
        assert_eq!(cluster.ok("status")["claim_fault"]["code"], "claim_copied");
    });
}

#[test]
fn a_store_that_never_answers_is_named_in_time() {
    let mut cluster = Cluster::init("--member 1:a", "--autopilot");
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    use_endpoint(&mut cluster, &format!("http://{}", silent.local_addr().unwrap()));
    cluster.use_claim("url = 's3://claims/claim', timeout_ms = 500");
    assert_mentions(&cluster.refused("claim show", "claim_unreachable"), &["s3://claims/claim"]);
}
