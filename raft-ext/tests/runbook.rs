//! The runbook, typed at the `replicated_map` example: real processes, sockets and disks.
//!
//! Cargo does not tell a test where an example's binary is, or keep that up to date for it. So the
//! example is compiled into this program, which starts itself in that role.

#[path = "../examples/replicated_map.rs"]
mod replicated_map;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::*;
use raft_ext::MemberId;
use raft_ext::admin::client::http::Method;
use raft_ext::admin::client::{Client, ClientFile};
use raft_ext::admin::{Failure, Program};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Set in the processes that play the example: to `member` or to `command`.
const ROLE: &str = "REPLICATED_MAP_ROLE";

fn main() -> ExitCode {
    let Some(role) = std::env::var_os(ROLE) else {
        the_runbook_recovers_the_example_from_the_loss_of_a_zone();
        return ExitCode::SUCCESS;
    };
    if role == "member" {
        // A member holds a pipe from the test, so that it ends even if the test is killed.
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(1);
        });
    }
    replicated_map::main()
}

fn the_runbook_recovers_the_example_from_the_loss_of_a_zone() {
    let mut cluster = Cluster::found();
    the_alerts_name_metrics_that_exist(&cluster);
    assert_eq!(cluster.json("doctor")["faults"], json!([]));
    lose_zone_a_with_a_write(&mut cluster);
    recover(&cluster);
    fail_back(&mut cluster);
    add_a_member(&mut cluster);
}

fn the_alerts_name_metrics_that_exist(cluster: &Cluster) {
    fn names(text: &str) -> BTreeSet<&str> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("replicated_map_")).collect()
    }
    // The manual tells an embedder to make this substitution.
    let file = include_str!("../../examples/alerts/rules.yml");
    let (for_any_store, _) = file.split_once("- name: zonekv-state").unwrap();
    let rules = for_any_store.replace("zonekv", "replicated_map");
    let page = cluster.insist(1, Method::GET, "/metrics", "");
    assert!(!names(&rules).is_empty() && names(&rules).is_subset(&names(&page)), "{page}");
}

fn lose_zone_a_with_a_write(cluster: &mut Cluster) {
    cluster.write(3, "colour=teal");
    cluster.kill(3);
    cluster.write(1, "shape=round");
    [1, 2].into_iter().for_each(|id| cluster.kill(id));
    cluster.start(3, "b");
    cluster.await_advice("replicated_map -c client.toml emergency plan --lost-zone a");
    assert!(cluster.send(3, Method::POST, "/map", "size=small").is_err());
}

fn recover(cluster: &Cluster) {
    let plan = cluster.json("emergency plan --lost-zone a --reason flood --out plan.json");
    assert_eq!((&plan["verdict"], &plan["survivors"]), (&json!("may-lose"), &json!([3])));
    let (status, refusal) = cluster.run("--json emergency apply plan.json");
    assert!(status == 1 && refusal.contains("data_loss_not_accepted"), "{refusal}");
    let (status, report) = cluster.run("emergency apply plan.json --accept-data-loss");
    assert!(status == 0 && report.contains("Epoch 1 is installed"), "{report}");

    cluster.text("wait serving --timeout 60");
    cluster.write(3, "size=large");
    assert_eq!(cluster.read(3), json!({ "colour": "teal", "size": "large" }));
    let status = cluster.json("status");
    assert_eq!(status["mode"], "degraded");
    assert_eq!(status["entries_potentially_lost"], Value::Null);
}

fn fail_back(cluster: &mut Cluster) {
    [1, 2].into_iter().for_each(|id| cluster.start(id, "a"));
    cluster.await_advice("member promote 1 2");
    cluster.await_advice("--node 1 quarantine export");
    let export = cluster.text("--node 1 quarantine export");
    let lines = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let commands: BTreeSet<_> =
        lines.map(|line| line["raw"].as_str().unwrap().to_owned()).collect();
    assert!(commands.contains(&BASE64_STANDARD.encode("shape=round")), "{export}");

    cluster.change("member promote 1 2", |status| status["mode"] == "normal");
    assert_eq!(cluster.read(1), json!({ "colour": "teal", "size": "large" }));
    let record = &cluster.json("audit")[0];
    assert_eq!((&record["reason"], &record["signature_valid"]), (&json!("flood"), &json!(true)));
    assert!(record["entries_potentially_lost"].as_u64() >= Some(1), "{record}");
    assert!(cluster.text("--node 1 events").contains("fenced by epoch 1"));
    assert_eq!(cluster.json("--node 1 quarantine list")[0]["epoch"], 1);
    cluster.text("--node 1 quarantine delete --accept-data-loss");
    assert_eq!(cluster.json("--node 1 quarantine list"), json!([]));
}

