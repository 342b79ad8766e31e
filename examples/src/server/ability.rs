//! Keeps conditional writes out of the log until every member could apply them.
//!
//! They came without a new release line, so the cluster version does not tell. Each build that has
//! them declares an ability with its binary instead, and the registry shows who has published it.
//! A member that goes back to an earlier build publishes again, and so shuts the gate.

use std::time::Duration;

use axum::http::StatusCode;
use raft_ext::admin::server::Rejection;
use raft_ext::{Binary, Refusal, Registry, ReleaseLine};

use super::{Answer, Member};

const CONDITIONS: &str = "conditions";
/// The founders of a new cluster publish their binaries within moments of its first write.
const PUBLISHING_POLLS: usize = 20;
const PUBLISHING_PAUSE: Duration = Duration::from_millis(50);

/// `binary`, with what this build can do. A version too long for that only does without.
pub(super) fn declare(binary: Binary) -> Binary {
    binary.with_ability(CONDITIONS).unwrap_or(binary)
}

/// The line to gate a conditional write on, so that a downgrade which overtakes it voids it.
///
/// Call it after a linearizable read, which brings the registry up to date. That read also tells
/// whether the cluster `has_conditions` in its history already.
pub(super) async fn admit_condition(member: &Member, has_conditions: bool) -> Answer<ReleaseLine> {
    let mut status = member.status().await?;
    for _ in 0..PUBLISHING_POLLS {
        if status.registry.members().iter().all(|member| member.binary.is_some()) {
            break;
        }
        tokio::time::sleep(PUBLISHING_PAUSE).await;
        status = member.status().await?;
    }
    if let Some(obstacle) = obstacle(&status.registry, has_conditions) {
        let message = format!("nothing was written, because conditional writes {obstacle}");
        return Err(Rejection::new(StatusCode::CONFLICT, "unsupported", message));
    }
    let unknown = || raft_ext::driver::Error::from(Refusal::Busy).into();
    status.registry.cluster_version().ok_or_else(unknown)
}

/// Learners and fenced members count too: they apply the log, or will.
fn obstacle(registry: &Registry, has_conditions: bool) -> Option<String> {
    let is_able = |binary: &Binary| binary.has_ability(CONDITIONS);
    let unable = registry.members().iter().filter(|one| !one.binary.as_ref().is_some_and(is_able));
    let unable: Vec<_> = unable.map(|member| member.info.id.to_string()).collect();
    if !unable.is_empty() {
        let ids = unable.join(", ");
        Some(format!(
            "wait until these members have run a build that has them, or are removed: {ids}"
        ))
    } else if registry.downgrade().is_some() {
        Some("wait until the downgrade is over".to_owned())
    } else if registry.is_held() && !has_conditions {
        Some("would end the way back that `version hold` keeps; run `version release`".to_owned())
    } else {
        None
    }
}
