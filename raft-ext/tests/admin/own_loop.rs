//! The adapter's rules, on loops that persist in the background.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use raft_ext::admin::forms::StatusView;
use raft_ext::admin::server::{BackupWriter, LocalMember};
use raft_ext::admin::{FailureKind, OperatorKey};
use raft_ext::{Change, CommitRule, MemberId, MemberInfo, PlanRequest, Role, Scope};
use tokio::runtime::Runtime;

use crate::loops::{self, Loop, round};
use crate::support::*;

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Member 1 in zone a, and member 2 in zone b.
fn two_voters(key: &OperatorKey) -> [Loop; 2] {
    let mut loops = [1, 2].map(|id| {
        let mut config = config(id, key);
        config.founders[1].1 = Role::Voter;
        Loop::new(&config, Default::default())
    });
    (0..200).for_each(|_| round(&mut loops, |_| true));
    assert!(loops.iter().all(|one| one.node.registry().cluster_version().is_some()));
    loops
}

fn finish<T>(loops: &mut [Loop], request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    for _ in 0..200 {
        if let Poll::Ready(answer) = poll(request.as_mut()) {
            return answer;
        }
        round(loops, |_| true);
    }
    panic!("no answer came");
}

/// Runs until the first member's loop has taken the `Ready` with an event of this kind. The answer
/// must come when that is persisted, and not before.
fn answer_once_persisted<T>(loops: &mut [Loop], kind: &str, request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    for _ in 0..200 {
        assert!(poll(request.as_mut()).is_pending(), "answered before {kind} was persisted");
        loops[0].work();
        if loops[0].member.events().iter().any(|event| event.kind == kind) {
            assert!(poll(request.as_mut()).is_pending(), "answered before {kind} was persisted");
            loops[0].persist();
            let Poll::Ready(answer) = poll(request.as_mut()) else { panic!("no answer came") };
            return answer;
        }
        round(loops, |_| true);
    }
    panic!("there was no {kind}");
}

#[test]
fn no_answer_gets_ahead_of_the_disk() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let mut loops = two_voters(&key);
    let (in_a, in_b) = (loops[0].member.clone(), loops[1].member.clone());
    let index = answer_once_persisted(&mut loops, "change_ended", in_a.change(Change::HoldVersion));
    assert!(finish(&mut loops, in_b.confirm_read()).unwrap().1 >= index.unwrap());
    let follower = MemberId(3 - loops[0].node.leader().unwrap().0);
    finish(&mut loops, in_a.transfer_leader(follower)).unwrap();
    assert_eq!(loops[0].node.leader(), Some(follower));

    let (a, b) = loops.split_at_mut(1);
    (0..100).for_each(|_| round(b, |_| true));
    assert_eq!(finish(b, in_b.confirm_read()).unwrap_err().kind(), FailureKind::Transient);
    let request =
        PlanRequest::new(Scope::LostZone("a".parse().unwrap()), "alice", "drill").unwrap();
    let plan = answer_once_persisted(b, "planned", in_b.plan_emergency(request)).unwrap();
    let signed = key.secret_key().sign_plan(&plan, false).unwrap();
    let epoch = answer_once_persisted(b, "emergency_ended", in_b.apply_emergency(signed));
    assert_eq!(epoch.unwrap(), plan.epoch());

    let record = finish(b, in_b.latest_record()).unwrap().unwrap();
    let (mut accepted, mut asked) =
        (pin!(in_a.accept_record(record.clone())), pin!(in_a.latest_record()));
    for _ in 0..3 {
        assert!(poll(accepted.as_mut()).is_pending() && poll(asked.as_mut()).is_pending());
        a[0].work();
    }
    assert_eq!(a[0].node.status().fenced_by, Some(plan.epoch()));
    a[0].persist();
    assert!(matches!(poll(accepted), Poll::Ready(Ok(()))));
    assert!(matches!(poll(asked), Poll::Ready(Ok(Some(latest))) if latest == record));
}

