//! The watches of one stream, and what it says about them.
//!
//! All answers are written here in the order in which they leave. So a creation comes before its
//! events, and a word of progress after all that it speaks for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::events::{Batch, Interest, Source};
use super::hub::{StreamId, WatchId};
use crate::etcd::pb::{CreateWatch, WatchRequest, WatchResponse, create_watch, watch_request};
use crate::kv::{ReadError, Refused, Revision, Span};
use crate::server::etcd::share::Share;
use crate::server::etcd::{Result, Session, errors, framing};

pub const REQUESTS_AT_ONCE: usize = 256;
/// A stream stops writing answers at either of these, until the client has room again.
const ROUND_BYTES: usize = 128 << 10;
const ROUND_EMPTY_BATCHES: usize = 4;
/// A watch counts once more for each this many bytes of its keys.
const BYTES_PER_WATCH: usize = 1024;
/// Stands for all of a stream's watches, or for one that was not created.
const NO_WATCH: WatchId = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// It has been sent all that the hub has told of.
    CaughtUp,
    Behind(Revision),
    /// It has been cancelled for a compaction. As in etcd, it keeps its id until its client agrees.
    Ended,
}

struct Watch {
    interest: Arc<Interest>,
    position: Position,
    /// What the client asked for, which may be 0 or yet to come.
    start: Revision,
    era: Revision,
    takes_fragments: bool,
    wants_progress: bool,
    /// It has had no event since the last period of progress ended.
    is_quiet: bool,
    _places: [OwnedSemaphorePermit; 2],
}

impl Watch {
    /// Whether a word of progress at `revision` would be true, and not take the client backwards.
    fn has_reached(&self, revision: Revision) -> bool {
        self.position == Position::CaughtUp && self.start <= revision
    }
}

pub struct Watches {
    session: Arc<Session>,
    id: StreamId,
    news: Arc<Notify>,
    all: BTreeMap<WatchId, Watch>,
    /// Those that are behind, in turn.
    behind: VecDeque<WatchId>,
    next_id: WatchId,
    is_progress_asked: bool,
    has_period_ended: bool,
}

impl Watches {
    pub fn open(session: Arc<Session>) -> Result<Self> {
        let (id, news) =
            session.member.etcd.hub.open(&session.member).ok_or_else(errors::stopped)?;
        let (all, behind, next_id, is_progress_asked, has_period_ended) = Default::default();
        Ok(Self { session, id, news, all, behind, next_id, is_progress_asked, has_period_ended })
    }

    pub fn share(&self) -> &Arc<Share> {
        &self.session.share
    }

    pub fn news(&self) -> Arc<Notify> {
        self.news.clone()
    }

    pub fn is_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    pub fn note_period(&mut self) {
        self.has_period_ended = true;
    }

    fn answer(&self, watch_id: WatchId, revision: Revision) -> WatchResponse {
        WatchResponse { header: self.session.header(revision), watch_id, ..Default::default() }
    }

    pub fn handle(&mut self, request: WatchRequest, out: &mut Vec<u8>) {
        let answer = match request.request {
            Some(watch_request::Request::Create(request)) => {
                Some(self.create(&request).unwrap_or_else(|cancel_reason| {
                    let refusal =
                        self.answer(NO_WATCH, self.session.member.store.view().revision());
                    WatchResponse { created: true, canceled: true, cancel_reason, ..refusal }
                }))
            }
            Some(watch_request::Request::Cancel(request)) => self.cancel(request.watch_id),
            Some(watch_request::Request::Progress(_)) => {
                self.is_progress_asked = true;
                None
            }
            None => None,
        };
        answer.iter().for_each(|answer| framing::append(out, answer, &[]));
    }

    fn create(&mut self, request: &CreateWatch) -> Result<WatchResponse, String> {
        let (interest, start) = (interest(request)?, request.start_revision);
        let places =
            self.places(&interest.span).ok_or_else(|| errors::too_many().message().to_owned())?;
        let id = self.choose_id(request.watch_id)?;
        let member = &self.session.member;
        let mut hub = member.etcd.hub.lock();
        // A watch from now must begin after every write that this member has answered.
        hub.advance(member.store.view());
        hub.add(self.id, id, &interest.span);
        let (era, revision) = (hub.source().view.era(), hub.source().view.revision());
        drop(hub);
        let is_behind = (1..=revision).contains(&start);
        self.behind.extend(is_behind.then_some(id));
        let watch = Watch {
            interest: Arc::new(interest),
            position: if is_behind { Position::Behind(start) } else { Position::CaughtUp },
            start,
            era,
            takes_fragments: request.fragment,
            wants_progress: request.progress_notify,
            is_quiet: true,
            _places: places,
        };
        self.all.insert(id, watch);
        Ok(WatchResponse { created: true, ..self.answer(id, revision) })
    }

    fn places(&self, span: &Span) -> Option<[OwnedSemaphorePermit; 2]> {
        let count = 1 + ((span.key.len() + span.end.len()) / BYTES_PER_WATCH) as u32;
        let [own, members] = [&self.session.share.watches, &self.session.member.etcd.watches]
            .map(|places| places.clone().try_acquire_many_owned(count).ok());
        Some([own?, members?])
    }

    fn choose_id(&mut self, wish: WatchId) -> Result<WatchId, String> {
        if wish == NO_WATCH || wish != 0 && self.all.contains_key(&wish) {
            return Err("mvcc: duplicate watch ID provided on the WatchStream".to_owned());
        }
        if wish != 0 {
            return Ok(wish);
        }
        let id =
            (self.next_id..).find(|id| !self.all.contains_key(id)).expect("ids outnumber watches");
        self.next_id = id + 1;
        Ok(id)
    }

