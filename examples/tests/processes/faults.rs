//! A bounded run of seeded faults, whose client history must be linearizable. Clients of etcd's API
//! transact and watch through it too.
//!
//! `ZONEKV_SEED` picks the faults and the requests, though not the timing of real processes, and
//! `ZONEKV_ROUNDS` says how many times every kind of fault is played.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use porcupine_rs::{CheckResult, Model, Operation};
use rustix::process::Signal;

use crate::etcd::transactions::Transactions;
use crate::support::*;

const ALL: [u64; 5] = [1, 2, 3, 4, 5];
const ZONES: [(&str, &[u64]); 2] = [("a", &[1, 2, 3]), ("b", &[4, 5])];
const KEYS: u8 = 6;
/// Added to every sync. A write waits for a few in turn, and must still end before its client
/// gives up.
const SLOW_SYNC: Duration = Duration::from_millis(40);
/// Bytes a second. The large value takes longer than an election time-out to cross such a link.
const NARROW: usize = 64 << 10;
const LARGE_VALUE: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAny,
    KillAll,
    PauseLeader,
    IsolateLeader,
    ZoneDies,
    ZoneCutOff,
    LeaderDiskHangs,
    FollowerDiskHangs,
    /// Every member's syncs are slow, and the lead must move meanwhile.
    SlowSyncs,
    /// The links between the zones are narrow, and a large value must cross them.
    NarrowLinks,
    /// The leader keeps its own zone and loses the other.
    LeaderCutFromZone,
    /// The link between the leader and one follower is cut one way, the other way, and both ways.
    SingleLink,
}

impl Fault {
    const ALL: [Self; 12] = [
        Self::KillAny,
        Self::KillAll,
        Self::PauseLeader,
        Self::IsolateLeader,
        Self::ZoneDies,
        Self::ZoneCutOff,
        Self::LeaderDiskHangs,
        Self::FollowerDiskHangs,
        Self::SlowSyncs,
        Self::NarrowLinks,
        Self::LeaderCutFromZone,
        Self::SingleLink,
    ];

    /// Each fault lasts until writes have gone on in spite of it. False if a cut stopped no message:
    /// should the lead move by itself, a link that was the leader's falls idle.
    fn play(self, cluster: &mut Cluster, clients: &Clients, rng: &mut Rng) -> bool {
        let leader = cluster.leader(1);
        let others: Vec<_> = ALL.into_iter().filter(|&id| id != leader).collect();
        let follower = *rng.choice(&others).unwrap();
        let await_successor = |cluster: &Cluster| {
            cluster.http.await_status(others[0], |status| {
                status["leader"].as_u64().is_some_and(|id| id != leader)
            });
            clients.await_progress();
        };
        match self {
            Self::KillAny => {
                let victim = [rng.choice(ALL).unwrap()];
                cluster.kill(&victim);
                clients.await_progress();
                cluster.start(&victim);
            }
            Self::KillAll => {
                cluster.kill(&ALL);
                cluster.start(&ALL);
            }
            Self::PauseLeader => {
                cluster.signal(leader, Signal::STOP);
                await_successor(cluster);
                cluster.signal(leader, Signal::CONT);
            }
            Self::IsolateLeader => {
                let links = both_ways(&[leader], &others);
                return while_cut(cluster, &links, || await_successor(cluster));
            }
            Self::ZoneDies | Self::ZoneCutOff => self.lose_zone(cluster, clients, rng.usize(..2)),
            Self::LeaderDiskHangs => while_hung(cluster, leader, || await_successor(cluster)),
            Self::FollowerDiskHangs => while_hung(cluster, follower, || clients.await_progress()),
            Self::SlowSyncs => {
                ALL.into_iter().for_each(|id| cluster.disks().slow(id, SLOW_SYNC));
                until("no sync is slowed", || ALL.iter().all(|&id| cluster.disks().has_held(id)));
                // The leader is still heard, and hears nobody.
                let links: Vec<_> = others.iter().map(|&id| (id, leader)).collect();
                let took_place = while_cut(cluster, &links, || await_successor(cluster));
                ALL.into_iter().for_each(|id| cluster.disks().mend(id));
                return took_place;
            }
            Self::NarrowLinks => {
                let links = both_ways(ZONES[0].1, ZONES[1].1);
                links.iter().for_each(|&(from, to)| cluster.network.narrow(from, to, NARROW));
                cluster.http.put(leader, "large", [b'x'; LARGE_VALUE]);
                let carried_it = |&(from, to): &Link| cluster.network.held(from, to) >= LARGE_VALUE;
                assert!(links.iter().any(carried_it), "the value crossed no narrow link");
                clients.await_progress();
                cluster.network.heal();
            }
            Self::LeaderCutFromZone => {
                let (_, far) = ZONES.iter().find(|(_, ids)| !ids.contains(&leader)).unwrap();
                return while_cut(cluster, &both_ways(&[leader], far), || await_successor(cluster));
            }
            Self::SingleLink => {
                let (out, back) = ((leader, follower), (follower, leader));
                let cuts = [&[out][..], &[back], &[out, back]];
                return cuts.iter().all(|cut| while_cut(cluster, cut, || clients.await_progress()));
            }
        }
        true
    }

