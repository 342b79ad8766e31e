//! A cluster in two zones with its autopilot, and the loss of one of those zones.

use std::time::Instant;

use crate::autopilot::{AUTOPILOT, PILOT};
use crate::support::*;

pub const SETTINGS: &str = "tick_ms = 30\nrequest_timeout_ms = 2000";
pub const PILOTS_CLIENT: &str = "pilot-client.toml";

#[derive(Clone, Copy)]
pub struct Host {
    pub id: u64,
    /// The id whose usual ports it has, which is how [`Http`] reaches it.
    pub place: u64,
}

pub struct Zone {
    pub name: &'static str,
    pub hosts: Vec<Host>,
    pub version: &'static str,
}

impl Zone {
    pub fn ids(&self) -> Vec<u64> {
        self.hosts.iter().map(|host| host.id).collect()
    }
}

pub struct Site {
    pub cluster: Cluster,
    /// The zone that survives the next loss. Tasks work on it, as that is where a slip would tell.
    pub kept: Zone,
    pub doomed: Zone,
    /// If the task leaves the cluster uncovered: the fault that `doctor` must name, and its remedy.
    pub gap: Option<(&'static str, String)>,
    last_number: u64,
    /// The last before each loss.
    writes: Vec<Acknowledged>,
    doing: String,
}

impl Site {
    pub fn open(options: &str) -> Self {
        let cluster = Cluster::init(TWO_PLUS_ONE, &format!("{AUTOPILOT} {options}"));
        cluster.edit("autopilot.toml", |text| text.replace("after_ms = 10000", "after_ms = 10"));
        let mut cluster = cluster.with(SETTINGS).running_with_keys_published();
        std::fs::copy(cluster.path("client.toml"), cluster.path(PILOTS_CLIENT)).unwrap();
        let own = format!("\"{PILOTS_CLIENT}\"");
        cluster.edit("autopilot.toml", |text| text.replace("\"client.toml\"", &own));
        cluster.edit("autopilot.toml", |text| text.replace("grace_ms = 5000", "grace_ms = 1500"));
        let autopilot = cluster.command(&["autopilot", "autopilot.toml", "--exit-with-stdin"]);
        cluster.sandbox.spawn(PILOT, autopilot).unwrap();
        let zone = |name, ids: &[u64]| Zone {
            name,
            hosts: ids.iter().map(|&id| Host { id, place: id }).collect(),
            version: "1.2.0",
        };
        let (kept, doomed) = (zone("b", &[3]), zone("a", &[1, 2]));
        Self {
            cluster,
            kept,
            doomed,
            gap: None,
            last_number: 3,
            writes: Vec::new(),
            doing: String::new(),
        }
    }

    /// A number that no member, place or file has had.
    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn hosts(&self) -> Vec<Host> {
        [&self.kept.hosts[..], &self.doomed.hosts].concat()
    }

    pub fn lose_a_zone_after(&mut self, name: &str, task: fn(&mut Self)) {
        self.doing = format!("{name}, and lose zone {}", self.doomed.name);
        let began = Instant::now();
        self.await_doctor(None);
        task(self);
        let gap = self.gap.take();
        self.await_doctor(gap.as_ref().map(|(code, _)| *code));

        let (survivor, lost) = (self.kept.hosts[0].place, self.doomed.ids());
        let prefix = format!("key-{}", self.writes.len());
        let load =
            Load::patient(&self.cluster.http, &prefix, &[survivor, self.doomed.hosts[0].place]);
        load.await_progress();
        self.cluster.kill(&lost);
        let mut writes = load.finish();
        let http = self.cluster.http.clone();
        if gap.is_none() {
            self.cluster.await_role(survivor, &lost, "fenced");
            http.put(survivor, "after-the-loss", "value");
            http.assert_holds(&[survivor], &writes);
        } else {
            http.await_status(survivor, |status| !status["unavailable"].is_null());
        }

        lost.iter().for_each(|&id| self.cluster.start_as(id, self.doomed.version));
        if let Some((_, remedy)) = gap {
            self.cluster.ok(&remedy);
            http.assert_holds(&[survivor], &writes);
        }
        self.cluster.await_calm(&self.hosts().iter().map(|host| host.place).collect::<Vec<_>>());
        self.writes.extend(writes.pop());
        println!("{}: {:.1?}", self.doing, began.elapsed());
        std::mem::swap(&mut self.kept, &mut self.doomed);
    }

    /// Waits until `doctor` fails and names `fault`, or without one until it passes.
    fn await_doctor(&self, fault: Option<&str>) {
        eventually(|| {
            let ran = self.cluster.run("--json doctor");
            let faults = ran.json()["faults"].take();
            let is_named = |code| faults.as_array().unwrap().iter().any(|one| one["code"] == code);
            match fault {
                None if ran.status == 0 => Ok(()),
                Some(code) if ran.status == 1 && is_named(code) => Ok(()),
                _ => Err(format!("doctor should find {fault:?}: {faults:#}")),
            }
        });
    }

    pub fn assert_nothing_was_lost(&mut self) {
        self.cluster.http.assert_holds(&[self.kept.hosts[0].place], &self.writes);
        for emergency in self.cluster.ok("audit").as_array().unwrap() {
            assert!(emergency["automatic"] == true && emergency["verdict"] == "lossless");
        }
        assert!(!self.cluster.has_exited(PILOT));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the task was: {}", self.doing);
        }
    }
}
