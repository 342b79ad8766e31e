//! The loss of a zone in a store with thousands of groups. The store is the `sharded` example's.

#[allow(dead_code, reason = "no group sleeps or comes back here")]
#[path = "../../../raft-ext/examples/sharded/fleet.rs"]
mod fleet;
#[allow(dead_code, reason = "the fleet carries the messages here")]
#[path = "../../../raft-ext/examples/ready_loop/member.rs"]
mod member;
#[path = "../../../raft-ext/examples/sharded/recovery.rs"]
mod recovery;
#[path = "../../../raft-ext/examples/ready_loop/storage.rs"]
mod storage;

use std::time::Instant;

use raft_ext::{CommitRule, PlanRequest, Scope, SecretKey, SignedBatch};

use self::fleet::Fleet;
use crate::samples::{Samples, Unit};
use crate::table::Row;

const ROUNDS: usize = 5;
const STEPS: [&str; 3] = ["planning", "the summary and the signature", "applying and writing"];

pub fn recovery() -> anyhow::Result<()> {
    let (mut few, mut all, mut steps) = <(Samples, Samples, [Samples; 3])>::default();
    let recover = |groups| recover(groups).map_err(anyhow::Error::from_boxed);
    for _ in 0..ROUNDS {
        few.push(recover(1_000)?.iter().sum());
        let seconds = recover(10_000)?;
        all.push(seconds.iter().sum());
        steps.iter_mut().zip(seconds).for_each(|(step, seconds)| step.push(seconds));
    }
    Row::new("Recovering 1,000 groups with one signature", few.show(Unit::Seconds)).print();
    Row::new("Recovering 10,000 groups with one signature", all.show(Unit::Seconds))
        .target("< 5 s", all.median() < 5.0)
        .print();
    for (name, step) in STEPS.iter().zip(steps) {
        Row::new(format!("Of that, {name}"), step.show(Unit::Seconds)).print();
    }
    Row::compare("Ten times the groups", Unit::Seconds, &all, ("itself", &few))
        .target("10×, within half", all.over(&few).median() <= 15.0)
        .print();
    Ok(())
}

/// The seconds that each of `STEPS` takes, from the request for plans until every group has
/// committed a write.
fn recover(groups: usize) -> member::Result<[f64; 3]> {
    let key = SecretKey::from_bytes([1; 32]);
    let mut fleet = Fleet::found(vec![CommitRule::CrossZone; groups], key.public_key())?;
    fleet.write_everywhere("before ")?;
    fleet.stop(&[1, 2]);
    // Three election time-outs pass before the operator acts.
    fleet.run(30)?;
    let request = PlanRequest::new(Scope::LostZone("a".parse()?), "ops", "a benchmark")?;

    let mut start = Instant::now();
    let mut lap = || std::mem::replace(&mut start, Instant::now()).elapsed().as_secs_f64();
    let batch = recovery::plan(&mut fleet, &request)?;
    let planning = lap();
    std::hint::black_box(batch.to_string());
    let signed = SignedBatch::decode(key.sign_batch(batch, false)?.encode())?;
    let signing = lap();
    let undone = recovery::apply(&mut fleet, &signed)?;
    if signed.batch().plans().len() != groups || !undone.is_empty() {
        return Err("some group was not recovered".into());
    }
    fleet.write_everywhere("after")?;
    Ok([planning, signing, lap()])
}

#[test]
fn a_few_groups_are_recovered() {
    assert!(recover(8).unwrap().iter().all(|seconds| *seconds > 0.0));
}
