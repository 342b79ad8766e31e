//! Three members whose state machines keep their state in redb. They drop their logs without copying
//! that state, until one falls behind and needs a copy.

mod map;

use std::path::Path;
use std::time::{Duration, Instant};

use map::Map;
use raft_ext::driver::{self, BoxError, Error, Handle, Options};
use raft_ext::{ClusterId, Config, MemberId, MemberInfo, ProtocolLevel, Role};
use raft_ext::{store::RedbStore, transport::MemoryNetwork};

fn start(id: u64, root: &Path, network: &MemoryNetwork) -> Result<Handle<Map>, BoxError> {
    let info = |id| -> Result<_, BoxError> {
        let zone = if id < 3 { "a" } else { "b" };
        Ok(MemberInfo::new(MemberId(id), zone.parse()?, format!("host{id}:7000").parse()?))
    };
    let mut config = Config::new(ClusterId(1), info(id)?, "1.0.0".parse()?, driver::random_seed());
    for founder in 1..=3 {
        config.founders.push((info(founder)?, Role::Voter));
    }
    // Far below the defaults, so that a short run drops its log.
    let mut options = Options::default();
    options.snapshot_entries = 20;
    options.retain_entries = 0;
    let store = RedbStore::open(root.join(format!("log-{id}")))?;
    let map = Map::open(&root.join(format!("map-{id}.redb")))?;
    Ok(driver::start(&config, options, store, network.transport(MemberId(id)), map)?)
}

/// Every request here is safe to repeat, even if its outcome is unknown.
fn persist<T>(mut request: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match request() {
            Err(error)
                if (error.is_transient() || error.is_unknown()) && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
}

fn await_founding(member: &Handle<Map>) -> Result<(), BoxError> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while Instant::now() < deadline {
        let registry = member.status().wait()?.registry;
        if registry.cluster_version().is_some() && registry.level() >= ProtocolLevel::TWO {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err("the members did not found their cluster".into())
}

fn get(member: &Handle<Map>, key: &'static str) -> Result<Option<String>, BoxError> {
    persist(|| member.read(|map| map.get(key)).wait())?.value
}

fn report(when: &str, members: &[Handle<Map>]) -> Result<(), Error> {
    println!("{when}");
    for member in members {
        let figures = member.metrics().wait()?;
        println!(
            "  member {}: {} syncs of the map, {} copies made, {} received, {} entries in the log",
            figures.status.id,
            figures.checkpoints_taken,
            figures.snapshots_taken,
            figures.snapshots_installed,
            figures.log_entries
        );
    }
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let (root, network) = (tempfile::tempdir()?, MemoryNetwork::new());
    let start = |id| start(id, root.path(), &network);

    // Until all have shown their version, a member keeps a copy, which an older binary could read.
    let mut members = vec![start(1)?, start(2)?, start(3)?];
    for member in &members {
        await_founding(member)?;
    }

    members.pop();
    for n in 0..100 {
        persist(|| members[0].propose(format!("key{n}=value{n}")).wait())?;
    }
    report("After 100 writes, with member 3 down:", &members)?;
    let figures = members[0].metrics().wait()?;
    assert!(figures.checkpoints_taken > 0 && figures.snapshots_taken == 0);

    members.push(start(3)?);
    assert_eq!(get(&members[2], "key0")?.as_deref(), Some("value0"));
    report("After member 3 has caught up:", &members)?;

    members.clear();
    members.extend([start(1)?, start(2)?, start(3)?]);
    for member in &members {
        assert_eq!(get(member, "key99")?.as_deref(), Some("value99"));
    }
    Ok(report("After a restart of all three:", &members)?)
}
