//! What a line of a quarantine's export says of one write.

use std::num::NonZeroU64;

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kv::{
    Action, Command, Condition, LeaseId, Op, Record, Request, Revision, Span, Tags, Txn,
};

/// Ends the `op` of a conditional write, so that a script which knows nothing of conditions does
/// not take it for a write that happened.
const CONDITIONAL: &str = "-if";
const DELETE_RANGE: &str = "delete-range";

#[derive(Default, Serialize, Deserialize)]
pub struct Fields {
    op: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range_end: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<LeaseId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_match: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_none_match: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_unmodified: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_txn: Option<bool>,
}

impl Fields {
    fn new(op: &str) -> Self {
        Self { op: op.to_owned(), ..Self::default() }
    }

    fn of_key(op: &str, key: &[u8]) -> Self {
        let key_text = str::from_utf8(key).ok().map(str::to_owned);
        Self { key: Some(BASE64_STANDARD.encode(key)), key_text, ..Self::new(op) }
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

/// A write to one key.
pub struct Write {
    pub op: Op,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub condition: Condition,
    pub lease: LeaseId,
    /// It is a step of a transaction, and only the old state can say what came of it.
    pub is_undecided: bool,
}

impl Write {
    /// Whether it gives its key a value, or none, whatever came before.
    pub fn stands_alone(&self) -> bool {
        self.op != Op::Append && self.condition.is_empty() && !self.is_undecided
    }
}

impl From<Command<'_>> for Write {
    fn from(Command { op, key, value, condition }: Command<'_>) -> Self {
        Self { op, key: key.into(), value: value.into(), condition, lease: 0, is_undecided: false }
    }
}

impl From<Record> for Write {
    fn from(Record { op, key, value, lease, .. }: Record) -> Self {
        let op = if op == Op::Append { Op::Put } else { op };
        Self { lease, ..Command::new(op, &key, &value).into() }
    }
}

pub enum Line {
    Write(Write),
    /// A delete of whichever keys were in a range.
    Range(Span),
    /// A request that names no key.
    Other(Box<Fields>),
}

impl Line {
    /// A transaction has a line for each write that it may have made.
    pub fn of_request(request: &Request) -> Vec<Self> {
        let of_lease = |op, id| Fields { lease: Some(id), ..Fields::new(op) };
        let fields = match request {
            Request::Txn(txn) if !txn.is_read_only() => return Self::of_txn(txn),
            Request::Txn(_) => Fields::new("read"),
            Request::Compact(to) => Fields { revision: Some(*to), ..Fields::new("compact") },
            Request::Grant(grant) => of_lease("grant", grant.id),
            Request::Renew(id) => of_lease("renew", *id),
            Request::Revoke(id) => of_lease("revoke", *id),
            Request::Expire(expire) => of_lease("expire", expire.id),
            Request::Begin(_) => Fields::new("begin"),
        };
        vec![Self::Other(Box::new(fields))]
    }

    fn of_txn(txn: &Txn) -> Vec<Self> {
        // Besides its comparisons, a step that fails its check decides for all the others.
        let mut is_undecided = !txn.compares.is_empty() || !txn.failure.is_empty();
        txn.visit(&mut |action| {
            is_undecided |= match action {
                Action::Put(put) => put.lease != 0 || put.ignore_lease || put.ignore_value,
                Action::Range(range) => range.revision != 0,
                Action::Delete(_) => false,
                Action::Txn(_) => true,
            }
        });
        let write = |op, key: &[u8], value: &[u8], lease| {
            Self::Write(Write { lease, is_undecided, ..Command::new(op, key, value).into() })
        };
        let mut lines = Vec::new();
        txn.visit(&mut |action| match action {
            Action::Put(put) => lines.push(write(Op::Put, &put.key, &put.value, put.lease)),
            Action::Delete(one) if one.span.end.is_empty() => {
                lines.push(write(Op::Delete, &one.span.key, &[], 0));
            }
            Action::Delete(many) => lines.push(Self::Range(many.span.clone())),
            Action::Range(_) | Action::Txn(_) => {}
        });
        lines
    }

    pub fn fields(self) -> Fields {
        let Write { op, key, value, condition, lease, is_undecided } = match self {
            Self::Write(write) => write,
            Self::Range(Span { key, end }) => {
                let range_end = Some(BASE64_STANDARD.encode(end));
                return Fields { range_end, ..Fields::of_key(DELETE_RANGE, &key) };
            }
            Self::Other(fields) => return *fields,
        };
        let suffix = if condition.is_empty() && !is_undecided { "" } else { CONDITIONAL };
        Fields {
            value: Some(BASE64_STANDARD.encode(value)),
            lease: Some(lease).filter(|lease| *lease != 0),
            if_match: condition.if_match.map(texts),
            if_none_match: condition.if_none_match.map(texts),
            if_unmodified: condition.if_unmodified,
            if_txn: is_undecided.then_some(true),
            ..Fields::of_key(&format!("{}{suffix}", op.name()), &key)
        }
    }

    /// `None` for a line that this build cannot read.
    pub fn read(line: &serde_json::Value) -> Option<Self> {
        let fields = Fields::deserialize(line).ok()?;
        let bytes = |text: &Option<String>| BASE64_STANDARD.decode(text.as_ref()?).ok();
        if fields.key.is_none() {
            return Some(Self::Other(Box::new(fields)));
        } else if fields.op == DELETE_RANGE {
            let (key, end) = (bytes(&fields.key)?.into(), bytes(&fields.range_end)?.into());
            return Some(Self::Range(Span { key, end }));
        }
        let name = fields.op.strip_suffix(CONDITIONAL).unwrap_or(&fields.op);
        Some(Self::Write(Write {
            op: [Op::Put, Op::Delete, Op::Append].into_iter().find(|op| op.name() == name)?,
            key: bytes(&fields.key)?,
            value: bytes(&fields.value)?,
            lease: fields.lease.unwrap_or(0),
            is_undecided: fields.if_txn.is_some(),
            condition: Condition {
                if_match: fields.if_match.map(tags),
                if_none_match: fields.if_none_match.map(tags),
                if_unmodified: fields.if_unmodified,
            },
        }))
    }
}
