//! Puts the loop behind the operator's routes.
//!
//! A lock and polling keep this short. A store with a thread for its loop would send that thread the
//! request, with a channel for the answer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use raft_ext::admin::forms::EventView;
use raft_ext::admin::server::LocalMember;
use raft_ext::admin::{ExportWriter, Failure, FailureKind};
use raft_ext::{
    Change, EmergencyRecord, Epoch, Event, MemberId, Outcome, Plan, PlanRequest, Quarantine,
    SignedPlan, Status, application_entry,
};

use super::node_loop::NodeLoop;
use super::{BoxError, TICK};

const PATIENCE: Duration = Duration::from_secs(30);

type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Member(pub Arc<Mutex<NodeLoop>>);

fn unknown(why: &str) -> Failure {
    let message = format!("the outcome is unknown: {why}; check before trying again");
    Failure::new(FailureKind::Unknown, "unknown", message)
}

impl Member {
    /// Persists whatever `work` leads to before it returns, so no answer gets ahead of the disk.
    pub fn with<T>(&self, work: impl FnOnce(&mut NodeLoop) -> T) -> T {
        let mut inner = self.0.lock().expect("the loop has not panicked");
        let result = work(&mut inner);
        while inner.node.has_ready() {
            inner.handle_ready();
        }
        result
    }

    async fn wait_for<T>(&self, outcome: impl Fn(&NodeLoop) -> Option<Result<T>>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(result) = self.with(|inner| outcome(inner)) {
                return result;
            }
            tokio::time::sleep(TICK).await;
        }
        Err(unknown("no answer came in time"))
    }

    async fn wait_for_event<T>(&self, outcome: impl Fn(&Event) -> Option<Result<T>>) -> Result<T> {
        self.wait_for(|inner| inner.events.iter().find_map(|(_, event)| outcome(event))).await
    }
}

impl LocalMember for Member {
    async fn status(&self) -> Result<Status> {
        Ok(self.with(|inner| inner.node.status()))
    }

    fn events(&self) -> Vec<EventView> {
        self.with(|inner| {
            inner.events.iter().map(|(at, event)| EventView::new(*at, event)).collect()
        })
    }

    async fn confirm_read(&self) -> Result<(Epoch, u64)> {
        let own = self.with(|inner| {
            inner.reads_begun += 1;
            let context = inner.reads_begun.to_be_bytes();
            inner.node.read_index(context.to_vec()).map(|()| context)
        })?;
        let failed = |(_, event): &(_, Event)| match event {
            Event::ReadFailed { context, refusal } if *context == own => Some(refusal.clone()),
            _ => None,
        };
        self.wait_for(|inner| match inner.reads.iter().find(|read| read.request_ctx == own) {
            Some(read) => {
                (read.index <= inner.applied).then(|| Ok((inner.node.epoch(), inner.applied)))
            }
            None => inner.events.iter().find_map(failed).map(|refusal| Err(refusal.into())),
        })
        .await
    }

    async fn change(&self, change: Change) -> Result<u64> {
        let own = self.with(|inner| inner.node.propose_change(change))?;
        self.wait_for_event(|event| match event {
            Event::ChangeEnded { request, outcome } if *request == own => Some(match outcome {
                Outcome::Applied { index } => Ok(*index),
                Outcome::Refused(refusal) => Err(refusal.clone().into()),
                _ => Err(unknown("contact with the leader was lost")),
            }),
            _ => None,
        })
        .await
    }

    async fn check_change(&self, change: Change) -> Result<()> {
        Ok(self.with(|inner| inner.node.check_change(&change))?)
    }

    async fn transfer_leader(&self, to: MemberId) -> Result<()> {
        self.with(|inner| inner.node.transfer_leader(to))?;
        self.wait_for(|inner| (inner.node.leader() == Some(to)).then_some(Ok(()))).await
    }

    async fn plan_emergency(&self, request: PlanRequest) -> Result<Plan> {
        let own = self.with(|inner| inner.node.plan_emergency(request))?;
        self.wait_for_event(|event| match event {
            Event::Planned { request, result } if *request == own => {
                Some(result.clone().map(|plan| *plan).map_err(Failure::from))
            }
            _ => None,
        })
        .await
    }

    async fn apply_emergency(&self, plan: SignedPlan) -> Result<Epoch> {
        let own = self.with(|inner| inner.node.apply_emergency(plan))?;
        self.wait_for_event(|event| match event {
            Event::EmergencyEnded { request, result } if *request == own => {
                Some(result.clone().map_err(Failure::from))
            }
            _ => None,
        })
        .await
    }

    async fn latest_record(&self) -> Result<Option<EmergencyRecord>> {
        Ok(self.with(|inner| inner.node.latest_record()))
    }

    async fn accept_record(&self, record: EmergencyRecord) -> Result<()> {
        Ok(self.with(|inner| inner.node.accept_record(record))?)
    }

    fn quarantines(&self) -> Result<Vec<Quarantine>, BoxError> {
        Ok(self.with(|inner| inner.quarantines.clone()))
    }

    fn write_quarantine(&self, out: &mut ExportWriter<'_>) -> Result<(), BoxError> {
        let &Quarantine { epoch, fork, .. } = out.quarantine();
        // The entries are copied, so that a slow reader does not hold up the loop.
        let held = self.with(|inner| inner.node.store().quarantines.get(&epoch).cloned());
        let (entries, _) = held.ok_or("the quarantine was deleted during the export")?;
        for entry in entries.into_iter().filter(|e| e.index > fork).filter_map(application_entry) {
            out.command(entry.index, entry.term, &entry.data)?;
        }
        Ok(())
    }

    fn delete_quarantine(&self, epoch: Epoch) -> Result<(), BoxError> {
        self.with(|inner| {
            inner.node.mut_store().quarantines.remove(&epoch);
            inner.quarantines.retain(|quarantine| quarantine.epoch != epoch);
        });
        Ok(())
    }
}