    fn cancel(&mut self, id: WatchId) -> Option<WatchResponse> {
        let watch = self.all.remove(&id)?;
        self.behind.retain(|other| *other != id);
        self.session.member.etcd.hub.lock().remove(self.id, id, &watch.interest.span);
        let revision = self.session.member.store.view().revision();
        Some(WatchResponse { canceled: true, ..self.answer(id, revision) })
    }

    /// Writes a round of events, and then any progress that is due.
    pub fn send_news(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let source = self.collect()?;
        let mut empty_batches = 0;
        while out.len() < ROUND_BYTES
            && empty_batches < ROUND_EMPTY_BATCHES
            && let Some(id) = self.behind.pop_front()
        {
            let before = out.len();
            self.send_batch(id, &source, out)?;
            empty_batches += usize::from(out.len() == before);
        }
        self.send_progress(source.view.revision(), out);
        Ok(())
    }

    /// Learns which watches have events up to the view that it gives.
    fn collect(&mut self) -> Result<Arc<Source>> {
        let member = &self.session.member;
        let mut hub = member.etcd.hub.lock();
        if self.is_progress_asked {
            hub.advance(member.store.view());
        }
        let (due, source) = (hub.collect(self.id), hub.source().clone());
        drop(hub);
        for (id, from) in due.ok_or_else(errors::stopped)? {
            let watch = self.all.get_mut(&id).expect("a cancelled watch leaves the inbox");
            if watch.position == Position::CaughtUp {
                watch.position = Position::Behind(from.max(watch.start));
                self.behind.push_back(id);
            }
        }
        Ok(source)
    }

    fn send_batch(&mut self, id: WatchId, source: &Source, out: &mut Vec<u8>) -> Result<()> {
        let (view, mut answer) = (&source.view, self.answer(id, source.view.revision()));
        let watch = self.all.get_mut(&id).expect("a cancelled watch loses its turn");
        let Position::Behind(from) = watch.position else { unreachable!("it has a turn") };
        // In a new era, even a revision that is yet to come was named after another history.
        let batch = match watch.era == view.era() {
            true => source.batch(&watch.interest, from),
            false => Err(ReadError::Refused(Refused::Compacted)),
        };
        match batch {
            Ok(batch) => {
                watch.position = Position::CaughtUp;
                if batch.last < view.revision() {
                    watch.position = Position::Behind(batch.last + 1);
                    self.behind.push_back(id);
                }
                if !batch.events.is_empty() {
                    watch.is_quiet = false;
                    answer.header = self.session.header(batch.last);
                    write_events(answer, &batch, watch.takes_fragments, out);
                }
            }
            Err(ReadError::Refused(Refused::Compacted)) => {
                watch.position = Position::Ended;
                (answer.canceled, answer.compact_revision) = (true, view.compacted());
                framing::append(out, &answer, &[]);
            }
            Err(error) => return Err(errors::of_read(error)),
        }
        Ok(())
    }

    fn send_progress(&mut self, revision: Revision, out: &mut Vec<u8>) {
        let header = self.session.header(revision);
        let mut tell = |watch_id| {
            framing::append(out, &WatchResponse { header, watch_id, ..Default::default() }, &[]);
        };
        if std::mem::take(&mut self.has_period_ended) {
            for (id, watch) in self.all.iter_mut().filter(|(_, watch)| watch.wants_progress) {
                if std::mem::replace(&mut watch.is_quiet, true) && watch.has_reached(revision) {
                    tell(*id);
                }
            }
        }
        // A request waits for the watches that are behind. For any other reason it is dropped.
        if self.behind.is_empty()
            && std::mem::take(&mut self.is_progress_asked)
            && !self.all.is_empty()
            && self.all.values().all(|watch| watch.has_reached(revision))
        {
            tell(NO_WATCH);
        }
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        let mut hub = self.session.member.etcd.hub.lock();
        self.all.iter().for_each(|(id, watch)| hub.remove(self.id, *id, &watch.interest.span));
        hub.close(self.id);
    }
}

fn interest(request: &CreateWatch) -> Result<Interest, String> {
    // Copied, since a slice would keep the whole of the stream's buffer.
    let key = Bytes::copy_from_slice(if request.key.is_empty() { &[0] } else { &request.key });
    let end = Bytes::copy_from_slice(&request.range_end);
    if request.start_revision < 0 {
        return Err(errors::of_refusal(Refused::Compacted).message().to_owned());
    }
    if !matches!(end[..], [] | [0]) && end <= key {
        return Err("mvcc: watcher range is empty".to_owned());
    }
    let has = |filter| request.filters().any(|given| given == filter);
    Ok(Interest {
        span: Span { key, end },
        no_puts: has(create_watch::Filter::NoPut),
        no_deletes: has(create_watch::Filter::NoDelete),
        prev_kv: request.prev_kv,
    })
}

fn write_events(mut answer: WatchResponse, batch: &Batch, in_fragments: bool, out: &mut Vec<u8>) {
    let mut start = 0;
    for &end in batch.cuts.iter().filter(|_| in_fragments).chain([&batch.events.len()]) {
        answer.fragment = end < batch.events.len();
        framing::append(out, &answer, &batch.events[start..end]);
        start = end;
    }
}
