//! Carries the record of an emergency to members that its survivors cannot reach.
//!
//! A member checks the record's signature and acts on it as it would on one from a peer, so
//! carrying a record is always safe, and so is doing it twice.

use std::cmp::Reverse;
use std::fmt::Display;
use std::time::Duration;

use base64::prelude::*;
use raft_ext::{EmergencyRecord, Plan};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::is_survivor;
use crate::api::{AdminRequest, LatestRecord, RecordAccepted};
use crate::client::{Cluster, Contact, PROBE_TIMEOUT, Remote};
use crate::commands::Console;
use crate::credential::OperatorKey;
use crate::failure::{Failure, Kind, Result};
use crate::text::joined;

/// A member syncs before it answers. One whose disk hangs must not hold up the command.
const PATIENCE: Duration = Duration::from_secs(5);

/// What came of carrying a record to one member.
#[derive(Serialize)]
pub struct Delivery {
    id: u64,
    /// The record's epoch.
    epoch: u64,
    /// The member's mode once it had the record.
    mode: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

impl Delivery {
    fn new(id: u64, plan: &Plan, result: Result<RecordAccepted>) -> Self {
        let (mode, failure) = match result {
            Ok(accepted) => (Some(accepted.mode), None),
            Err(failure) => (None, Some((failure.code, failure.message))),
        };
        let (code, error) = failure.unzip();
        Self { id, epoch: plan.epoch().number(), mode, code, error }
    }

    pub fn describe(&self) -> String {
        let Self { id, epoch, .. } = self;
        match (self.mode.as_deref(), &self.error) {
            (_, Some(error)) => format!(
                "Member {id} is up, and was NOT told of epoch {epoch}: {error}. Stop it, or keep clients away until it meets a survivor."
            ),
            (Some("conflict"), _) => {
                format!("Member {id} now knows of epoch {epoch}, which is a RIVAL of its own.")
            }
            _ => format!("Member {id} is up, and has been told of epoch {epoch}."),
        }
    }
}

/// `zonekv emergency fence`.
pub fn run(cluster: &Cluster, console: Console) -> Result<()> {
    let key = cluster.key()?;
    let mut survey = cluster.begin_survey();
    survey.wait_at_most(PROBE_TIMEOUT);
    if survey.answered.is_empty() {
        return Err(survey.nobody_answered());
    }
    let courier = Courier { cluster, key: &key, contacts: &survey.answered };
    let plans = courier.latest_plans();
    if plans.is_empty() {
        let message = "no member that answers has an emergency in its history; start a survivor, or check the addresses in client.toml";
        return Err(Failure::refused("no_emergency", message));
    }
    let deliveries: Vec<_> = plans.iter().flat_map(|plan| courier.carry(plan)).collect();
    let silent: Vec<_> = cluster.ids().filter(|id| survey.contact(*id).is_none()).collect();
    let mut lines: Vec<_> = deliveries.iter().map(Delivery::describe).collect();
    if lines.is_empty() {
        lines.push("Every member that answers knows of the latest emergency.".to_owned());
    }
    if !silent.is_empty() {
        lines.push(format!("No answer from: {}.", joined(&silent, ", ")));
    }
    // Some members may have been told, so this is no refusal, after which nothing has changed.
    if deliveries.iter().any(|delivery| delivery.error.is_some()) {
        return Err(Failure::new(Kind::Unknown, "not_fenced", lines.join("\n")));
    }
    let json = json!({ "outcome": "done", "carried": deliveries, "silent": silent });
    console.announce(&json, lines.join("\n"));
    Ok(())
}

pub struct Courier<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a OperatorKey,
    pub contacts: &'a [Contact],
}

impl Courier<'_> {
    /// The members' latest plans, less those that another supersedes. There are several only among
    /// rivals, and carrying each to the others' side raises the alarm on all.
    fn latest_plans(&self) -> Vec<Plan> {
        let mut informed: Vec<_> = self.contacts.iter().collect();
        informed.retain(|contact| contact.status.latest_epoch().epoch > 0);
        informed.sort_by_key(|contact| Reverse(contact.status.latest_epoch().epoch));
        let mut plans: Vec<Plan> = Vec::new();
        for contact in informed {
            if !plans.iter().any(|plan| contact.status.latest_epoch().yields_to(plan)) {
                let record = self.record_of(contact).ok().flatten();
                plans.extend(record.map(|record| record.plan().clone()).or_else(|| contact.plan()));
            }
        }
        plans
    }

    /// Takes the record of `plan` to each member that answered, was left out and does not know.
    pub fn carry(&self, plan: &Plan) -> Vec<Delivery> {
        let is_unaware = |contact: &&Contact| {
            !is_survivor(plan, contact.status.id)
                && contact.status.latest_epoch().differs_from(&plan.epoch().into())
        };
        let mut unaware: Vec<_> = self.contacts.iter().filter(is_unaware).collect();
        if unaware.is_empty() {
            return Vec::new();
        }
        unaware.sort_by_key(|contact| contact.status.id);
        let request = self.fetch(plan).map(|record| AdminRequest::AcceptRecord {
            record: BASE64_STANDARD.encode(record.encode()),
        });
        let deliver = |remote: &Remote| {
            let result = request.as_ref().map_err(Failure::clone);
            Delivery::new(remote.id, plan, result.and_then(|request| self.ask(remote, request)))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                unaware.iter().map(|contact| scope.spawn(|| deliver(&contact.remote))).collect();
            threads.into_iter().map(|thread| thread.join().expect("no delivery panics")).collect()
        })
    }

    /// The record of `plan`, from the first member that can give it.
    fn fetch(&self, plan: &Plan) -> Result<EmergencyRecord> {
        let may_hold = |contact: &&Contact| {
            is_survivor(plan, contact.status.id)
                || !contact.status.latest_epoch().differs_from(&plan.epoch().into())
        };
        let mut failure = Failure::refused("no_record", "no member that answers has its record");
        for contact in self.contacts.iter().filter(may_hold) {
            match self.record_of(contact) {
                Ok(Some(record)) if record.plan() == plan => return Ok(record),
                Ok(_) => {}
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    fn record_of(&self, contact: &Contact) -> Result<Option<EmergencyRecord>> {
        let LatestRecord { record } = self.ask(&contact.remote, &AdminRequest::LatestRecord)?;
        let unreadable = |error: &dyn Display| {
            let message = format!("cannot read member {}'s record: {error}", contact.status.id);
            Failure::refused("bad_record", message)
        };
        let decode = |text| {
            let bytes = BASE64_STANDARD.decode(text).map_err(|error| unreadable(&error))?;
            EmergencyRecord::decode(bytes.into()).map_err(|error| unreadable(&error))
        };
        record.map(decode).transpose()
    }

    fn ask<T: DeserializeOwned>(&self, remote: &Remote, request: &AdminRequest) -> Result<T> {
        let remote = remote.with_timeout(PATIENCE);
        let answer = self.cluster.admin(&remote, self.key, request);
        answer.and_then(|response| remote.json(response)).map_err(|failure| {
            if failure.code != "bad_request" || !failure.message.contains("unknown variant") {
                return failure;
            }
            let message = format!("member {}'s build is too old to carry records", remote.id);
            Failure::refused("unsupported", message)
        })
    }
}
