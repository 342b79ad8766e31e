//! Nodes on a hand-written `Ready` loop with a storage of their own. It needs only a codec.

mod member;
mod storage;

use member::{Member, Result, run_until};
use raft_ext::{Change, ClusterId, Config, MemberId, MemberInfo, Refusal, Role};

fn info(id: u64) -> Result<MemberInfo> {
    let (zone, address) = (["a", "b"][id as usize % 2], format!("host-{id}:7000"));
    Ok(MemberInfo::new(MemberId(id), zone.parse()?, address.parse()?))
}

fn start(id: u64, founders: &[(MemberInfo, Role)]) -> Result<Member> {
    // Each member starts only once here. Otherwise its seed must be new each time.
    let mut config = Config::new(ClusterId(7), info(id)?, "1.2.0".parse()?, id);
    config.founders = founders.to_vec();
    Member::start(config, storage::Memory::default())
}

fn add(id: u64, version: &str) -> Result<Change> {
    let (member, binary) = (info(id)?, version.parse()?);
    Ok(Change::AddLearner { member, binary })
}

fn main() -> Result {
    let founders = (1..=3).map(|id| Ok((info(id)?, Role::Voter)));
    let founders = founders.collect::<Result<Vec<_>>>()?;
    let members = (1..=3).map(|id| start(id, &founders));
    let mut members = members.collect::<Result<Vec<_>>>()?;
    run_until(&mut members, |all| all[0].node.registry().cluster_version().is_some())?;

    members[0].node.propose("", "hello")?;
    run_until(&mut members, |all| all.iter().all(|m| m.state == b"hello"))?;
    members.iter_mut().try_for_each(Member::snapshot)?;
    println!("three members hold the write, and have compacted their logs");

    let refusal = members[0].node.propose_change(add(4, "1.4.0")?).unwrap_err();
    assert!(matches!(refusal, Refusal::Skew { .. }));
    println!("refused: {refusal}");

    members[0].node.propose_change(add(4, "1.3.0")?)?;
    members.push(start(4, &[])?);
    run_until(&mut members, |all| all[3].state == b"hello")?;
    println!("a fourth, on the next version, has caught up from a snapshot");
    Ok(())
}
