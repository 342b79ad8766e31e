//! Crashes, lost messages and second operators, at every step of an emergency and a rejoin.

use std::cell::Cell;

use raft_ext::{Epoch, Event, Mode, Plan, Role};
use raft_ext_harness::{Cluster, Fate, Stage};

use crate::support::*;

/// Runs `interrupt` after each number of steps in turn, until the steps run out.
fn at_every_step(start: impl Fn() -> Cluster, interrupt: impl Fn(&mut Cluster)) {
    for steps in 0.. {
        let mut c = start();
        let quiet = (0..steps).any(|_| !c.step());
        println!("interrupted after {steps} steps");
        interrupt(&mut c);
        if quiet {
            assert!(steps > 3, "there was nothing to interrupt");
            break;
        }
    }
}

/// 3+2 with zone A lost. The coordinator, 4, lacks a write that the source, 5, holds.
fn planned() -> (Cluster, Plan) {
    let mut c = start_cross_zone("a a a b b");
    c.isolate(4);
    c.write(1, "k");
    c.crash_zone("a");
    c.heal();
    let plan = c.plan_loss("a", 4);
    (c, plan)
}

fn applying() -> Cluster {
    let (mut c, plan) = planned();
    c.start_emergency(&c.sign(&plan)).unwrap();
    c
}

/// Both survivors install or neither does; and if neither, a new plan works.
fn assert_ends_cleanly(c: &mut Cluster) {
    c.tick(10 * ELECTION);
    assert!(c.status(4).seals.is_empty() && c.status(5).seals.is_empty());
    assert_eq!(c.status(4).epoch, c.status(5).epoch);
    if c.status(4).epoch == Epoch::FIRST {
        c.recover(4, lost("a")).unwrap();
    }
    c.finish();
    c.assert_reads(4, &["k"]);
    assert_eq!(c.registry(4).emergencies().len(), 1);
}

#[test]
fn a_crash_of_any_survivor_at_any_step_ends_installed_or_aborted() {
    for victims in [&[4][..], &[5], &[4, 5]] {
        at_every_step(applying, |c| {
            victims.iter().for_each(|&id| c.crash(id));
            victims.iter().for_each(|&id| c.restart(id).unwrap());
            assert_ends_cleanly(c);
        });
    }
}

#[test]
fn a_crash_with_writes_still_queued_at_any_step_ends_installed_or_aborted() {
    for victim in [4, 5] {
        at_every_step(applying, |c| {
            c.pause(victim, Stage::Disk);
            c.tick(2);
            c.restart(victim).unwrap();
            assert_ends_cleanly(c);
        });
    }
}

#[test]
fn a_write_that_is_torn_anywhere_at_any_step_ends_installed_or_aborted() {
    for (victim, parts) in [(4, 1), (5, 1), (5, 2)] {
        let passages = Cell::new(0);
        at_every_step(applying, |c| {
            if c.tear_write(victim, |all| parts.min(all - 1)) {
                passages.set(passages.get() + u32::from(c.image(victim).torn.is_some()));
                c.restart(victim).unwrap();
                assert_ends_cleanly(c);
            }
        });
        assert!(passages.get() > 0);
    }
}

#[test]
fn a_survivor_lost_for_good_at_any_step_leaves_a_state_that_a_new_plan_clears() {
    for (victim, left) in [(4, 5), (5, 4)] {
        at_every_step(applying, |c| {
            c.crash(victim);
            c.tick(10 * ELECTION);
            let status = c.status(left);
            if status.mode == Mode::Sealed {
                assert_mentions(status.explanation(), &["sealed", "plan"]);
            }
            let plan = c.recover(left, survivors(&[left])).unwrap();
            c.write(left, "after");
            c.restart(victim).unwrap();
            c.await_role(left, &[victim], Role::Learner);
            c.finish();
            assert_eq!(c.status(victim).epoch, plan.epoch());
            c.check_losses().unwrap();
        });
    }
}

#[test]
fn the_loss_of_all_messages_in_flight_at_any_step_is_made_good() {
    at_every_step(applying, |c| {
        c.take_in_flight();
        c.tick(10 * ELECTION);
        assert_eq!(c.status(5).epoch.number(), 1);
        assert_ends_cleanly(c);
    });
}

#[test]
fn every_message_of_an_emergency_and_a_rejoin_can_be_replayed_later() {
    let (mut c, plan) = planned();
    c.intercept(|_| Fate::Copy);
    c.apply_emergency(&c.sign(&plan)).unwrap();
    c.fail_back("a", 4);
    c.clear_filters();
    c.finish();
    let registry = c.registry(4);
    for envelope in c.take_held().into_iter().rev() {
        let _dropped_or_not = c.deliver(envelope);
        c.settle();
    }
    c.finish();
    assert_eq!(c.running(), c.ids());
    assert_eq!(c.registry(4).members(), registry.members());
    assert!(c.ids().iter().all(|&id| c.mode(id) == Mode::Normal));
}

