//! What a client does with the claim while it is not taking it for a plan.

use std::time::Duration;

use raft_ext_core::{Change, Claim, ClaimMark, ClaimWitness};

use super::{Client, Remote};
use crate::bounded;
use crate::claim::StoredClaim;
use crate::failure::{Failure, FailureKind, Result};
use crate::forms::Request;
use crate::forms::answers::Done;
use crate::keys::OperatorKey;

/// How long a command that can do without the claim waits for it.
const PATIENCE: Duration = Duration::from_secs(2);

impl Client {
    /// The result of `work` on the claim, unless there is no claim or that takes long.
    pub(crate) fn try_claim<T: Send + 'static>(
        &self,
        work: impl FnOnce(StoredClaim) -> Result<T> + Send + 'static,
    ) -> Option<Result<T>> {
        let (store, cluster) = (self.claim_store.clone()?, self.file.cluster());
        let work = move || work(StoredClaim { cluster, store: &*store });
        let result = bounded::within(PATIENCE, &format!("the claim of {cluster}"), work);
        let late = |_| Failure::refused("claim_unreachable", "the claim did not answer in time");
        Some(result.map_err(late).flatten())
    }

    /// Has the cluster commit a mark that `draw` has put in the claim, which makes that claim its
    /// only one. Failures of the claim itself have codes that begin with `claim_`.
    pub(crate) fn mark_claim(
        &self,
        key: &OperatorKey,
        draw: impl Fn(&Claim, &ClaimWitness, u64) -> Result<(Claim, ClaimMark)>,
    ) -> Result<()> {
        let stored = self.claim()?;
        self.with_failover(|remote| {
            let witness = self.witness_to_follow(remote)?;
            let nonce = getrandom::u64().map_err(std::io::Error::other)?;
            let mark = stored.update_with(|claim| draw(claim, &witness, nonce))?;
            let request = Request::Change { change: Change::MarkClaim(mark) };
            let asked = match remote.ask(key, &request).map(|Done { .. }| ()) {
                Err(failure) if failure.code() == "invalid_change" => {
                    return Err(too_old("the leader"));
                }
                Err(failure) if matches!(failure.code(), "marks_unknown" | "no_answer") => {
                    return Err(failure);
                }
                asked => asked,
            };
            // If another signer's mark has come first, this shows whether it is of the same claim.
            let witness = witness_of(remote)?;
            let claim = stored.update(|claim| Ok(claim.informed(&witness)?))?;
            claim.check_original(None)?;
            asked.map_err(|failure| match failure.code() {
                "mark_overtaken" => Failure::new(FailureKind::Transient, failure.code(), &failure),
                _ => failure,
            })
        })
    }

    /// A member that has come through an older build may have lost the mark that its leader holds.
    fn witness_to_follow(&self, remote: &Remote) -> Result<ClaimWitness> {
        let own = witness_of(remote)?;
        if own.mark().is_some() {
            return Ok(own);
        }
        let leader = remote.status()?.leader.filter(|leader| *leader != remote.id());
        Ok(leader.and_then(|leader| witness_of(&self.remote(leader).ok()?).ok()).unwrap_or(own))
    }
}

fn too_old(who: &str) -> Failure {
    let message = format!("{who} runs a build that knows of no marks of the claim; upgrade it");
    Failure::refused("marks_unknown", message)
}

fn witness_of(remote: &Remote) -> Result<ClaimWitness> {
    let (status, id) = (remote.status()?, remote.id());
    if let Some(problem) = &status.unavailable {
        let message = format!("member {id} is not serving: {}", problem.error);
        return Err(Failure::refused("not_serving", message));
    }
    status.claim_witness().cloned().ok_or_else(|| too_old(&format!("member {id}")))
}
