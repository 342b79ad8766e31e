//! zonekv members with their default settings: usually 1 and 2 in zone a, and 3 in zone b.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::Method;
use raft_ext::Bytes;
use serde_json::Value;
use tempfile::TempDir;

use super::client::{Endpoint, Http};
use super::disks::Disks;
use super::distance::relay;
use super::network::Network;
use super::server::{Server, build_directory, free_ports, loopback, scratch};
use super::until;

static BINARY: OnceLock<PathBuf> = OnceLock::new();

pub struct Zonekv {
    pub members: BTreeMap<u16, Server>,
    base_port: u16,
    directory: TempDir,
}

impl Zonekv {
    pub fn start(commit_rule: &str) -> Result<Self> {
        Self::apart(commit_rule, Duration::ZERO)
    }

    pub fn alone() -> Result<Self> {
        let mut cluster = Self::init_with("--member 1:a")?;
        cluster.serve(1)?;
        Ok(cluster)
    }

    /// A cluster in which messages between the zones take `distance`.
    pub fn apart(commit_rule: &str, distance: Duration) -> Result<Self> {
        let mut cluster = Self::init(commit_rule)?;
        if !distance.is_zero() {
            for (id, peers) in [(1, [3].as_slice()), (2, &[3]), (3, &[1, 2])] {
                cluster.route(id, peers, |_, port| Ok(relay(loopback(port), distance)?))?;
            }
        }
        (1..=3).try_for_each(|id| cluster.serve(id))?;
        Ok(cluster)
    }

    /// A cluster whose links are those of `network`, and whose disks are `disks`.
    pub fn fallible(commit_rule: &str, network: &mut Network, disks: &Disks) -> Result<Self> {
        let mut cluster = Self::init(commit_rule)?;
        for (id, peers) in [(1, [2, 3]), (2, [1, 3]), (3, [1, 2])] {
            cluster
                .route(id, &peers, |peer, port| Ok(network.link(id.into(), peer.into(), port)))?;
            cluster.serve_with(id, |command| disks.attach(id.into(), command))?;
        }
        Ok(cluster)
    }

    /// These members of zones a and b, under the cross-zone rule, with an autopilot's files.
    pub fn for_autopilot(zones: [&[u16]; 2]) -> Result<Self> {
        let mut options = "--commit-rule cross-zone --autopilot".to_owned();
        for (zone, ids) in ["a", "b"].into_iter().zip(zones) {
            options.extend(ids.iter().map(|id| format!(" --member {id}:{zone}")));
        }
        let mut cluster = Self::init_with(&options)?;
        zones.concat().into_iter().try_for_each(|id| cluster.serve(id))?;
        Ok(cluster)
    }

    pub fn autopilot(&self, options: &str) -> Result<Server> {
        let mut command = self.command(&format!("autopilot cluster/autopilot.toml {options}"))?;
        Server::spawn(&mut command, &self.directory.path().join("autopilot.log"))
    }

    fn init(commit_rule: &str) -> Result<Self> {
        let members = "--member 1:a --member 2:a --member 3:b";
        Self::init_with(&format!("{members} --commit-rule {commit_rule} --enable-emergency"))
    }

    fn init_with(options: &str) -> Result<Self> {
        let cluster =
            Self { members: BTreeMap::new(), base_port: free_ports()?, directory: scratch()? };
        cluster.run(&format!("init cluster {options} --base-port {}", cluster.base_port))?;
        Ok(cluster)
    }

    /// Has member `id` reach each of `peers` at the address that `detour` gives for it and its port.
    fn route(
        &self,
        id: u16,
        peers: &[u16],
        mut detour: impl FnMut(u16, u16) -> Result<SocketAddr>,
    ) -> Result<()> {
        let path = self.directory.path().join(format!("cluster/node-{id}.toml"));
        let mut file = File::options().append(true).open(path)?;
        writeln!(file, "\n[dial]")?;
        for &peer in peers {
            let address = detour(peer, self.base_port + 2 * peer + 1)?;
            writeln!(file, "{peer} = \"{address}\"")?;
        }
        Ok(())
    }

