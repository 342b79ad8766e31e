//! Four hosts on loopback. Each running member has a runtime of its own, which dies with it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use raft_ext::{MemberId, MemberInfo};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::store::{Files, Store};
use crate::{Origin, Result, Settings, new, old};

const FOUNDERS: [u64; 3] = [1, 2, 3];

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Old,
    New,
    NewWithEmergencies,
}

struct Process {
    runtime: Runtime,
    task: JoinHandle<()>,
    has_power: Arc<AtomicBool>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.task.abort();
        let _ = self.runtime.block_on(&mut self.task);
    }
}

pub struct Hosts {
    running: BTreeMap<u64, Process>,
    /// A socket that does not listen keeps each port from other programs while its member is down.
    ports: Vec<(SocketAddr, TcpSocket)>,
    pub directory: TempDir,
}

impl Hosts {
    pub fn new() -> Result<Self> {
        let mut ports = Vec::new();
        for _ in 1..=4 {
            let socket = TcpSocket::new_v4()?;
            socket.bind("127.0.0.1:0".parse()?)?;
            socket.set_reuseport(true)?;
            ports.push((socket.local_addr()?, socket));
        }
        Ok(Self { running: BTreeMap::new(), ports, directory: tempfile::tempdir()? })
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.ports.iter().map(|(address, _)| *address).collect()
    }

    fn info(&self, id: u64) -> Result<MemberInfo> {
        let (zone, address) = (if id < 3 { "a" } else { "b" }, self.ports[id as usize - 1].0);
        Ok(MemberInfo::new(MemberId(id), zone.parse()?, address.to_string().parse()?))
    }

    /// Starts these members, or restarts them.
    pub fn start(&mut self, ids: &[u64], release: Release) -> Result {
        self.stop(ids);
        ids.iter().try_for_each(|id| self.start_one(*id, release))
    }

    fn start_one(&mut self, id: u64, release: Release) -> Result {
        let (origin, voters) = if FOUNDERS.contains(&id) {
            let founders = FOUNDERS.into_iter().map(|id| self.info(id)).collect::<Result<_>>()?;
            (Origin::Founders(founders), FOUNDERS.to_vec())
        } else {
            (Origin::Bootstrap(self.ports[1].0.to_string()), Vec::new())
        };
        let settings = Settings {
            me: self.info(id)?,
            origin,
            operators: self.directory.path().join("operators.toml"),
            has_emergencies: release == Release::NewWithEmergencies,
        };
        let (data, has_power) = (format!("data-{id}"), Arc::new(AtomicBool::new(true)));
        let files = Files::open(self.directory.path().join(data), has_power.clone())?;
        let (store, socket) = (Store::open(files, voters)?, TcpSocket::new_v4()?);
        socket.set_reuseport(true)?;
        socket.bind(self.ports[id as usize - 1].0)?;

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (listener, power) =
            (runtime.block_on(async { socket.listen(128) })?, has_power.clone());
        let task = runtime.spawn(async move {
            let ended = match release {
                Release::Old => old::run(settings, store, listener).await,
                _ => new::run(settings, store, listener).await,
            };
            if power.load(Relaxed) {
                eprintln!("member {id} stopped by itself: {ended:?}");
                std::process::exit(1);
            }
        });
        self.running.insert(id, Process { runtime, task, has_power });
        Ok(())
    }

    /// Cuts their power, all at once.
    pub fn stop(&mut self, ids: &[u64]) {
        let stopped: Vec<_> = ids.iter().filter_map(|id| self.running.remove(id)).collect();
        stopped.iter().for_each(|process| process.has_power.store(false, Relaxed));
    }
}
