//! `put`, `append`, `del` and `get`.

use std::ffi::OsStr;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use raft_ext::admin::Failure;
use raft_ext::admin::cli::Console;
use raft_ext::admin::client::Remote;
use raft_ext::admin::client::http::{Method, Response};
use serde_json::{Value, json};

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
    let (client, path) = (console.client()?, path_of(key.as_bytes())?);
    let send =
        |remote: &Remote| remote.send(remote.request(method.clone(), &path), value.as_bytes());
    let position = position_of(&client.with_failover(send)?);
    let text = format!("ok: epoch {}, index {}", position["epoch"], position["index"]);
    console.announce(&position, text);
    Ok(())
}

pub fn read(console: &Console, key: &OsStr) -> Result<()> {
    let (client, path) = (console.client()?, path_of(key.as_bytes())?);
    let response = client.with_failover(|remote| {
        remote.send(remote.request(Method::GET, &path), &[]).map_err(Failure::harmless)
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