    pub fn serve(&mut self, id: u16) -> Result<()> {
        self.serve_with(id, |_| {})
    }

    fn serve_with(&mut self, id: u16, prepare: impl FnOnce(&mut Command)) -> Result<()> {
        let mut command = self.command(&format!("serve cluster/node-{id}.toml"))?;
        prepare(&mut command);
        let log = self.directory.path().join(format!("{id}.log"));
        self.members.insert(id, Server::spawn(&mut command, &log)?);
        Ok(())
    }

    pub fn kill(&mut self, id: u16) {
        self.members.remove(&id);
    }

    /// Runs an operator's command against member `id`.
    pub fn operate(&self, id: u16, arguments: &str) -> Result<()> {
        self.operate_on_any(&format!("--node {id} {arguments}"))
    }

    /// Runs an operator's command as the runbook gives it, leaving it to find a member.
    pub fn operate_on_any(&self, arguments: &str) -> Result<()> {
        self.run(&format!("-c cluster/client.toml {arguments}"))
    }

    pub fn endpoint(&self, id: u16) -> Endpoint {
        Endpoint::Zonekv(self.address(id))
    }

    /// The leader, once it takes writes.
    pub async fn leader(&self) -> Result<u16> {
        until("zonekv to elect a leader", async || {
            let (&any, _) = self.members.first_key_value().context("no member runs")?;
            let leader = self.number(any, "leader").await?.try_into()?;
            self.endpoint(leader).try_write().await.map(|()| leader)
        })
        .await
    }

    pub async fn leader_in_zone_a(&self) -> Result<u16> {
        until("a leader in zone a", async || match self.leader().await? {
            3 => self.operate(3, "member transfer-leader 1").and(Err(anyhow!("member 3 leads"))),
            leader => Ok(leader),
        })
        .await
    }

    /// Waits until member `id` has applied `index`.
    pub async fn await_applied(&self, id: u16, index: u64) -> Result<()> {
        until("a member to catch up", async || {
            let applied = self.number(id, "applied_index").await?;
            ensure!(applied >= index, "member {id} is at {applied} of {index}");
            Ok(())
        })
        .await
    }

    pub async fn status(&self, id: u16) -> Result<Value> {
        Ok(serde_json::from_slice(&self.get(id, "/status").await?)?)
    }

    /// A numeric field of a member's status.
    pub async fn number(&self, id: u16, field: &str) -> Result<u64> {
        let number = self.status(id).await?[field].as_u64();
        number.with_context(|| format!("member {id} has no {field}"))
    }

    /// The snapshots that member `id` has received since it started.
    pub async fn snapshots_installed(&self, id: u16) -> Result<u64> {
        let metrics = self.get(id, "/metrics").await?;
        let mut lines = str::from_utf8(&metrics)?.lines();
        let count = lines.find_map(|line| line.strip_prefix("zonekv_snapshots_installed_total "));
        Ok(count.context("no count of installed snapshots")?.parse()?)
    }

    async fn get(&self, id: u16, path: &str) -> Result<Bytes> {
        let mut http = Http::connect(self.address(id)).await?;
        http.call(Method::GET, path, Bytes::new()).await
    }

    pub fn address(&self, id: u16) -> SocketAddr {
        loopback(self.base_port + 2 * id)
    }

    fn run(&self, arguments: &str) -> Result<()> {
        let output = self.command(arguments)?.output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "zonekv {arguments}: {complaint}");
        Ok(())
    }

    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(BINARY.get().context("no zonekv binary was chosen")?);
        command.args(arguments.split_whitespace());
        command.current_dir(&self.directory);
        Ok(command)
    }
}

/// Settles which binary is measured: the one given, or else a new build.
pub fn choose(given: Option<PathBuf>) -> Result<()> {
    let path = given.map_or_else(build, Ok)?;
    let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
    BINARY.get_or_init(|| path);
    Ok(())
}

/// Builds zonekv as a user would, so that a stale binary is never measured.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "-p", "zonekv"]);
    let status = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status()?;
    ensure!(status.success(), "cannot build zonekv");
    Ok(build_directory()?.join("zonekv"))
}
