//! Puts a [`StateMachine`] into the core's seeded cluster.
//!
//! The driver has threads and a clock, so it cannot run there. `member` is a `Ready` loop that
//! stands in for it, and `watched` makes the driver's calls on the machine and checks each result.

mod member;
mod watched;

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use member::{Disk, Member};
use raft_ext_core::conformance::{Coverage, DiskFaults, Failure, check_embedder_on};
use watched::{Files, Hooks};

use crate::driver::{BoxError, StateMachine};
use crate::{Binary, ReleaseLine};

/// The loop and the storage are the kit's own, so the usual guesses about those would mislead.
const LIKELY: &str = "a method named above does not keep its contract; otherwise `apply`, \
    `members_changed` or `emergency` is not deterministic, or depends on something that a snapshot \
    leaves out";
const LIKELY_IN_FULL: &str = "; or a method goes on after a disk error; or, if the binaries have \
    changed, `snapshot` or `restore` does not go by the line that it is given";

/// Runs one cluster of a state machine in memory for each seed, through crashes, a bad network and
/// emergencies, and stops at the first that goes wrong.
///
/// `new` makes an empty machine. `command` turns a number, which is never used twice, into any
/// command. `state` gives all that must be the same on every member.
///
/// # Example
///
/// ```
#[doc = include_str!("../../../tests/doc/counter.rs")]
///
/// use raft_ext::conformance::check_machine;
///
/// check_machine(0..2, || Counter(0), |number| number.to_string(), |counter| counter.0).unwrap();
/// ```
pub fn check_machine<M: StateMachine, C: Into<Bytes>, S: Hash>(
    seeds: impl IntoIterator<Item = u64>,
    new: impl Fn() -> M,
    command: impl Fn(u64) -> C,
    state: impl Fn(&M) -> S,
) -> Result<Coverage, Failure> {
    check_machine_on_disk(seeds, || Ok(()), |()| Ok(new()), command, |machine| Ok(state(machine)))
}

/// As [`check_machine`], for a machine that is [`OnDisk`](crate::driver::OnDisk).
///
/// `new_disk` makes an empty place for one member's files, such as a temporary directory, and
/// `open` opens the machine there. A crash drops the machine, perhaps in the middle of a batch, and
/// opens it again. It must then hold the state that goes with the position that it gives.
pub fn check_machine_on_disk<M: StateMachine, D, C: Into<Bytes>, S: Hash>(
    seeds: impl IntoIterator<Item = u64>,
    new_disk: impl FnMut() -> Result<D, BoxError>,
    open: impl Fn(&D) -> Result<M, BoxError>,
    command: impl Fn(u64) -> C,
    state: impl Fn(&M) -> Result<S, BoxError>,
) -> Result<Coverage, Failure> {
    check(seeds, None, new_disk, |place, _, _| open(place), |write, _| command(write), state)
}

/// As [`check_machine_on_disk`], with changes of version and with errors of the machine's own disk.
/// It takes a machine in memory too.
///
/// The cluster is upgraded from the first of `binaries` to the second, and downgraded again unless
/// [`check_downgrade`](StateMachine::check_downgrade) refuses. `open` opens the machine as the given
/// binary would, and lets it ask the [`DiskFaults`] before it writes or syncs. `command` is told the
/// newest line that it may use. `state` must not depend on the binary.
pub fn check_machine_in_full<M: StateMachine, D, C: Into<Bytes>, S: Hash>(
    seeds: impl IntoIterator<Item = u64>,
    binaries: [Binary; 2],
    new_disk: impl FnMut() -> Result<D, BoxError>,
    open: impl Fn(&D, &Binary, &DiskFaults) -> Result<M, BoxError>,
    command: impl Fn(u64, ReleaseLine) -> C,
    state: impl Fn(&M) -> Result<S, BoxError>,
) -> Result<Coverage, Failure> {
    check(seeds, Some(binaries), new_disk, open, command, state).map_err(|mut failure| {
        failure.likely += LIKELY_IN_FULL;
        failure
    })
}

fn check<M: StateMachine, D, C: Into<Bytes>, S: Hash>(
    seeds: impl IntoIterator<Item = u64>,
    binaries: Option<[Binary; 2]>,
    mut new_disk: impl FnMut() -> Result<D, BoxError>,
    open: impl Fn(&D, &Binary, &DiskFaults) -> Result<M, BoxError>,
    command: impl Fn(u64, ReleaseLine) -> C,
    state: impl Fn(&M) -> Result<S, BoxError>,
) -> Result<Coverage, Failure> {
    let digest = |machine: &M| {
        let mut hasher = DefaultHasher::new();
        state(machine)?.hash(&mut hasher);
        Ok(hasher.finish())
    };
    let command = |write: u64, line: ReleaseLine| -> Bytes { command(write, line).into() };
    let hooks = Hooks { open: &open, command: &command, digest: &digest };
    let new_disk = || Ok(Disk::new(&hooks, Files::new(new_disk()?)));
    check_embedder_on::<Member<M, D>>(binaries, seeds, new_disk).map_err(|mut failure| {
        failure.likely = LIKELY.into();
        failure
    })
}
