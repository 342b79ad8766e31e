//! A store with a hundred groups loses a zone, and recovers with one signature. It needs no crate
//! features. Each member runs the loop of the `ready_loop` example.

mod fleet;
#[allow(dead_code, reason = "the fleet carries the messages here")]
#[path = "../ready_loop/member.rs"]
mod member;
mod recovery;
#[path = "../ready_loop/storage.rs"]
mod storage;

use raft_ext::{CommitRule, Mode, PlanRequest, Scope, SecretKey, SignedBatch};

use fleet::Fleet;
use member::Result;

const ZONE_A: &[u64] = &[1, 2];

fn main() -> Result {
    // A real key is 32 random bytes, and stays with the operator.
    let key = SecretKey::from_bytes([7; 32]);
    // The last four groups commit in one zone, and will be the summary's exceptions.
    let rules = [[CommitRule::CrossZone; 96].as_slice(), &[CommitRule::Majority; 4]].concat();
    let mut fleet = Fleet::found(rules, key.public_key())?;
    fleet.write_everywhere("before ")?;
    fleet.run(5)?;
    fleet.one_of_each().into_iter().for_each(|(group, _)| fleet.sleep(group));

    fleet.stop(ZONE_A);
    let request = PlanRequest::new(Scope::LostZone("a".parse()?), "ops", "zone a has no power")?;
    let batch = recovery::plan(&mut fleet, &request)?;
    println!("{batch}\n");

    let accept_data_loss = true;
    let file = key.sign_batch(batch, accept_data_loss)?.encode();
    let undone = recovery::apply(&mut fleet, &SignedBatch::decode(file)?)?;
    assert!(undone.is_empty(), "apply again, once these are seen to: {undone:?}");
    fleet.write_everywhere("after")?;
    println!("Every group takes writes in zone b.");

    fleet.restart(ZONE_A)?;
    fleet.run_until(|member| {
        member.state == b"before after" && member.node.status().mode != Mode::Fenced
    })?;
    println!("Zone a is back, and has caught up.");
    Ok(())
}
