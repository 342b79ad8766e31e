//! `found`, and what the tools say at each stage of an adoption.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use clap::Parser;
use raft_ext::admin::client::http::Method;
use raft_ext::admin::client::{Client, ClientFile, Founding};
use raft_ext::admin::files::NewFile;
use raft_ext::admin::server::{LocalMember, Service};
use raft_ext::admin::{Failure, cli, operators_file};
use raft_ext::transport::MemoryNetwork;
use raft_ext::{Config, MemberId, MemberInfo, Role};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::loops::{Loop, round};
use crate::storage::Memory;
use crate::support::*;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: cli::Options,
    #[command(subcommand)]
    command: cli::Command,
}

/// The operator's files for members 1 and 2 in zone a, and 3 in zone b.
struct Shell {
    directory: TempDir,
    listeners: [Option<TcpListener>; 3],
    runtime: Runtime,
}

impl Shell {
    fn new() -> Self {
        let (runtime, directory) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let listeners =
            [(); 3].map(|()| runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let addresses = listeners.iter().map(|one| one.local_addr().unwrap().to_string());
        let endpoints = (1..).map(MemberId).zip(addresses.map(|at| at.parse().unwrap()));
        let founding = Founding::new(PROGRAM, CLUSTER, endpoints.collect::<Vec<_>>());
        NewFile::create_all(&founding.files(directory.path()).unwrap()).unwrap();
        Self { directory, listeners: listeners.map(Some), runtime }
    }

    fn config(&self, id: u64) -> Config {
        let info = |id: u64| {
            let (zone, address) = (if id < 3 { "a" } else { "b" }, format!("host-{id}:7000"));
            MemberInfo::new(MemberId(id), zone.parse().unwrap(), address.parse().unwrap())
        };
        let mut config = Config::new(CLUSTER, info(id), "1.0.0".parse().unwrap(), id);
        config.founders = (1..=3).map(|id| (info(id), Role::Voter)).collect();
        config.operators =
            operators_file::load(&self.directory.path().join("operators.toml")).unwrap();
        config
    }

    fn serve(&mut self, config: &Config, member: impl LocalMember) {
        let listener = self.listeners[config.member.id.0 as usize - 1].take().unwrap();
        let routes = Arc::new(Service::new(PROGRAM, config, TICK, member).unwrap()).routes();
        self.runtime.spawn(axum::serve(listener, routes).into_future());
    }

    fn start_bare(&mut self, id: u64) -> Loop {
        let (mut config, mut storage) = (self.config(id), Memory::default());
        (config.adopt, config.bare, storage.conf_state.voters) = (true, true, vec![1, 2, 3]);
        let started = Loop::new(&config, storage);
        self.serve(&config, started.member.clone());
        started
    }

    fn run(&self, line: &str) -> Result<(), Failure> {
        let file = self.directory.path().join("client.toml");
        let words = ["mystore", "-c", file.to_str().unwrap()].into_iter().chain(line.split(' '));
        let Arguments { options, command } = Arguments::parse_from(words);
        cli::Console::new(PROGRAM, options).run(command)
    }

    fn client(&self) -> Client {
        let file = ClientFile::load(PROGRAM, &self.directory.path().join("client.toml"));
        Client::new(file.unwrap()).unwrap()
    }

    /// Waits until the first step of `status` has these words and this command.
    fn expect_advice(&self, words: &str, command: &str) {
        eventually(|| {
            let survey = self.client().survey().map_err(|_| Vec::new())?;
            let steps = survey.next_steps(PROGRAM, &survey.statuses()[0], &[]);
            let first = steps.first().filter(|step| step.why.contains(words));
            first.is_some_and(|step| step.command == command).then_some(()).ok_or(steps)
        });
        self.run("status").unwrap();
        assert!(self.run("doctor").unwrap_err().to_string().contains("not_founded"));
    }

    fn metrics(&self, id: u64) -> String {
        let remote = self.client().remote(MemberId(id)).unwrap();
        let answer = remote.send(remote.request(Method::GET, "/metrics"), b"");
        String::from_utf8(answer.unwrap().into_body()).unwrap()
    }
}

#[test]
fn the_tools_lead_from_the_first_bare_member_to_the_founding() {
    let mut shell = Shell::new();
    let loops = Arc::new(Mutex::new(vec![shell.start_bare(1), shell.start_bare(2)]));
    // Envelopes reach the members up to this id. raft-rs's own messages reach all.
    let reach = Arc::new(AtomicU64::new(0));
    let (running, reached) = (loops.clone(), reach.clone());
    shell.runtime.spawn(async move {
        loop {
            let last = reached.load(Relaxed);
            round(&mut running.lock().unwrap(), |sent| sent.is_bare() || sent.to().0 <= last);
            tokio::time::sleep(TICK).await;
        }
    });
    shell.expect_advice("(3) are down, or run the old binary", "status --watch");
    eventually(|| shell.run("wait serving --timeout 0"));
    let refusal = shell.run("found").unwrap_err();
    assert!(refusal.code() == "not_bare" && refusal.to_string().contains(": 3;"), "{refusal}");

    let third = shell.start_bare(3);
    loops.lock().unwrap().push(third);
    shell.expect_advice("Every member is bare", "found");
    let status = shell.client().status_of(MemberId(1)).unwrap();
    assert_eq!((status.adoption.as_deref(), status.protocol_level), (Some("bare"), 0));
    let outlooks: Vec<_> = status.zones.iter().map(|zone| zone.if_lost.as_str()).collect();
    assert_eq!(outlooks, ["stops", "carries-on"]);
    let metrics = shell.metrics(1);
    assert!(metrics.contains("mystore_adoption{phase=\"bare\"} 1"));
    assert!(!metrics.contains("\nmystore_protocol_level"));
    assert_eq!(shell.run("--node 3 found").unwrap_err().code(), "ask_leader");

    eventually(|| {
        loops
            .lock()
            .unwrap()
            .iter_mut()
            .find(|one| one.node.is_leader())
            .ok_or(None)?
            .node
            .found()
            .map_err(Some)
    });
    shell.expect_advice("the founding has yet to commit", "found");

    reach.store(2, Relaxed);
    eventually(|| shell.run("found"));
    shell.expect_advice("(3) have yet to hear of it", "status --watch");

    reach.store(3, Relaxed);
    eventually(|| shell.run("commit-rule cross-zone"));
    eventually(|| shell.run("doctor"));
    shell.run("found").unwrap();
    assert!(shell.metrics(3).contains("mystore_adoption{phase=\"bare\"} 0"));
}

#[test]
fn a_store_that_was_never_adopted_has_nothing_to_found() {
    let mut shell = Shell::new();
    let config = shell.config(1);
    let member = start(&config, &MemoryNetwork::new());
    shell.serve(&config, member);
    shell.run("--node 1 found").unwrap();
    assert_eq!(shell.client().status_of(MemberId(1)).unwrap().adoption, None);
}
