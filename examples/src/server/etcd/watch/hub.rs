//! Tells each stream which of its watches a new view has events for.
//!
//! This holds between the two: a watch has no event up to the hub's view but those that its stream
//! knows of, and those from the revision that its inbox names. So a watch on quiet keys costs its
//! stream nothing, and no compaction overtakes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::Notify;

use super::events::Source;
use crate::kv::{Revision, Span, View};
use crate::server::Member;

pub type StreamId = u64;
pub type WatchId = i64;
type Watchers = BTreeSet<(StreamId, WatchId)>;

#[derive(Default)]
pub struct Hub {
    state: Mutex<State>,
    opened: Notify,
}

impl Hub {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a stream its id, and what wakes it.
    pub fn open(&self, member: &Member) -> Option<(StreamId, Arc<Notify>)> {
        let mut state = self.lock();
        state.advance(member.store.view());
        state.source.as_ref()?;
        state.streams_opened += 1;
        let (id, inbox) = (state.streams_opened, Inbox::default());
        let news = inbox.news.clone();
        state.inboxes.insert(id, inbox);
        self.opened.notify_one();
        Some((id, news))
    }
}

/// Listens only while there are streams, so that a member without them is not woken for each write.
pub async fn follow(member: Arc<Member>) {
    let (hub, mut views) = (&member.etcd.hub, member.store.views());
    loop {
        hub.opened.notified().await;
        while views.changed().await.is_ok() {
            let mut state = hub.lock();
            if state.inboxes.is_empty() {
                break;
            }
            // Taken under the lock, so that the hub sees views in their order.
            state.advance(member.store.view());
        }
    }
}

#[derive(Default)]
struct Inbox {
    /// The revision from which each of these watches must read.
    due: BTreeMap<WatchId, Revision>,
    is_void: bool,
    news: Arc<Notify>,
}

#[derive(Default)]
pub struct State {
    /// `None` while there is no stream, since a view keeps disk space.
    source: Option<Arc<Source>>,
    streams_opened: StreamId,
    inboxes: BTreeMap<StreamId, Inbox>,
    by_key: HashMap<Bytes, Watchers>,
    by_range: BTreeMap<(Bytes, Bytes), Watchers>,
}

impl State {
    /// The view that streams read.
    pub fn source(&self) -> &Arc<Source> {
        self.source.as_ref().expect("there is a view while there is a stream")
    }

    pub fn add(&mut self, stream: StreamId, watch: WatchId, span: &Span) {
        let watchers = match span.end.is_empty() {
            true => self.by_key.entry(span.key.clone()).or_default(),
            false => self.by_range.entry((span.key.clone(), span.end.clone())).or_default(),
        };
        watchers.insert((stream, watch));
    }

    pub fn remove(&mut self, stream: StreamId, watch: WatchId, span: &Span) {
        let is_left_empty =
            |watchers: &mut Watchers| watchers.remove(&(stream, watch)) && watchers.is_empty();
        let range = (span.key.clone(), span.end.clone());
        if span.end.is_empty() && self.by_key.get_mut(&span.key).is_some_and(is_left_empty) {
            self.by_key.remove(&span.key);
        } else if self.by_range.get_mut(&range).is_some_and(is_left_empty) {
            self.by_range.remove(&range);
        }
        self.inboxes.get_mut(&stream).map(|inbox| inbox.due.remove(&watch));
    }

    pub fn close(&mut self, stream: StreamId) {
        self.inboxes.remove(&stream);
        if self.inboxes.is_empty() {
            self.source = None;
        }
    }

    /// Empties a stream's inbox. `None` if the stream must end.
    pub fn collect(&mut self, stream: StreamId) -> Option<BTreeMap<WatchId, Revision>> {
        let inbox = self.inboxes.get_mut(&stream).filter(|inbox| !inbox.is_void)?;
        Some(std::mem::take(&mut inbox.due))
    }

    /// Moves on to `view`, the store's latest.
    pub fn advance(&mut self, view: View) {
        let place = |view: &View| (view.era(), view.revision());
        let old = self.source.as_ref().map(|source| (place(&source.view), source.view.compacted()));
        // A machine that is being restored is empty for a while.
        if !view.is_in_use() || old == Some((place(&view), view.compacted())) {
            return;
        }
        match old {
            // What has been sent may not be part of what comes now.
            Some((old, _)) if place(&view) < old => self.inboxes.values_mut().for_each(|inbox| {
                inbox.is_void = true;
                inbox.news.notify_one();
            }),
            Some(((era, revision), _)) => self.announce(&view, era, revision + 1),
            None => {}
        }
        self.source = Some(Arc::new(Source::new(view)));
    }

    fn announce(&mut self, view: &View, old_era: Revision, from: Revision) {
        let Self { inboxes, by_key, by_range, .. } = self;
        let mut tell = |watchers: &Watchers| {
            for (stream, watch) in watchers {
                let inbox = inboxes.get_mut(stream).expect("a stream removes its watches first");
                if inbox.due.is_empty() {
                    inbox.news.notify_one();
                }
                inbox.due.entry(*watch).or_insert(from);
            }
        };
        let Some(changes) = view.changes(from).ok().filter(|_| view.era() == old_era) else {
            // Any watch may have missed something, and finds that out when it reads.
            return by_key.values().chain(by_range.values()).for_each(tell);
        };
        let mut keys: Vec<_> = changes.map(|change| change.key()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.iter().filter_map(|key| by_key.get(*key)).for_each(&mut tell);
        for ((start, end), watchers) in &*by_range {
            let first = keys.get(keys.partition_point(|key| key[..] < start[..]));
            if first.is_some_and(|first| first[..] < end[..] || end[..] == [0]) {
                tell(watchers);
            }
        }
    }
}
