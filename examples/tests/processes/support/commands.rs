//! Typing `zonekv` commands at a cluster.

use std::process::Stdio;

use base64::prelude::*;
use raft_ext::MemberId;
use raft_ext::admin::OperatorKey;
use serde_json::Value;

use super::{Answer, Cluster, eventually, until};

/// Refusals that end with an election, or once a member has caught up.
const PASSING: [&str; 9] = [
    "no_leader",
    "busy",
    "unconfirmed",
    "zone_unreachable",
    "unreachable",
    "no_answer",
    "lagging",
    "no_live_quorum",
    "version_unknown",
];
/// How a change is refused when an earlier attempt, of unknown outcome, did take effect.
const ALREADY_DONE: [&str; 7] = [
    "member_exists",
    "not_learner",
    "not_voter",
    "retired",
    "downgrading",
    "no_downgrade",
    "already_applied",
];

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    fn failed_with(&self, codes: &[&str]) -> bool {
        self.status == 1 && codes.iter().any(|code| self.json()["code"] == *code)
    }
}

impl Cluster {
    /// `zonekv ARGS`, once.
    pub fn run_bare(&self, args: &[&str]) -> Ran {
        let output = self.command(args).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ran { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// `zonekv -c client.toml COMMAND`, once.
    pub fn run(&self, command: &str) -> Ran {
        self.run_bare(&format!("-c client.toml {command}").split_whitespace().collect::<Vec<_>>())
    }

    /// What a command that is safe to repeat prints for people.
    #[track_caller]
    pub fn text(&self, command: &str) -> String {
        eventually(|| match self.run(command) {
            ran if ran.status == 0 => Ok(ran.stdout),
            ran => Err(format!("`{command}`: {ran:?}")),
        })
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    pub fn ok(&self, command: &str) -> Value {
        let mut in_doubt = false;
        let ran = eventually(|| {
            let ran = self.run(&format!("--json {command}"));
            in_doubt |= ran.status == 3;
            if ran.status == 3 || ran.failed_with(&PASSING) {
                Err(format!("`{command}`: {ran:?}"))
            } else {
                Ok(ran)
            }
        });
        assert!(
            ran.status == 0 || in_doubt && ran.failed_with(&ALREADY_DONE),
            "`{command}`: {ran:?}"
        );
        ran.json()
    }

    /// Runs a command that must be refused with `code`, and returns the explanation.
    #[track_caller]
    pub fn refused(&self, command: &str, code: &str) -> String {
        let ran = eventually(|| match self.run(&format!("--json {command}")) {
            ran if ran.failed_with(&[code]) => Ok(ran),
            ran if ran.status == 3 || ran.failed_with(&PASSING) => {
                Err(format!("`{command}`: {ran:?}"))
            }
            ran => Ok(ran),
        });
        assert!(ran.failed_with(&[code]), "`{command}` should be refused as {code}: {ran:?}");
        ran.stderr
    }

    /// Writes `plan.json`, and returns the plan. Members that have only just fallen silent still
    /// count as alive.
    #[track_caller]
    pub fn plan(&self, scope: &str) -> Value {
        eventually(|| {
            match self.run(&format!("--json emergency plan {scope} --reason drill --out plan.json"))
            {
                ran if ran.status == 0 => Ok(ran.json()),
                ran => Err(format!("no plan for {scope}: {ran:?}")),
            }
        })
    }

    /// Plans until the refusal is `code`, and returns the explanation.
    #[track_caller]
    pub fn await_refusal_to_plan(&self, scope: &str, code: &str) -> String {
        let command = format!("--json emergency plan {scope} --reason drill --out refused.json");
        eventually(|| match self.run(&command) {
            ran if ran.failed_with(&[code]) => Ok(ran.stderr),
            ran if ran.status == 0 => panic!("there should be no plan for {scope}: {ran:?}"),
            ran => Err(format!("{ran:?}")),
        })
    }

    /// Runs `commands` from a shell that cannot reach the members `ids`.
    pub fn out_of_reach<T>(&self, ids: &[u64], commands: impl FnOnce() -> T) -> T {
        let whole = self.read("client.toml");
        let is_within_reach =
            |table: &&str| !ids.iter().any(|id| table.starts_with(&format!("\nid = {id}\n")));
        let tables: Vec<_> = whole.split("[[members]]").filter(is_within_reach).collect();
        // An earlier release looks for no other member, and refuses the key.
        let is_latest = self.program.as_os_str() == env!("CARGO_BIN_EXE_zonekv");
        let only =
            if is_latest && !whole.contains("only_listed") { "only_listed = true\n" } else { "" };
        self.edit("client.toml", |_| only.to_owned() + &tables.join("[[members]]"));
        let result = commands();
        self.edit("client.toml", |_| whole);
        result
    }

    /// Begins an emergency on two survivors, and kills the coordinator while it waits for the
    /// other's report. Returns that other, which is left sealed with nothing decided.
    #[track_caller]
    pub fn strand_a_seal(&mut self, scope: &str, survivors: [u64; 2]) -> u64 {
        eventually(|| {
            let coordinator = self.plan(scope)["coordinator"].as_u64().unwrap();
            let other = survivors.into_iter().find(|id| *id != coordinator).unwrap();
            self.network.cut(other, coordinator);
            let mut apply = self.command(&["-c", "client.toml", "emergency", "apply", "plan.json"]);
            let mut apply = apply.stderr(Stdio::null()).spawn().unwrap();
            let is_sealed = |cluster: &Self| cluster.http.status(other)["mode"] == "sealed";
            until("the plan neither seals nor ends", || {
                is_sealed(self) || apply.try_wait().unwrap().is_some()
            });
            self.kill(&[coordinator]);
            apply.wait().unwrap();
            if is_sealed(self) {
                return Ok(other);
            }
            self.network.heal();
            self.start(&[coordinator]);
            Err("the plan was aborted first".into())
        })
    }

    /// Plans and applies an emergency, whose verdict must be `verdict`.
    #[track_caller]
    pub fn recover(&self, scope: &str, verdict: &str) -> Value {
        let consent = if verdict == "lossless" { "" } else { "--accept-data-loss" };
        eventually(|| {
            let plan = self.plan(scope);
            assert_eq!(plan["verdict"], verdict, "{plan:#}");
            // A survivor that answers too late aborts the plan, and an election among the survivors
            // outdates a claimed one. The remedy is a new plan.
            match self.run(&format!("--json emergency apply plan.json {consent}")) {
                ran if ran.status == 0 => Ok(plan),
                ran if ran.failed_with(&["no_answer", "plan_expired"]) => Err(format!("{ran:?}")),
                ran => panic!("{ran:?}"),
            }
        })
    }

    /// Waits for fenced members to rejoin, and gives them their votes back.
    #[track_caller]
    pub fn fail_back(&self, witness: u64, ids: &[u64]) {
        self.await_role(witness, ids, "learner");
        let words: Vec<_> = ids.iter().map(u64::to_string).collect();
        self.ok(&format!("--node {witness} member promote {}", words.join(" ")));
        for &id in ids.iter().chain([&witness]) {
            self.http.await_status(id, |status| status["mode"] == "normal");
        }
    }

    /// The writes in a member's quarantines: the key, the value, and the whole line.
    #[track_caller]
    pub fn export(&self, id: u64) -> Vec<(String, String, Value)> {
        let decode = |field: &Value| {
            String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap()).unwrap()
        };
        let export = self.text(&format!("--node {id} quarantine export"));
        let lines = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.map(|line| (decode(&line["key"]), decode(&line["value"]), line)).collect()
    }

    pub fn key(&self, file: &str) -> OperatorKey {
        OperatorKey::load(zonekv::PROGRAM, &self.path(file)).unwrap()
    }

    /// An `Authorization` header that lets `body` through on member `id`.
    pub fn credential(&self, key: &OperatorKey, id: u64, body: &str) -> String {
        let cluster = self.http.status(id)["cluster"].as_str().unwrap().parse().unwrap();
        let challenge = self.http.ask(id, "GET /admin/challenge", &[]).json();
        let challenge = challenge["challenge"].as_str().unwrap();
        key.sign(cluster, MemberId(id), challenge, body.as_bytes())
    }

    pub fn admin(&self, id: u64, credential: &str, body: &str) -> Answer {
        self.http
            .send(id, "POST /admin", &[("Authorization", credential)], body.as_bytes())
            .unwrap()
    }
}