#[test]
fn a_request_that_a_member_took_before_it_stopped_or_restarted_is_unknown() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let [mut one, _] = two_voters(&key);
    let member = one.member.clone();

    let follower = MemberId(3 - one.node.leader().unwrap().0);
    let mut taken = Box::pin(member.transfer_leader(follower));
    assert!(poll(taken.as_mut()).is_pending());
    one.work();
    let mut config = config(1, &key);
    (config.founders[1].1, config.seed) = (Role::Voter, 99);
    one.node = loops::node(&config, one.node.store().clone());
    one.work();
    assert!(
        matches!(poll(taken.as_mut()), Poll::Ready(Err(why)) if why.kind() == FailureKind::Unknown)
    );

    let mut queued = Box::pin(member.transfer_leader(follower));
    assert!(poll(queued.as_mut()).is_pending());
    drop(one);
    assert_eq!(finish(&mut [], queued).unwrap_err().kind(), FailureKind::Unknown);
    let late = finish(&mut [], member.change(Change::HoldVersion));
    assert_eq!(late.unwrap_err().kind(), FailureKind::Transient);
}

#[test]
fn a_hung_disk_holds_only_so_many_requests_and_no_status() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let mut one = Loop::new(&config(1, &key), Default::default());
    let member = one.member.clone();
    let mut held = Vec::new();
    for _ in 0..3 {
        held.extend((0..1000).map(|_| Box::pin(member.latest_record())));
        for _ in 0..2 {
            held.retain_mut(|request| match poll(request.as_mut()) {
                Poll::Ready(answer) => {
                    assert_eq!(answer.unwrap_err().code(), "busy");
                    false
                }
                Poll::Pending => true,
            });
            one.work();
        }
        assert_eq!(held.len(), 256);
    }
    let mut status = pin!(member.status());
    assert!(poll(status.as_mut()).is_pending());
    held.clear();
    one.work();
    assert!(matches!(poll(status), Poll::Ready(Ok(_))));
    assert_eq!(finish(&mut [one], member.latest_record()).unwrap(), None);
}

#[test]
fn a_backup_needs_a_quorum_unless_it_is_local() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let [one, _] = two_voters(&key);
    let member = one.member.clone().with_backups(|out| Ok(out.write_all(b"state")?));
    let alone = &mut [one];
    let refused = finish(alone, member.take_backup(false)).err().unwrap();
    assert_eq!(refused.kind(), FailureKind::Transient);
    let (write, mut saved): (BackupWriter, _) =
        (finish(alone, member.take_backup(true)).unwrap().into(), Vec::new());
    write(&mut saved).unwrap();
    assert_eq!(saved, b"state");
}

#[test]
fn a_change_is_not_refused_from_a_registry_that_lacks_an_acknowledged_change() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let mut loops = [1, 2].map(|id| {
        let mut config = config(id, &key);
        config.commit_rule = CommitRule::Majority;
        Loop::new(&config, Default::default())
    });
    (0..200).for_each(|_| round(&mut loops, |_| true));
    let (in_a, in_b) = (loops[0].member.clone(), loops[1].member.clone());
    let new = MemberInfo::new(MemberId(3), "a".parse().unwrap(), "host-3:7000".parse().unwrap());
    let add = Change::AddLearner { member: new, binary: "1.0.0".parse().unwrap() };
    finish(&mut loops[..1], in_a.change(add)).unwrap();
    finish(&mut loops, in_b.change(Change::Remove(MemberId(3)))).unwrap();
}

#[test]
fn an_adopted_member_that_starts_over_does_not_say_that_the_founding_is_still_to_come() {
    let (runtime, key) =
        (Runtime::new().unwrap(), OperatorKey::generate(PROGRAM, "alice").unwrap());
    let _timers = runtime.enter();
    let configs = [1, 2].map(|id| {
        let mut config = config(id, &key);
        config.adopt = true;
        config
    });
    let mut loops = configs.each_ref().map(|config| Loop::new(config, Default::default()));
    (0..200).for_each(|_| round(&mut loops, |_| true));
    assert!(loops.iter().all(|one| one.node.registry().is_founded()));

    loops[0].node.propose("", "lost").unwrap();
    (0..100).for_each(|_| round(&mut loops, |_| false));
    let in_b = loops[1].member.clone();
    let request =
        PlanRequest::new(Scope::LostZone("a".parse().unwrap()), "alice", "drill").unwrap();
    let plan = finish(&mut loops[1..], in_b.plan_emergency(request)).unwrap();
    let signed = key.secret_key().sign_plan(&plan, true).unwrap();
    finish(&mut loops[1..], in_b.apply_emergency(signed)).unwrap();

    // The new history is still on its way to member 1.
    (0..100).for_each(|_| round(&mut loops, |sent| sent.raft_message().is_none()));
    let status = loops[0].node.status();
    assert_eq!((status.epoch, status.last_index), (plan.epoch(), 0));
    let view = StatusView::new(&configs[0], TICK, &status);
    assert_eq!(view.adoption, None, "{}", view.explanation);
}
