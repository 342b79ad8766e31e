//! Ends the bare phase of an adoption.

use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;

use super::requests::Answer;
use super::{LocalMember, Service};
use crate::failure::{Failure, FailureKind};
use crate::forms::Adoption;
use crate::forms::answers::Founded;

/// How long the founding has to commit.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(10);

impl<M: LocalMember> Service<M> {
    /// A founding that has yet to commit can be lost with its leader, so that is no success.
    pub(super) async fn found(&self) -> Answer {
        let was_due = Adoption::of(&self.config, &self.member.status().await?).is_some();
        if was_due {
            self.member.found().await?;
            let committed = async {
                while !self.member.status().await.is_ok_and(|now| now.registry.is_founded()) {
                    tokio::time::sleep(PAUSE).await;
                }
            };
            tokio::time::timeout(PATIENCE, committed).await.map_err(|_| {
                let message = "the founding has begun, and has yet to commit; see `status`. It is safe to run `found` again";
                Failure::new(FailureKind::Unknown, "founding_unconfirmed", message)
            })?;
        }
        Ok(Json(Founded { was_due }).into_response())
    }
}
