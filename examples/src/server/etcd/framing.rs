//! gRPC's messages in the bodies of requests and responses.
//!
//! Each follows a byte that says whether it is compressed and four that give its length. tonic reads
//! streams of them. The rest is done here, since a lone request must keep to the bounds on uploads,
//! and answers are sent as the bytes that they already are.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use hyper::body::{Frame, Incoming};
use prost::Message;
use raft_ext::admin::server::BodyReader;
use tonic::codec::Codec;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use super::share::Share;
use super::{Result, errors};
use crate::limits::{MAX_CALL_BYTES, MAX_STREAMED_REQUEST_BYTES};

const PREFIX_BYTES: usize = 5;
/// A large answer leaves in pieces, so that a slow client can be told from one that has stopped.
const PIECE_BYTES: usize = 256 << 10;

pub async fn only_message<M: Message + Default>(
    uploads: &BodyReader,
    request: Request<Incoming>,
) -> Result<M> {
    let (head, body) = request.into_parts();
    let body = uploads.read(&head.headers, Body::new(body), PREFIX_BYTES + MAX_CALL_BYTES).await;
    let body = Bytes::from(body.map_err(errors::of_rejection)?);
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some(([0, length @ ..], rest)) if u32::from_be_bytes(*length) as usize == rest.len() => {
            M::decode(body.slice(PREFIX_BYTES..)).map_err(errors::malformed)
        }
        Some(([1, ..], _)) => Err(Status::unimplemented("zonekv takes no compressed requests")),
        _ => Err(errors::malformed("it is not one whole message")),
    }
}

pub fn messages<M: Message + Default + 'static>(
    request: Request<Incoming>,
) -> impl Stream<Item = Result<M>> + Unpin {
    let (decoder, limit) = (ProstCodec::<(), M>::default().decoder(), MAX_STREAMED_REQUEST_BYTES);
    let explain = |status: Status| match status.code() {
        Code::OutOfRange => errors::too_large(),
        _ => status,
    };
    let messages = Streaming::new_request(decoder, request.into_body(), None, Some(limit));
    messages.map(move |message| message.map_err(explain))
}

/// Adds to `out` one message: `message`, and then `more` of its fields that are encoded already.
pub fn append(out: &mut Vec<u8>, message: &impl Message, more: &[u8]) {
    let length = message.encoded_len() + more.len();
    out.reserve(PREFIX_BYTES + length);
    out.push(0);
    out.extend(u32::try_from(length).expect("answers stop at 2 GiB").to_be_bytes());
    message.encode_raw(out);
    out.extend_from_slice(more);
}

/// Sends whole messages until there are no more, or an error.
pub fn respond(
    share: Arc<Share>,
    messages: impl Stream<Item = Result<Bytes>> + Send + Unpin + 'static,
) -> Response {
    let body = Answers { messages: Some(messages), in_hand: Bytes::new(), share };
    let mut response = Response::new(Body::new(body));
    let grpc = HeaderValue::from_static("application/grpc");
    response.headers_mut().insert(header::CONTENT_TYPE, grpc);
    response
}

struct Answers<S> {
    /// `None` once the status has been sent.
    messages: Option<S>,
    in_hand: Bytes,
    share: Arc<Share>,
}

impl<S: Stream<Item = Result<Bytes>> + Unpin> hyper::body::Body for Answers<S> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.in_hand.is_empty() {
            let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
            match ready!(messages.poll_next_unpin(context)) {
                Some(Ok(bytes)) => self.in_hand = bytes,
                end => {
                    self.messages = None;
                    let trailers = trailers(end.and_then(Result::err));
                    return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
                }
            }
        } else {
            self.share.note_progress();
        }
        let length = self.in_hand.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.in_hand.split_to(length)))))
    }
}

fn trailers(error: Option<Status>) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    let status = error.unwrap_or_else(|| Status::ok(""));
    status.add_header(&mut trailers).expect("its text is escaped, and it has nothing else");
    trailers
}
