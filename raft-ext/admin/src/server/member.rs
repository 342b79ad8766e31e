//! What the routes need of a member.

use raft_ext_core::{
    Change, EmergencyRecord, Epoch, MemberId, Plan, PlanRequest, Quarantine, SignedPlan, Status,
};

use super::{BackupWriter, BoxError};
use crate::export::ExportWriter;
use crate::failure::{Failure, Result};
use crate::forms::EventView;
use crate::report::Report;

/// The running member behind a [`Service`](super::Service).
///
/// `driver::Handle` implements it, and for a `Ready` loop of your own there is
/// [`LoopMember`](super::LoopMember). To write another, have each method call the
/// [`Node`](raft_ext_core::Node) method that it names, and answer with the event that ends the request.
/// Three rules apply to all of them:
///
/// - **Answer only once the `Ready` that holds the outcome is persisted.** An operator acts on
///   the answer, for instance by fencing the other zone, so a crash must not undo it.
/// - **Fail as [`Unknown`](crate::FailureKind::Unknown) unless the request certainly had no
///   effect.** The commands repeat a request that failed as transient. A
///   [`Refusal`](raft_ext_core::Refusal) converts to the right kind by itself.
/// - **Answer within a minute**, and bound the requests that wait. The future may be dropped
///   before then.
///
/// The methods on quarantines may block. They are called on threads that are meant for that.
pub trait LocalMember: Send + Sync + 'static {
    /// [`Node::status`](raft_ext_core::Node::status).
    fn status(&self) -> impl Future<Output = Result<Status>> + Send;

    /// The status, with the figures that you keep. By default there are none.
    fn report(&self) -> impl Future<Output = Result<Report>> + Send {
        async { self.status().await.map(Report::from) }
    }

    /// The latest events, oldest first. By default none is kept.
    fn events(&self) -> Vec<EventView> {
        Vec::new()
    }

    /// Serves a linearizable read of nothing, by [`Node::read_index`](raft_ext_core::Node::read_index).
    /// Gives the epoch and the applied index that the read would have seen.
    fn confirm_read(&self) -> impl Future<Output = Result<(Epoch, u64)>> + Send;

    /// [`Node::propose_change`](raft_ext_core::Node::propose_change). Gives the index of the change.
    /// Try a read first, or a member that lags may refuse it for a reason that no longer holds.
    fn change(&self, change: Change) -> impl Future<Output = Result<u64>> + Send;

    /// [`Node::check_change`](raft_ext_core::Node::check_change), likewise after a read.
    fn check_change(&self, change: Change) -> impl Future<Output = Result<()>> + Send;

    /// [`Node::transfer_leader`](raft_ext_core::Node::transfer_leader). Answers once that member leads.
    fn transfer_leader(&self, to: MemberId) -> impl Future<Output = Result<()>> + Send;

    /// [`Node::found`](raft_ext_core::Node::found). By default a bare member refuses.
    fn found(&self) -> impl Future<Output = Result<()>> + Send {
        async {
            if self.status().await?.bare {
                let message = "this store is not founded through the operator's routes; use its own command for that";
                return Err(Failure::refused("unsupported", message));
            }
            Ok(())
        }
    }

    /// [`Node::plan_emergency`](raft_ext_core::Node::plan_emergency).
    fn plan_emergency(&self, request: PlanRequest) -> impl Future<Output = Result<Plan>> + Send;

    /// [`Node::apply_emergency`](raft_ext_core::Node::apply_emergency). Gives the new epoch.
    fn apply_emergency(&self, plan: SignedPlan) -> impl Future<Output = Result<Epoch>> + Send;

    /// [`Node::latest_record`](raft_ext_core::Node::latest_record), once all that the node has asked to
    /// store so far is persisted.
    fn latest_record(&self) -> impl Future<Output = Result<Option<EmergencyRecord>>> + Send;

    /// [`Node::accept_record`](raft_ext_core::Node::accept_record).
    fn accept_record(&self, record: EmergencyRecord) -> impl Future<Output = Result<()>> + Send;

    /// A backup with every acknowledged write or, if `is_local`, of the member's state as it is.
    /// A `driver::Backup` will do. By default it is refused.
    fn take_backup(
        &self,
        is_local: bool,
    ) -> impl Future<Output = Result<impl Into<BackupWriter>>> + Send {
        let _ = is_local;
        async { Err::<BackupWriter, _>(no_backups()) }
    }

    /// What the member's storage has set aside, oldest first.
    fn quarantines(&self) -> Result<Vec<Quarantine>, BoxError>;

    /// Writes all that [`out.quarantine()`](ExportWriter::quarantine) holds, or fails.
    fn write_quarantine(&self, out: &mut ExportWriter<'_>) -> Result<(), BoxError>;

    /// Deletes the quarantine that was made on entering `epoch`, if it is still there.
    fn delete_quarantine(&self, epoch: Epoch) -> Result<(), BoxError>;
}

pub(super) fn no_backups() -> Failure {
    Failure::refused("unsupported", "this store gives no backups through the operator's routes")
}
