//! A replicated map on the driver: three members in two zones, on real sockets and disks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::{net::TcpListener, thread::sleep, time::Duration};

use raft_ext::driver::{self, BoxError, Options, Reply, SnapshotWriter, StateMachine};
use raft_ext::store::RedbStore;
use raft_ext::transport::{TcpConfig, TcpTransport};
use raft_ext::{Bytes, ClusterId, Config, MemberId, MemberInfo, ReleaseLine, Role};

/// A command is `key=value`. A snapshot is commands, each ended by a byte that no text holds.
#[derive(Default)]
struct Map(BTreeMap<String, String>);

impl StateMachine for Map {
    /// The key's previous value.
    type Output = Option<String>;

    fn apply(&mut self, _index: u64, command: Bytes) -> Result<Option<String>, BoxError> {
        let text = String::from_utf8_lossy(&command);
        let (key, value) = text.split_once('=').unwrap_or((&text, ""));
        Ok(self.0.insert(key.into(), value.into()))
    }

    fn snapshot(&mut self, _line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let view = self.0.clone();
        Ok(Box::new(move |out| {
            for (key, value) in view {
                write!(out, "{key}={value}")?;
                out.write_all(&[0xff])?;
            }
            Ok(())
        }))
    }

    fn restore(&mut self, at: u64, _: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        self.reset()?;
        let mut commands = BufReader::new(state).split(0xff);
        commands.try_for_each(|command| self.apply(at, command?.into()).map(drop))
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0.clear();
        Ok(())
    }
}

/// Only for requests that are safe to repeat, since an unknown outcome may be a success.
fn retry<T>(request: impl Fn() -> Reply<T>) -> Result<T, driver::Error> {
    for _ in 0..200 {
        match request().wait() {
            Err(e) if e.is_transient() || e.is_unknown() => sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
    request().wait()
}

fn main() -> Result<(), BoxError> {
    let cluster = ClusterId(driver::random_seed());
    let data = std::env::temp_dir().join(format!("replicated-map-{cluster}"));
    let (mut founders, mut listeners) = (Vec::new(), Vec::new());
    for (id, zone) in [(1, "a"), (2, "a"), (3, "b")] {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?.to_string().parse()?;
        let info = MemberInfo::new(MemberId(id), zone.parse()?, address);
        founders.push((info, Role::Voter));
        listeners.push(listener);
    }

    // In production each of these is a process on its own machine.
    let mut members = Vec::new();
    for ((me, _), listener) in founders.iter().zip(listeners) {
        let (binary, seed) = ("1.0.0".parse()?, driver::random_seed());
        let mut config = Config::new(cluster, me.clone(), binary, seed);
        config.founders = founders.clone();
        let options = Options::default();
        let store = RedbStore::open(data.join(me.id.to_string()))?;
        let tcp = TcpConfig::new(cluster, me);
        let tcp = TcpTransport::from_listener(tcp, listener, &options.logger)?;
        members.push(driver::start(&config, options, store, tcp, Map::default())?);
    }

    // Any member takes a write, and any reads it back, also once the first has left.
    let written = retry(|| members[0].propose("colour=teal"))?;
    println!("wrote at index {}", written.index);
    members[0].shutdown().wait();
    let read = retry(|| members[2].read(|map| map.0.get("colour").cloned()))?;
    println!("read {:?} at index {}", read.value, read.index);
    assert_eq!(read.value.as_deref(), Some("teal"));

    drop(members);
    Ok(std::fs::remove_dir_all(data)?)
}
