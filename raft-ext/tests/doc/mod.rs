// What the examples in the driver's documentation leave out.

include!("counter.rs");

/// The only member of a cluster in memory, once it takes writes.
pub fn member() -> Result<raft_ext::driver::Handle<Counter>, BoxError> {
    use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Role, driver, store, transport};
    let me = MemberInfo::new(MemberId(1), "a".parse()?, "host:7000".parse()?);
    let mut config = Config::new(ClusterId(1), me.clone(), "1.0.0".parse()?, 1);
    config.founders = vec![(me.clone(), Role::Voter)];
    let (store, transport) = (store::MemoryStore::new(), transport::MemoryNetwork::new().transport(me.id));
    let member = driver::start(&config, Default::default(), store, transport, Counter(0))?;
    while member.status().wait()?.unavailable.is_some() {
        std::thread::yield_now();
    }
    Ok(member)
}
