//! Runs the core's [`Autopilot`] against a real cluster.
//!
//! The core decides, and this carries out each action with a [`Client`], the claim and the fencing
//! command. It may be killed at any moment: all that must be remembered is in the claim.

mod file;
mod lookout;
mod steward;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raft_ext_core::autopilot::{Action, Answer, Autopilot, Concern, Settings};
use raft_ext_core::{Change, MemberId, Plan, PlanRequest, SignedPlan};

pub use file::AutopilotFile;
use lookout::Lookout;
use steward::Steward;

use crate::client::Client;
use crate::external::External;
use crate::failure::Result;
use crate::forms::answers::Done;
use crate::forms::{Problem, Request};
use crate::keys::OperatorKey;
use crate::plan_file;
use crate::text::joined;

/// A member that is lost in the middle of a request must not hold up the next attempt for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Takes a stable name for something that has happened, and its text.
pub(crate) type Log<'a> = &'a dyn Fn(&str, &str);

pub(crate) struct Runner<'a> {
    file: &'a AutopilotFile,
    connect: &'a dyn Fn() -> Result<Client>,
    log: Log<'a>,
    key: OperatorKey,
    client: Arc<Client>,
    lookout: Lookout,
    steward: Steward,
    concern: Option<Problem>,
}

impl<'a> Runner<'a> {
    /// `connect` reads `client.toml`. It is called again and again, so that members can be added.
    pub fn new(
        file: &'a AutopilotFile,
        connect: &'a dyn Fn() -> Result<Client>,
        log: Log<'a>,
    ) -> Result<Self> {
        let client = connect()?.with_timeout(REQUEST_TIMEOUT);
        client.claim()?;
        let key = OperatorKey::load(client.file().program(), &file.key)?;
        let lookout = Lookout::post(&client, &key, file.grace)?;
        let (client, steward) = (Arc::new(client), Steward::default());
        Ok(Self { file, connect, log, key, client, lookout, steward, concern: None })
    }

    /// Returns only if it cannot start.
    pub fn run(mut self) -> Result<()> {
        let mut settings = Settings::new(self.key.name(), self.key.secret_key());
        settings.grace = self.file.grace;
        settings.promote_after = self.file.promote.then_some(self.file.promote_after);
        let (mut autopilot, began) = (Autopilot::new(settings)?, Instant::now());
        (self.log)("started", &self.greeting());
        let mut action = Action::Observe;
        loop {
            let answer = self.perform(action);
            let answer = answer.unwrap_or_else(|failure| Answer::Failed(failure.to_string()));
            action = autopilot.next(began.elapsed(), answer);
            self.note(autopilot.concern());
        }
    }

    fn greeting(&self) -> String {
        let AutopilotFile { grace, promote_after, .. } = self.file;
        let returned = match self.file.promote {
            true => format!("are promoted after {promote_after:?}"),
            false => "stay learners".to_owned(),
        };
        let (cluster, name) = (self.client.file().cluster(), self.key.name());
        format!(
            "watching cluster {cluster} as {name}; the grace period is {grace:?}, and returned members {returned}"
        )
    }

    fn perform(&mut self, action: Action) -> Result<Answer> {
        match action {
            Action::Observe => Ok(self.observe()),
            Action::Plan { member, request } => self.plan(member, &request).map(Answer::Planned),
            Action::ReadClaim => Ok(Answer::Claim(Some(self.client.claim()?.bytes()?))),
            Action::SwapClaim { expected, new } => {
                self.client.claim()?.swap(expected.as_deref(), &new).map(Answer::Swapped)
            }
            Action::Fence(plan) => {
                (self.log)("claimed", &format!("took the claim for epoch {}", plan.epoch()));
                self.file.fence.iter().try_for_each(|command| self.fence(command, &plan))?;
                Ok(Answer::Done)
            }
            Action::Apply(signed) => self.apply(&signed).map(|()| Answer::Done),
            Action::Promote { via, members } => self.promote(via, members).map(|()| Answer::Done),
        }
    }

