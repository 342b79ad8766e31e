//! A throwaway cluster of real processes on loopback, for the demo and the tests.
//!
//! Dropping it kills its members and deletes its directory. If its owner is killed instead, the
//! members exit by themselves, because each holds a pipe from it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Each sandbox takes a block of this many ports, below those that the system hands out itself.
const BLOCK: u16 = 32;
const FIRST_PORT: u16 = 10_000;
const BLOCKS: u16 = 600;

/// A directory, a block of free ports, and the members started in them.
pub struct Sandbox {
    program: PathBuf,
    members: BTreeMap<u64, Child>,
    directory: TempDir,
    base_port: u16,
    /// The block's first port, which no member uses. Holding it keeps other sandboxes out of the
    /// block while a member is down.
    _claim: TcpListener,
}

impl Sandbox {
    /// A sandbox for the `zonekv` binary at `program`, with ports for members 1 to 15.
    pub fn new(program: &Path) -> io::Result<Self> {
        let (base_port, claim) = claim_ports()?;
        let directory = tempfile::Builder::new().prefix("zonekv-").tempdir()?;
        Ok(Self {
            program: program.to_owned(),
            members: BTreeMap::new(),
            directory,
            base_port,
            _claim: claim,
        })
    }

    /// Where its files are.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// What to pass to `init --base-port`.
    pub fn base_port(&self) -> u16 {
        self.base_port
    }

    /// `zonekv ARGS` in the sandbox's directory, out of reach of the terminal's Ctrl-C.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(self.directory()).stdin(Stdio::null()).process_group(0);
        command
    }

    /// Starts member `id` with extra arguments to `serve`.
    pub fn start(&mut self, id: u64, args: &[&str]) -> io::Result<()> {
        let mut command = self.command(["serve", &format!("node-{id}.toml"), "--exit-with-stdin"]);
        command.args(args);
        self.spawn(id, command)
    }

    /// Runs `command` as member `id`, in place of any process that it had.
    pub fn spawn(&mut self, id: u64, mut command: Command) -> io::Result<()> {
        self.kill(id);
        let log = File::options().create(true).append(true).open(self.log_path(id))?;
        self.members
            .insert(id, command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn()?);
        Ok(())
    }

    /// Member `id`'s process, if it has been started and not killed.
    pub fn process(&mut self, id: u64) -> Option<&mut Child> {
        self.members.get_mut(&id)
    }

    /// `kill -9`.
    pub fn kill(&mut self, id: u64) {
        if let Some(mut child) = self.members.remove(&id) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// All that member `id` has logged, over all its runs.
    pub fn log(&self, id: u64) -> String {
        std::fs::read_to_string(self.log_path(id)).unwrap_or_default()
    }

    fn log_path(&self, id: u64) -> PathBuf {
        self.directory().join(format!("node-{id}.log"))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        while let Some(&id) = self.members.keys().next() {
            self.kill(id);
        }
    }
}

fn claim_ports() -> io::Result<(u16, TcpListener)> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let first = (getrandom::u32().map_err(io::Error::other)? % u32::from(BLOCKS)) as u16;
    let claim = |block: u16| {
        let base = FIRST_PORT + (first + block) % BLOCKS * BLOCK;
        let claim = bind(base).ok()?;
        (base + 1..base + BLOCK).all(|port| bind(port).is_ok()).then_some((base, claim))
    };
    (0..BLOCKS)
        .find_map(claim)
        .ok_or_else(|| io::Error::other("found no block of free ports on 127.0.0.1"))
}
