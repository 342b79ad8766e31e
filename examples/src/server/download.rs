//! Sends values to clients within a limit of memory.
//!
//! A value on disk is read a piece at a time, and only when the connection has room for it. A client
//! that reads slowly therefore holds a few pieces, whatever the size of the value, and keeps nobody
//! waiting. A value in memory is shared by all who read it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use slog::{Logger, error};
use tokio::sync::Semaphore;

use super::reject::{Answer, Rejection};
use crate::kv::Value;

/// Each read takes a thread, and admin requests need some too.
const MAX_DISK_READS: usize = 16;

type Loading = Pin<Box<dyn Future<Output = io::Result<Bytes>> + Send>>;

#[derive(Clone)]
pub(super) struct Downloads {
    disk_reads: Arc<Semaphore>,
    logger: Logger,
}

impl Downloads {
    pub fn new(logger: Logger) -> Self {
        Self { disk_reads: Arc::new(Semaphore::new(MAX_DISK_READS)), logger }
    }

    /// Damage in the first piece is a refusal. Past that, it cuts the answer short of its length.
    pub async fn send(&self, value: Value) -> Answer {
        let first = match value.is_on_disk() {
            true => self.clone().load(value.clone(), 0).await,
            false => value.load(),
        };
        let first = first.map_err(|error| Rejection::unavailable("disk_error", error))?;
        if first.len() == value.size() {
            return Ok(first.into_response());
        }
        let loading: Loading = Box::pin(std::future::ready(Ok(first)));
        let body = Download { downloads: self.clone(), value, sent: 0, loading: Some(loading) };
        Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::new(body)).into_response())
    }

    async fn load(self, value: Value, offset: usize) -> io::Result<Bytes> {
        let _turn = self.disk_reads.acquire().await;
        let piece = tokio::task::spawn_blocking(move || value.load_from(offset)).await?;
        piece.inspect_err(|error| error!(self.logger, "cannot read a value"; "why" => %error))
    }
}

struct Download {
    downloads: Downloads,
    value: Value,
    sent: usize,
    loading: Option<Loading>,
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { downloads, value, sent, loading } = self.get_mut();
        if *sent == value.size() {
            return Poll::Ready(None);
        }
        let load = || Box::pin(downloads.clone().load(value.clone(), *sent)) as Loading;
        let piece = ready!(loading.get_or_insert_with(load).as_mut().poll(context));
        *loading = None;
        Poll::Ready(Some(piece.inspect(|piece| *sent += piece.len()).map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.value.size() - self.sent) as u64)
    }
}
