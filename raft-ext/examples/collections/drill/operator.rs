//! An operator, who types the subcommands.

use std::path::PathBuf;
use std::process::Command;

use raft_ext::MemberId;
use raft_ext::admin::client::Founding;
use raft_ext::admin::files::NewFile;

use super::Hosts;
use crate::Result;
use crate::network::retry;
use crate::new::CLUSTER;
use crate::tools::PROGRAM;

pub struct Operator {
    directory: PathBuf,
}

impl Operator {
    /// `client.toml` lists the first three members. The commands find the fourth by themselves.
    pub fn new(hosts: &Hosts) -> Result<Self> {
        let mut endpoints = Vec::new();
        for (id, address) in (1..=3).zip(hosts.addresses()) {
            endpoints.push((MemberId(id), address.to_string().parse()?));
        }
        let directory = hosts.directory.path().to_owned();
        NewFile::create_all(&Founding::new(PROGRAM, CLUSTER, endpoints).files(&directory)?)?;
        Ok(Self { directory })
    }

    fn run(&self, line: &str) -> Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        command.current_dir(&self.directory).args(["-c", "client.toml"]);
        let ran = command.args(line.split_whitespace()).output()?;
        if !ran.status.success() {
            return Err(format!("`{line}`: {}", String::from_utf8_lossy(&ran.stderr)).into());
        }
        Ok(String::from_utf8(ran.stdout)?)
    }

    /// Types a command until it succeeds, and gives what it printed.
    pub fn repeat(&self, line: &str) -> Result<String> {
        retry(|| self.run(line))
    }

    /// A try whose outcome was unknown may have worked.
    pub fn promote(&self, ids: &str) -> Result {
        retry(|| match self.run(&format!("member promote {ids}")) {
            Err(why) if !why.to_string().contains("is a voter already") => Err(why),
            _ => Ok(()),
        })
    }

    fn status_of(&self, id: u64) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(&format!("--json --node {id} status"))?)?)
    }

    /// Waits until member `id` knows that no zone commits alone.
    pub fn await_protection_on(&self, id: u64) -> Result {
        retry(|| match self.status_of(id)? {
            status if status["protected"] == true && status["unsettled"] == false => Ok(()),
            _ => Err("the writes are not protected".into()),
        })
    }

    /// Plans and applies an emergency, until the cluster is in `epoch` or a later one.
    pub fn give_up_zone_a(&self, epoch: u64, flags: &str) -> Result {
        retry(|| {
            if self.status_of(3)?["epoch"].as_u64() < Some(epoch) {
                self.run("emergency plan --lost-zone a --reason drill --out plan.json")?;
                self.run(&format!("emergency apply plan.json {flags}"))?;
            }
            Ok(())
        })
    }
}
