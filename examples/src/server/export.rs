//! Streams the writes in a quarantine, one JSON object a line.
//!
//! Most are still log entries. Those that the member had already compacted are found in its
//! quarantined snapshot, as the keys last written after the fork.

use std::io::{BufWriter, Write};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use bytes::Bytes;
use futures_util::stream;
use raft_ext::driver::{BoxError, Export, Handle};
use raft_ext::{Quarantine, ReleaseLine};
use tokio::sync::mpsc;

use super::Member;
use crate::api::{Content, ExportLine};
use crate::kv::{Command, Machine, Op, SnapshotReader};

pub(super) fn respond(member: &Member, quarantines: Vec<Quarantine>) -> Response {
    let (sender, mut receiver) = mpsc::channel(4);
    let (driver, logger) = (member.driver.clone(), member.logger.clone());
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(64 << 10, ChunkWriter(&sender));
        if let Err(error) = write_all(&driver, &quarantines, &mut out) {
            // The error breaks the response off, so a partial export cannot pass for a whole one.
            slog::error!(logger, "quarantine export failed"; "cause" => %error);
            let _ = sender.blocking_send(Err(error));
        }
    });
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response()
}

/// A quarantine can hold what a later binary wrote before a downgrade, and exporting applies none
/// of it, so it is read with all that this build knows.
fn any_line() -> ReleaseLine {
    crate::kv::append_line()
}

fn write_all(
    driver: &Handle<Machine>,
    quarantines: &[Quarantine],
    out: &mut impl Write,
) -> Result<(), BoxError> {
    for quarantine in quarantines {
        let export = driver
            .export_quarantine(quarantine.epoch)?
            .ok_or("the quarantine was deleted during the export")?;
        write_compacted(&export, out)?;
        write_logged(&export, out)?;
    }
    Ok(out.flush()?)
}

fn write_compacted(export: &Export, out: &mut impl Write) -> Result<(), BoxError> {
    let quarantine = export.quarantine();
    let first_logged = export.entries().next().transpose()?.map_or(u64::MAX, |entry| entry.index);
    let snapshot = export.old_state()?.and_then(|state| state.snapshot);
    let Some((_, state)) = snapshot.filter(|(checkpoint, _)| checkpoint.index() > quarantine.fork)
    else {
        return Ok(());
    };
    for record in SnapshotReader::new(state, any_line())? {
        let record = record?;
        // A logged put or delete says all that its record does. A logged append does not.
        let logged = record.index >= first_logged && record.op != Op::Append;
        if record.index > quarantine.fork && !logged {
            let op = if record.op == Op::Append { Op::Put } else { record.op };
            let content = Command { op, key: &record.key, value: &record.value }.into();
            let term = None;
            write_line(
                out,
                &ExportLine {
                    epoch: quarantine.epoch.number(),
                    index: record.index,
                    term,
                    committed: true,
                    compacted: true,
                    content,
                },
            )?;
        }
    }
    Ok(())
}

fn write_logged(export: &Export, out: &mut impl Write) -> Result<(), BoxError> {
    let epoch = export.quarantine().epoch.number();
    for entry in export.entries() {
        let entry = entry?;
        let content = match Command::decode(&entry.command, any_line()) {
            Ok(command) => command.into(),
            Err(_) => Content::Opaque { raw: BASE64_STANDARD.encode(&entry.command) },
        };
        write_line(
            out,
            &ExportLine {
                epoch,
                index: entry.index,
                term: Some(entry.term),
                committed: entry.committed,
                compacted: false,
                content,
            },
        )?;
    }
    Ok(())
}

fn write_line(out: &mut impl Write, line: &ExportLine) -> Result<(), BoxError> {
    serde_json::to_writer(&mut *out, line)?;
    Ok(out.write_all(b"\n")?)
}

type Chunk = Result<Bytes, BoxError>;

/// Blocks while the client is behind, and fails once it has gone.
struct ChunkWriter<'a>(&'a mpsc::Sender<Chunk>);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(bytes)))
            .map_err(|_| std::io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
