//! Three members of the `etcd` on `PATH`, with its default settings.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use tempfile::TempDir;

use super::client::{Endpoint, Grpc};
use super::server::{Server, free_ports, loopback, scratch};
use super::until;

/// The first line of `etcd --version`.
pub fn version() -> Result<String> {
    let output = Command::new("etcd").arg("--version").output();
    let output = output.context("cannot run etcd; install it (Debian: etcd-server)")?;
    Ok(str::from_utf8(&output.stdout)?.lines().next().unwrap_or_default().to_owned())
}

pub struct Etcd {
    members: Vec<Server>,
    base_port: u16,
    directory: TempDir,
}

impl Etcd {
    pub fn start() -> Result<Self> {
        let mut etcd =
            Self { members: Vec::new(), base_port: free_ports()?, directory: scratch()? };
        for id in 1..=3 {
            let member = etcd.spawn(id, &format!("data-{id}"), &[])?;
            etcd.members.push(member);
        }
        Ok(etcd)
    }

    pub async fn leader(&self) -> Result<SocketAddr> {
        until("etcd to elect a leader", async || {
            for address in (1..=3).map(|id| self.client_address(id)) {
                let answer = Grpc::connect(address).await?.call("Maintenance/Status", &()).await?;
                let status = StatusResponse::decode(answer)?;
                if status.header.is_some_and(|h| h.member_id == status.leader) {
                    return Ok(address);
                }
            }
            bail!("no member leads")
        })
        .await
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
        let peer_url = |id| format!("http://{}", loopback(self.base_port + 2 * id + 1));
        let client_url = format!("http://{}", self.client_address(id));
        let cluster = [1, 2, 3].map(|id| format!("m{id}={}", peer_url(id)));
        let mut command = Command::new("etcd");
        command
            .current_dir(&self.directory)
            .args(["--name", &format!("m{id}"), "--data-dir", data])
            .args(["--listen-client-urls", &client_url])
            .args(["--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url(id)])
            .args(["--initial-advertise-peer-urls", &peer_url(id)])
            .args(["--initial-cluster", &cluster.join(",")])
            .args(flags);
        Server::spawn(&mut command, &self.directory.path().join(format!("{data}.log")))
    }

    fn client_address(&self, id: u16) -> SocketAddr {
        loopback(self.base_port + 2 * id)
    }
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
