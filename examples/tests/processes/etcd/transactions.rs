//! Clients that transact and watch through faults, and the check of what they saw.
//!
//! Revisions order all writes, so nothing has to be searched for. If every watcher saw the same
//! unbroken history, each answer agrees with that history at its revision, and revisions follow real
//! time, then the transactions are linearizable.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::Scope;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;

use super::client::*;
use crate::support::*;

const PREFIX: &str = "txn/";
const KEYS: u8 = 4;

/// Reads every key. If its token is not empty, and `guard` is unmodified since `seen`, it first puts
/// that token in two keys.
#[derive(Clone, Debug)]
struct Call {
    token: Bytes,
    guard: Bytes,
    seen: i64,
    began: Instant,
    ended: Instant,
    answer: Said<TxnResponse>,
}

pub struct Transactions {
    clients: Vec<Etcd>,
    /// The revision before any client began.
    first: i64,
    /// The watchers end here.
    last: AtomicI64,
    stopped: AtomicBool,
    calls: Mutex<Vec<Call>>,
    watched: Mutex<Vec<Vec<Event>>>,
}

impl Transactions {
    pub fn on(cluster: &Cluster, ids: &[u64]) -> Self {
        Self {
            first: cluster.etcd(ids[0]).revision(),
            clients: ids.iter().map(|&id| cluster.etcd(id)).collect(),
            last: i64::MAX.into(),
            stopped: false.into(),
            calls: Mutex::default(),
            watched: Mutex::default(),
        }
    }

    /// A writer and a watcher for each member, however unwell it is.
    pub fn start<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, rng: &mut Rng) {
        for (number, client) in self.clients.iter().enumerate() {
            let rng = rng.fork();
            scope.spawn(move || self.transact(number, &client.impatient(), rng));
            scope.spawn(move || self.watch(&client.impatient()));
        }
    }

    /// Ends the writers. The watchers go on to the present revision, unless the test has failed.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.last
            .store(if std::thread::panicking() { 0 } else { self.clients[0].revision() }, Relaxed);
    }

    fn transact(&self, number: usize, client: &Etcd, mut rng: Rng) {
        let mut known = BTreeMap::new();
        for serial in (0..).take_while(|_| !self.stopped.load(Relaxed)) {
            let (first, step) = (rng.u8(..KEYS), rng.u8(1..KEYS));
            let [guard, other] = [first, (first + step) % KEYS].map(|n| format!("{PREFIX}{n}"));
            let token = if rng.bool() { format!("{number}.{serial}") } else { String::new() };
            let seen = known.get(guard.as_bytes()).copied().unwrap_or(0);
            let mut txn = put_if_unmodified(&guard, seen, &token);
            txn.success.push(operation(operation::Request::Put(put(&other, &token))));
            txn.success.retain(|_| !token.is_empty());
            txn.failure = vec![operation(operation::Request::Range(under(PREFIX)))];
            txn.success.extend(txn.failure.clone());

            let (began, answer, ended) = (Instant::now(), client.txn(txn), Instant::now());
            known.extend(answer.iter().flat_map(found).map(|kv| (kv.key.clone(), kv.mod_revision)));
            let call =
                Call { token: bytes(token), guard: bytes(guard), seen, began, ended, answer };
            // One that ends later than the watchers do cannot be compared with what they saw.
            if !self.stopped.load(Relaxed) {
                self.calls.lock().unwrap().push(call);
            }
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
        }
    }

    /// Watches every key, those of `/kv` too, and resumes whenever the stream ends.
    fn watch(&self, client: &Etcd) {
        let (mut events, mut stream) = (Vec::new(), None);
        let mut advance = |reached: &mut i64| -> Said<()> {
            let mut open = match stream.take() {
                Some(open) => open,
                None => client.try_stream().inspect(|new: &Watches| {
                    let (key, range_end) = (bytes([0]), bytes([0]));
                    new.create(CreateWatch { key, range_end, ..watch_under(PREFIX, *reached + 1) });
                })?,
            };
            if let Some(answer) = open.within(Duration::from_millis(100))? {
                assert!(!answer.canceled, "{answer:?}");
                *reached = answer.events.last().map_or(*reached, modified);
                events.extend(answer.events);
            }
            stream = Some(open);
            Ok(())
        };
        let (mut reached, mut deadline) = (self.first, None);
        while reached < self.last.load(Relaxed) {
            if advance(&mut reached).is_err() {
                std::thread::sleep(Duration::from_millis(50));
            }
            if self.stopped.load(Relaxed) {
                let deadline = deadline.get_or_insert(Instant::now() + Duration::from_secs(90));
                assert!(Instant::now() < *deadline, "a watcher is stuck at revision {reached}");
            }
        }
        events.retain(|event| modified(event) <= self.last.load(Relaxed));
        self.watched.lock().unwrap().push(events);
    }

    #[track_caller]
    pub fn assert_sound(self) {
        let (calls, watched) =
            (self.calls.into_inner().unwrap(), self.watched.into_inner().unwrap());
        let (history, revisions) = (&watched[0], self.first + 1..=self.last.into_inner());
        assert!(watched.iter().all(|other| other == history), "the watchers disagree");
        assert_eq!(check_unbroken(history, revisions.clone()), Ok(()));
        assert_eq!(check_calls(history, &calls), Ok(()));
        let writes: Vec<_> = (0..calls.len()).filter(|&n| calls[n].wrote_at().is_some()).collect();
        println!(
            "{} transactions, {} that wrote, {} events",
            calls.len(),
            writes.len(),
            history.len()
        );

        let mut with_a_gap = history.clone();
        with_a_gap.retain(|event| modified(event) != revisions.start() + 1);
        assert!(check_unbroken(&with_a_gap, revisions).is_err(), "the check cannot fail");
        let (mut with_a_stale_answer, end) = (calls.clone(), Instant::now());
        with_a_stale_answer.push(Call { began: end, ended: end, ..calls[writes[0]].clone() });
        assert!(check_calls(history, &with_a_stale_answer).is_err(), "the check cannot fail");
    }
}

