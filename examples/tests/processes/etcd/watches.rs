//! Watches, with the mistakes that other stores have made in them.

use std::time::Duration;

use super::client::*;
use super::{ALONE, alone};
use crate::support::*;

fn revisions(events: &[Event]) -> Vec<i64> {
    events.iter().map(modified).collect()
}

/// The revision that an answer says its watches have reached.
#[track_caller]
fn progress(answer: WatchResponse, watch_id: i64) -> i64 {
    assert_eq!(answer, WatchResponse { header: answer.header, watch_id, ..Default::default() });
    revision(answer.header)
}

#[test]
fn watches_made_during_writes_get_every_event_once_and_in_order() {
    let (_cluster, etcd) = alone();
    let mut watches = std::thread::scope(|scope| {
        for writer in 0..4 {
            let etcd = &etcd;
            scope.spawn(move || {
                (0..60).for_each(|n| _ = etcd.set(&format!("k/{}", n % 3), [writer]))
            });
        }
        let from_now = |_| etcd.revision();
        Vec::from_iter(
            (0..20).map(from_now).map(|now| (now, etcd.watch(watch_under("k/", now + 1)))),
        )
    });
    let last = etcd.set("k/0", "last");
    for (before, watch) in &mut watches {
        let events = watch.events_until(last);
        assert_eq!(revisions(&events), Vec::from_iter(*before + 1..=last));
        let is_creation = |event: &Event| event.kv.as_ref().unwrap().version == 1;
        assert!(events.iter().all(|event| event.prev_kv.is_some() != is_creation(event)));
    }
}

#[test]
fn progress_comes_after_the_events_and_moves_with_writes_to_other_keys() {
    let (_cluster, etcd) = alone();
    let mut stream = etcd.watch(watch_under("quiet/", 0));
    stream.ask_progress();
    assert_eq!(progress(stream.next(), -1), 1);
    let elsewhere = (0..40).map(|_| etcd.set("busy/k", [0; 10_000])).last().unwrap();
    stream.ask_progress();
    assert_eq!(progress(stream.next(), -1), elsewhere);

    stream.create(watch_under("busy/", 1));
    stream.ask_progress();
    assert!(stream.next().created);
    let mut events = Vec::new();
    while events.len() < 40 {
        let answer = stream.next();
        assert!(!answer.events.is_empty(), "progress has overtaken events");
        events.extend(answer.events);
    }
    assert_eq!(progress(stream.next(), -1), elsewhere);
}

#[test]
fn a_watch_that_starts_in_the_future_holds_back_progress_and_earlier_events() {
    let (_cluster, etcd) = alone();
    let mut stream = etcd.watch(watch_under("k", 3));
    stream.ask_progress();
    stream.create(watch_under("other", 0));
    assert!(stream.next().created);
    let [_, third] = ["2", "3"].map(|value| etcd.set("k", value));
    assert_eq!(revisions(&stream.next().events), [third]);
}

#[test]
fn only_a_watch_that_asks_is_told_of_progress_from_time_to_time() {
    let cluster = Cluster::init(ALONE, "").with("watch_progress_ms = 50").running();
    let etcd = cluster.etcd(1);
    let mut stream = etcd.watch(watch_under("unasked", 0));
    stream.create(CreateWatch { progress_notify: true, ..watch_under("asked", 0) });
    let id = stream.next().watch_id;
    assert_eq!(progress(stream.next(), id), 1);
    let written = etcd.set("other", "x");
    until("progress stands still", || progress(stream.next(), id) == written);
}

#[test]
fn a_compacted_start_is_cancelled_with_no_event_and_the_revision_itself_is_whole() {
    let (_cluster, etcd) = alone();
    let (mut quiet, written) = (etcd.watch(watch_under("quiet", 0)), etcd.set("k", "x"));
    let deleted = revision(etcd.delete(delete_under("k")).unwrap().header);
    etcd.set("other", "x");
    etcd.compact(deleted).unwrap();

    let ended = etcd.watch(watch_under("k", written)).next();
    assert_eq!((ended.canceled, ended.compact_revision, ended.events.len()), (true, deleted, 0));
    let events = etcd.watch(watch_under("k", deleted)).events_until(deleted);
    assert!(events.len() == 1 && events[0].is_delete, "{events:?}");
    // It has had nothing to read, so nothing has overtaken it.
    let last = etcd.set("quiet", "x");
    assert_eq!(revisions(&quiet.events_until(last)), [last]);
}

#[test]
fn a_revision_is_split_only_for_a_watch_that_takes_fragments() {
    let (_cluster, etcd) = alone();
    (0..4).for_each(|n| _ = etcd.set(&format!("k/{n}"), vec![n; 1 << 20]));
    let mut whole = etcd.watch(watch_under("k/", 0));
    let mut split = etcd.watch(CreateWatch { fragment: true, ..watch_under("k/", 0) });
    etcd.delete(delete_under("k/")).unwrap();
    let (whole, parts) = (whole.next(), [(); 4].map(|()| split.next()));
    assert_eq!(parts.each_ref().map(|part| part.fragment), [true, true, true, false]);
    assert!(!whole.fragment && whole.events == parts.map(|part| part.events).concat());
}

#[test]
fn a_cancelled_watch_is_silent_and_the_others_go_on() {
    let (cluster, etcd) = alone();
    let mut stream = etcd.watch(watch_under("k", 0));
    [7, 7]
        .into_iter()
        .for_each(|watch_id| stream.create(CreateWatch { watch_id, ..watch_under("k", 0) }));
    stream.cancel(0);
    let answers = [(); 3].map(|()| stream.next()).map(|a| (a.watch_id, a.created, a.canceled));
    assert_eq!(answers, [(7, true, false), (-1, true, true), (0, false, true)]);
    etcd.set("k", "x");
    assert_eq!(stream.next().watch_id, 7);
    assert_eq!(stream.within(Duration::from_millis(100)), Ok(None));
    stream.create(watch_under("other", 0));
    assert!(stream.next().created);
    assert_eq!(["streams", "watches"].map(|name| cluster.http.metric(1, name)), [1.0, 2.0]);
}
