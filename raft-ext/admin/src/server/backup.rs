//! Sends an operator a backup, in whatever format the member writes it.

use std::io::Write;
use std::sync::Arc;

use axum::response::Response;
use raft_ext_core::{Epoch, Quarantine};

use super::{BoxError, LocalMember, Rejection, Service, stream};
use crate::failure::Failure;

const CONTENT_TYPE: &str = "application/octet-stream";

/// Writes one backup. It may block.
pub type BackupWriter = Box<dyn FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send>;

pub(super) type Rebuilder<M> = dyn Fn(&M, Epoch) -> Result<BackupWriter, BoxError> + Send + Sync;

impl<M: LocalMember> Service<M> {
    /// Lets an operator save the state that the member set aside on entering an epoch. `rebuild`
    /// makes that backup, as `driver::Export::backup` does. It may block.
    pub fn with_quarantine_backups<B: Into<BackupWriter>>(
        self,
        rebuild: impl Fn(&M, Epoch) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let rebuild = move |member: &M, epoch| rebuild(member, epoch).map(B::into);
        Self { rebuilder: Some(Arc::new(rebuild)), ..self }
    }

    pub(super) async fn backup(&self, is_local: bool) -> Result<Response, Rejection> {
        let write: BackupWriter = self.member.take_backup(is_local).await?.into();
        Ok(stream::respond(CONTENT_TYPE, self.logger.clone(), "backup", write))
    }

    pub(super) fn backup_quarantine(
        self: &Arc<Self>,
        quarantine: Quarantine,
    ) -> Result<Response, Rejection> {
        let rebuild = self.rebuilder.clone().ok_or_else(|| {
            Failure::refused("unsupported", "this store makes no backup of a quarantine")
        })?;
        if !quarantine.has_state() {
            let message = "that quarantine holds no state, because the member had committed nothing \
                           that the new history lacks and so kept its own; save that with --local";
            return Err(Failure::refused("no_data", message).into());
        }
        let (service, logger) = (self.clone(), self.logger.clone());
        Ok(stream::respond(CONTENT_TYPE, logger, "backup", move |out| {
            rebuild(&service.member, quarantine.epoch)?(out)
        }))
    }
}
