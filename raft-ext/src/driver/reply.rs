//! Answers that a thread can block on and a task can await, under any runtime.

use std::collections::VecDeque;
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use super::{Error, Uncertainty};
use crate::Epoch;
use crate::common::lock;

/// A result, and the point in history that it comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Applied<T> {
    /// What the state machine returned.
    pub value: T,
    /// Indexes compare only within an epoch: a client that sees it change knows history may have.
    pub epoch: Epoch,
    /// The entry's index or, for a read, the last index applied.
    pub index: u64,
}

impl<T, E> Applied<Result<T, E>> {
    /// Takes out the machine's own error, so that `?` can pass it on.
    pub fn transpose(self) -> Result<Applied<T>, E> {
        let Self { value, epoch, index } = self;
        value.map(|value| Applied { value, epoch, index })
    }
}

/// The answer to a request: [`wait`](Self::wait) for it or `.await` it.
///
/// The request is already under way, and dropping this does not cancel it.
#[must_use = "the request may have failed"]
#[derive(derive_more::Debug)]
pub struct Reply<T> {
    #[debug(skip)]
    slot: Arc<Mutex<Slot<T>>>,
    /// The member, if this request is the first of a batch that waits for it to be polled.
    #[debug(skip)]
    help: Option<Weak<dyn Help>>,
    #[debug(skip)]
    was_polled: bool,
}

/// A member whose steps never block, so that any thread may take them.
pub trait Help: Send + Sync + RefUnwindSafe {
    /// Takes the steps that are waiting. If another thread is taking one, `standby` is woken should
    /// that leave any.
    fn help(&self, standby: &Waker);
}

/// This is no crate's one-shot channel: those wake the receiver as each value is sent, which
/// [`send_all`] must put off.
struct Slot<T> {
    result: Option<Result<T, Error>>,
    waker: Option<Waker>,
    /// Those who were answered together with this one.
    others: Option<Arc<Sleepers>>,
}

type Sleepers = Mutex<VecDeque<Waker>>;

/// The other end of a [`Reply`]. Dropped unanswered, it answers that the outcome is unknown.
pub struct Responder<T>(Option<Arc<Mutex<Slot<T>>>>);

pub fn channel<T>() -> (Responder<T>, Reply<T>) {
    let slot = Arc::new(Mutex::new(Slot { result: None, waker: None, others: None }));
    (Responder(Some(slot.clone())), Reply { slot, help: None, was_polled: false })
}

impl<T> Reply<T> {
    pub(super) fn helping(self, help: Option<Weak<dyn Help>>) -> Self {
        Self { help, ..self }
    }
}

impl<T> Responder<T> {
    pub fn send(mut self, result: Result<T, Error>) {
        self.0.take().and_then(|slot| fill(&slot, result)).into_iter().for_each(Waker::wake);
    }
}

/// Gives many answers, and only then wakes anyone.
///
/// Whoever is woken first often takes this thread's core, finds nothing else to do and goes back to
/// sleep, and so on for each answer. So the first wakes the others, unless this thread has by then.
pub fn send_all<T>(answers: Vec<(Responder<T>, T)>) {
    let (mut first, mut others) = (None, VecDeque::with_capacity(answers.len().saturating_sub(1)));
    for (mut responder, value) in answers {
        let Some(slot) = responder.0.take() else { continue };
        match fill(&slot, Ok(value)) {
            Some(waker) if first.is_none() => first = Some((slot, waker)),
            waker => others.extend(waker),
        }
    }
    let Some((slot, waker)) = first else { return };
    if others.is_empty() {
        return waker.wake();
    }
    let others = Arc::new(Mutex::new(others));
    lock(&slot).others = Some(others.clone());
    waker.wake();
    std::iter::from_fn(|| lock(&others).pop_front()).for_each(Waker::wake);
}

/// Gives whoever is waiting.
fn fill<T>(slot: &Mutex<Slot<T>>, result: Result<T, Error>) -> Option<Waker> {
    let mut slot = lock(slot);
    slot.result = Some(result);
    slot.waker.take()
}

impl<T> Drop for Responder<T> {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            Self(Some(slot)).send(Err(Error::Unknown(Uncertainty::Stopped)));
        }
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.help.is_some() && lock(&self.slot).result.is_none() {
            // The executor's other tasks go first, and their requests join the batch.
            if !std::mem::replace(&mut self.was_polled, true) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if let Some(member) = self.help.as_ref().and_then(Weak::upgrade) {
                member.help(context.waker());
            }
        }
        let mut slot = lock(&self.slot);
        if let Some(result) = slot.result.take() {
            if let Some(others) = slot.others.take() {
                drop(slot);
                let others = std::mem::take(&mut *lock(&others));
                others.into_iter().for_each(Waker::wake);
            }
            return Poll::Ready(result);
        }
        slot.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    type Turns = Arc<Mutex<Vec<String>>>;

    /// Notes that it was woken. If it has a reply, it then polls that at once.
    struct Task(usize, Mutex<Option<Reply<usize>>>, Turns);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            lock(&self.2).push(format!("{} woken", self.0));
            if let Some(reply) = lock(&self.1).take() {
                assert_eq!(reply.wait().unwrap(), self.0);
                lock(&self.2).push(format!("{} done", self.0));
            }
        }
    }

    fn answer_three(first_runs: bool) -> Vec<String> {
        let turns = Turns::default();
        let ask = |n| {
            let (responder, mut reply) = channel();
            let task = Arc::new(Task(n, Mutex::new(None), turns.clone()));
            let waker = Waker::from(task.clone());
            assert!(Pin::new(&mut reply).poll(&mut Context::from_waker(&waker)).is_pending());
            *lock(&task.1) = (first_runs && n == 0).then_some(reply);
            (responder, n)
        };
        send_all((0..3).map(ask).collect());
        lock(&turns).clone()
    }

    #[test]
    fn each_is_woken_once_whether_or_not_the_first_ever_runs() {
        assert_eq!(answer_three(false), ["0 woken", "1 woken", "2 woken"]);
        assert_eq!(answer_three(true), ["0 woken", "1 woken", "2 woken", "0 done"]);
    }
}