#[test]
fn a_repeated_apply_at_any_step_installs_one_epoch() {
    let signed = {
        let (c, plan) = planned();
        c.sign(&plan)
    };
    at_every_step(applying, |c| {
        let again = c.start_emergency(&signed);
        assert_ends_cleanly(c);
        // It shares the outcome of the first while that is open, and is refused after.
        match again {
            Ok(request) => assert_eq!(c.emergency_result(request), Some(Ok(signed.plan().epoch()))),
            Err(refusal) => assert!(["stale_plan", "busy"].contains(&refusal.code()), "{refusal}"),
        }
        assert_eq!(c.status(4).epoch, signed.plan().epoch());
    });
}

#[test]
fn two_operators_at_once_never_install_two_plans() {
    for steps in 0.. {
        let (mut c, first) = planned();
        let second = c.plan(5, lost("a")).unwrap();
        c.start_emergency(&c.sign(&first)).unwrap();
        let quiet = (0..steps).any(|_| !c.step());
        let _refused_or_not = c.start_emergency(&c.sign(&second));
        assert_ends_cleanly(&mut c);
        if quiet {
            break;
        }
    }
}

#[test]
fn a_sealed_member_stays_sealed_across_a_restart_and_refuses_requests() {
    let mut c = applying();
    c.step_until("5 has sealed", |c| c.in_flight().any(|e| e.kind() == "Report"));
    c.crash(4);
    c.restart(5).unwrap();
    c.restart_zone("a");
    let before = c.image(5).clone();
    c.tick(10 * ELECTION);
    refused(c.put(5, "x", "x"), "sealed");
    refused(c.get(5, "k"), "sealed");
    refused(c.campaign(5), "sealed");
    assert!(*c.image(5) == before);

    c.restart(4).unwrap();
    c.finish();
    assert!(c.saw(5, |e| matches!(e, Event::Unsealed { .. })));
    assert_eq!(c.status(5).epoch, Epoch::FIRST);
}

/// Member 1 has applied a write that the survivor never saw; member 2 only holds it.
fn returning() -> Cluster {
    let mut c = start("a a b");
    c.write(1, "shared");
    c.cut_zones("a", "b");
    let put = c.start_put(1, "lost", "lost");
    c.step_until("it is acknowledged", |c| c.reply(put).is_written());
    c.crash(2);
    c.stop(1);
    c.recover(3, lost("a")).unwrap();
    c.write(3, "new");
    c.heal();
    c.restart_zone("a");
    c.step_until("a record arrives", |c| c.in_flight().any(|e| e.kind() == "Record"));
    c
}

#[test]
fn a_crash_at_any_step_of_a_rejoin_keeps_the_lost_write_and_counts_it_once() {
    let rejoined = |c: &Cluster| c.with_role(1, Role::Learner) == [1, 2];
    for victim in [1, 2, 3] {
        for steps in 0.. {
            let mut c = returning();
            let mut left = steps;
            c.step_until("the chosen step", |c| {
                left -= 1;
                left < 0 || rejoined(c)
            });
            let done = rejoined(&c);
            c.restart(victim).unwrap();
            c.await_role(3, &[1, 2], Role::Learner);
            c.finish();
            assert_eq!([c.quarantined_keys(1), c.quarantined_keys(2)], [["lost"]; 2]);
            let losses = c.status(3).losses;
            assert_eq!((losses.confirmed, losses.potential), (1, Some(1)));
            assert_eq!((c.value(1, "lost"), c.value(1, "new").is_some()), (None, true));
            if done {
                break;
            }
        }
    }
}

/// Member 1 starts over, and member 2 only drops the end of its log.
#[test]
fn a_rewind_that_is_torn_from_its_record_or_its_term_keeps_the_lost_write() {
    for (victim, parts) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
        let mut c = returning();
        let is_entering = |c: &Cluster| c.node(victim).raw().is_none();
        c.step_until("it is about to enter the epoch", is_entering);
        while c.queued_writes(victim) > 1 {
            c.persist_one(victim);
        }
        assert!(c.tear_write(victim, |_| parts) && c.image(victim).torn.is_some());
        c.restart(victim).unwrap();
        c.await_role(3, &[1, 2], Role::Learner);
        c.finish();
        assert_eq!([c.quarantined_keys(1), c.quarantined_keys(2)], [["lost"]; 2]);
        assert_eq!((c.value(1, "lost"), c.status(3).losses.potential), (None, Some(1)));
    }
}
