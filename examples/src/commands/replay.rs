//! zonekv's part of `quarantine replay`: what the lost writes to one key come to, and one
//! conditional write that brings it back.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use raft_ext::admin::Failure;
use raft_ext::admin::cli::{LostKey, LostWrite, Replayed, Replayer};
use raft_ext::admin::client::Remote;
use raft_ext::admin::client::http::{HeaderValue, Method, StatusCode, header};

use super::data::path_of;
use crate::Result;
use crate::kv::{Etag, Op};
use crate::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::lost_write::{Line, Write};
use crate::server::{RAFT_IF_UNMODIFIED, RAFT_INDEX, RAFT_MODIFIED, RAFT_POSITION};

const UNSEEN: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

const OF_A_RANGE: &str = "it is a range; the keys that it is known to have deleted go one by one";
const UNDECIDED: &str = "a transaction may have written it, and no member knows whether it did";
const LEASED: &str = "it had a lease, and without that it would never expire";

pub struct Keys;

/// A key at one point in a history.
#[derive(Clone)]
struct State {
    value: Option<Vec<u8>>,
    modified: u64,
}

impl State {
    fn etag(&self) -> Option<Etag> {
        self.value.as_ref().map(|value| Etag::of(self.modified, value))
    }

    /// Does as the machine did, or would have done, with the entry at `index`.
    fn after(self, (index, write): &(u64, Write)) -> Self {
        if !write.condition.admits(*index, self.etag(), self.modified) {
            return self;
        }
        let prefix = self.value.as_deref().unwrap_or_default();
        let value = match write.op {
            Op::Put => Some(write.value.clone()),
            Op::Delete => None,
            Op::Append if prefix.len() + write.value.len() > MAX_VALUE_BYTES => return self,
            Op::Append => Some([prefix, &write.value].concat()),
        };
        Self { value, modified: *index }
    }
}

impl Replayer for Keys {
    fn key(&self, write: &LostWrite) -> Option<String> {
        // No key shows a space, so the names with one stand for nothing else.
        let shown = |key| percent_encode(key, UNSEEN).to_string();
        Some(match &Line::read(&write.fields)? {
            Line::Write(write) => shown(&write.key),
            Line::Range(span) => format!("{} to {}", shown(&span.key), shown(&span.end)),
            Line::Other(_) => "leases and compactions".to_owned(),
        })
    }

    fn stands_alone(&self, write: &LostWrite) -> bool {
        matches!(Line::read(&write.fields), Some(Line::Write(write)) if write.stands_alone())
    }

    fn replay(&self, remote: &Remote, lost: &LostKey, dry_run: bool) -> Result<Replayed> {
        let mut writes = Vec::new();
        for LostWrite { index, fields, .. } in &lost.writes {
            match Line::read(fields) {
                Some(Line::Write(write)) => writes.push((*index, write)),
                Some(Line::Range(_)) => return Ok(Replayed::Left(OF_A_RANGE.to_owned())),
                Some(Line::Other(_)) | None => {}
            }
        }
        // What a transaction did shows only in a line of the old state, which comes after it.
        if let Some(doubt) = writes.iter().rposition(|(_, write)| write.is_undecided) {
            let Some(known) = writes[doubt..].iter().position(|(_, write)| write.stands_alone())
            else {
                return Ok(Replayed::Left(UNDECIDED.to_owned()));
            };
            writes.drain(..doubt + known);
        }
        let Some((_, last)) = writes.last() else { return Ok(Replayed::Present) };
        if last.key.len() > MAX_KEY_BYTES {
            return Ok(Replayed::Left("it is too long for /kv".to_owned()));
        }
        let path = path_of(&last.key)?;
        let (now, read_at) = fetch(remote, &path).map_err(Failure::harmless)?;
        if now.modified > lost.fork {
            return Ok(judge_clash(&now, &writes));
        }
        // Nothing has touched the key since the fork, so the lost writes began with what it is now.
        let wanted = writes.iter().fold(now.clone(), State::after).value;
        let last_whole = writes.iter().map(|(_, write)| write).rfind(|write| write.stands_alone());
        match wanted == now.value {
            true => Ok(Replayed::Present),
            false if last_whole.is_some_and(|write| write.lease != 0) => {
                Ok(Replayed::Left(LEASED.to_owned()))
            }
            false if dry_run => Ok(Replayed::Written),
            false => swap(remote, &path, &now, read_at, wanted),
        }
    }
}

/// What the key held at the fork is gone, so only writes that do not depend on it can be compared.
fn judge_clash(now: &State, writes: &[(u64, Write)]) -> Replayed {
    let wanted = writes.iter().position(|(_, write)| write.stands_alone());
    let wanted = wanted.map(|first| writes[first..].iter().fold(now.clone(), State::after).value);
    let why = match wanted {
        Some(wanted) if wanted == now.value => return Replayed::Present,
        _ if now.value.is_none() => "it has been deleted since, or may have been",
        Some(_) => "it has been written since",
        None => "it has been written since, perhaps by an earlier replay",
    };
    Replayed::Left(why.to_owned())
}

/// Also gives the position as of which the key was read.
fn fetch(remote: &Remote, path: &str) -> Result<(State, HeaderValue)> {
    let request = remote.request(Method::GET, path);
    let answer = remote.send_expecting(request, &[], StatusCode::NOT_FOUND)?;
    let number = |name| answer.headers().get(name)?.to_str().ok()?.parse().ok();
    // An older member gives and takes only an index.
    let position =
        [RAFT_POSITION, RAFT_INDEX].into_iter().find_map(|name| answer.headers().get(name));
    let (modified, read_at) = number(RAFT_MODIFIED).zip(position.cloned()).ok_or_else(|| {
        let message =
            format!("the answer is not member {}'s; check any proxy on the way", remote.id());
        Failure::refused("http", message)
    })?;
    let value = answer.status().is_success().then(|| answer.into_body());
    Ok((State { value, modified }, read_at))
}

fn swap(
    remote: &Remote,
    path: &str,
    now: &State,
    read_at: HeaderValue,
    wanted: Option<Vec<u8>>,
) -> Result<Replayed> {
    let request = remote.request(if wanted.is_some() { Method::PUT } else { Method::DELETE }, path);
    let request = match now.etag() {
        Some(etag) => request.header(header::IF_MATCH, etag.to_string()),
        // A key that is deleted meanwhile still has no value.
        None => request.header(header::IF_NONE_MATCH, "*").header(RAFT_IF_UNMODIFIED, read_at),
    };
    let body = wanted.unwrap_or_default();
    let answer = remote.send_expecting(request, &body, StatusCode::PRECONDITION_FAILED)?;
    Ok(match answer.status().is_success() {
        true => Replayed::Written,
        false => Replayed::Left("it was written during the replay".to_owned()),
    })
}
