//! Asks many members for their status at once, so that a dead one delays nothing.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use raft_ext_core::MemberId;

use super::Remote;
use super::carrier::PROBE_TIMEOUT;
use crate::failure::{Failure, Result};
use crate::forms::StatusView;
use crate::survey::Survey;
use crate::text::joined;

/// A survey under way. Answers go on arriving, and can be waited for or not.
pub(crate) struct Inquiry {
    /// The answers so far.
    pub survey: Survey,
    answers: Receiver<(MemberId, Result<StatusView>)>,
    began: Instant,
}

impl Inquiry {
    /// Asks, and waits for nobody. Each thread ends when its requests have timed out, at the latest.
    pub(super) fn begin<'a>(remotes: impl Iterator<Item = &'a Remote>) -> Self {
        let ((sender, answers), mut survey) = (mpsc::channel(), Survey::default());
        for remote in remotes {
            let (id, remote, sender) = (remote.id(), remote.clone(), sender.clone());
            let ask = move || sender.send((id, remote.status())).ok();
            if let Err(error) = std::thread::Builder::new().spawn(ask) {
                survey.failures.insert(id, error.into());
            }
        }
        Self { survey, answers, began: Instant::now() }
    }

    /// Waits for every member, or until a deadline that each answer may bring nearer: `patience`
    /// says how much longer to wait after it.
    pub fn wait(&mut self, patience: impl Fn(&StatusView) -> Duration) {
        self.take_answers(self.began + 2 * PROBE_TIMEOUT, patience);
    }

    /// Waits for every member, or until `time` has passed since they were asked.
    pub fn wait_at_most(&mut self, time: Duration) {
        self.take_answers(self.began + time, |_| time);
    }

    fn take_answers(&mut self, mut deadline: Instant, patience: impl Fn(&StatusView) -> Duration) {
        while let Ok((id, answer)) =
            self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            match answer {
                Ok(status) => {
                    deadline = deadline.min(Instant::now() + patience(&status));
                    self.survey.add(status);
                }
                Err(failure) => drop(self.survey.failures.insert(id, failure)),
            }
        }
    }

    /// The answers so far, unless there is none.
    pub fn finish(self) -> Result<Survey> {
        if !self.survey.statuses().is_empty() {
            return Ok(self.survey);
        }
        let message = format!(
            "{}. Nothing was sent; start a member, or check the addresses in client.toml",
            joined(self.survey.failures.values(), "; ")
        );
        Err(Failure::refused("unreachable", message))
    }
}

/// What `ask` gives for each of `ids`, which are asked at once.
pub(crate) fn ask_each<T: Send>(ids: &[MemberId], ask: impl Fn(MemberId) -> T + Sync) -> Vec<T> {
    let ask = &ask;
    std::thread::scope(|scope| {
        let threads: Vec<_> = ids.iter().map(|&id| scope.spawn(move || ask(id))).collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|ended| ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
