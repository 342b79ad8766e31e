//! Keeps an eye on every member, with a thread for each, so that a dead one delays nothing.
//!
//! The same threads tell the members that the autopilot is alive, what it has proved, and what
//! troubles it. That is how it all reaches `status`, `doctor` and the metrics with no port of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use raft_ext_core::MemberId;

use super::board::{Look, SharedBoard};
use super::kit::Kit;
use crate::client::PROBE_TIMEOUT;
use crate::failure::{FailureKind, Result};
use crate::forms::answers::Done;
use crate::forms::{ProofView, Request};

#[derive(Default)]
pub(super) struct Lookout(BTreeMap<MemberId, JoinHandle<()>>);

impl Lookout {
    /// Watches each member that the client has come to know of. A watch ends with its member.
    pub fn follow(&mut self, board: &SharedBoard) {
        self.0.retain(|_, thread| !thread.is_finished());
        for id in board.kit().client.ids() {
            if !self.0.contains_key(&id) {
                let watch = Watch { id, board: board.clone(), reported: None, refusal: None };
                let thread = std::thread::Builder::new().spawn(move || watch.keep());
                self.0.extend(thread.map(|thread| (id, thread)));
            }
        }
    }
}

struct Watch {
    id: MemberId,
    board: SharedBoard,
    /// When the report that this member last got was posted.
    reported: Option<Instant>,
    /// Why it did not take that.
    refusal: Option<String>,
}

impl Watch {
    fn keep(mut self) {
        let (id, mut was_faulty) = (self.id, false);
        while let Some(kit) = Some(self.board.kit()).filter(|kit| kit.client.ids().contains(&id)) {
            let fault = match self.look(&kit) {
                Ok(()) => self.refusal.clone(),
                Err(failure) => {
                    self.board.lock().looks.remove(&id);
                    self.reported = None;
                    Some(failure.to_string())
                }
            };
            if std::mem::replace(&mut was_faulty, fault.is_some()) != fault.is_some() {
                self.board.tell("member", fault.unwrap_or_else(|| format!("member {id} answers")));
            }
            let millis = Duration::from_millis;
            std::thread::sleep((kit.file.grace / 20).clamp(millis(20), millis(100)));
        }
        self.board.lock().looks.remove(&id);
    }

    fn look(&mut self, kit: &Kit) -> Result<()> {
        let asked = Instant::now();
        let status = Arc::new(kit.client.status_of(self.id)?);
        let look = Look { asked, answered: Instant::now(), status: status.clone() };
        self.board.lock().looks.insert(self.id, look);

        let report = self.board.lock().report.clone();
        // A member that has restarted between two looks has forgotten the last report.
        let is_unheard = status
            .autopilots
            .iter()
            .any(|heard| heard.operator == kit.key.name() && heard.last_heard_ms.is_none())
            && self.refusal.is_none();
        let is_due = |(at, _): &(Instant, _)| self.reported != Some(*at) || is_unheard;
        let Some((at, findings)) = report.filter(is_due) else { return Ok(()) };
        let proof = findings.proof.filter(|_| status.basis().is_some());
        let proof = proof.map(|(began, proof)| ProofView::new(&proof, began.elapsed()));
        let request = Request::CheckIn { concern: findings.concern, proof };
        let remote = kit.client.remote(self.id)?.with_timeout(PROBE_TIMEOUT);
        self.refusal = match remote.ask(&kit.key, &request) {
            Ok(Done { .. }) => None,
            Err(failure) if failure.kind() == FailureKind::Refused => Some(failure.to_string()),
            Err(failure) => return Err(failure),
        };
        self.reported = Some(at);
        Ok(())
    }
}
