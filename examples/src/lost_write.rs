//! What a line of a quarantine's export says of one write.

use std::num::NonZeroU64;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kv::{Command, Condition, Op, Tags};

/// Ends the `op` of a conditional write, so that a script which knows nothing of conditions does
/// not take it for a write that happened.
const CONDITIONAL: &str = "-if";

#[derive(Serialize, Deserialize)]
pub struct Fields {
    op: String,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_text: Option<String>,
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_match: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_none_match: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_unmodified: Option<NonZeroU64>,
}

impl From<Command<'_>> for Fields {
    fn from(Command { op, key, value, condition }: Command<'_>) -> Self {
        let suffix = if condition.is_empty() { "" } else { CONDITIONAL };
        Self {
            op: format!("{}{suffix}", op.name()),
            key: BASE64_STANDARD.encode(key),
            key_text: str::from_utf8(key).ok().map(str::to_owned),
            value: BASE64_STANDARD.encode(value),
            if_match: condition.if_match.map(texts),
            if_none_match: condition.if_none_match.map(texts),
            if_unmodified: condition.if_unmodified,
        }
    }
}

fn texts(tags: Tags) -> Vec<String> {
    match tags {
        Tags::Any => vec!["*".to_owned()],
        Tags::These(etags) => etags.iter().map(ToString::to_string).collect(),
    }
}

fn tags(texts: Vec<String>) -> Tags {
    match texts == ["*"] {
        true => Tags::Any,
        false => Tags::These(texts.iter().filter_map(|text| text.parse().ok()).collect()),
    }
}

/// The same, decoded.
pub struct Write {
    pub op: Op,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub condition: Condition,
}

impl Write {
    /// `None` for a line that this build cannot read.
    pub fn read(line: &serde_json::Value) -> Option<Self> {
        let fields = Fields::deserialize(line).ok()?;
        let name = fields.op.strip_suffix(CONDITIONAL).unwrap_or(&fields.op);
        Some(Self {
            op: [Op::Put, Op::Delete, Op::Append].into_iter().find(|op| op.name() == name)?,
            key: BASE64_STANDARD.decode(fields.key).ok()?,
            value: BASE64_STANDARD.decode(fields.value).ok()?,
            condition: Condition {
                if_match: fields.if_match.map(tags),
                if_none_match: fields.if_none_match.map(tags),
                if_unmodified: fields.if_unmodified,
            },
        })
    }
}