    fn lose_zone(self, cluster: &mut Cluster, clients: &Clients, zone: usize) {
        let ((name, lost), (_, kept)) = (ZONES[zone], ZONES[1 - zone]);
        match self {
            Self::ZoneDies => cluster.kill(lost),
            _ => cluster.network.partition(lost, kept),
        }
        cluster.out_of_reach(lost, || cluster.recover(&format!("--lost-zone {name}"), "lossless"));
        clients.await_progress();
        match self {
            Self::ZoneDies => cluster.start(lost),
            _ => {
                let is_felt = |&(from, to): &Link| cluster.network.held(from, to) > 0;
                assert!(both_ways(lost, kept).iter().any(is_felt), "the cut stopped no message");
                cluster.network.heal();
            }
        }
        cluster.fail_back(kept[0], lost);
    }
}

/// From one member to another.
type Link = (u64, u64);

fn both_ways(one: &[u64], other: &[u64]) -> Vec<Link> {
    one.iter().flat_map(|&a| other.iter().flat_map(move |&b| [(a, b), (b, a)])).collect()
}

/// Returns whether the cut stopped any message.
fn while_cut(cluster: &Cluster, links: &[Link], meanwhile: impl FnOnce()) -> bool {
    links.iter().for_each(|&(from, to)| cluster.network.cut(from, to));
    meanwhile();
    let stopped_any = links.iter().any(|&(from, to)| cluster.network.held(from, to) > 0);
    cluster.network.heal();
    stopped_any
}

#[track_caller]
fn while_hung(cluster: &Cluster, id: u64, meanwhile: impl FnOnce()) {
    cluster.disks().hang(id);
    until("no sync hangs", || cluster.disks().has_held(id));
    meanwhile();
    cluster.disks().mend(id);
}

#[derive(Clone, Debug)]
enum Access {
    Put(String),
    Append(String),
    /// What was read; empty for a key that is absent.
    Get(String),
}

#[derive(Clone, Debug)]
struct Store;

impl Model for Store {
    type State = String;
    type Op = (u8, Access);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        history.iter().for_each(|operation| {
            by_key.entry(operation.op.0).or_default().push(operation.clone())
        });
        by_key.into_values().collect()
    }

    fn init() -> String {
        String::new()
    }

    fn step(state: &String, (_, access): &Self::Op) -> (bool, String) {
        match access {
            Access::Put(value) => (true, value.clone()),
            Access::Append(value) => (true, format!("{state}{value}")),
            Access::Get(value) => (value == state, state.clone()),
        }
    }
}

const NEVER: i64 = i64::MAX;

pub struct Clients {
    http: Http,
    began: Instant,
    stopped: AtomicBool,
    history: Mutex<Vec<Operation<Store>>>,
}

impl Clients {
    /// Sends random requests to one member, however unwell it is.
    fn run(&self, id: u64, mut rng: Rng) {
        for serial in (0..).take_while(|_| !self.stopped.load(Ordering::Relaxed)) {
            let (key, token) = (rng.u8(..KEYS), format!("[{id}.{serial}]"));
            let method = rng.choice(["GET", "GET", "PUT", "POST"]).unwrap();
            let operation = self.request(id, method, key, token);
            self.history.lock().unwrap().extend(operation);
            std::thread::sleep(Duration::from_millis(rng.u64(..10)));
        }
    }

    /// `None` if the member promised that nothing happened: should that write ever be read, the
    /// history is not linearizable.
    fn request(&self, id: u64, method: &str, key: u8, token: String) -> Option<Operation<Store>> {
        let now = || self.began.elapsed().as_nanos() as i64;
        let body = if method == "GET" { "" } else { &token };
        let call_time = now();
        let answer = self.http.send(id, &format!("{method} /kv/{key}"), &[], body.as_bytes());
        let write = if method == "PUT" { Access::Put(token) } else { Access::Append(token) };
        let (access, return_time) = match (method, answer) {
            ("GET", Ok(answer)) if answer.status == 200 => (Access::Get(answer.text()), now()),
            ("GET", Ok(answer)) if answer.status == 404 => (Access::Get(String::new()), now()),
            ("GET", _) => return None,
            (_, Ok(answer)) if answer.status == 200 => (write, now()),
            (_, Ok(answer)) if answer.status != 504 => return None,
            (_, Err(ureq::Error::Io(error))) if error.kind() == ErrorKind::ConnectionRefused => {
                return None;
            }
            _ => (write, NEVER),
        };
        Some(Operation {
            client_id: None,
            call_time,
            return_time,
            op: (key, access),
            metadata: None,
        })
    }

