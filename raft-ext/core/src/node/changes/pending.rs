//! Changes proposed on this member, followed until each has an outcome.
//!
//! An attempt is addressed to the leader of one term, and nobody else appends it. It is tried anew
//! only once it is known to have failed, so a change takes effect at most once.

use crate::node::event::Event;
use crate::registry::{Change, Outcome, Registry};
use crate::types::limits::MAX_PENDING_CHANGES;
use crate::types::{Nonces, Refusal, RequestId, Tick};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    /// No attempt is alive. The next needs a leader of a term above this one.
    Unsent {
        after: u64,
    },
    Sent {
        attempt: RequestId,
        term: u64,
        at: Tick,
    },
    /// It is reported once the layout has settled, so that the next change finds it complete.
    Applied {
        index: u64,
    },
    Refused(Refusal),
    Unknown,
}

#[derive(Debug)]
struct Request {
    id: RequestId,
    change: Change,
    deadline: Tick,
    stage: Stage,
}

impl Request {
    fn end(self) -> Event {
        let outcome = match self.stage {
            Stage::Unsent { .. } => Outcome::Refused(Refusal::NoLeader),
            Stage::Applied { index } => Outcome::Applied { index },
            Stage::Refused(refusal) => Outcome::Refused(refusal),
            Stage::Sent { .. } | Stage::Unknown => Outcome::Unknown,
        };
        Event::ChangeEnded { request: self.id, outcome }
    }
}

#[derive(Debug, Default)]
pub(crate) struct PendingChanges(Vec<Request>);

impl PendingChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, id: RequestId, change: Change, deadline: Tick) -> Result<(), Refusal> {
        if self.0.len() == MAX_PENDING_CHANGES {
            return Err(Refusal::Busy);
        }
        self.0.push(Request { id, change, deadline, stage: Stage::Unsent { after: 0 } });
        Ok(())
    }

    /// The attempts to send, or send again, to the leader of `term`.
    pub fn due(
        &mut self,
        term: u64,
        now: Tick,
        patience: u64,
        nonces: &mut Nonces,
    ) -> Vec<(RequestId, Change)> {
        let send = |request: &mut Request| {
            let attempt = match request.stage {
                Stage::Unsent { after } if after < term => RequestId(nonces.draw()),
                Stage::Sent { attempt, term: sent, at } if sent == term && now - at >= patience => {
                    attempt
                }
                _ => return None,
            };
            request.stage = Stage::Sent { attempt, term, at: now };
            Some((attempt, request.change.clone()))
        };
        self.0.iter_mut().filter_map(send).collect()
    }

    /// Notes how an attempt ended: at an index, or refused.
    pub fn resolve(&mut self, ended: RequestId, result: Result<u64, Refusal>) {
        for request in &mut self.0 {
            if let Stage::Sent { attempt, term, .. } = request.stage
                && attempt == ended
            {
                request.stage = match result {
                    Ok(index) => Stage::Applied { index },
                    Err(Refusal::NoLeader) => Stage::Unsent { after: term },
                    Err(refusal) => Stage::Refused(refusal),
                };
                return;
            }
        }
    }

    /// A snapshot may hold an attempt without showing it.
    pub fn lose_track(&mut self) {
        for request in
            self.0.iter_mut().filter(|request| matches!(request.stage, Stage::Sent { .. }))
        {
            request.stage = Stage::Unknown;
        }
    }

    /// Ends the requests that have an outcome, or have run out of time.
    pub fn review(&mut self, registry: &Registry, now: Tick) -> Vec<Event> {
        let has_ended = |request: &mut Request| match request.stage {
            _ if now >= request.deadline => true,
            // A later term is applied and the attempt was not, so it never will be.
            Stage::Sent { term, .. } if term < registry.term() => {
                request.stage = Stage::Unsent { after: term };
                false
            }
            Stage::Unsent { .. } | Stage::Sent { .. } => false,
            Stage::Applied { .. } => registry.is_settled(),
            Stage::Refused(_) | Stage::Unknown => true,
        };
        self.0.extract_if(.., has_ended).map(Request::end).collect()
    }

    pub fn abandon(&mut self) -> Vec<Event> {
        self.0.drain(..).map(Request::end).collect()
    }
}
