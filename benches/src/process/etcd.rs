//! One or three members of the `etcd` on `PATH`, with its default settings.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use tempfile::TempDir;

use super::client::{Endpoint, Grpc};
use super::network::Network;
use super::server::{Server, free_ports, loopback, scratch};
use super::until;

/// Stands for whoever connects to a member without saying which member it is.
pub const UNNAMED: u64 = 0;

/// The first line of `etcd --version`.
pub fn version() -> Result<String> {
    let output = Command::new("etcd").arg("--version").output();
    let output = output.context("cannot run etcd; install it (Debian: etcd-server)")?;
    Ok(str::from_utf8(&output.stdout)?.lines().next().unwrap_or_default().to_owned())
}

pub struct Etcd {
    members: Vec<Server>,
    base_port: u16,
    /// Where the others reach each member.
    advertised: Vec<SocketAddr>,
    directory: TempDir,
}

impl Etcd {
    pub fn start() -> Result<Self> {
        let base_port = free_ports()?;
        Self::advertising(base_port, &[1, 2, 3].map(|id| loopback(peer_port(base_port, id))))
    }

    pub fn alone() -> Result<Self> {
        let base_port = free_ports()?;
        Self::advertising(base_port, &[loopback(peer_port(base_port, 1))])
    }

    /// A cluster whose links are those of `network`. A member has one address for all its peers, so
    /// the proxy there must find out who calls.
    pub fn fallible(network: &mut Network) -> Result<Self> {
        let base_port = free_ports()?;
        let proxies = Arc::new(OnceLock::new());
        let advertised = [1, 2, 3].map(|id| {
            let proxies = proxies.clone();
            let identify = move |stream: &_| caller(stream, proxies.wait()).unwrap_or(UNNAMED);
            network.shared_link(identify, id.into(), peer_port(base_port, id))
        });
        Self::advertising(base_port, proxies.get_or_init(|| advertised))
    }

    fn advertising(base_port: u16, advertised: &[SocketAddr]) -> Result<Self> {
        let advertised = advertised.to_vec();
        let mut etcd = Self { members: Vec::new(), base_port, advertised, directory: scratch()? };
        etcd.serve()?;
        Ok(etcd)
    }

    /// Starts every member.
    pub fn serve(&mut self) -> Result<()> {
        for id in 1..=self.advertised.len() as u16 {
            let member = self.spawn(id, &format!("data-{id}"), &[])?;
            self.members.push(member);
        }
        Ok(())
    }

    pub fn kill_at_once(&mut self) {
        self.members.clear();
    }

    pub fn process(&self, id: u16) -> &Server {
        &self.members[usize::from(id) - 1]
    }

    pub async fn leader(&self) -> Result<SocketAddr> {
        Ok(self.client_address(self.leading_member().await?))
    }

    pub async fn leading_member(&self) -> Result<u16> {
        until("etcd to elect a leader", async || {
            for id in 1..=3 {
                let status = self.status(id).await?;
                if status.header.is_some_and(|h| h.member_id == status.leader) {
                    return Ok(id);
                }
            }
            bail!("no member leads")
        })
        .await
    }

    /// etcd's own number for the leader that member `id` follows.
    pub async fn leader_known_to(&self, id: u16) -> Result<u64> {
        let leader = self.status(id).await?.leader;
        ensure!(leader != 0, "member {id} knows no leader");
        Ok(leader)
    }

    async fn status(&self, id: u16) -> Result<StatusResponse> {
        let mut grpc = Grpc::connect(self.client_address(id)).await?;
        Ok(StatusResponse::decode(grpc.call("Maintenance/Status", &()).await?)?)
    }

    /// Kills every member, once member 3 has applied all that was written.
    pub async fn kill(&mut self) -> Result<()> {
        Endpoint::Etcd(self.client_address(3)).try_write().await?;
        self.members.clear();
        Ok(())
    }

    /// Starts a copy of member 3 with `--force-new-cluster`, and times it to its first write.
    pub async fn force_new_cluster(&self) -> Result<Duration> {
        // Synced, so that etcd's first sync does not pay for the copy.
        for command in [&["cp", "-R", "data-3", "forced"][..], &["sync", "-f", "forced"]] {
            let mut process = Command::new(command[0]);
            let status = process.args(&command[1..]).current_dir(&self.directory).status()?;
            ensure!(status.success(), "{command:?} failed");
        }
        let start = Instant::now();
        let survivor = self.spawn(3, "forced", &["--force-new-cluster"])?;
        let endpoint = Endpoint::Etcd(self.client_address(3));
        until("etcd's first write", async || endpoint.try_write().await).await?;
        let elapsed = start.elapsed();
        drop(survivor);
        std::fs::remove_dir_all(self.directory.path().join("forced"))?;
        Ok(elapsed)
    }

    fn spawn(&self, id: u16, data: &str, flags: &[&str]) -> Result<Server> {
        let peer_url = |id: u16| format!("http://{}", self.advertised[usize::from(id) - 1]);
        let listen_url = format!("http://{}", loopback(peer_port(self.base_port, id)));
        let client_url = format!("http://{}", self.client_address(id));
        let ids = 1..=self.advertised.len() as u16;
        let cluster: Vec<_> = ids.map(|id| format!("m{id}={}", peer_url(id))).collect();
        let mut command = Command::new("etcd");
        command
            .current_dir(&self.directory)
            .args(["--name", &format!("m{id}"), "--data-dir", data])
            .args(["--listen-client-urls", &client_url])
            .args(["--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &listen_url])
            .args(["--initial-advertise-peer-urls", &peer_url(id)])
            .args(["--initial-cluster", &cluster.join(",")])
            .args(flags);
        Server::spawn(&mut command, &self.directory.path().join(format!("{data}.log")))
    }

    pub fn client_address(&self, id: u16) -> SocketAddr {
        loopback(self.base_port + 2 * id)
    }
}

fn peer_port(base_port: u16, id: u16) -> u16 {
    base_port + 2 * id + 1
}

/// The member that opened `stream`. Each request that carries Raft messages has a header with the
/// address that its sender advertises.
fn caller(stream: &TcpStream, advertised: &[SocketAddr; 3]) -> Option<u64> {
    let mut head = [0; 2048];
    stream.set_read_timeout(Some(Duration::from_millis(200))).ok()?;
    let length = stream.peek(&mut head);
    stream.set_read_timeout(None).ok()?;
    let head = String::from_utf8_lossy(&head[..length.ok()?]).to_lowercase();
    let is_named = |address| head.contains(&format!("x-peerurls: http://{address}\r\n"));
    (1..).zip(advertised).find_map(|(id, address)| is_named(address).then_some(id))
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}
