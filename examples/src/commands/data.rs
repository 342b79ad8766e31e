//! `put`, `append`, `del` and `get`.

use std::ffi::OsStr;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use ureq::Body;
use ureq::http::{Method, Response};

use super::Console;
use crate::api::{RAFT_EPOCH, RAFT_INDEX, RAFT_PLAN};
use crate::client::{Cluster, Contact};
use crate::failure::{Failure, Result};
use crate::kv::Op;
use crate::limits::MAX_KEY_BYTES;

pub fn write(
    cluster: &Cluster,
    console: Console,
    op: Op,
    key: &OsStr,
    value: &OsStr,
) -> Result<()> {
    let method = match op {
        Op::Put => Method::PUT,
        Op::Delete => Method::DELETE,
        Op::Append => Method::POST,
    };
    let path = path_of(key)?;
    let position = position_of(
        &cluster.with_failover(|contact| send(contact, method.clone(), &path, value.as_bytes()))?,
    );
    console.announce(
        &position,
        format!("ok: epoch {}, index {}", position["epoch"], position["index"]),
    );
    Ok(())
}

pub fn read(cluster: &Cluster, console: Console, key: &OsStr) -> Result<()> {
    let path = path_of(key)?;
    let (mut answer, value) = cluster.with_failover(|contact| {
        let mut response = send(contact, Method::GET, &path, &[]).map_err(Failure::harmless)?;
        let value = response
            .body_mut()
            .read_to_vec()
            .map_err(|error| contact.remote.cut_off(&error).harmless())?;
        Ok((position_of(&response), value))
    })?;
    if !console.json && !std::io::stdout().is_terminal() {
        // A pipe or a file gets the exact bytes.
        let mut out = std::io::stdout();
        return Ok(out.write_all(&value).and_then(|()| out.flush())?);
    }
    answer["value"] = BASE64_STANDARD.encode(&value).into();
    console.show(&answer, String::from_utf8_lossy(&value))
}

fn path_of(key: &OsStr) -> Result<String> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Failure::refused(
            "key_too_long",
            format!("the key is {} bytes long, and the limit is {MAX_KEY_BYTES}", key.len()),
        ));
    }
    Ok(format!("/kv/{}", percent_encode(key.as_bytes(), NON_ALPHANUMERIC)))
}

fn send(contact: &Contact, method: Method, path: &str, body: &[u8]) -> Result<Response<Body>> {
    contact.remote.send(contact.remote.request(method, path), body)
}

fn position_of(response: &Response<Body>) -> Value {
    let text = |name: &str| response.headers().get(name)?.to_str().ok();
    let number = |name: &str| text(name)?.parse::<u64>().ok();
    json!({ "epoch": number(RAFT_EPOCH), "plan_id": text(RAFT_PLAN), "index": number(RAFT_INDEX) })
}
