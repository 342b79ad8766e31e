use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use raft_ext::driver::{self, BoxError, Handle, Options, Reply, SnapshotWriter, StateMachine};
use raft_ext::store::RedbStore;
use raft_ext::transport::{TcpConfig, TcpTransport};
use raft_ext::{Bytes, Change, ClusterId, Config, MemberId, MemberInfo, Mode, Operator};
use raft_ext::{PlanRequest, PublicKey, ReleaseLine, Role, Scope, SecretKey, Status, Verdict};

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

    /// Writes one command for each key, ended by a byte that UTF-8 text never holds.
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
        for command in BufReader::new(state).split(0xff) {
            self.apply(at, command?.into())?;
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0.clear();
        Ok(())
    }
}

struct Cluster {
    id: ClusterId,
    founders: Vec<(MemberInfo, Role)>,
    operator_key: PublicKey,
    ports: BTreeMap<u64, TcpListener>,
    data: tempfile::TempDir,
}

impl Cluster {
    fn new(operator_key: PublicKey) -> Result<Self, BoxError> {
        let (mut founders, mut ports) = (Vec::new(), BTreeMap::new());
        for (id, zone) in [(1, "a"), (2, "a"), (3, "b")] {
            let port = TcpListener::bind("127.0.0.1:0")?;
            let address = port.local_addr()?.to_string().parse()?;
            founders.push((MemberInfo::new(MemberId(id), zone.parse()?, address), Role::Voter));
            ports.insert(id, port);
        }
        let id = ClusterId(driver::random_seed());
        Ok(Self { id, founders, operator_key, ports, data: tempfile::tempdir()? })
    }

    /// Starts a member on whatever its directory holds.
    fn start(&self, id: u64) -> Result<Handle<Map>, BoxError> {
        let (me, _) = &self.founders[id as usize - 1];
        let mut config = Config::new(self.id, me.clone(), "1.0.0".parse()?, driver::random_seed());
        config.founders = self.founders.clone();
        config.operators = vec![Operator::new("alice", self.operator_key)];
        config.commit_rule = raft_ext::CommitRule::Majority;

        let options = Options::default();
        let store = RedbStore::open(self.data.path().join(id.to_string()))?;
        let port = self.ports[&id].try_clone()?;
        let tcp = TcpTransport::from_listener(TcpConfig::new(self.id, me), port, &options.logger)?;
        Ok(driver::start(&config, options, store, tcp, Map::default())?)
    }
}

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(20);

/// Only for requests that are safe to repeat, since an unknown outcome may have been a success.
fn retry<T>(request: impl Fn() -> Reply<T>) -> Result<T, driver::Error> {
    let began = Instant::now();
    loop {
        match request().wait() {
            Err(e) if (e.is_transient() || e.is_unknown()) && began.elapsed() < PATIENCE => {
                std::thread::sleep(PAUSE)
            }
            result => return result,
        }
    }
}

fn get(member: &Handle<Map>, key: &'static str) -> Result<Option<String>, driver::Error> {
    Ok(retry(|| member.read(move |map| map.0.get(key).cloned()))?.value)
}

fn wait_until(member: &Handle<Map>, wanted: impl Fn(&Status) -> bool) -> Result<Status, BoxError> {
    let began = Instant::now();
    loop {
        match member.status().wait()? {
            status if wanted(&status) => return Ok(status),
            status if began.elapsed() > PATIENCE => return Err(status.explanation().into()),
            _ => std::thread::sleep(PAUSE),
        }
    }
}

fn main() -> Result<(), BoxError> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    let key = SecretKey::from_bytes(secret);

    let cluster = Cluster::new(key.public_key())?;
    let (a1, a2, b3) = (cluster.start(1)?, cluster.start(2)?, cluster.start(3)?);
    retry(|| a1.propose("colour=teal"))?;
    assert_eq!(get(&b3, "colour")?.as_deref(), Some("teal"));
    for forecast in b3.status().wait()?.registry.forecast() {
        println!("Without zone {}: {}", forecast.zone, forecast.outlook);
    }

    b3.shutdown().wait();
    drop(b3);
    retry(|| a1.propose("shape=round"))?;

    drop((a1, a2));
    let b3 = cluster.start(3)?;
    let refusal = b3.propose("size=large").wait().unwrap_err();
    println!("Refused: {refusal}");

    let request = PlanRequest::new(Scope::LostZone("a".parse()?), "alice", "power cut in a")?;
    let plan = b3.plan_emergency(request).wait()?;
    println!("{plan}");
    assert_eq!(plan.verdict(), Verdict::MayLose);

    let accept_data_loss = true;
    let signed = key.sign_plan(&plan, accept_data_loss)?;
    let epoch = b3.apply_emergency(signed).wait()?;

    retry(|| b3.propose("size=large"))?;
    assert_eq!(get(&b3, "colour")?.as_deref(), Some("teal"));
    assert_eq!(get(&b3, "shape")?, None);
    let status = b3.status().wait()?;
    println!("{}\nLosses: {}", status.explanation(), status.losses);

    let (a1, a2) = (cluster.start(1)?, cluster.start(2)?);
    for member in [&a1, &a2] {
        wait_until(member, |status| status.epoch == epoch && status.fenced_by.is_none())?;
        assert_eq!(get(member, "size")?.as_deref(), Some("large"));
        assert_eq!(get(member, "shape")?, None);
    }
    let status = wait_until(&b3, |status| status.losses.potential.is_some())?;
    println!("{}\nLosses: {}", status.explanation(), status.losses);

    let mut lost = BTreeMap::new();
    for member in [&a1, &a2] {
        let Some(export) = member.export_quarantine(epoch)? else { continue };
        for entry in export.entries() {
            let entry = entry?;
            lost.insert((entry.term, entry.index), entry.command);
        }
    }
    for command in lost.into_values() {
        println!("Lost: {}", String::from_utf8_lossy(&command));
        retry(|| b3.propose(command.clone()))?;
    }
    assert_eq!(get(&a1, "shape")?.as_deref(), Some("round"));
    for member in [&a1, &a2] {
        member.delete_quarantine(epoch)?;
    }

    b3.change(Change::Promote(vec![MemberId(1), MemberId(2)])).wait()?;
    let status = wait_until(&b3, |status| status.mode == Mode::Normal)?;
    println!("{}", status.explanation());

    Ok(())
}
