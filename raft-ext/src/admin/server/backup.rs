//! Sends an operator a backup. Its format is the driver's, so without that feature there is none.

use std::io::Write;
use std::sync::Arc;

use axum::response::Response;

use super::{BoxError, LocalMember, Rejection, Service, stream};
use crate::admin::failure::Failure;
use crate::{Epoch, Quarantine};

const CONTENT_TYPE: &str = "application/octet-stream";

/// Writes a backup of the old state in the quarantine of an epoch.
pub(super) type Rebuilder<M> =
    dyn Fn(&M, Epoch, &mut dyn Write) -> Result<(), BoxError> + Send + Sync;

impl<M: LocalMember> Service<M> {
    #[cfg(feature = "driver")]
    pub(super) async fn backup(&self, is_local: bool) -> Result<Response, Rejection> {
        let (backup, logger) = (self.member.take_backup(is_local).await?, self.logger.clone());
        Ok(stream::respond(CONTENT_TYPE, logger, "backup", |out| {
            Ok(backup.write_to(out, drop).map(drop)?)
        }))
    }

    #[cfg(not(feature = "driver"))]
    pub(super) async fn backup(&self, _is_local: bool) -> Result<Response, Rejection> {
        Err(unsupported().into())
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
            rebuild(&service.member, quarantine.epoch, out)
        }))
    }
}

pub(super) fn unsupported() -> Failure {
    Failure::refused("unsupported", "this store gives no backups through the operator's routes")
}
