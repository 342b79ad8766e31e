//! Asks many members for their status at once, so that a dead one delays nothing.
//!
//! Each answer may name more members, or other addresses, and those are asked too.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use raft_ext_core::MemberId;

use super::carrier::PROBE_TIMEOUT;
use super::directory::Directory;
use super::{Endpoint, Remote};
use crate::failure::{Failure, Result};
use crate::forms::StatusView;
use crate::survey::Survey;
use crate::text::joined;

/// How long a listed address has before the card's is tried too. It may be a proxy, or the only
/// way that is meant to be used.
const HEAD_START: Duration = Duration::from_millis(50);

type Answer = (MemberId, Result<StatusView>);

/// A survey under way. Answers go on arriving, and can be waited for or not.
pub(crate) struct Inquiry {
    /// The answers so far.
    pub survey: Survey,
    answers: Receiver<Answer>,
    began: Instant,
}

/// What the threads of one inquiry share.
struct Round {
    directory: Arc<Directory>,
    only: Option<MemberId>,
    state: Mutex<State>,
}

struct State {
    /// Dropped once every member has answered or failed, which ends the wait.
    answers: Option<Sender<Answer>>,
    asked: BTreeMap<MemberId, Asked>,
}

#[derive(Default)]
struct Asked {
    at: Vec<Endpoint>,
    under_way: usize,
    has_answered: bool,
}

impl Round {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks each of `ids` that has not answered, at every address that has not been tried.
    fn spread(self: &Arc<Self>, state: &mut State, ids: Vec<MemberId>) {
        let Some(answers) = &state.answers else { return };
        let wanted = ids.into_iter().filter(|id| self.only.is_none_or(|only| only == *id));
        for remote in wanted.flat_map(|id| self.directory.ways_to(id)) {
            let (id, round) = (remote.id(), self.clone());
            let asked = state.asked.entry(id).or_default();
            if asked.has_answered || asked.at.contains(remote.endpoint()) {
                continue;
            }
            asked.at.push(remote.endpoint().clone());
            let delay = if asked.under_way > 0 { HEAD_START } else { Duration::ZERO };
            match std::thread::Builder::new().spawn(move || round.ask(&remote, delay)) {
                Ok(_) => asked.under_way += 1,
                Err(error) => _ = answers.send((id, Err(error.into()))),
            }
        }
        if state.asked.values().all(|asked| asked.has_answered || asked.under_way == 0) {
            state.answers = None;
        }
    }

    fn ask(self: Arc<Self>, remote: &Remote, delay: Duration) {
        let id = remote.id();
        std::thread::sleep(delay);
        if self.state().asked[&id].has_answered {
            return;
        }
        let (answer, mut named) = (remote.status(), Vec::new());
        let mut state = self.state();
        let asked = state.asked.entry(id).or_default();
        asked.under_way -= 1;
        if asked.has_answered {
            return;
        }
        if let Ok(status) = &answer {
            asked.has_answered = true;
            self.directory.note_answer(remote);
            self.directory.learn(status);
            named.extend(status.members.iter().map(|member| member.id));
        }
        if let Some(answers) = &state.answers {
            _ = answers.send((id, answer));
        }
        self.spread(&mut state, named);
    }
}

impl Inquiry {
    /// Asks `only` that member, or else all, and waits for nobody. Each thread ends when its request
    /// has timed out, at the latest.
    pub(super) fn begin(directory: &Arc<Directory>, only: Option<MemberId>) -> Self {
        let (sender, answers) = mpsc::channel();
        let state = Mutex::new(State { answers: Some(sender), asked: BTreeMap::new() });
        let round = Arc::new(Round { directory: directory.clone(), only, state });
        round.spread(&mut round.state(), only.map_or_else(|| directory.ids(), |id| vec![id]));
        Self { survey: Survey::default(), answers, began: Instant::now() }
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
                    self.survey.failures.remove(&id);
                    self.survey.add(status);
                }
                Err(failure) => {
                    let earlier = self.survey.failures.remove(&id);
                    self.survey.failures.insert(id, more_telling(earlier, failure));
                }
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

/// Of the failures at a member's two addresses, the first, unless nothing was there at all.
pub(super) fn more_telling(earlier: Option<Failure>, later: Failure) -> Failure {
    earlier.filter(|earlier| earlier.code() != "unreachable").unwrap_or(later)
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
