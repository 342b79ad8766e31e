//! Following events, leadership and availability.

use std::time::Duration;

use raft_ext::driver::{Leadership, Subscription, SubscriptionError};
use raft_ext::{Event, MemberId};

use crate::support::{Cluster, PATIENCE};

fn next_leader(subscription: &mut Subscription<Leadership>) -> Leadership {
    let mut changes = std::iter::repeat_with(|| subscription.recv_timeout(PATIENCE).unwrap());
    changes.find(|change| change.leader.is_some()).unwrap()
}

#[test]
fn a_thread_is_told_who_leads_now_then_each_change_and_the_end() {
    let mut cluster = Cluster::new("aab").running();
    let mut subscription = cluster[2].subscribe_leadership();
    let first = subscription.recv_timeout(Duration::ZERO).unwrap();
    assert_eq!((first.leader, first.is_leader), (Some(MemberId(1)), false));
    assert_eq!(subscription.recv_timeout(Duration::ZERO), Err(SubscriptionError::TimedOut));

    let follower = std::thread::spawn(move || (next_leader(&mut subscription), subscription));
    cluster[2].transfer_leader(MemberId(2)).wait().unwrap();
    let (second, mut subscription) = follower.join().unwrap();
    assert!(second.is_leader && second.term > first.term && second.sequence > first.sequence);

    cluster.stop(2);
    let last = subscription.recv().unwrap();
    assert_eq!((last.leader, last.is_leader, last.sequence), (None, false, second.sequence + 1));
    assert_eq!(subscription.recv(), Err(SubscriptionError::Stopped));
}

#[test]
fn a_subscriber_is_told_when_a_member_stops_serving_and_when_it_serves_again() {
    let mut cluster = Cluster::new("ab").with_elections().running();
    let mut subscription = cluster[2].subscribe_availability();
    let mut await_serving = |is_serving: bool| {
        let mut changes = std::iter::repeat_with(|| subscription.recv_timeout(PATIENCE).unwrap());
        changes.find(|change| change.unavailable.is_none() == is_serving).unwrap()
    };
    let first = await_serving(true);
    cluster.stop(1);
    let lost = await_serving(false);
    assert!(lost.sequence > first.sequence && lost.unavailable.unwrap().is_transient());
    cluster.start(1);
    await_serving(true);

    cluster.stop(2);
    let end = std::iter::repeat_with(|| subscription.recv_timeout(PATIENCE)).find_map(Result::err);
    assert_eq!(end, Some(SubscriptionError::Stopped));
}

#[tokio::test]
async fn a_task_gets_every_event_in_order_and_can_go_back() {
    let mut cluster = Cluster::new("a").running();
    let (mut live, all) = (cluster[1].subscribe_events(), cluster[1].subscribe_events());
    let task = tokio::spawn(async move {
        let mut seen = Vec::new();
        while let Ok(event) = live.recv_async().await {
            seen.push(event);
        }
        seen
    });
    tokio::task::yield_now().await;
    cluster.add(2, 'b');
    cluster[1].shutdown().await;

    let (seen, kept) = (task.await.unwrap(), cluster[1].events());
    let added = |event: &Event| matches!(event, Event::MemberChanged { id: MemberId(2), .. });
    assert!(seen.iter().any(|seen| added(&seen.event)) && seen[0].sequence > 0);
    assert!(seen.iter().map(|seen| seen.sequence).eq(seen[0].sequence..kept.len() as u64));
    let mut all = all.starting_at(0);
    let replayed = std::iter::from_fn(|| all.recv().ok()).map(|seen| seen.sequence);
    assert!(replayed.eq(0..kept.len() as u64));
}
