//! Sends an operator a backup. Its format is the driver's, so without that feature there is none.

use axum::response::Response;

use super::{LocalMember, Rejection, Service};
use crate::admin::failure::Failure;

impl<M: LocalMember> Service<M> {
    #[cfg(feature = "driver")]
    pub(super) async fn backup(&self, is_local: bool) -> Result<Response, Rejection> {
        let (backup, logger) = (self.member.take_backup(is_local).await?, self.logger.clone());
        Ok(super::stream::respond("application/octet-stream", logger, "backup", |out| {
            Ok(backup.write_to(out, drop).map(drop)?)
        }))
    }

    #[cfg(not(feature = "driver"))]
    pub(super) async fn backup(&self, _is_local: bool) -> Result<Response, Rejection> {
        Err(unsupported().into())
    }
}

pub(super) fn unsupported() -> Failure {
    Failure::refused("unsupported", "this store gives no backups through the operator's routes")
}
