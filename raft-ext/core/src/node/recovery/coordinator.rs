//! What a coordinator holds in memory while it probes and seals. A restart forgets all of it.

use std::sync::Arc;

use crate::emergency::{DecisionRecord, PlanRequest, Report, SignedPlan, decision, report};
use crate::node::event::Event;
use crate::registry::Op;
use crate::types::{Epoch, MemberId, MemberInfo, Refusal, RequestId, Tick};

/// How many times its usual patience a coordinator waits, at most, for slow disks.
const MAX_EXTENSION: u64 = 20;

/// Answers being gathered for a plan. The request's id is the nonce that they must carry.
#[derive(Debug)]
pub(crate) struct Probe {
    pub id: RequestId,
    pub request: PlanRequest,
    pub deadline: Tick,
    /// The `Ready` that must be persisted before it ends, or 0.
    pub write: u64,
    pub answers: Vec<Report>,
}

impl Probe {
    /// The members that the answers name, some of which the coordinator's own log may lack.
    pub fn members(&self) -> impl Iterator<Item = &MemberInfo> {
        self.answers.iter().flat_map(|answer| answer.members.iter().map(|known| &known.info))
    }

    /// Whether it is a rehearsal of this member's loss, and so takes no answer from it.
    pub fn pretends_lost(&self, member: &MemberInfo) -> bool {
        self.request.is_rehearsal() && self.request.gives_up(member)
    }

    /// Whether waiting can add nothing. A member in another epoch is about to be installed or
    /// fenced, so its answer is not its last.
    pub fn is_complete(
        &self,
        peers: &[MemberInfo],
        epoch: Epoch,
        is_long_silent: impl Fn(MemberId) -> bool,
    ) -> bool {
        peers.iter().all(|peer| match self.answers.iter().find(|answer| answer.id() == peer.id) {
            Some(answer) => answer.epoch == epoch,
            None if self.pretends_lost(peer) => true,
            None => self.request.gives_up(peer) && is_long_silent(peer.id),
        })
    }
}

/// A signed plan whose survivors are being sealed.
#[derive(Debug)]
pub(crate) struct Sealing {
    pub signed: SignedPlan,
    /// A repeated `apply` waits for the same result.
    pub waiting: Vec<RequestId>,
    pub deadline: Tick,
    /// The latest that the deadline is ever put off to.
    limit: Tick,
    reports: Vec<Report>,
}

impl Sealing {
    pub fn new(signed: SignedPlan, request: RequestId, now: Tick, patience: u64) -> Self {
        let (deadline, limit) = (now + patience, now + MAX_EXTENSION * patience);
        Self { signed, waiting: vec![request], deadline, limit, reports: Vec::new() }
    }

    /// Does not count the tick that has just passed.
    pub fn extend(&mut self) {
        self.deadline = self.limit.min(self.deadline + 1);
    }

    pub fn epoch(&self) -> Epoch {
        self.signed.plan().epoch()
    }

    /// The survivors that have yet to report.
    pub fn missing(&self) -> impl Iterator<Item = MemberId> {
        self.signed
            .plan()
            .survivor_ids()
            .filter(|id| !self.reports.iter().any(|report| report.id() == *id))
    }

    /// Takes in a report. The last one brings the decision.
    pub fn file(&mut self, report: Report) -> Option<Result<Arc<DecisionRecord>, Refusal>> {
        let survivor = self.signed.plan().survivor(report.id())?;
        if survivor.disk != report.disk || !self.missing().any(|id| id == report.id()) {
            return None;
        }
        report::file(&mut self.reports, report);
        self.missing().next().is_none().then(|| self.decide())
    }

    fn decide(&self) -> Result<Arc<DecisionRecord>, Refusal> {
        let record = decision::decide(&self.signed, &self.reports)?;
        // It has to fit in the entry that begins the epoch, and a decision cannot be taken back.
        Op::EmergencyReconfigure(record.clone()).check_size()?;
        Ok(record)
    }

    pub fn end(self, result: Result<Epoch, Refusal>) -> impl Iterator<Item = Event> {
        self.waiting
            .into_iter()
            .map(move |request| Event::EmergencyEnded { request, result: result.clone() })
    }
}
