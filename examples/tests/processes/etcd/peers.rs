//! Other people's programs, from `PATH`. `.ci/peers` installs them.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use zonekv::sandbox::Sandbox;

use super::client::{Etcd, one};
use crate::support::eventually;

/// A process that is killed when this is dropped.
pub struct Peer(pub Child);

impl Peer {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::create(log).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `program`, with none of the proxies and settings that the environment might give it.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// One member of a real etcd.
pub struct RealEtcd {
    _process: Peer,
    pub client: Etcd,
    pub url: String,
    _sandbox: Sandbox,
}

impl RealEtcd {
    pub fn start() -> Self {
        let sandbox = Sandbox::new("etcd".as_ref()).unwrap();
        let port = sandbox.base_port() + 2;
        let [url, peer] = [port, port + 1].map(|port| format!("http://127.0.0.1:{port}"));
        let arguments = format!(
            "--name only --initial-cluster only={peer} --unsafe-no-fsync \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --listen-client-urls {url} --advertise-client-urls {url}"
        );
        let mut etcd = command("etcd");
        etcd.args(arguments.split_whitespace()).current_dir(sandbox.directory());
        let process = Peer::spawn(&mut etcd, &sandbox.directory().join("log"));
        let client = Etcd::at(port);
        eventually(|| client.range(one("any")));
        Self { _process: process, client, url, _sandbox: sandbox }
    }
}
