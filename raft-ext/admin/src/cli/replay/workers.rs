//! Hands the store several keys at once.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, mpsc};

use super::keys::{Keys, Version};
use super::summary::Summary;
use super::{LostKey, Replayed};
use crate::cli::Progress;
use crate::failure::{Failure, FailureKind, Result};

/// Enough writes at once for them to share their syncs.
const WORKERS: usize = 16;
/// No further key is begun while those under way weigh this much.
const MAX_WEIGHT: usize = 32 << 20;

/// Stops at the first failure, once the keys that are under way have ended.
pub(super) fn replay_all(
    mut keys: Keys,
    replay: impl Fn(&LostKey) -> Result<Replayed> + Sync,
    summary: &mut Summary,
    progress: &mut Progress,
) -> Result<()> {
    let ((work, queue), (answer, answers)) = (mpsc::channel::<Version>(), mpsc::channel());
    let queue = Mutex::new(queue);
    let (take, replay) = (&|| queue.lock().ok()?.recv().ok(), &replay);
    std::thread::scope(move |scope| {
        for answer in std::iter::repeat_n(answer, WORKERS) {
            scope.spawn(move || {
                while let Some(version) = take() {
                    // A worker that died would leave its key awaited for good.
                    let result = catch_unwind(AssertUnwindSafe(|| replay(&version.to_lost()?)));
                    let _ = answer.send((version, result));
                }
            });
        }
        let (mut under_way, mut weight, mut failures) = (0, 0, Vec::new());
        for done in 0.. {
            while failures.is_empty() && under_way < WORKERS && weight < MAX_WEIGHT {
                let next = keys.next(summary).map_err(Failure::from);
                let next = summary.begin().and(next).map_err(|failure| failures.push(failure));
                let Ok(Some(version)) = next else { break };
                (under_way, weight) = (under_way + 1, weight + version.weight());
                work.send(version).expect("the queue outlives the workers");
            }
            if under_way == 0 {
                break;
            }
            let (version, result) = answers.recv().expect("each key is answered");
            (under_way, weight) = (under_way - 1, weight - version.weight());
            let result = result.unwrap_or_else(|panic| resume_unwind(panic));
            failures.extend(result.and_then(|replayed| Ok(summary.add(version, replayed)?)).err());
            progress.tell(format_args!("replaying: {done} keys so far"));
        }
        let worst = failures.into_iter().max_by_key(|one| one.kind() == FailureKind::Unknown);
        worst.map_or(Ok(()), Err)
    })
}
