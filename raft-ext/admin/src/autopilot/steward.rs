//! Marks the claim while all is well. That shows that it can be taken, and that it is no copy.
//!
//! The work is done on a thread of its own, so a claim or a member that hangs adds nothing to an outage.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::forms::Problem;
use crate::keys::OperatorKey;

/// A copy that its store cannot tell from the original is found out within this time.
const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// A round that takes longer is stuck on the claim, since requests to members time out sooner.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Steward {
    round: Option<(Instant, JoinHandle<Result<()>>)>,
    due: Option<Instant>,
    fault: Option<Problem>,
}

impl Steward {
    /// What was wrong with the claim when it was last tried.
    pub fn fault(&self) -> Option<&Problem> {
        self.fault.as_ref()
    }

    /// Call it often while the cluster commits. It says whether the fault has changed.
    pub fn tend(&mut self, client: &Arc<Client>, key: &OperatorKey) -> bool {
        let before = self.fault.clone();
        if let Some((_, round)) = self.round.take_if(|(_, round)| round.is_finished()) {
            let result = round.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.fault = result.err().as_ref().map(Problem::from);
            self.due = Some(Instant::now() + if self.fault.is_some() { RETRY } else { INTERVAL });
        }
        match &self.round {
            Some((began, _)) if began.elapsed() > PATIENCE => {
                let error = format!("the claim has not answered for {PATIENCE:?}");
                self.fault = Some(Problem { code: "claim_unreachable".to_owned(), error });
            }
            None if self.due.is_none_or(|due| Instant::now() >= due) => {
                let (client, key) = (client.clone(), key.clone());
                let round = std::thread::Builder::new().spawn(move || mark(&client, &key));
                self.round = round.ok().map(|round| (Instant::now(), round));
            }
            _ => {}
        }
        self.fault != before
    }
}

fn mark(client: &Client, key: &OperatorKey) -> Result<()> {
    match client.mark_claim(key, |claim, witness, nonce| Ok(claim.marked(witness, nonce)?)) {
        // The members took no mark this time, which says nothing of the claim.
        Err(failure) if !failure.code().starts_with("claim_") => {
            client.claim()?.probe()?.check_original(None)?;
            // That does not pass by itself, and until it does some copies go unnoticed.
            if failure.code() == "marks_unknown" {
                let message = format!("the claim cannot be marked: {failure}");
                return Err(Failure::refused("claim_unmarked", message));
            }
            Ok(())
        }
        marked => marked,
    }
}
