//! What a server needs from the machine: a process, ports and a directory.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A process that is killed, as by `kill -9`, when this is dropped.
pub struct Server(Child);

impl Server {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let program = command.get_program().display();
        Ok(Self(child.with_context(|| format!("cannot start {program}"))?))
    }

    /// The most memory the process has had resident, as Linux reports it.
    pub fn peak_mebibytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = peak.context("the process has ended")?.trim_end_matches("kB");
        Ok(kibibytes.trim().parse::<u64>()? / 1024)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// The first of twelve free ports. They lie below the range that outgoing connections use, so they
/// stay free while their server is down.
pub fn free_ports() -> Result<u16> {
    static NEXT: AtomicU16 = AtomicU16::new(14_000);
    let is_free = |port| TcpListener::bind(loopback(port)).is_ok();
    let mut blocks = (0..100).map(|_| NEXT.fetch_add(12, Ordering::Relaxed));
    let block = blocks.find(|&first| (first..first + 12).all(is_free));
    block.context("no free ports from 14000 up")
}

/// The directory that cargo built this program in.
pub fn build_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(""))
}

/// Not under `/tmp`, which is often in memory, where a sync costs nothing.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("bench-data-", build_directory()?)?)
}
