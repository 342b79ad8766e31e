//! Members in memory, and the operator's files for them.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use raft_ext::admin::client::ClientFile;
use raft_ext::admin::{OperatorKey, Program};
use raft_ext::driver::{self, BoxError, Handle, Options, SnapshotWriter, StateMachine};
use raft_ext::store::MemoryStore;
use raft_ext::transport::MemoryNetwork;
use raft_ext::{Bytes, ClusterId, Config, MemberId, MemberInfo, ReleaseLine, Role};

pub const PROGRAM: Program = Program::new("mystore");
pub const CLUSTER: ClusterId = ClusterId(7);
pub const TICK: Duration = Duration::from_millis(10);

/// Its state is all of its commands, end to end.
#[derive(Default)]
pub struct Tape(Vec<u8>);

impl StateMachine for Tape {
    type Output = ();

    fn apply(&mut self, _: u64, command: Bytes) -> Result<(), BoxError> {
        self.0.extend(command);
        Ok(())
    }

    fn snapshot(&mut self, _: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let view = self.0.clone();
        Ok(Box::new(move |out| Ok(out.write_all(&view)?)))
    }

    fn restore(&mut self, _: u64, _: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        self.reset()?;
        Ok(state.read_to_end(&mut self.0).map(drop)?)
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0.clear();
        Ok(())
    }
}

/// The configuration of member `id`. Member 1 is the one voter, and 2 a learner in another zone.
pub fn config(id: u64, key: &OperatorKey) -> Config {
    let info = |id: u64| {
        let (zone, address) = (["a", "b"][id as usize - 1], format!("host-{id}:7000"));
        MemberInfo::new(MemberId(id), zone.parse().unwrap(), address.parse().unwrap())
    };
    let mut config = Config::new(CLUSTER, info(id), "1.0.0".parse().unwrap(), id);
    config.founders = vec![(info(1), Role::Voter), (info(2), Role::Learner)];
    config.operators = vec![key.operator()];
    config
}

/// Starts a member that keeps no log behind a snapshot.
pub fn start(config: &Config, network: &MemoryNetwork) -> Handle<Tape> {
    let mut options = Options::default();
    (options.tick, options.retain_entries, options.catch_up_bytes) = (TICK, 0, 0);
    let transport = network.transport(config.member.id);
    driver::start(config, options, MemoryStore::new(), transport, Tape::default()).unwrap()
}

/// A `client.toml` that lists only member 1.
pub fn client_file(address: impl std::fmt::Display) -> ClientFile {
    let text = format!("cluster = '{CLUSTER}'\nmembers = [{{ id = 1, address = '{address}' }}]");
    ClientFile::parse(PROGRAM, Path::new("client.toml"), text.as_bytes()).unwrap()
}

#[track_caller]
pub fn eventually<T, E: std::fmt::Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(problem) if Instant::now() > deadline => panic!("gave up waiting: {problem:?}"),
            Err(_) => std::thread::sleep(TICK),
        }
    }
}
