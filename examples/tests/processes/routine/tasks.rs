//! The tasks, each as `docs/operating` tells it.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use super::site::{Host, PILOTS_CLIENT, SETTINGS, Site};
use crate::autopilot::PILOT;
use crate::support::*;

impl Site {
    fn start_a_learner(&mut self) -> u64 {
        let (id, zone, version) = (self.fresh_number(), self.kept.name, self.kept.version);
        self.cluster.ok(&format!("member add {id} --zone {zone} --version {version}"));
        self.cluster.configure(id, SETTINGS);
        self.cluster.start_as(id, version);
        self.kept.hosts.push(Host { id, place: id });
        id
    }

    /// Does `work` on the zone that is kept, while its members are stopped.
    fn while_drained(&mut self, work: impl FnOnce(&mut Self)) {
        self.cluster.at_once(&format!("zone drain {}", self.kept.name));
        self.kept.ids().into_iter().for_each(|id| self.cluster.stop(id));
        work(self);
        self.kept.ids().into_iter().for_each(|id| self.cluster.start_as(id, self.kept.version));
        self.cluster.at_once(&format!("zone resume {}", self.kept.name));
    }

    fn reload_every_member(&mut self) {
        self.hosts().into_iter().for_each(|host| drop(self.cluster.reload(host.id)));
    }

    fn reload_the_autopilot(&mut self) {
        let before = self.cluster.sandbox.log(PILOT).len();
        self.cluster.signal(PILOT, Signal::HUP);
        let has_reloaded = || self.cluster.sandbox.log(PILOT)[before..].contains("reloaded");
        until("the autopilot does not reload", has_reloaded);
    }

    /// Gives `key` another value in `file`, and returns the one that it had.
    fn set(&self, file: &str, key: &str, value: &str) -> String {
        let (text, start) = (self.cluster.read(file), format!("{key} = "));
        let line = text.lines().find(|line| line.starts_with(&start)).unwrap();
        self.cluster.edit(file, |text| text.replacen(line, &format!("{start}{value}"), 1));
        line[start.len()..].to_owned()
    }

    /// Adds a key, has `file` name it under `setting`, and returns the name of the key before it.
    fn add_a_key(&mut self, options: &str, file: &str, setting: &str) -> String {
        let name = format!("key-{}", self.fresh_number());
        self.cluster.ok(&format!("operator add {name} {options}"));
        self.reload_every_member();
        let old = self.set(file, setting, &format!("\"operator-{name}.key\""));
        old.trim_matches('"').trim_start_matches("operator-").trim_end_matches(".key").to_owned()
    }

    fn retire_the_key(&mut self, name: &str) {
        self.cluster.ok(&format!("operator retire {name}"));
        self.reload_every_member();
    }
}

pub fn replace_a_host(site: &mut Site) {
    let (new, old) = (site.start_a_learner(), site.kept.hosts.remove(0).id);
    site.cluster.ok(&format!("member replace {old} {new}"));
    site.cluster.kill(&[old]);
}

pub fn add_a_member(site: &mut Site) {
    let id = site.start_a_learner();
    site.cluster.ok(&format!("member promote {id}"));
}

pub fn remove_a_member(site: &mut Site) {
    if site.kept.hosts.len() == 1 {
        add_a_member(site);
    }
    let id = site.kept.hosts.remove(0).id;
    site.cluster.ok(&format!("member remove {id}"));
    site.cluster.kill(&[id]);
}

pub fn change_an_address(site: &mut Site) {
    site.while_drained(|site| {
        let (id, place) = (site.kept.hosts[0].id, site.fresh_number());
        let port = site.cluster.http.port(place);
        let [clients, peers] = [port, port + 1].map(|port| format!("127.0.0.1:{port}"));
        site.cluster.ok(&format!("member set-address {id} {peers} --client-address {clients}"));
        site.set(&format!("node-{id}.toml"), "client_address", &format!("'{clients}'"));
        site.set(&format!("node-{id}.toml"), "peer_address", &format!("'{peers}'"));
        site.kept.hosts[0].place = place;
    });
}

pub fn renew_the_certificates(site: &mut Site) {
    for Host { id, .. } in site.hosts() {
        site.cluster.ok(&format!("certificate {id}"));
        assert_mentions(&site.cluster.reload(id), &["reloaded the certificates"]);
    }
}

pub fn change_the_authority(site: &mut Site) {
    let other = Cluster::init("--member 1:a", "--tls");
    site.cluster.edit("ca.crt", |old| old + &other.read("ca.crt"));
    site.reload_every_member();
    site.cluster.edit("ca.key", |_| other.read("ca.key"));
    renew_the_certificates(site);
    site.cluster.edit("ca.crt", |_| other.read("ca.crt"));
    site.reload_every_member();
    let (port, ca) = (site.cluster.sandbox.base_port(), site.cluster.path("ca.crt"));
    site.cluster.http = Http::new(port, "127.0.0.1", Some(&ca));
}

pub fn hang_up_on_everything(site: &mut Site) {
    site.reload_every_member();
    site.reload_the_autopilot();
}

pub fn rotate_the_operators_key(site: &mut Site) {
    let old = site.add_a_key("", "client.toml", "operator_key");
    site.retire_the_key(&old);
}

pub fn rotate_the_autopilots_key(site: &mut Site) {
    let old = site.add_a_key("--automatic", "autopilot.toml", "key");
    site.reload_the_autopilot();
    site.retire_the_key(&old);
}

pub fn move_the_claim(site: &mut Site) {
    let new = format!("claim-{}", site.fresh_number());
    let old = ["client.toml", PILOTS_CLIENT]
        .map(|file| site.set(file, "claim", &format!("{{ file = \"{new}\" }}")));
    let old = old[0].split('"').nth(1).unwrap();
    for suffix in [".d", ""] {
        let [from, to] = [old, &new].map(|name| site.cluster.path(&format!("{name}{suffix}")));
        fs::rename(from, to).unwrap();
    }
    site.cluster.ok("claim adopt");
}

pub fn pause_and_end_it(site: &mut Site) {
    site.cluster.ok("pause --for 2h");
    site.cluster.ok("pause --end");
}

pub fn pause_and_forget_it(site: &mut Site) {
    site.cluster.ok("pause --for 2h");
    site.gap = Some(("paused", "pause --end".to_owned()));
}

/// One zone at a time, so that the first loss comes among mixed versions.
pub fn upgrade(site: &mut Site) {
    site.while_drained(|site| site.kept.version = "1.3.0");
    if site.doomed.version == "1.3.0" {
        let place = site.kept.hosts[0].place;
        site.cluster.http.await_status(place, |status| status["cluster_version"] == "1.3");
    }
}

/// Likewise.
pub fn downgrade(site: &mut Site) {
    if site.doomed.version == "1.3.0" {
        site.cluster.ok("downgrade enable 1.2");
        for Host { id, place } in site.hosts() {
            let is_ready = |status: &Value| member(status, id)["downgrade_ready"] == true;
            site.cluster.http.await_status(place, is_ready);
        }
    }
    site.while_drained(|site| site.kept.version = "1.2.0");
}

pub fn back_up(site: &mut Site) {
    assert_eq!(site.cluster.ok("backup nightly.backup")["linearizable"], true);
}

pub fn drain_and_resume(site: &mut Site) {
    site.while_drained(|_| {});
}

pub fn drain_and_forget_it(site: &mut Site) {
    site.cluster.at_once(&format!("zone drain {}", site.kept.name));
    site.gap = Some(("drained", format!("zone resume {}", site.kept.name)));
}
