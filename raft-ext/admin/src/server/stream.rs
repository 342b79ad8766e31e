//! Streams an answer from a thread that may block, no faster than the operator reads them.

use std::io::{self, BufWriter, Write};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use slog::Logger;
use tokio::sync::mpsc;

use super::BoxError;

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 4;

/// Answers with what `write` writes. If that fails, `logger` is told that the `work` did.
pub(super) fn respond(
    content_type: &'static str,
    logger: Logger,
    work: &'static str,
    write: impl FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send + 'static,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(QUEUED_CHUNKS);
    let writer = tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender));
        let written = write(&mut out).and_then(|()| Ok(out.flush()?));
        written.inspect_err(|error| slog::error!(logger, "{} failed", work; "cause" => %error))
    });
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
    // An error or a panic breaks the response off, so a partial answer cannot pass for a whole one.
    let end = stream::once(async { writer.await?.map(|()| Bytes::new()) });
    let body = Body::from_stream(chunks.map(Ok).chain(end));
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

/// Blocks while the client is behind, and fails once it has gone.
struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
