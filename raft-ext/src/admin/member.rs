//! The driver behind the routes. Each call here is to the handle's own method of that name.

use raft_ext_admin::forms::EventView;
use raft_ext_admin::server::{BackupWriter, LocalMember, Rejection};
use raft_ext_admin::{ExportWriter, Failure, Report};

use crate::driver::{Backup, BoxError, Error, Handle, StateMachine};
use crate::{
    Change, EmergencyRecord, Epoch, MemberId, Plan, PlanRequest, Quarantine, SignedPlan, Status,
};

type Result<T, E = Failure> = std::result::Result<T, E>;

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Failure::from(error).into()
    }
}

impl From<Backup> for BackupWriter {
    fn from(backup: Backup) -> Self {
        Box::new(|out| Ok(backup.write_to(out, drop).map(drop)?))
    }
}

impl<M: StateMachine> LocalMember for Handle<M> {
    async fn status(&self) -> Result<Status> {
        Ok(Handle::status(self).await?)
    }

    async fn report(&self) -> Result<Report> {
        Ok(self.metrics().await?.into())
    }

    fn events(&self) -> Vec<EventView> {
        Handle::events(self).iter().map(|timed| EventView::new(timed.at, &timed.event)).collect()
    }

    async fn confirm_read(&self) -> Result<(Epoch, u64)> {
        let read = self.read(|_| ()).await?;
        Ok((read.epoch, read.index))
    }

    async fn change(&self, change: Change) -> Result<u64> {
        Ok(Handle::change(self, change).await?)
    }

    async fn check_change(&self, change: Change) -> Result<()> {
        Ok(Handle::check_change(self, change).await?)
    }

    async fn transfer_leader(&self, to: MemberId) -> Result<()> {
        Ok(Handle::transfer_leader(self, to).await?)
    }

    async fn plan_emergency(&self, request: PlanRequest) -> Result<Plan> {
        Ok(Handle::plan_emergency(self, request).await?)
    }

    async fn apply_emergency(&self, plan: SignedPlan) -> Result<Epoch> {
        Ok(Handle::apply_emergency(self, plan).await?)
    }

    async fn latest_record(&self) -> Result<Option<EmergencyRecord>> {
        Ok(Handle::latest_record(self).await?)
    }

    async fn accept_record(&self, record: EmergencyRecord) -> Result<()> {
        Ok(Handle::accept_record(self, record).await?)
    }

    async fn take_backup(&self, is_local: bool) -> Result<impl Into<BackupWriter>> {
        let reply = if is_local { self.backup_local() } else { self.backup() };
        reply.await.map_err(|error| Failure::from(error).harmless())
    }

    fn quarantines(&self) -> Result<Vec<Quarantine>, BoxError> {
        Ok(Handle::quarantines(self)?)
    }

    fn write_quarantine(&self, out: &mut ExportWriter<'_>) -> Result<(), BoxError> {
        let export = self.export_quarantine(out.quarantine().epoch)?;
        let export = export.ok_or("the quarantine was deleted during the export")?;
        // Without the snapshot, the export would pass over the writes that are no longer in the log.
        if !export.compacted().is_empty()
            && let Some((checkpoint, state)) = export.old_state()?.and_then(|old| old.snapshot)
        {
            out.snapshot(&checkpoint, state)?;
        }
        for entry in export.entries() {
            let entry = entry?;
            out.command(entry.index, entry.term, &entry.command)?;
        }
        Ok(())
    }

    fn delete_quarantine(&self, epoch: Epoch) -> Result<(), BoxError> {
        Ok(Handle::delete_quarantine(self, epoch).map(drop)?)
    }
}
