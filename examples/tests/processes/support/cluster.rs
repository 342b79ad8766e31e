//! A cluster's files and processes.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use zonekv::sandbox::Sandbox;

use super::disks::Disks;
use super::network::Network;
use super::{Http, eventually, member};

pub struct Cluster {
    pub sandbox: Sandbox,
    pub http: Http,
    pub founders: Vec<u64>,
    /// The binary that commands are run with, and members started with.
    pub program: PathBuf,
    /// The release that members are started as.
    pub version: &'static str,
    pub network: Network,
    /// If there are any, commands and members get these variables and no others.
    pub environment: Vec<(&'static str, String)>,
    disks: Option<Disks>,
}

impl Cluster {
    /// Runs `zonekv init`, and starts nothing.
    pub fn init(members: &str, options: &str) -> Self {
        Self::init_by(env!("CARGO_BIN_EXE_zonekv").into(), members, options)
    }

    pub fn init_by(program: PathBuf, members: &str, options: &str) -> Self {
        let sandbox = Sandbox::new(&program).unwrap();
        let args = format!("init . {members} {options} --base-port {}", sandbox.base_port());
        let output = sandbox.command(args.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let ca = options.contains("--tls").then(|| sandbox.directory().join("ca.crt"));
        let ids =
            members.split_whitespace().filter_map(|word| word.split_once(':')?.0.parse().ok());
        Self {
            http: Http::new(sandbox.base_port(), "127.0.0.1", ca.as_deref()),
            founders: ids.collect(),
            version: "1.2.0",
            network: Network::default(),
            environment: Vec::new(),
            disks: None,
            program,
            sandbox,
        }
    }

    /// Adds a line to every founder's file.
    pub fn with(self, setting: &str) -> Self {
        self.founders.iter().for_each(|&id| self.configure(id, setting));
        self
    }

    /// Sends all traffic between the founders through [`Cluster::network`].
    pub fn proxied(mut self) -> Self {
        for from in self.founders.clone() {
            let others = self.founders.iter().filter(|&&to| to != from);
            let routes: Vec<_> = others
                .map(|&to| {
                    format!("{to} = '{}'", self.network.link(from, to, self.http.port(to) + 1))
                })
                .collect();
            self.configure(from, &format!("dial = {{ {} }}", routes.join(", ")));
        }
        self
    }

    /// Starts every member from now on with one of [`Cluster::disks`].
    pub fn on_faulty_disks(mut self) -> Self {
        self.disks = Some(Disks::new(self.sandbox.directory()));
        self
    }

    pub fn disks(&self) -> &Disks {
        self.disks.as_ref().expect("the cluster is on faulty disks")
    }

    /// Starts the founders, and waits until each serves and knows every version.
    #[track_caller]
    pub fn running(mut self) -> Self {
        self.start(&self.founders.clone());
        for &id in &self.founders {
            self.http.await_status(id, |status| {
                self.founders.iter().all(|&id| member(status, id)["version"].is_string())
            });
            self.await_healthy(id);
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.directory().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(String) -> String) {
        std::fs::write(self.path(name), edit(self.read(name))).unwrap();
    }

    pub fn configure(&self, id: u64, setting: &str) {
        self.edit(&format!("node-{id}.toml"), |text| format!("{text}{setting}\n"));
    }

    pub fn start(&mut self, ids: &[u64]) {
        ids.iter().for_each(|&id| self.start_as(id, self.version));
    }

    pub fn start_as(&mut self, id: u64, version: &str) {
        let file = format!("node-{id}.toml");
        let serve = ["serve", &file, "--exit-with-stdin", "--binary-version", version];
        let mut command = self.command(&serve);
        if let Some(disks) = &self.disks {
            disks.attach(id, &mut command);
        }
        self.sandbox.spawn(id, command).unwrap();
    }

    /// `zonekv ARGS` in the cluster's directory, out of reach of the terminal's Ctrl-C.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(self.path("")).stdin(Stdio::null()).process_group(0);
        if !self.environment.is_empty() {
            command.env_clear().envs(self.environment.clone());
        }
        command
    }

    /// `kill -9`, to all of them before any is waited for.
    pub fn kill(&mut self, ids: &[u64]) {
        ids.iter().for_each(|&id| self.signal(id, Signal::KILL));
        ids.iter().for_each(|&id| self.sandbox.kill(id));
    }

    /// SIGTERM, which must end in status 0.
    #[track_caller]
    pub fn stop(&mut self, id: u64) {
        self.signal(id, Signal::TERM);
        assert_eq!(self.await_exit(id).0, Some(0));
    }

    /// SIGHUP. Returns what the member logs until it has dealt with that.
    #[track_caller]
    pub fn reload(&mut self, id: u64) -> String {
        let before = self.sandbox.log(id).len();
        self.signal(id, Signal::HUP);
        eventually(|| match self.sandbox.log(id).split_off(before) {
            said if said.contains("the operators' keys") => Ok(said),
            said => Err(format!("member {id} has not reloaded: {said}")),
        })
    }

    pub fn signal(&mut self, id: u64, signal: Signal) {
        kill_process(Pid::from_child(self.process(id)), signal).unwrap();
    }

    fn process(&mut self, id: u64) -> &mut Child {
        self.sandbox.process(id).expect("the member was started")
    }

    pub fn has_exited(&mut self, id: u64) -> bool {
        self.process(id).try_wait().unwrap().is_some()
    }

    /// Waits for a member to exit by itself, and returns its status and its last words.
    #[track_caller]
    pub fn await_exit(&mut self, id: u64) -> (Option<i32>, String) {
        let status = eventually(|| {
            self.process(id).try_wait().unwrap().ok_or(format!("member {id} runs on"))
        });
        self.sandbox.kill(id);
        (status.code(), self.sandbox.log(id).lines().last().unwrap_or_default().to_owned())
    }

    /// Waits for a member to exit with status 1, and returns the cause that it gave.
    #[track_caller]
    pub fn await_failure(&mut self, id: u64) -> String {
        let (status, last_words) = self.await_exit(id);
        assert_eq!(status, Some(1), "{last_words}");
        last_words
    }

    #[track_caller]
    pub fn await_healthy(&self, id: u64) {
        assert_eq!(self.http.insist(id, "GET /health", &[]).status, 200);
    }

    /// The leader, according to member `id`.
    #[track_caller]
    pub fn leader(&self, id: u64) -> u64 {
        let status = self.http.await_status(id, |status| status["leader"].is_u64());
        status["leader"].as_u64().unwrap()
    }

    /// Waits until each of `ids` has `role`, according to member `witness`.
    #[track_caller]
    pub fn await_role(&self, witness: u64, ids: &[u64], role: &str) -> serde_json::Value {
        self.http.await_status(witness, |status| {
            ids.iter().all(|&id| member(status, id)["role"] == role)
        })
    }

    /// Every file in a member's data directory, with its contents.
    pub fn data_files(&self, id: u64) -> Vec<(PathBuf, Vec<u8>)> {
        let (mut files, mut unvisited) = (Vec::new(), vec![self.path(&format!("data-{id}"))]);
        while let Some(path) = unvisited.pop() {
            match path.read_dir() {
                Ok(entries) => unvisited.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => files.push((path.clone(), std::fs::read(path).unwrap())),
            }
        }
        files
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let logs = (1..16).map(|id| (id, self.sandbox.log(id))).filter(|(_, log)| !log.is_empty());
        for (id, log) in logs {
            if std::thread::panicking() {
                let lines: Vec<_> = log.lines().collect();
                eprintln!(
                    "--- member {id}\n{}",
                    lines[lines.len().saturating_sub(40)..].join("\n")
                );
            } else {
                assert!(!log.contains("panicked"), "member {id} panicked:\n{log}");
            }
        }
    }
}