    fn observe(&mut self) -> Answer {
        if self.lookout.sightings().iter().any(|sighting| sighting.hears_commits) {
            self.check_claim();
        }
        self.lookout.report(self.concern.as_ref().or(self.steward.fault()));
        if self.lookout.pause() {
            self.follow_client_file();
        }
        self.lookout.take_news().for_each(|news| (self.log)("member", &news));
        Answer::Observed(self.lookout.sightings())
    }

    fn check_claim(&mut self) {
        if self.steward.tend(&self.client, &self.key) {
            let fault = self.steward.fault();
            let text = fault.map_or("the claim can be taken again", |fault| &fault.error);
            (self.log)(if fault.is_some() { "alarm" } else { "calm" }, text);
        }
    }

    /// A file that cannot be used, perhaps because it is being edited, changes nothing.
    fn follow_client_file(&mut self) {
        let Ok(client) = (self.connect)().map(|client| client.with_timeout(REQUEST_TIMEOUT)) else {
            return;
        };
        let (old, new) = (self.client.file(), client.file());
        if old.cluster() != new.cluster() || old.members() == new.members() {
            return;
        }
        if let Ok(lookout) = Lookout::post(&client, &self.key, self.file.grace) {
            let ids = joined(new.members().iter().map(|(id, _)| id), ", ");
            (self.log)("reloaded", &format!("client.toml now lists members {ids}"));
            // It keeps the claim that it started with, since a second would know nothing of the first.
            self.client = Arc::new(client.with_claim_of(&self.client));
            self.lookout = lookout;
        }
    }

    fn plan(&self, member: MemberId, request: &PlanRequest) -> Result<Plan> {
        (self.log)("planning", &format!("{}; member {member} plans", request.reason()));
        let (scope, reason) = (request.scope().clone(), request.reason().to_owned());
        let checks_marks = self.client.remote(member)?.status()?.claim_witness().is_some();
        let request = Request::PlanEmergency {
            scope,
            reason,
            claimed: true,
            checks_marks,
            operator: None,
            above: None,
        };
        Ok(self.client.draft(self.client.ask_all(), Some(&self.key), member, &request)?.0)
    }

    fn fence(&self, command: &External, plan: &Plan) -> Result<()> {
        let survives = |zone: &&_| plan.survivors().iter().any(|kept| kept.member.zone == **zone);
        let zones = plan.fenced().iter().map(|member| &member.zone).filter(|zone| !survives(zone));
        let zones = joined(zones.collect::<BTreeSet<_>>(), " ");
        let members = joined(plan.fenced().iter().map(|member| member.id), " ");
        command.run(&plan_file::contents(plan), |command| {
            command.env("FENCE_ZONES", zones).env("FENCE_MEMBERS", &members);
        })?;
        (self.log)("fenced", &format!("the fencing command has stopped members {members}"));
        Ok(())
    }

    fn apply(&self, signed: &SignedPlan) -> Result<()> {
        self.client.apply_claimed(&self.key, signed)?;
        let survivors = joined(signed.plan().survivors().iter().map(|kept| kept.member.id), ", ");
        let text = format!(
            "epoch {} is installed, with no write lost; its survivors are {survivors}",
            signed.plan().epoch()
        );
        (self.log)("recovered", &text);
        Ok(())
    }

    fn promote(&self, via: MemberId, members: Vec<MemberId>) -> Result<()> {
        let text = format!("gave members {} their votes back", joined(&members, ", "));
        let request = Request::Change { change: Change::Promote(members) };
        let Done { .. } = self.client.remote(via)?.ask(&self.key, &request)?;
        (self.log)("promoted", &text);
        Ok(())
    }

    fn note(&mut self, concern: Option<&Concern>) {
        let concern = concern
            .map(|concern| Problem { code: concern.code().to_owned(), error: concern.to_string() });
        if concern != self.concern {
            let text = concern.as_ref().map_or("the cluster commits", |concern| &concern.error);
            (self.log)(if concern.is_some() { "alarm" } else { "calm" }, text);
            self.concern = concern;
        }
    }
}
