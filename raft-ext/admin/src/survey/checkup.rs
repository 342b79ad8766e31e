//! What members' statuses show of whether an emergency would work now.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use raft_ext_core::MemberId;
use serde::Serialize;

use super::{Dissent, Survey};
use crate::forms::{MemberView, StatusView, plain};
use crate::program::Program;
use crate::text::joined;

/// Something that is wrong, and what helps.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub code: String,
    /// The member that it is about, if it is about one.
    #[serde(with = "plain")]
    pub member: Option<MemberId>,
    pub cause: String,
    pub remedy: String,
}

impl Finding {
    pub fn new(code: &str, cause: impl Display, remedy: impl Display) -> Self {
        let (cause, remedy) = (cause.to_string(), remedy.to_string());
        Self { code: code.to_owned(), member: None, cause, remedy }
    }

    pub fn about(self, member: MemberId) -> Self {
        Self { member: Some(member), ..self }
    }
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Checkup {
    /// What could make an emergency fail, is about to expire, or has been forgotten.
    pub faults: Vec<Finding>,
    /// What an operator should know, although it would not stop one.
    pub notes: Vec<Finding>,
}

impl Survey {
    /// Checks the cluster that `status` describes, given what [`dissent`](Self::dissent) made of it.
    pub(crate) fn checkup(
        &self,
        program: Program,
        status: &StatusView,
        dissent: &[Dissent],
    ) -> Checkup {
        let (mut checkup, members) = (Checkup::default(), self.members_of(status));
        checkup.one_history(status, &members, dissent);
        checkup.adoption(&members, self.awaits_founding(status));
        members.iter().for_each(|own| checkup.member(program, own));
        checkup.same_keys(&members);
        // A member that was removed may still hold lost writes.
        self.by_id().into_iter().for_each(|own| checkup.quarantine(own));
        checkup.commit_rule(status, &members);
        checkup.client_access(&members);
        checkup.outlook(status);
        checkup.autopilots(status, &members);
        let mut pooled = status.clone();
        self.pool_cover(&mut pooled);
        checkup.cover(&pooled);
        checkup
    }

    /// The answers of the members in `status`'s registry, in order of id.
    pub(crate) fn members_of(&self, status: &StatusView) -> Vec<&StatusView> {
        let counts = |own: &&StatusView| own.id == status.id || status.member(own.id).is_some();
        self.by_id().into_iter().filter(counts).collect()
    }
}

impl Checkup {
    fn one_history(&mut self, status: &StatusView, members: &[&StatusView], dissent: &[Dissent]) {
        let see_status = "`status` gives the next step";
        for other in dissent {
            let (id, epoch) = (status.id, status.epoch_view());
            let cause = format!("{other}, and member {id} is in epoch {epoch}");
            self.faults.push(Finding::new("other_epoch", cause, see_status).about(other.id));
        }
        for own in members {
            let id = own.id;
            for alarm in &own.alarms {
                let cause = format!("member {id} has an alarm: {}", alarm.message);
                self.faults.push(Finding::new(&alarm.code, cause, see_status).about(id));
            }
            if ["sealed", "conflict"].contains(&own.mode.as_str()) {
                let cause = format!("member {id} is in mode {}", own.mode);
                let remedy = format!("finish the last emergency; `--node {id} status` says how");
                self.faults.push(Finding::new(&own.mode, cause, remedy).about(id));
            }
        }
    }

    fn member(&mut self, program: Program, own: &StatusView) {
        let id = own.id;
        let mut fault = |code, cause: String, remedy: &str| {
            self.faults.push(Finding::new(code, cause, remedy).about(id));
        };
        if !own.emergencies_enabled {
            let needed = program.and_switch("the cluster's operators.toml");
            let remedy = format!("give it {needed}, and restart it while the others are up");
            fault("emergencies_off", format!("member {id} has emergencies off"), &remedy);
        }
        if own.disk_stalled {
            let cause = format!("the disk of member {id} has stalled, so it could not survive");
            fault("disk_stalled", cause, "repair the disk, or replace the member");
        }
        if let Some(certificate) = own.certificate.as_ref().filter(|one| one.is_due()) {
            let verb = if certificate.seconds_left < 0 { "expired" } else { "expires" };
            let cause = format!("member {id}'s certificate {verb} at {}", certificate.expires_at);
            fault("certificate_due", cause, "renew it, and have the member reload it");
        }
    }

