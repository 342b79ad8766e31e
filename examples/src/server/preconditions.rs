//! The headers that make a request conditional, or that change what its body means.

use axum::http::header::AsHeaderName;
use axum::http::{HeaderMap, StatusCode, header};
use raft_ext::admin::server::Rejection;

use super::Answer;
use crate::kv::{Condition, Tags};
use crate::limits::MAX_ETAGS;

/// The conditions on tags.
pub(super) fn condition(headers: &HeaderMap) -> Answer<Condition> {
    let (if_match, if_none_match) =
        (joined(headers, header::IF_MATCH), joined(headers, header::IF_NONE_MATCH));
    let advice = "must be *, or ETags with their quotes";
    // RFC 9110 has a condition that cannot be read be false for the one and true for the other.
    // But a write must not go ahead because its guard was mistyped.
    let never = || refusal(format!("If-Match {advice}"));
    let mistyped = || Rejection::bad_request(format!("If-None-Match {advice}"));
    let condition = Condition {
        if_match: if_match.map(|text| tags(&text, Weak::Differs).ok_or_else(never)).transpose()?,
        if_none_match: if_none_match
            .map(|text| tags(&text, Weak::Matches).ok_or_else(mistyped))
            .transpose()?,
        if_unmodified: None,
    };
    let is_long = |tags: &Tags| matches!(tags, Tags::These(etags) if etags.len() > MAX_ETAGS);
    if condition.if_match.iter().chain(&condition.if_none_match).any(is_long) {
        return Err(Rejection::bad_request(format!("a condition names at most {MAX_ETAGS} ETags")));
    }
    Ok(condition)
}

pub(super) fn failed() -> Rejection {
    refusal("the key's value is not as the condition requires; read it again".to_owned())
}

pub(super) fn refusal(message: String) -> Rejection {
    Rejection::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", message)
}

/// Refuses a body that is a part of the value, because it would be stored as the whole.
pub(super) fn check_whole(headers: &HeaderMap) -> Answer<()> {
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(Rejection::bad_request("Content-Range is not supported; send the whole value"));
    }
    Ok(())
}

/// A list may be spread over several lines.
pub(super) fn joined(headers: &HeaderMap, name: impl AsHeaderName) -> Option<String> {
    let lines = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    Some(lines.collect::<Vec<_>>()).filter(|lines| !lines.is_empty()).map(|lines| lines.join(","))
}

/// How a tag with `W/` before it compares with the same tag without.
#[derive(PartialEq)]
enum Weak {
    Matches,
    Differs,
}

/// Leaves out the tags that this store never gives, since no value has them.
fn tags(list: &str, weak: Weak) -> Option<Tags> {
    const SEPARATORS: [char; 3] = [',', ' ', '\t'];
    let (mut rest, mut etags) = (list.trim_matches(SEPARATORS), Vec::new());
    if rest == "*" {
        return Some(Tags::Any);
    }
    loop {
        let strong = rest.strip_prefix("W/").unwrap_or(rest);
        let (tag, after) = strong.split_at(strong.strip_prefix('"')?.find('"')? + 2);
        if strong.len() == rest.len() || weak == Weak::Matches {
            etags.extend(tag.parse::<crate::kv::Etag>().ok());
        }
        rest = after.trim_start_matches(SEPARATORS);
        if rest.is_empty() {
            return Some(Tags::These(etags));
        }
    }
}
