//! `put`, `append`, `del` and `get`.

use std::ffi::OsStr;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use raft_ext::admin::cli::Console;
use raft_ext::admin::client::Remote;
use raft_ext::admin::client::http::{Method, Response};
use raft_ext::admin::{Failure, FailureKind};
use serde_json::{Value, json};

use super::seen;
use crate::Result;
use crate::kv::Op;
use crate::limits::MAX_KEY_BYTES;
use crate::server::{RAFT_EPOCH, RAFT_INDEX, RAFT_PLAN};

pub fn write(console: &Console, op: Op, key: &OsStr, value: &OsStr) -> Result<()> {
    let method = match op {
        Op::Put => Method::PUT,
        Op::Delete => Method::DELETE,
        Op::Append => Method::POST,
    };
    let path = path_of(key.as_bytes())?;
    let attempt = |remote: &Remote| send(remote, method.clone(), &path, value.as_bytes());
    let position = position_of(&seen::with_failover(console, attempt)?);
    let text = format!("ok: epoch {}, index {}", position["epoch"], position["index"]);
    console.announce(&position, text);
    Ok(())
}

pub fn read(console: &Console, key: &OsStr) -> Result<()> {
    let path = path_of(key.as_bytes())?;
    let response = seen::with_failover(console, |remote| {
        send(remote, Method::GET, &path, &[]).map_err(Failure::harmless)
    })?;
    let (mut answer, value) = (position_of(&response), response.body());
    if !console.options().json && !std::io::stdout().is_terminal() {
        // A pipe or a file gets the exact bytes.
        let mut out = std::io::stdout();
        return Ok(out.write_all(value).and_then(|()| out.flush())?);
    }
    answer["value"] = BASE64_STANDARD.encode(value).into();
    console.show(&answer, String::from_utf8_lossy(value))
}

/// A success counts only if it is the member's, and not a page that a proxy gives in its place.
fn send(remote: &Remote, method: Method, path: &str, body: &[u8]) -> Result<Response<Vec<u8>>> {
    let response = remote.send(remote.request(method, path), body)?;
    if response.headers().contains_key(RAFT_INDEX) {
        return Ok(response);
    }
    let message = format!(
        "the answer has no Raft-Index, so it is not member {}'s and the outcome is unknown; check any proxy on the way",
        remote.id()
    );
    Err(Failure::new(FailureKind::Unknown, "http", message))
}

pub(super) fn path_of(key: &[u8]) -> Result<String> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Failure::refused(
            "key_too_long",
            format!("the key is {} bytes long, and the limit is {MAX_KEY_BYTES}", key.len()),
        ));
    }
    Ok(format!("/kv/{}", percent_encode(key, NON_ALPHANUMERIC)))
}

fn position_of(response: &Response<Vec<u8>>) -> Value {
    let text = |name: &str| response.headers().get(name)?.to_str().ok();
    let number = |name: &str| text(name)?.parse::<u64>().ok();
    json!({ "epoch": number(RAFT_EPOCH), "plan_id": text(RAFT_PLAN), "index": number(RAFT_INDEX) })
}
