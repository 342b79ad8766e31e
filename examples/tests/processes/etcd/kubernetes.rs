//! Real API servers through the loss of either zone. None is ever restarted.
//!
//! Each has the members of its own zone, as the manual advises. The times are printed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::api_server::{ApiServer, describe};
use crate::support::*;

const ZONES: [(&str, &[u64]); 2] = [("a", &[1, 2]), ("b", &[3])];
/// The autopilot and the API servers run in the sandbox as if they were these members.
const PILOT: u64 = 15;
const API_SERVERS: [u64; 2] = [13, 14];

/// Creates one object after another.
#[derive(Default)]
struct Writer {
    acknowledged: std::sync::Mutex<Vec<String>>,
    begun: AtomicU64,
    /// The number of the last that was acknowledged.
    reached: AtomicU64,
    stopped: AtomicBool,
}

impl Writer {
    fn run(&self, server: &ApiServer, prefix: &str) {
        while !self.stopped.load(Relaxed) {
            let number = self.begun.fetch_add(1, Relaxed) + 1;
            let name = format!("{prefix}-{number}");
            if server.create(&name).is_ok() {
                self.acknowledged.lock().unwrap().push(name);
                self.reached.store(number, Relaxed);
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    /// Waits until a write that begins after this call is acknowledged.
    #[track_caller]
    fn await_write(&self) {
        let begun = self.begun.load(Relaxed);
        until("the API server takes no write", || self.reached.load(Relaxed) > begun);
    }
}

struct StopOnDrop<'a>(&'a Writer);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Relaxed);
    }
}

/// Writes through `server` during `outage`, and checks that one watch is told of every object.
fn assert_rides_through(server: &ApiServer, name: &str, outage: impl FnOnce(&Writer)) {
    let (before, _) = eventually(|| server.list(""));
    let (watch, writer) = (server.watch(before), Writer::default());
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&writer);
        scope.spawn(|| writer.run(server, name));
        (0..5).for_each(|_| writer.await_write());
        outage(&writer);
        writer.await_write();
    });
    let (_, mut stored) = eventually(|| server.list(""));
    stored.retain(|(version, _)| *version > before);
    for name in writer.acknowledged.into_inner().unwrap() {
        assert!(stored.iter().any(|(_, stored)| *stored == name), "{name} was lost");
    }
    for object in stored {
        let event = watch.recv_timeout(Duration::from_secs(60)).expect("the watch goes on");
        assert_eq!((event["type"].as_str(), describe(&event["object"])), (Some("ADDED"), object));
    }
}

fn await_calm(cluster: &Cluster, servers: &mut [ApiServer; 2]) {
    cluster.ok("wait normal --timeout 60");
    (1..=3).for_each(|id| cluster.await_healthy(id));
    servers.iter_mut().for_each(ApiServer::await_ready);
}

fn lose_a_zone(cluster: &mut Cluster, server: &ApiServer, zone: usize, signal: Signal) {
    let ((name, lost), how) =
        (ZONES[zone], if signal == Signal::KILL { "killed" } else { "frozen" });
    let epoch = cluster.http.status(3)["epoch"].as_u64().unwrap();
    assert_rides_through(server, &format!("{name}-{how}"), |writer| {
        let lost_at = Instant::now();
        lost.iter().for_each(|&id| cluster.signal(id, signal));
        cluster
            .http
            .await_status(ZONES[1 - zone].1[0], |status| status["epoch"].as_u64() > Some(epoch));
        writer.await_write();
        println!("zone {name} {how}: the API server wrote again after {:.2?}", lost_at.elapsed());
        match signal {
            Signal::KILL => cluster.start(lost),
            _ => lost.iter().for_each(|&id| cluster.signal(id, Signal::CONT)),
        }
        cluster.ok("wait normal --timeout 60");
    });
}

/// Zone a takes writes that zone b never sees, and is lost. Its API server has them in its caches.
fn lose_writes(cluster: &mut Cluster, servers: &[ApiServer; 2]) {
    cluster.ok("commit-rule majority --accept-loss-of-protection");
    let (_, kept) = eventually(|| servers[1].list(""));
    cluster.kill(&[3]);
    let mut names = (0..).map(|n| format!("lost-{n}"));
    (0..5).for_each(|_| eventually(|| servers[0].create(&names.next().unwrap())));
    until("the cache lacks the writes", || {
        servers[0].list("resourceVersion=0").is_ok_and(|(_, all)| all != kept)
    });
    cluster.kill(&[1, 2]);
    cluster.start(&[3]);
    cluster.recover("--lost-zone a", "may-lose");

    let await_right_lists = |server: &ApiServer, expected: &[(i64, String)]| {
        let since = Instant::now();
        // The first comes from its cache alone.
        for query in ["resourceVersion=0", ""] {
            until("a list is wrong", || server.list(query).is_ok_and(|(_, all)| all == expected));
        }
        since.elapsed()
    };
    let recovered = Instant::now();
    eventually(|| servers[1].create(&names.next().unwrap()));
    let (_, now) = eventually(|| servers[1].list(""));
    assert!(now.len() > kept.len() && now.starts_with(&kept), "{now:?}");
    assert!(now[kept.len()..].iter().all(|(version, _)| *version > 1_000_000_000), "{now:?}");
    await_right_lists(&servers[1], &now);
    println!("writes lost: the survivor's lists were right after {:.2?}", recovered.elapsed());
    cluster.start(&[1, 2]);
    let took = await_right_lists(&servers[0], &now);
    println!("writes lost: the other zone's lists were right {took:.2?} after its members started");
}

#[test]
#[ignore = "needs kube-apiserver"]
fn api_servers_ride_through_the_loss_of_either_zone_and_their_lists_come_right_after_lost_writes() {
    let mut cluster = Cluster::init(TWO_PLUS_ONE, "--autopilot --tls").running();
    let mut servers =
        [0, 1].map(|zone| ApiServer::start(&cluster, API_SERVERS[zone], ZONES[zone].1));
    let started = Instant::now();
    servers.iter_mut().for_each(ApiServer::await_ready);
    println!("both API servers were ready after {:.2?}", started.elapsed());
    cluster.edit("autopilot.toml", |text| text.replace("after_ms = 10000", "after_ms = 100"));
    let autopilot = "autopilot autopilot.toml --grace-ms 1000 --exit-with-stdin";
    let autopilot = cluster.command(&autopilot.split(' ').collect::<Vec<_>>());
    cluster.sandbox.spawn(PILOT, autopilot).unwrap();

    for (zone, signal) in
        [(0, Signal::KILL), (1, Signal::KILL), (0, Signal::STOP), (1, Signal::STOP)]
    {
        await_calm(&cluster, &mut servers);
        let is_covered = |status: &Value| status["zones"][zone]["covered"] == true;
        cluster.http.await_status(ZONES[1 - zone].1[0], is_covered);
        lose_a_zone(&mut cluster, &servers[1 - zone], zone, signal);
    }
    await_calm(&cluster, &mut servers);
    cluster.stop(PILOT);
    lose_writes(&mut cluster, &servers);
}
