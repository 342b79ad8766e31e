//! HTTP/2 by hand, for clients that no library would let behave so badly.

use super::client::under;

/// What a client sends first.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload]
        .concat()
}

/// The frames of a call on `stream` for the keys under `prefix`.
pub fn range_call(stream: u32, prefix: &str) -> Vec<u8> {
    let literal = |name: &str, value: &str| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let head = [
        literal(":method", "POST"),
        literal(":scheme", "http"),
        literal(":authority", "localhost"),
        literal(":path", "/etcdserverpb.KV/Range"),
        literal("content-type", "application/grpc"),
    ];
    let range = prost::Message::encode_to_vec(&under(prefix));
    let body = [&[0, 0, 0, 0, range.len() as u8][..], &range].concat();
    [frame(1, 4, stream, &head.concat()), frame(0, 1, stream, &body)].concat()
}
