//! A socket that sends only when its task has nothing more to say.
//!
//! h2 flushes after every message of 256 bytes or more. Each answer of a batch would cost the
//! member a system call and a packet, and its client a wake-up.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A full frame of HTTP/2 is larger, so long answers go past the buffer and are not copied.
const BUFFER_BYTES: usize = 16 << 10;

/// Read and write through a reference to it. Flushing that does nothing.
pub struct Corked<S>(Mutex<BufWriter<S>>);

impl<S: AsyncWrite + Unpin> Corked<S> {
    pub fn new(stream: S) -> Self {
        Self(Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, stream)))
    }

    /// Sends what has been written.
    pub fn poll_uncork(&self, context: &mut Context) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_flush(context))
    }

    fn with<T>(&self, call: impl FnOnce(Pin<&mut BufWriter<S>>) -> T) -> T {
        call(Pin::new(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for &Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_read(context, out))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for &Corked<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write_vectored(context, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// It sends what is left first.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_shutdown(context))
    }
}
