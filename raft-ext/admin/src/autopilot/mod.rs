//! Runs the core's [`Autopilot`] against a real cluster.
//!
//! The core decides, and this carries out each action with a client, the claim and the fencing
//! command. Other threads watch the members and rehearse. It may be killed at any moment: all that
//! must be remembered is in the claim.

mod board;
mod file;
mod kit;
mod lookout;
mod rehearser;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raft_ext_core::autopilot::{Action, Answer, Autopilot, Concern, Proof};
use raft_ext_core::{Change, MemberId, Plan, PlanRequest, SignedPlan};

use board::{Findings, Look, SharedBoard};
pub use file::AutopilotFile;
use kit::Kit;
pub(crate) use kit::Source;
use lookout::Lookout;
use rehearser::Rehearser;

use crate::external::External;
use crate::failure::Result;
use crate::forms::answers::Done;
use crate::forms::{Problem, Request, StatusView};
use crate::plan_file;
use crate::survey::Survey;
use crate::text::joined;

/// How often it goes over what the members have said.
const PAUSE: Duration = Duration::from_millis(20);
/// How long its first check-in waits for a proof, so that "running" and "covered" come together.
const FIRST_PROOF: Duration = Duration::from_secs(3);

/// Takes a stable name for something that has happened, and its text.
pub(crate) type Log<'a> = &'a dyn Fn(&str, &str);

pub(crate) struct Runner<'a> {
    log: Log<'a>,
    began: Instant,
    board: SharedBoard,
    /// It changes only between attempts, so each is made with one key and one claim.
    kit: Arc<Kit>,
    lookout: Lookout,
    concern: Option<Problem>,
}

impl<'a> Runner<'a> {
    /// Returns only if it cannot start.
    pub fn run(source: impl Source, log: Log<'a>) -> Result<()> {
        let kit = Arc::new(Kit::load(&source, source.file()?)?);
        let mut autopilot = Autopilot::new(kit.settings())?;
        let (board, began) = (SharedBoard::new(kit.clone()), Instant::now());
        let rehearser = Rehearser::new(Box::new(source), board.clone());
        std::thread::Builder::new().spawn(move || rehearser.run())?;
        let mut runner =
            Self { log, began, board, kit, lookout: Lookout::default(), concern: None };
        log("started", &runner.greeting());
        let mut action = Action::Observe;
        loop {
            if autopilot.is_watching() && runner.take_up_new_kit() {
                autopilot = Autopilot::new(runner.kit.settings())?;
                log("reloaded", &runner.greeting());
            }
            let answer = runner.perform(action);
            let answer = answer.unwrap_or_else(|failure| Answer::Failed(failure.to_string()));
            action = autopilot.next(began.elapsed(), answer);
            runner.note(autopilot.concern());
        }
    }

    /// Says whether its settings or its key have changed.
    fn take_up_new_kit(&mut self) -> bool {
        let old = std::mem::replace(&mut self.kit, self.board.kit());
        !Arc::ptr_eq(&old, &self.kit) && !old.has_settings_of(&self.kit)
    }

    fn greeting(&self) -> String {
        let AutopilotFile { grace, promote, promote_after, .. } = &self.kit.file;
        let returned = match promote {
            true => format!("are promoted after {promote_after:?}"),
            false => "stay learners".to_owned(),
        };
        let (cluster, name) = (self.kit.client.file().cluster(), self.kit.key.name());
        format!(
            "watching cluster {cluster} as {name}; the grace period is {grace:?}, and returned members {returned}"
        )
    }

    fn perform(&mut self, action: Action) -> Result<Answer> {
        let Kit { client, file, .. } = &*self.kit.clone();
        match action {
            Action::Observe => Ok(self.observe()),
            Action::Plan { member, request } => self.plan(member, &request).map(Answer::Planned),
            Action::ReadClaim => Ok(Answer::Claim(Some(client.claim()?.bytes()?))),
            Action::SwapClaim { expected, new } => {
                client.claim()?.swap(expected.as_deref(), &new).map(Answer::Swapped)
            }
            Action::Fence(plan) => {
                (self.log)("claimed", &format!("took the claim for epoch {}", plan.epoch()));
                file.fence.iter().try_for_each(|command| self.fence(command, &plan))?;
                Ok(Answer::Done)
            }
            Action::Apply(signed) => self.apply(&signed).map(|()| Answer::Done),
            Action::Promote { via, members } => self.promote(via, members).map(|()| Answer::Done),
        }
    }

    fn observe(&mut self) -> Answer {
        self.lookout.follow(&self.board);
        self.report();
        self.board.take_news().into_iter().for_each(|(kind, text)| (self.log)(kind, &text));
        std::thread::sleep(PAUSE);
        let sight = |look: &Look| {
            let mut sighting = look.status.to_sighting();
            sighting.age = look.asked.elapsed();
            sighting
        };
        Answer::Observed(self.board.fresh_looks().iter().map(sight).collect())
    }

    fn report(&self) {
        let mut board = self.board.lock();
        let concern = self.concern.clone().or(board.findings.concern.clone());
        let findings = Findings { concern, proof: board.findings.proof.clone() };
        let stands = match &board.report {
            Some((at, last)) => at.elapsed() < Proof::INTERVAL && *last == findings,
            None => findings == Findings::default() && self.began.elapsed() < FIRST_PROOF,
        };
        if !stands {
            board.report = Some((Instant::now(), findings));
        }
    }

    /// The members are watched all the time, so one that is frozen need not be waited for.
    fn survey(&self) -> Survey {
        self.board.fresh_looks().iter().map(|look| StatusView::clone(&look.status)).collect()
    }

    fn plan(&self, member: MemberId, request: &PlanRequest) -> Result<Plan> {
        (self.log)("planning", &format!("{}; member {member} plans", request.reason()));
        let Kit { client, key, file } = &*self.kit;
        // With the claim and no way to finish, it would only hold back the other zone's autopilot.
        file.fence.iter().try_for_each(External::check)?;
        let request = Request::PlanEmergency {
            scope: request.scope().clone(),
            reason: request.reason().to_owned(),
            claimed: true,
            checks_marks: client.status_of(member)?.claim_witness().is_some(),
            operator: None,
            above: None,
        };
        let plan = client.remote(member)?.ask_for_plan(Some(key), &request)?;
        client.cross_check(&plan, &self.survey())?;
        Ok(plan)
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
        self.kit.client.apply_claimed(&self.kit.key, signed, &self.survey())?;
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
        let Done { .. } = self.kit.client.remote(via)?.ask(&self.kit.key, &request)?;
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