    /// Nothing says which member's list is the right one, so each key is shown as all hold it.
    fn same_keys(&mut self, members: &[&StatusView]) {
        let ready = members.iter().filter(|own| own.emergencies_enabled);
        let lists: Vec<_> = ready.map(|own| (own.id, &own.keys)).collect();
        let all = lists.iter().flat_map(|(_, keys)| keys.iter());
        for key in all.map(|key| (&key.name, &key.fingerprint)).collect::<BTreeSet<_>>() {
            let mut holders = BTreeMap::<_, Vec<_>>::new();
            for (id, keys) in &lists {
                let held = keys.iter().find(|held| (&held.name, &held.fingerprint) == key);
                holders.entry(held.map_or("missing", |held| held.state())).or_default().push(id);
            }
            if holders.len() > 1 {
                let describe = |(state, ids)| format!("{state} on member {}", joined(ids, ", "));
                let states = joined(holders.into_iter().map(describe), "; ");
                self.faults.push(Finding::new(
                    "keys_differ",
                    format!("key {} of {} is {states}", key.1, key.0),
                    "give every member the same operators.toml, and have each reload it",
                ));
            }
        }
    }

    fn quarantine(&mut self, own: &StatusView) {
        let id = own.id;
        if let writes @ 1.. = own.unacknowledged_writes {
            let cause =
                format!("member {id} has set aside writes that were never acknowledged: {writes}");
            let remedy =
                format!("nothing was lost; `--node {id} quarantine delete` frees the space");
            self.notes.push(Finding::new("unacknowledged_writes", cause, remedy).about(id));
        }
        let Some(writes @ 1..) = own.quarantined_writes else { return };
        let cause = format!("member {id} has writes in quarantine: {writes}");
        let remedy = format!(
            "replay or export them, and then `--node {id} quarantine delete --accept-data-loss`"
        );
        self.faults.push(Finding::new("quarantine", cause, remedy).about(id));
    }

    fn outlook(&mut self, status: &StatusView) {
        if let Some(obstacle) = status.obstacle() {
            let cause = format!("member {} is not serving: {}", status.id, obstacle.error);
            self.notes.push(Finding::new("not_serving", cause, "`status` gives the next step"));
        }
        for zone in &status.zones {
            let Some(advice) = &zone.advice else { continue };
            let cause = format!("if zone {} is lost: {}", zone.zone, zone.explanation);
            self.notes.push(Finding::new(&zone.if_lost.replace('-', "_"), cause, advice));
        }
    }

    /// An autopilot inside a zone may reach only that zone, so one member's word is enough.
    fn autopilots(&mut self, status: &StatusView, members: &[&StatusView]) {
        let autopilots = super::latest_check_ins(members.iter().copied());
        let is_unpublished = |one: &MemberView| one.role == "voter" && !one.keys_published;
        if !autopilots.is_empty() && status.members.iter().any(is_unpublished) {
            let cause = "no autopilot acts until every voter has published its keys";
            let remedy =
                "start every voter; on protocol level 1, `status` says what the rise waits for";
            self.notes.push(Finding::new("autopilot_unready", cause, remedy));
        }
        for heard in autopilots {
            let name = &heard.operator;
            if !heard.is_running() {
                let cause = format!("no member has heard from the autopilot with key {name}");
                let remedy = "start it, or retire its key; until then a person must recover";
                self.notes.push(Finding::new("autopilot_silent", cause, remedy));
            } else if let Some(concern) = &heard.concern {
                let cause = format!("the autopilot with key {name} cannot act: {}", concern.error);
                let remedy = "put that right on its host, or run the emergency yourself";
                self.faults.push(Finding::new("autopilot_concern", cause, remedy));
            }
        }
    }
}
