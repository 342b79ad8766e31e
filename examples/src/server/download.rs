//! Sends values to clients within a limit of memory.
//!
//! A value on disk is read a piece at a time, and only when the connection has room for it. A client
//! that reads slowly therefore holds a few pieces, whatever the size of the value, and keeps nobody
//! waiting. A value in memory is shared by all who read it.

use std::io;
use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::http::{HeaderValue, header};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use raft_ext::admin::server::Rejection;
use slog::{Logger, error};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use super::Answer;
use crate::kv::Value;

const MAX_DISK_READS: usize = 8;
/// Reading a value of up to this size costs less than handing it to another thread.
const SMALL_BYTES: usize = 4 << 10;

/// The shared pool starts another thread whenever none has yet gone idle. On a busy machine, short
/// reads then leave far more threads than ever read at once, each with a heap of its own.
static READERS: LazyLock<Runtime> = LazyLock::new(|| {
    let built = Builder::new_current_thread().max_blocking_threads(MAX_DISK_READS).build();
    built.expect("only a driver for I/O can fail to build")
});

#[derive(Clone)]
pub(super) struct Downloads {
    /// A client that leaves while it waits here leaves no read queued.
    disk_reads: Arc<Semaphore>,
    logger: Logger,
}

impl Downloads {
    pub fn new(logger: Logger) -> Self {
        Self { disk_reads: Arc::new(Semaphore::new(MAX_DISK_READS)), logger }
    }

    /// Damage in the first piece is a refusal. Past that, it cuts the answer short of its length.
    pub async fn send(&self, value: Value) -> Answer {
        let first = match value.is_on_disk() && value.size() > SMALL_BYTES {
            true => self.clone().load(value.clone(), 0).await,
            false => self.logged(value.load()),
        };
        let first = first.map_err(|error| Rejection::unavailable("disk_error", error))?;
        if first.len() == value.size() {
            return Ok(first.into_response());
        }
        let headers = [
            (header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")),
            (header::CONTENT_LENGTH, value.size().into()),
        ];
        let rest = self.clone().pieces(value, first.len());
        Ok((headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))).into_response())
    }

    /// The pieces from `offset` on. Each is read only when it is asked for.
    fn pieces(self, value: Value, offset: usize) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(offset, move |offset| {
            let (downloads, value) = (self.clone(), value.clone());
            async move {
                if offset == value.size() {
                    return Ok(None);
                }
                let piece = downloads.load(value, offset).await?;
                let next = offset + piece.len();
                Ok(Some((piece, next)))
            }
        })
    }

    async fn load(self, value: Value, offset: usize) -> io::Result<Bytes> {
        let _turn = self.disk_reads.acquire().await;
        self.logged(READERS.spawn_blocking(move || value.load_from(offset)).await?)
    }

    fn logged(&self, piece: io::Result<Bytes>) -> io::Result<Bytes> {
        piece.inspect_err(|error| error!(self.logger, "cannot read a value"; "why" => %error))
    }
}
