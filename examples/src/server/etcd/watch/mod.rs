//! The Watch service.
//!
//! No event is ever queued for a watcher. A watch is a position in the store's history, and its
//! stream reads on from there when the client has room. So a slow watcher costs no memory and loses
//! nothing, until its position is compacted and it is told so. The [`hub`] only says which watches
//! have something to read. [`events`] encodes that once for all that want the same.

mod events;
mod hub;
mod stream;

use std::pin::Pin;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::Fuse;
use futures_util::{FutureExt, Stream, StreamExt};
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub use hub::{Hub, follow};

use super::{Result, Session, errors, framing, standing};
use crate::etcd::pb::WatchRequest;
use stream::Watches;

pub async fn serve(session: Arc<Session>, request: Request<Incoming>) -> Result<Response> {
    let place = standing::admit_stream(&session.member).await?;
    let period = session.member.node.watch_progress();
    let mut progress = interval_at(Instant::now() + period, period);
    progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (share, ending) = (session.share.clone(), Box::pin(session.member.etcd.standing.ending()));
    let call = Call {
        watches: Watches::open(session)?,
        requests: framing::messages(request).fuse(),
        progress,
        ending,
        _place: place,
    };
    let answers = futures_util::stream::unfold(Box::new(call), |mut call| async move {
        Some((call.next().await, call))
    });
    Ok(framing::respond(share, Box::pin(answers)))
}

struct Call<R> {
    watches: Watches,
    /// Watches go on after the client has closed its side.
    requests: Fuse<R>,
    progress: Interval,
    ending: Pin<Box<dyn Future<Output = ()> + Send>>,
    _place: OwnedSemaphorePermit,
}

impl<R: Stream<Item = Result<WatchRequest>> + Unpin> Call<R> {
    /// The next answers. This runs only when the client has room for them, and so do its requests.
    async fn next(&mut self) -> Result<Bytes> {
        let (share, news) = (self.watches.share().clone(), self.watches.news());
        loop {
            let has_work = async {
                match self.watches.is_behind() {
                    // History that holds nothing for them must not keep other calls waiting.
                    true => tokio::task::coop::consume_budget().await,
                    false => news.notified().await,
                }
            };
            let request = tokio::select! {
                biased;
                () = &mut self.ending => return Err(errors::stopped()),
                Some(request) = self.requests.next() => Some(request?),
                _ = self.progress.tick() => {
                    self.watches.note_period();
                    None
                }
                () = has_work => None,
            };
            share.room().await;
            let mut out = Vec::new();
            let more = std::iter::from_fn(|| self.requests.next().now_or_never().flatten());
            for request in request.map(Ok).into_iter().chain(more).take(stream::REQUESTS_AT_ONCE) {
                self.watches.handle(request?, &mut out);
            }
            self.watches.send_news(&mut out)?;
            if !out.is_empty() {
                return Ok(share.charge(out));
            }
        }
    }
}
