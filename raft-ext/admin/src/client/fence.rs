//! Carries the record of an emergency to members that its survivors cannot reach.
//!
//! A member checks the record's signature and acts on it as it would on one from a peer, so
//! carrying a record is always safe, and so is doing it twice.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use raft_ext_core::{EmergencyRecord, MemberId, Plan};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::carrier::PROBE_TIMEOUT;
use super::cross_check::is_survivor;
use super::{Client, ask_each};
use crate::failure::{Failure, Result};
use crate::forms::answers::{LatestRecord, RecordAccepted};
use crate::forms::plain::{self, Plain};
use crate::forms::{Request, StatusView};
use crate::keys::OperatorKey;

/// A member syncs before it answers. One whose disk hangs must not hold up the command.
const PATIENCE: Duration = Duration::from_secs(5);

/// What came of carrying an emergency's record to one member.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The member.
    #[serde(with = "plain")]
    pub id: MemberId,
    /// The number of the record's epoch.
    pub epoch: u64,
    /// The member's mode once it had the record.
    pub mode: Option<String>,
    /// If it may not have the record: a stable name for the cause.
    pub code: Option<String>,
    /// That cause in words.
    pub error: Option<String>,
}

impl Delivery {
    fn new(id: MemberId, plan: &Plan, result: Result<RecordAccepted>) -> Self {
        let (mode, failure) = match result {
            Ok(accepted) => (Some(accepted.mode), None),
            Err(failure) => (None, Some((failure.code().to_owned(), failure.to_string()))),
        };
        let (code, error) = failure.unzip();
        Self { id, epoch: plan.epoch().number(), mode, code, error }
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, epoch, .. } = self;
        match (self.mode.as_deref(), &self.error) {
            (_, Some(error)) => write!(
                f,
                "Member {id} is up, and was NOT told of epoch {epoch}: {error}. Stop it, or keep clients away until it meets a survivor."
            ),
            (Some("conflict"), _) => {
                write!(f, "Member {id} now knows of epoch {epoch}, which is a RIVAL of its own.")
            }
            _ => write!(f, "Member {id} is up, and has been told of epoch {epoch}."),
        }
    }
}

pub(crate) struct Fenced {
    pub carried: Vec<Delivery>,
    pub silent: Vec<MemberId>,
}

impl Client {
    /// Tells every member that answers of the latest emergency.
    pub(crate) fn fence(&self, key: &OperatorKey) -> Result<Fenced> {
        let mut inquiry = self.ask_all();
        inquiry.wait_at_most(PROBE_TIMEOUT);
        let survey = inquiry.finish()?;
        let courier = Courier { client: self, key: Some(key), statuses: survey.statuses() };
        let plans = courier.latest_plans()?;
        Ok(Fenced {
            carried: plans.iter().flat_map(|plan| courier.carry(plan)).collect(),
            silent: self.ids().into_iter().filter(|id| survey.status_of(*id).is_none()).collect(),
        })
    }
}

pub(super) struct Courier<'a> {
    pub client: &'a Client,
    pub key: Option<&'a OperatorKey>,
    pub statuses: &'a [StatusView],
}

fn knows_of(plan: &Plan, status: &StatusView) -> bool {
    !status.latest_epoch().differs_from(&plan.epoch().into())
}

impl Courier<'_> {
    /// The members' latest plans, less those that another supersedes. There are several only among
    /// rivals, and carrying each to the others' side raises the alarm on all.
    fn latest_plans(&self) -> Result<Vec<Plan>> {
        let mut informed: Vec<_> = self.statuses.iter().collect();
        informed.retain(|status| status.latest_epoch().epoch > 0);
        informed.sort_by_key(|status| Reverse(status.latest_epoch().epoch));
        let (mut plans, mut failures) = (Vec::<Plan>::new(), Vec::new());
        for status in informed {
            if !plans.iter().any(|plan| status.latest_epoch().yields_to(plan)) {
                match self.record_of(status.id) {
                    Ok(record) => plans.extend(record.map(|record| record.plan().clone())),
                    Err(failure) => failures.push(failure.harmless()),
                }
            }
        }
        if plans.is_empty() {
            let message = "no member that answers has the record of an emergency; start a survivor, or check the addresses in client.toml";
            return Err(failures.pop().unwrap_or(Failure::refused("no_emergency", message)));
        }
        for failure in failures {
            self.client.warn(format!("a member gave no record of its emergency: {failure}"));
        }
        Ok(plans)
    }

    /// Takes the record of `plan` to each member that answered, was left out and does not know.
    pub fn carry(&self, plan: &Plan) -> Vec<Delivery> {
        let is_unaware =
            |status: &&StatusView| !is_survivor(plan, status.id) && !knows_of(plan, status);
        let mut unaware: Vec<_> = self.statuses.iter().filter(is_unaware).map(|s| s.id).collect();
        if unaware.is_empty() {
            return Vec::new();
        }
        unaware.sort_unstable();
        let request = self.fetch(plan).map(|record| Request::AcceptRecord { record });
        ask_each(&unaware, |id| {
            let request = request.as_ref().map_err(Failure::clone);
            let request = self.check_may_tell(id).and(request);
            Delivery::new(id, plan, request.and_then(|request| self.ask(id, request)))
        })
    }

    /// An operator who has named a member means to change no other that the file does not list.
    fn check_may_tell(&self, id: MemberId) -> Result<()> {
        if self.client.node.is_none_or(|named| named == id) || self.client.file.lists(id) {
            return Ok(());
        }
        let message =
            "client.toml does not list it, so that takes `emergency fence` without --node";
        Err(Failure::refused("not_listed", message))
    }

    /// The record of `plan`, from the first member that can give it.
    fn fetch(&self, plan: &Plan) -> Result<EmergencyRecord> {
        let may_hold =
            |status: &&StatusView| is_survivor(plan, status.id) || knows_of(plan, status);
        let mut failure = Failure::refused("no_record", "no member that answers has its record");
        for status in self.statuses.iter().filter(may_hold) {
            match self.record_of(status.id) {
                Ok(Some(record)) if record.plan() == plan => return Ok(record),
                Ok(_) => {}
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    fn record_of(&self, id: MemberId) -> Result<Option<EmergencyRecord>> {
        let LatestRecord { record } = self.ask(id, &Request::LatestRecord)?;
        Plain::from_form(record).map_err(|error| {
            Failure::refused("bad_record", format!("cannot read member {id}'s record: {error}"))
        })
    }

    fn ask<T: DeserializeOwned>(&self, id: MemberId, request: &Request) -> Result<T> {
        let key = self.key.ok_or_else(|| {
            Failure::refused("no_key", "that takes `emergency fence`, with an operator's key")
        })?;
        self.client.remote(id)?.with_timeout(PATIENCE).ask(key, request)
    }
}
