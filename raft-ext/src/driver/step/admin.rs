//! An operator's requests, from when the node accepts them until an event ends them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::context::Context;
use super::disk::{AfterSync, Disk};
use super::input::Verb;
use crate::driver::reply::Responder;
use crate::driver::shared::Shared;
use crate::driver::{Error, Uncertainty};
use crate::{Epoch, Event, MemberId, Outcome, Plan, Refusal, RequestId};

const MAX_SNAPSHOT_REQUESTS: usize = 256;

enum Asker {
    Change(Responder<u64>),
    Plan(Responder<Plan>),
    Rehearsal(Responder<Plan>),
    Emergency(Responder<Epoch>),
}

impl Asker {
    fn fail(self, error: Error, shared: &Shared) {
        match self {
            Self::Change(responder) => shared.fail(responder, error),
            Self::Plan(responder) | Self::Rehearsal(responder) => shared.fail(responder, error),
            Self::Emergency(responder) => shared.fail(responder, error),
        }
    }
}

#[derive(Default)]
pub struct Admin {
    requests: BTreeMap<RequestId, (Instant, Asker)>,
    handovers: Vec<(Instant, MemberId, Responder<()>)>,
    /// Each waits for a copy of the state at or after an index.
    snapshots: Vec<(u64, Responder<u64>)>,
    /// Answers that speak of what the node may have yet to hand over in a `Ready`.
    unwritten: Vec<AfterSync>,
}

impl Admin {
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.handovers.is_empty()
    }

    pub fn wants_snapshot(&self) -> bool {
        !self.snapshots.is_empty()
    }

    pub fn begin(&mut self, verb: Verb, cx: &mut Context) {
        let (node, shared, now) = (&mut cx.node, &*cx.shared, cx.now);
        let mut track = |asked: Result<RequestId, Refusal>, asker| match asked {
            Ok(request) => drop(self.requests.insert(request, (now, asker))),
            Err(refusal) => Asker::fail(asker, refusal.into(), shared),
        };
        match verb {
            Verb::Change(..) | Verb::Plan(..) | Verb::Emergency(..) | Verb::TransferLeader(..)
                if cx.is_winding_down =>
            {
                verb.fail(Error::Stopped, shared);
            }
            Verb::Change(change, to) => track(node.propose_change(change), Asker::Change(to)),
            Verb::Plan(request, to) if request.is_rehearsal() => {
                track(node.plan_emergency(request), Asker::Rehearsal(to))
            }
            Verb::Plan(request, to) => track(node.plan_emergency(request), Asker::Plan(to)),
            Verb::Emergency(plan, to) => track(node.apply_emergency(*plan), Asker::Emergency(to)),
            Verb::TransferLeader(leader, to) => match node.transfer_leader(leader) {
                Ok(()) => self.handovers.push((now, leader, to)),
                Err(refusal) => shared.fail(to, refusal),
            },
            Verb::CheckChange(change, to) => shared.answer(to, node.check_change(&change)),
            Verb::Campaign(to) => shared.answer(to, node.campaign()),
            Verb::SetOperators(operators, to) => to.send(Ok(node.set_operators(operators))),
            Verb::SetCardData(data, to) => shared.answer(to, node.set_card_data(data)),
            Verb::LatestRecord(to) => self.once_synced(to, Ok(node.latest_record())),
            Verb::AcceptRecord(record, to) => match node.accept_record(*record) {
                Ok(()) => self.once_synced(to, Ok(())),
                Err(refusal) => shared.fail(to, refusal),
            },
            Verb::Snapshot(to) if self.snapshots.len() >= MAX_SNAPSHOT_REQUESTS => {
                shared.fail(to, Error::Overloaded);
            }
            Verb::Snapshot(to) => self.snapshots.push((node.status().applied_index, to)),
        }
    }

    /// Nobody may hear of a decision that a crash could still undo.
    fn once_synced<T: Send + 'static>(&mut self, to: Responder<T>, answer: Result<T, Error>) {
        self.unwritten.push(AfterSync::Answer(Box::new(|| to.send(answer))));
    }

    /// Call it once the node's `Ready` is staged, so that the next sync covers these answers.
    pub fn queue_answers(&mut self, disk: &mut Disk, cx: &Context) {
        let copied = cx.log().copied_index();
        while let Some(met) = self.snapshots.iter().position(|(index, _)| *index <= copied) {
            let (_, responder) = self.snapshots.remove(met);
            self.once_synced(responder, Ok(copied));
        }
        self.unwritten.drain(..).for_each(|answer| disk.after_sync(answer, cx));
    }

    /// Whether `event` only ends a rehearsal. Those would push all else out of the recent events.
    pub fn is_routine(&self, event: &Event) -> bool {
        let Event::Planned { request, .. } = event else { return false };
        matches!(self.requests.get(request), Some((_, Asker::Rehearsal(_))))
    }

    pub fn on_event(&mut self, event: Event, shared: &Shared) {
        let (Event::ChangeEnded { request, .. }
        | Event::Planned { request, .. }
        | Event::EmergencyEnded { request, .. }) = event
        else {
            return;
        };
        let Some((_, asker)) = self.requests.remove(&request) else { return };
        match (event, asker) {
            (Event::ChangeEnded { outcome, .. }, Asker::Change(responder)) => match outcome {
                Outcome::Applied { index } => responder.send(Ok(index)),
                Outcome::Refused(refusal) => shared.fail(responder, refusal),
                _ => shared.fail(responder, Error::Unknown(Uncertainty::LeaderChanged)),
            },
            (
                Event::Planned { result, .. },
                Asker::Plan(responder) | Asker::Rehearsal(responder),
            ) => {
                shared.answer(responder, result.map(|plan| *plan));
            }
            (Event::EmergencyEnded { result, .. }, Asker::Emergency(responder)) => {
                let result = result.map_err(|refusal| shared.counted(refusal));
                self.once_synced(responder, result);
            }
            _ => {}
        }
    }

    pub fn follow_leader(&mut self, leader: Option<MemberId>) {
        let done = self.handovers.extract_if(.., |(_, to, _)| Some(*to) == leader);
        done.for_each(|(.., responder)| responder.send(Ok(())));
    }

    pub fn abandon_snapshots(&mut self, why: Uncertainty, shared: &Shared) {
        self.snapshots.drain(..).for_each(|(_, to)| shared.fail(to, Error::Unknown(why)));
    }

    pub fn expire(&mut self, now: Instant, shared: &Shared) {
        let (options, timed_out) = (&shared.options, Error::Unknown(Uncertainty::TimedOut));
        let late = self.requests.extract_if(.., |_, r| now - r.0 >= options.admin_timeout);
        late.for_each(|(_, (_, asker))| asker.fail(timed_out.clone(), shared));
        let late = self.handovers.extract_if(.., |h| now - h.0 >= options.request_timeout);
        late.for_each(|(.., responder)| shared.fail(responder, timed_out.clone()));
    }
}
