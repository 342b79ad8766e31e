//! An HTTP/2 connection, which carries etcd's API and nothing else.
//!
//! Its calls run in the connection's own task. So none is handed from task to task, the answers to
//! one batch leave in one write, and they all end when the connection does.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};

use super::corked::Corked;
use super::share::Share;
use super::{Member, Session, errors};
use crate::limits::{MAX_CALLS_PER_CONNECTION, MAX_HEAD_BYTES};

/// What every client of HTTP/2 says first.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// How much of one call's answers may wait for the socket, besides the piece in hand.
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// How long a client has to notice that a connection with no call is closing.
const FAREWELL: Duration = Duration::from_millis(500);

/// Serves a connection until it ends, or until `last_call` and the answers that are then under way.
pub async fn converse(
    member: &Arc<Member>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    is_uncertified: bool,
    last_call: impl Future<Output = ()>,
) {
    let share = Share::new(member.etcd.unsent.clone());
    let session = Arc::new(Session { member: member.clone(), share: share.clone() });
    // The future is large, and would be copied several times on its way.
    let service =
        service_fn(move |request| Box::pin(answer(session.clone(), request, is_uncertified)));
    let (mut calls, patience) = (Calls::default(), member.node.client_timeout());
    let socket = Corked::new(stream);
    let mut connection = pin!(
        http2::Builder::new(calls.begun.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(patience)
            .keep_alive_timeout(patience)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .max_pending_accept_reset_streams(MAX_CALLS_PER_CONNECTION as usize)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(&socket), service)
    );
    tokio::select! {
        biased;
        () = poll_fn(|context| calls.drive(connection.as_mut(), &socket, context)) => return,
        () = share.hoarding() => return,
        // It can only be told why it is refused.
        () = sleep(patience), if is_uncertified => return,
        () = last_call => connection.as_mut().graceful_shutdown(),
    }
    loop {
        let ending = poll_fn(|context| calls.drive(connection.as_mut(), &socket, context));
        if timeout(FAREWELL, ending).await.is_ok() || calls.are_over() && share.is_paid() {
            return;
        }
    }
}

async fn answer(
    session: Arc<Session>,
    request: Request<Incoming>,
    is_uncertified: bool,
) -> Result<Response, Infallible> {
    let kind = request.headers().get(hyper::header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        let advice = "HTTP/2 carries only gRPC here; use HTTP/1.1\n";
        return Ok(match request.uri().path() {
            "/version" => super::version().await.into_response(),
            _ => (hyper::StatusCode::HTTP_VERSION_NOT_SUPPORTED, advice).into_response(),
        });
    }
    let answer =
        if is_uncertified { Err(errors::stranger()) } else { session.answer(request).await };
    Ok(answer.unwrap_or_else(tonic::Status::into_http))
}

#[derive(Default)]
struct Calls {
    begun: Begun,
    running: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The socket is full, and the end of an answer may wait for it.
    has_unsent: bool,
}

impl Calls {
    fn are_over(&self) -> bool {
        self.running.is_empty() && !self.has_unsent
    }

    /// Resolves when the connection ends. A call that has something to send wakes it again.
    fn drive(
        &mut self,
        connection: Pin<&mut impl Future>,
        socket: &Corked<impl AsyncWrite + Unpin>,
        context: &mut Context,
    ) -> Poll<()> {
        if connection.poll(context).is_ready() {
            return Poll::Ready(());
        }
        self.has_unsent = match socket.poll_uncork(context) {
            Poll::Ready(Err(_)) => return Poll::Ready(()),
            sent => sent.is_pending(),
        };
        self.running.extend(self.begun.0.lock().unwrap_or_else(PoisonError::into_inner).drain(..));
        while self.running.poll_next_unpin(context) == Poll::Ready(Some(())) {}
        Poll::Pending
    }
}

/// Takes the calls that hyper would spawn.
#[derive(Clone, Default)]
struct Begun(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Begun {
    fn execute(&self, call: F) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Box::pin(call));
    }
}