fn add_a_member(cluster: &mut Cluster) {
    let role = |status: &Value| status["members"][3]["role"].clone();
    cluster.change("member add 4 --zone b --version 1.0.0", |status| role(status) == "learner");
    cluster.start(4, "b");
    cluster.change("member promote 4", |status| role(status) == "voter");
    assert_eq!(cluster.read(4)["colour"], "teal");
}

/// Repeats `attempt` until it succeeds. Its error says what is still wrong.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(problem) if Instant::now() > deadline => panic!("gave up waiting: {problem}"),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

struct Cluster {
    directory: TempDir,
    members: BTreeMap<u64, Child>,
    /// The base port, which no member uses. Holding it keeps other runs off the ports after it.
    claim: TcpListener,
}

impl Cluster {
    /// Starts the founders, and waits until each knows every version.
    fn found() -> Self {
        let bind = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
        let claim = |base| bind(base).filter(|_| (base + 1..base + 10).all(|p| bind(p).is_some()));
        // These lie below the ports that the system hands out itself.
        let claim = (30_000..32_000).step_by(10).find_map(claim).expect("ten ports are free");
        let directory = tempfile::tempdir().unwrap();
        let mut cluster = Self { directory, members: BTreeMap::new(), claim };
        let init = format!("init . {}", cluster.claim.local_addr().unwrap().port());
        assert_eq!(cluster.run(&init), (0, String::new()));
        [(1, "a"), (2, "a"), (3, "b")].into_iter().for_each(|(id, zone)| cluster.start(id, zone));
        let has_versions =
            |status: &Value| (0..3).all(|n| status["members"][n]["version"].is_string());
        for id in 1..=3 {
            eventually(|| match cluster.json(&format!("--node {id} status")) {
                status if has_versions(&status) => Ok(()),
                status => Err(status.to_string()),
            });
        }
        cluster
    }

    fn command(&self, role: &str, line: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(ROLE, role).current_dir(&self.directory);
        command.args(["-c", "client.toml"]).args(line.split(' '));
        command
    }

    fn start(&mut self, id: u64, zone: &str) {
        let mut command = self.command("member", &format!("serve {id} {zone}"));
        self.members.insert(id, command.stdin(Stdio::piped()).spawn().unwrap());
    }

    fn kill(&mut self, id: u64) {
        let mut member = self.members.remove(&id).unwrap();
        member.kill().unwrap();
        member.wait().unwrap();
    }

    /// Types a command once. Gives its exit status and its output, with its errors if it failed.
    fn run(&self, line: &str) -> (i32, String) {
        let mut output = self.command("command", line).output().unwrap();
        if !output.status.success() {
            output.stdout.extend(output.stderr);
        }
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    /// The output of a command that is safe to repeat, once it succeeds.
    #[track_caller]
    fn text(&self, line: &str) -> String {
        eventually(|| match self.run(line) {
            (0, output) => Ok(output),
            (status, output) => Err(format!("`{line}` ended with {status}: {output}")),
        })
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("--json {line}"))).unwrap()
    }

    /// Types a change until the status shows it, since an unknown outcome may have been a success.
    #[track_caller]
    fn change(&self, line: &str, is_done: impl Fn(&Value) -> bool) {
        eventually(|| {
            let (_, output) = self.run(line);
            is_done(&self.json("status")).then_some(()).ok_or(output)
        });
    }

    #[track_caller]
    fn await_advice(&self, command: &str) {
        eventually(|| match self.text("status") {
            status if status.contains(command) => Ok(()),
            status => Err(format!("status does not suggest `{command}`:\n{status}")),
        });
    }

    fn send(&self, id: u64, method: Method, path: &str, body: &str) -> Result<String, Failure> {
        let file = self.directory.path().join("client.toml");
        let client = Client::new(ClientFile::load(Program::new("replicated_map"), &file)?)?;
        let remote = client.remote(MemberId(id))?;
        let answer = remote.send(remote.request(method, path), body.as_bytes())?;
        Ok(String::from_utf8(answer.into_body()).unwrap())
    }

    #[track_caller]
    fn insist(&self, id: u64, method: Method, path: &str, body: &str) -> String {
        eventually(|| self.send(id, method.clone(), path, body).map_err(|why| why.to_string()))
    }

    #[track_caller]
    fn write(&self, id: u64, command: &str) {
        self.insist(id, Method::POST, "/map", command);
    }

    #[track_caller]
    fn read(&self, id: u64) -> Value {
        serde_json::from_str(&self.insist(id, Method::GET, "/map", "")).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for member in self.members.values_mut() {
            let _ = member.kill();
            let _ = member.wait();
        }
    }
}
