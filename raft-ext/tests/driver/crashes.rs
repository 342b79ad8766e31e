//! A crash at every write of a snapshot install, an emergency and a rejoin, on real files.

use raft_ext::Mode;
use raft_ext::driver::StopReason;

use crate::on_disk::{diverged_on_disk, on_disk};
use crate::quarantine::{await_rejoin, diverged, old_history};
use crate::snapshots::left_behind;
use crate::support::{Cluster, Fault, History, commands, until};

/// Runs `story` with a crash just before and just after each write in turn, until it gets through
/// without one. The story says whether it crashed.
fn at_every_write(at_least: u32, story: impl Fn(Fault) -> bool + Sync) {
    const AT_ONCE: u32 = 4;
    for first in (0..100).step_by(AT_ONCE as usize) {
        let faults =
            (2 * first..2 * (first + AT_ONCE)).map(|n| Fault { after: n / 2, lands: n % 2 == 1 });
        let crashed: Vec<_> = std::thread::scope(|scope| {
            let (named, story) = (|f| std::thread::Builder::new().name(format!("{f:?}")), &story);
            let spawn = |f| named(f).spawn_scoped(scope, move || story(f)).unwrap();
            let runs: Vec<_> = faults.map(spawn).collect();
            runs.into_iter().map(|run| run.join().unwrap()).collect()
        });
        if crashed.ends_with(&[false, false]) {
            let writes = first + crashed.iter().filter(|crashed| **crashed).count() as u32 / 2;
            return assert!(writes >= at_least, "only {writes} writes were made");
        }
    }
    panic!("the writes never end");
}

/// Lets a member run into `fault` on its way to `done`, then starts it again on what its disk holds.
fn crash(cluster: &mut Cluster, id: u64, done: impl Fn(&Cluster) -> bool) -> bool {
    until("it crashes or gets through", || cluster.disk(id).has_failed() || done(cluster));
    if cluster.disk(id).has_failed() {
        assert!(matches!(cluster.await_stop(id), StopReason::Store(_)));
    }
    cluster.stop(id);
    if cluster.machine(id).on_disk {
        cluster.machine(id).lose_power();
    }
    let crashed = cluster.disk(id).repair();
    cluster.start(id);
    crashed
}

/// Starts a member whose disk has `fault`, which moves on to the next write if it keeps it from starting.
fn start_with(cluster: &mut Cluster, id: u64, fault: Fault) {
    cluster.disk(id).fail(fault);
    if cluster.try_start(id).is_err() {
        assert!(cluster.disk(id).repair());
        cluster.disk(id).fail(Fault { after: 1, ..fault });
        cluster.start(id);
    }
}

fn files(cluster: &Cluster, id: u64) -> usize {
    cluster.directory(id).join("snapshots").read_dir().unwrap().count()
}

#[test]
fn m2_a_snapshot_install_survives_a_crash_at_every_write() {
    at_every_write(9, |fault| {
        let (mut cluster, written) = left_behind(Cluster::new("aab").with_redb(3));
        cluster.member(3).machine.durable = fault.after % 2 == 0;
        start_with(&mut cluster, 3, fault);
        let done = |c: &Cluster| c.machine(3).commands() == written && files(c, 3) == 1;
        let crashed = crash(&mut cluster, 3, done);
        assert!(cluster.read(3) == written);
        until("no file is left over", || files(&cluster, 3) == 1);
        crashed
    });
}

fn emergency_with_a_crash(victim: u64, fault: Fault) -> bool {
    let mut cluster = Cluster::new("aabb").with_emergencies().with_redb(victim).running();
    let written = commands("w", 5);
    cluster.write(1, &written);
    (1..=2).for_each(|id| cluster.stop(id));
    let is_serving = |cluster: &Cluster| {
        let read = |id| cluster[id].read(History::commands).wait();
        [3, 4].into_iter().all(|id| read(id).is_ok_and(|read| read.epoch.number() > 0))
    };
    cluster.disk(victim).fail(fault);
    let mut decided = None;
    until("it is decided or cut off", || {
        decided = cluster.try_recover(&[3, 4]).ok();
        decided.is_some() || cluster.disk(victim).has_failed()
    });
    let crashed = crash(&mut cluster, victim, is_serving);

    // As the runbook says: if it does not finish by itself, make a new plan.
    until("the survivors serve", || {
        is_serving(&cluster) || {
            let _ = cluster.try_recover(&[3, 4]);
            false
        }
    });
    for id in [3, 4] {
        assert_eq!(cluster.read_distinct(id), written);
        assert!(Some(cluster.status(id).epoch) >= decided);
    }
    crashed
}

#[test]
fn an_emergency_survives_a_crash_of_its_coordinator_at_every_write() {
    at_every_write(2, |fault| emergency_with_a_crash(3, fault));
}

#[test]
fn an_emergency_survives_a_crash_of_another_survivor_at_every_write() {
    at_every_write(2, |fault| emergency_with_a_crash(4, fault));
}

fn is_back(cluster: &Cluster) -> bool {
    let back = cluster[1].status().wait().is_ok_and(|s| s.mode == Mode::Degraded);
    back && cluster[1].read(|_| ()).wait().is_ok()
}

#[test]
fn a_rejoin_survives_a_crash_at_every_write_and_loses_nothing() {
    at_every_write(7, |fault| {
        let lost = commands("lost", 4);
        let (mut cluster, epoch) = diverged(Cluster::new("aab").with_redb(1), &lost, true);
        cluster[3].snapshot().wait().unwrap();
        cluster.member(1).machine.durable = fault.after % 2 == 0;
        start_with(&mut cluster, 1, fault);
        let crashed = crash(&mut cluster, 1, is_back);
        await_rejoin(&cluster, 1, epoch);
        assert_eq!(cluster[1].quarantines().unwrap().len(), 1);
        let export = cluster[1].export_quarantine(epoch).unwrap().unwrap();
        assert_eq!(old_history(&export), [commands("shared", 2), lost].concat());
        crashed
    });
}

#[test]
fn so_does_the_rejoin_of_a_machine_that_alone_holds_the_lost_writes() {
    at_every_write(7, |fault| {
        let (mut cluster, epoch, old) = diverged_on_disk(on_disk("aab"));
        start_with(&mut cluster, 1, fault);
        let crashed = crash(&mut cluster, 1, is_back);
        await_rejoin(&cluster, 1, epoch);
        assert_eq!(old_history(&cluster[1].export_quarantine(epoch).unwrap().unwrap()), old);
        crashed
    });
}