    fn acknowledged_writes(&self) -> usize {
        let history = self.history.lock().unwrap();
        let answered = history.iter().filter(|operation| operation.return_time != NEVER);
        answered.filter(|operation| !matches!(operation.op.1, Access::Get(_))).count()
    }

    /// Reads do not count, because they can go on while no disk takes a write.
    #[track_caller]
    pub fn await_progress(&self) {
        let goal = self.acknowledged_writes() + 10;
        until("no write is acknowledged", || self.acknowledged_writes() >= goal);
    }
}

/// Stops the clients even if the test fails.
struct StopOnDrop<'a>(&'a Clients, &'a Transactions);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        self.1.stop();
    }
}

/// A write of unknown outcome that nobody read can be taken never to have happened. Leaving
/// those out changes no verdict, and keeps the search small.
fn check(mut history: Vec<Operation<Store>>) -> CheckResult {
    let read = |operation: &Operation<Store>| match &operation.op.1 {
        Access::Get(value) => value.clone(),
        _ => String::new(),
    };
    let all_read: String = history.iter().map(read).collect();
    history.retain(|operation| match &operation.op.1 {
        Access::Put(token) | Access::Append(token) => {
            operation.return_time != NEVER || all_read.contains(token)
        }
        Access::Get(_) => true,
    });
    porcupine_rs::check_operations_timeout(&history, Duration::from_secs(120))
}

/// Makes the last read of a key return what the first did.
fn with_a_stale_read(mut history: Vec<Operation<Store>>) -> Vec<Operation<Store>> {
    history.sort_by_key(|operation| operation.call_time);
    let mut reads =
        history.iter_mut().filter(|operation| matches!(operation.op, (0, Access::Get(_))));
    let (first, last) = (reads.next().unwrap(), reads.next_back().unwrap());
    last.op = first.op.clone();
    history
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

#[test]
fn the_history_stays_linearizable_through_faults_of_processes_disks_links_and_zones() {
    let mut cluster = Cluster::init(THREE_PLUS_TWO, CROSS_ZONE)
        .with("tick_ms = 30\nsnapshot_entries = 200\nretain_entries = 20")
        .proxied()
        .on_faulty_disks();
    cluster.version = "1.3.0";
    assert_linearizable(&mut cluster.running(), |cluster, clients, rng| {
        for _ in 0..setting("ZONEKV_ROUNDS", 1) {
            let mut faults = Fault::ALL;
            rng.shuffle(&mut faults);
            for fault in faults {
                println!("{:.1?}: {fault:?}", clients.began.elapsed());
                let mut rng = rng.fork();
                until("the fault does not take place", || fault.play(cluster, clients, &mut rng));
                ALL.into_iter().for_each(|id| cluster.await_healthy(id));
                clients.await_progress();
            }
        }
    });
}

/// Runs clients on each of five members while `disturb` lasts, and checks their history.
pub fn assert_linearizable(
    cluster: &mut Cluster,
    disturb: impl FnOnce(&mut Cluster, &Clients, &mut Rng),
) {
    let mut rng = Rng::with_seed(setting("ZONEKV_SEED", 1));
    let clients = &Clients {
        http: cluster.http.impatient(),
        began: Instant::now(),
        stopped: false.into(),
        history: Mutex::default(),
    };
    let transactions = Transactions::on(cluster, &ALL);
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(clients, &transactions);
        transactions.start(scope, &mut rng.fork());
        for (id, rng) in ALL.map(|id| (id, rng.fork())) {
            scope.spawn(move || clients.run(id, rng));
        }
        disturb(cluster, clients, &mut rng);
    });
    transactions.assert_sound();
    let mut history = clients.history.lock().unwrap().clone();
    for key in 0..KEYS {
        history.extend(ALL.map(|id| {
            eventually(|| {
                clients.request(id, "GET", key, String::new()).ok_or("no final read".to_owned())
            })
        }));
    }
    let unknown = history.iter().filter(|operation| operation.return_time == NEVER).count();
    println!("{} operations, {unknown} of unknown outcome", history.len());
    assert_eq!(check(history.clone()), CheckResult::Ok, "{history:?}");
    assert_eq!(check(with_a_stale_read(history)), CheckResult::Illegal, "the check cannot fail");
}
