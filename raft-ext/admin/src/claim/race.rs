//! Tries whether a store's compare-and-set is atomic, by having writers race for the claim.
//!
//! Each writes the claim as it has just been read, with only its [trial](Claim::with_trial) number
//! changed. So whoever wins, and wherever the race is broken off, the claim means what it did. A
//! signer that comes between is one more writer, and one that loses reads again and goes on.

use std::time::{Duration, Instant};

use raft_ext_core::Claim;

use super::{StoredClaim, compares_nothing, not_atomic, unreachable};
use crate::failure::{Failure, Result};

const WRITERS: usize = 4;
/// On a busy host, writers meet in a gap of microseconds in only a few races of a hundred.
const MAX_RACES: usize = 500;
/// A slow store gets fewer, down to this many.
const MIN_RACES: usize = 10;
const BUDGET: Duration = Duration::from_secs(45);
const MAX_WARM_UP: Duration = Duration::from_secs(1);
/// Writers that start together on one core run one after the other, and never meet. One that starts
/// a moment later breaks in on another. So in every other race, they start up to 255 of these apart.
const STAGGER: Duration = Duration::from_micros(2);
/// How many races in a row may be spoilt by failures or by other writers.
const MAX_SPOILT: usize = 8;

impl StoredClaim<'_> {
    /// Gives the number of races that had one winner. `progress` is told of each.
    pub fn check(&self, mut progress: impl FnMut(usize)) -> Result<usize> {
        self.inspect()?;
        if self.swap(None, &self.bytes()?)? {
            return Err(compares_nothing());
        }
        let (began, mut races, mut spoilt) = (Instant::now(), 0, 0);
        while races < MIN_RACES || races < MAX_RACES && began.elapsed() < BUDGET {
            match self.race(STAGGER * u32::from(races % 2 == 1))? {
                Ok(()) => (races, spoilt) = (races + 1, 0),
                Err(failure) if spoilt == MAX_SPOILT => return Err(failure),
                Err(_) => spoilt += 1,
            }
            progress(races);
        }
        self.update(|claim| Ok(claim.with_trial(0))).map(|_| races)
    }

    /// Fails if the store is shown not to be atomic. The inner failure is of a race that shows nothing.
    fn race(&self, stagger: Duration) -> Result<Result<()>> {
        let began = Instant::now();
        let found = self.bytes()?;
        let claim = self.decode(found.clone())?;
        let first = getrandom::u64().map_err(std::io::Error::other)?;
        let values: [Claim; WRITERS] =
            std::array::from_fn(|n| claim.with_trial(first.wrapping_add(n as u64)));
        // That is time for all to get ready, if each takes as long as the read did. It also leaves
        // signers room for a read and a swap of their own.
        let start = Instant::now() + MAX_WARM_UP.min(began.elapsed() * WRITERS as u32);
        let answers = std::thread::scope(|scope| {
            let writers: [_; WRITERS] = std::array::from_fn(|n| {
                let (new, found) = (values[n].encode(), &found);
                let start = start + stagger * u32::from(first.to_le_bytes()[n]);
                scope.spawn(move || self.store.swap_at(start, Some(found), &new))
            });
            writers.map(|writer| {
                writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        });
        let mut winners = values.iter().zip(&answers).filter(|(_, won)| matches!(won, Ok(true)));
        let winner = winners.next().map(|(value, _)| value);
        if winners.next().is_some() {
            return Err(not_atomic(
                "two writers that expected the same value were both told that they had replaced it",
            ));
        }
        let now = self.read()?;
        match winner {
            Some(_) if now == claim => {
                Err(not_atomic("a read gave the value that a write had replaced"))
            }
            Some(winner) if now != *winner && values.contains(&now) => {
                Err(not_atomic("it holds the value of a writer that lost"))
            }
            Some(_) => Ok(Ok(())),
            None => Ok(Err(answers
                .into_iter()
                .find_map(Result::err)
                .map_or_else(no_winner, unreachable))),
        }
    }
}

fn no_winner() -> Failure {
    let message = "no writer could replace the claim as it had just been read; try again, and check how its store compares";
    Failure::refused("claim_contended", message)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use bytes::Bytes;
    use raft_ext_core::ClusterId;

    use super::*;
    use crate::claim::ClaimStore;

    type Swap = fn(&Mutex<Bytes>, Option<&[u8]>, Bytes) -> bool;

    struct Memory(Mutex<Bytes>, Swap);

    impl ClaimStore for Memory {
        fn read(&self) -> Result<Option<Bytes>> {
            Ok(Some(self.0.lock().unwrap().clone()))
        }

        fn swap(&self, expected: Option<&[u8]>, new: &[u8]) -> Result<bool> {
            Ok(self.1(&self.0, expected, Bytes::copy_from_slice(new)))
        }
    }

    fn atomic(value: &Mutex<Bytes>, expected: Option<&[u8]>, new: Bytes) -> bool {
        let mut value = value.lock().unwrap();
        (expected == Some(&value)).then(|| *value = new).is_some()
    }

    #[test]
    fn only_an_atomic_store_passes_and_the_claim_means_what_it_did() {
        let in_two_steps: Swap = |value, expected, new| {
            let is_expected = expected == Some(&value.lock().unwrap());
            std::thread::sleep(Duration::from_millis(1));
            is_expected.then(|| *value.lock().unwrap() = new).is_some()
        };
        let stores: [(Swap, _); 6] = [
            (atomic, None),
            (in_two_steps, Some("claim_not_atomic")),
            (|_, _, _| true, Some("claim_not_atomic")),
            (|value, old, new| old.is_none() || atomic(value, old, new), Some("claim_not_atomic")),
            (|value, old, _| old == Some(&value.lock().unwrap()), Some("claim_not_atomic")),
            (|_, _, _| false, Some("claim_contended")),
        ];
        let claim = Claim::unadopted(ClusterId(7));
        for (swap, refusal) in stores {
            let store = Memory(Mutex::new(claim.encode()), swap);
            let stored = StoredClaim { cluster: claim.cluster(), store: &store };
            let checked = stored.check(drop);
            assert_eq!(checked.as_ref().err().map(Failure::code), refusal);
            assert_eq!(stored.read().unwrap().with_trial(0), claim);
            assert!(checked.is_err() || stored.bytes().unwrap() == claim.encode());
        }
    }
}