impl Call {
    fn wrote_at(&self) -> Option<i64> {
        let answer = self.answer.as_ref().ok()?;
        (answer.succeeded && !self.token.is_empty()).then(|| revision(answer.header))
    }
}

fn found(answer: &TxnResponse) -> &[KeyValue] {
    match answer.outcomes.last().and_then(|outcome| outcome.response.as_ref()) {
        Some(outcome::Response::Range(range)) => &range.kvs,
        other => panic!("a transaction ends with its range, and not with {other:?}"),
    }
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

/// Each revision comes once and in order, and each event follows on from its key's last.
fn check_unbroken(history: &[Event], all: std::ops::RangeInclusive<i64>) -> Result<(), String> {
    let revisions =
        history.chunk_by(|a, b| modified(a) == modified(b)).map(|same| modified(&same[0]));
    require(revisions.eq(all), || "a revision is missing, repeated or out of order".into())?;
    let mut latest = BTreeMap::new();
    history.iter().try_for_each(|event| {
        let kv = event.kv.as_ref().unwrap();
        let before = latest.insert(&kv.key, kv);
        require(before == event.prev_kv.as_ref(), || format!("{event:?} follows {before:?}"))
    })
}

fn check_calls(history: &[Event], calls: &[Call]) -> Result<(), String> {
    let (mut versions, mut written) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let puts = history.iter().filter_map(|event| event.kv.as_ref());
    for kv in puts.filter(|kv| kv.key.starts_with(PREFIX.as_bytes())) {
        versions.entry(&kv.key).or_default().push(kv);
        written.entry(&kv.value).or_default().push(kv.mod_revision);
    }
    let at = |key: &Bytes, revision: i64| {
        let all = versions.get(key)?;
        all[..all.partition_point(|kv| kv.mod_revision <= revision)].last().copied()
    };
    let mut answered: Vec<_> = calls.iter().filter(|call| call.answer.is_ok()).collect();
    answered.sort_by_key(|call| call.ended);
    let highest = answered.iter().scan(0, |highest, call| {
        *highest = revision(call.answer.as_ref().unwrap().header).max(*highest);
        Some(*highest)
    });
    let highest: Vec<_> = std::iter::once(0).chain(highest).collect();

    calls.iter().try_for_each(|call| {
        let problem = |what: &'static str| move || format!("{what}: {call:?}");
        let floor = highest[answered.partition_point(|other| other.ended < call.began)];
        let holds_at =
            |revision| at(&call.guard, revision).map_or(0, |kv| kv.mod_revision) == call.seen;
        let effect = match written.get(&call.token).map(Vec::as_slice) {
            None => None,
            Some(&[one, other]) if one == other && one > floor && holds_at(one - 1) => Some(one),
            Some(_) => return Err(problem("it was not atomic, in its time and guarded")()),
        };
        let answer = match &call.answer {
            Ok(answer) => answer,
            Err(said) => {
                return require(said != ELSEWHERE || effect.is_none(), problem("it was refused"));
            }
        };
        let now = revision(answer.header);
        require(effect == call.wrote_at(), problem("its answer and its effect differ"))?;
        require(now >= floor, problem("it is stale"))?;
        require(
            effect.is_some() || answer.succeeded == holds_at(now),
            problem("it compared wrongly"),
        )?;
        let state = versions.keys().filter_map(|key| at(key, now));
        require(state.eq(found(answer)), problem("it read what never was"))
    })
}
