//! The questions that anyone may ask, each put to the member once for all who are waiting.
//!
//! A member takes only so many requests at a time. However many ask for its status, they hold one
//! of those places, and so leave the rest to operators.

use std::sync::Arc;
use std::time::Instant;

use raft_ext_core::{Epoch, Quarantine};
use tokio::sync::Mutex;

use super::{LocalMember, Service};
use crate::failure::{Failure, FailureKind, Result};
use crate::report::Report;

#[derive(Default)]
pub(super) struct Questions {
    report: Coalesced<Report>,
    pub read: Coalesced<(Epoch, u64)>,
    pub quarantines: Coalesced<Vec<Quarantine>>,
}

impl<M: LocalMember> Service<M> {
    pub(super) async fn member_report(self: &Arc<Self>) -> Result<Report> {
        let service = self.clone();
        let mut report =
            self.questions.report.ask(async move { service.member.report().await }).await?;
        (self.reporter)(&mut report);
        Ok(report)
    }
}

/// The last answer, and when its question was put.
type Last<T> = Option<(Instant, Result<T>)>;

pub(super) struct Coalesced<T>(Arc<Mutex<Last<T>>>);

impl<T> Default for Coalesced<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + 'static> Coalesced<T> {
    /// It gives only an answer to a question that was put after this call began, so none is stale.
    pub async fn ask(
        &self,
        question: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let arrived = Instant::now();
        let mut last = self.0.clone().lock_owned().await;
        if let Some((_, answer)) = last.as_ref().filter(|(put, _)| *put > arrived) {
            return answer.clone();
        }
        // The turn lasts as long as the member's work, even if this caller hangs up.
        let turn =
            tokio::spawn(async move { last.insert((Instant::now(), question.await)).1.clone() });
        turn.await
            .unwrap_or_else(|error| Err(Failure::new(FailureKind::Transient, "stopped", error)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn a_crowd_shares_a_question_that_was_put_after_each_of_them_came() {
        let (shared, asked) = (Arc::new(Coalesced::default()), Arc::new(AtomicUsize::new(0)));
        let caller = |_| {
            let (shared, asked) = (shared.clone(), asked.clone());
            tokio::spawn(async move {
                let before = asked.load(SeqCst);
                let answer = shared.ask(async move { Ok(asked.fetch_add(1, SeqCst) + 1) }).await;
                assert!(answer.unwrap() > before);
            })
        };
        for round in 1..=3 {
            for caller in (0..500).map(caller).collect::<Vec<_>>() {
                caller.await.unwrap();
            }
            assert!((round..=2 * round).contains(&asked.load(SeqCst)));
        }
    }
}
