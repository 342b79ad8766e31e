//! Streams quarantines from a thread that may block, no faster than the operator reads them.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{BoxError, Service};
use crate::Quarantine;
use crate::admin::export::ExportWriter;

const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 4;

pub(super) fn respond<M: Send + Sync + 'static>(
    service: Arc<Service<M>>,
    quarantines: Vec<Quarantine>,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(QUEUED_CHUNKS);
    let writer = tokio::task::spawn_blocking(move || {
        write_all(&service, &quarantines, ChunkWriter(sender)).inspect_err(|error| {
            slog::error!(service.logger, "quarantine export failed"; "cause" => %error);
        })
    });
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
    // An error or a panic breaks the response off, so a partial export cannot pass for a whole one.
    let end = stream::once(async { writer.await?.map(|()| Bytes::new()) });
    let body = Body::from_stream(chunks.map(Ok).chain(end));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

fn write_all<M>(
    service: &Service<M>,
    quarantines: &[Quarantine],
    out: ChunkWriter,
) -> Result<(), BoxError> {
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, out);
    for quarantine in quarantines {
        (service.exporter)(&service.member, &mut ExportWriter::new(quarantine, &mut out))?;
    }
    Ok(out.flush()?)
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
