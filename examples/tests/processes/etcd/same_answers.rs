//! Seeded random requests, watches and leases get the same answers from zonekv as from etcd.
//!
//! `ZONEKV_SEED` is the first seed, `ZONEKV_ROUNDS` the number of seeds, and `ZONEKV_STEPS` the
//! requests for each.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;

use super::ALONE;
use super::client::*;
use super::peers::RealEtcd;
use super::requests::{LEASES, Requests};
use crate::faults::setting;
use crate::support::*;

/// One of the two stores, with a stream of watches.
struct Side {
    client: Etcd,
    stream: Watches,
    /// By watch. How they were grouped into answers is a matter of timing.
    events: BTreeMap<i64, Vec<Event>>,
}

impl Side {
    fn new(client: Etcd) -> Self {
        // A stream without a watch says nothing of its progress.
        Self { stream: client.watch(watch_under("~", 0)), client, events: BTreeMap::new() }
    }

    fn keep_events(&mut self, answer: WatchResponse) -> Option<WatchResponse> {
        if answer.events.is_empty() {
            return Some(answer);
        }
        self.events.entry(answer.watch_id).or_default().extend(answer.events);
        None
    }

    /// The next answer that creates or cancels a watch.
    fn notice(&mut self) -> WatchResponse {
        loop {
            let answer = self.stream.next();
            if let Some(notice) = self.keep_events(answer).filter(|a| a.created || a.canceled) {
                return notice;
            }
        }
    }

    /// Takes all events up to `now`, by the store's own word that it has sent them.
    fn settle(&mut self, now: i64) -> BTreeMap<i64, Vec<Event>> {
        until("the watches do not catch up", || {
            self.stream.ask_progress();
            while let Some(answer) = self.stream.within(Duration::from_millis(20)).unwrap() {
                let Some(progress) = self.keep_events(answer) else { continue };
                assert!(progress.watch_id == -1 && !progress.canceled, "{progress:?}");
                if revision(progress.header) == now {
                    return true;
                }
            }
            false
        });
        std::mem::take(&mut self.events)
    }
}

/// An answer as text, without the numbers that name a cluster, a member and a term.
fn comparable(answer: &impl Debug) -> String {
    let mut text = format!("{answer:?}");
    for field in ["cluster: ", "member: ", "term: "] {
        let parts = text.split(field).map(|part| part.trim_start_matches(char::is_numeric));
        text = parts.collect::<Vec<_>>().join(field);
    }
    text
}

struct Run {
    sides: [Side; 2],
    requests: Requests,
    compacted: i64,
    watches: Vec<i64>,
    latest_start: i64,
    events: usize,
}

impl Run {
    /// Asks both, and gives the answer that they agree on.
    #[track_caller]
    fn both<T: Debug>(&mut self, request: impl Debug, ask: impl Fn(&mut Side) -> T) -> T {
        let [ours, etcds] = self.sides.each_mut().map(ask);
        assert_eq!(comparable(&ours), comparable(&etcds), "zonekv and etcd, asked {request:?}");
        ours
    }

    fn step(&mut self) {
        let lease = self.requests.rng.i64(LEASES);
        match self.requests.rng.u8(..100) {
            0..22 => {
                let put = self.requests.put();
                let _ = self.both(&put, |side| side.client.put(put.clone()));
            }
            22..44 => {
                let range = self.requests.range();
                let _ = self.both(&range, |side| side.client.range(range.clone()));
            }
            44..49 => {
                let delete = self.requests.delete();
                let _ = self.both(&delete, |side| side.client.delete(delete.clone()));
            }
            49..80 => {
                let txn = self.requests.txn(2);
                let _ = self.both(&txn, |side| side.client.txn(txn.clone()));
            }
            80..85 => drop(self.both("a grant", |side| side.client.grant(lease, 3600 + lease))),
            85..87 => drop(self.both("a revocation", |side| side.client.revoke(lease))),
            87..89 => drop(self.both("a renewal", |side| side.client.renew(lease))),
            89..92 => self.inspect_leases(lease),
            92..97 => self.create_watch(),
            97..99 => self.cancel_watch(),
            _ => self.compact(),
        }
        self.requests.revision = self.both("the revision", |side| side.client.revision());
    }

    fn inspect_leases(&mut self, lease: i64) {
        self.both("the leases", |side| side.client.leases().unwrap());
        self.both("a time to live", |side| {
            let mut answer = side.client.time_to_live(lease).unwrap();
            answer.keys.sort();
            answer.remaining = answer.remaining.signum();
            answer
        });
    }

    fn create_watch(&mut self) {
        let watch = self.requests.watch();
        let created = self.both(&watch, |side| {
            side.stream.create(watch.clone());
            side.notice()
        });
        if created.canceled {
            return;
        }
        if (1..self.compacted).contains(&watch.start_revision) {
            self.both(&watch, |side| WatchResponse { header: None, ..side.notice() });
            return self.cancel(created.watch_id);
        }
        self.watches.push(created.watch_id);
        self.latest_start = self.latest_start.max(watch.start_revision);
    }

    fn cancel_watch(&mut self) {
        self.settle();
        if !self.watches.is_empty() {
            let id = self.watches.swap_remove(self.requests.rng.usize(..self.watches.len()));
            self.cancel(id);
        }
    }

    fn cancel(&mut self, id: i64) {
        self.both("a cancellation", |side| {
            side.stream.cancel(id);
            side.notice()
        });
    }

    fn compact(&mut self) {
        self.settle();
        let revision = self.requests.some_revision();
        if self.both(("a compaction", revision), |side| side.client.compact(revision)).is_ok() {
            self.compacted = revision;
        }
    }

    fn settle(&mut self) {
        while self.requests.revision < self.latest_start {
            self.requests.revision = self.both("a put", |side| side.client.set("c", "later"));
        }
        let (now, compacted) = (self.requests.revision, self.compacted);
        let events = self.both("the events", |side| {
            let mut events = side.settle(now);
            // etcd has forgotten what came before the revision that it compacted. We need not.
            let oldest = events.values_mut().flatten().filter(|event| modified(event) == compacted);
            oldest.for_each(|event| event.prev_kv = None);
            events
        });
        self.events += events.values().map(Vec::len).sum::<usize>();
    }
}

#[test]
#[ignore = "needs etcd"]
fn random_requests_watches_and_leases_get_the_same_answers_as_from_etcd() {
    let first = setting("ZONEKV_SEED", 1);
    for seed in first..first + setting("ZONEKV_ROUNDS", 2) {
        let (cluster, etcd) = (Cluster::init(ALONE, "").running(), RealEtcd::start());
        let mut run = Run {
            sides: [cluster.etcd(1), etcd.client.clone()].map(Side::new),
            requests: Requests { rng: Rng::with_seed(seed), revision: 1 },
            compacted: 0,
            watches: Vec::new(),
            latest_start: 0,
            events: 0,
        };
        println!("seed {seed}");
        (0..setting("ZONEKV_STEPS", 1000)).for_each(|_| run.step());
        run.settle();
        println!("{} revisions, {} events", run.requests.revision, run.events);
        assert!(run.events > 0, "no watch saw anything");
    }
}
