//! Between etcd's messages and the state machine's. Keys and values are moved, and not copied.

use bytes::Bytes;

use crate::etcd::pb::{self, compare, operation, outcome};
use crate::kv::{self, Action, Reply, Revision, Span, Step};

pub fn span(key: Bytes, end: Bytes) -> Span {
    Span { key, end }
}

impl From<pb::RangeRequest> for kv::Range {
    fn from(range: pb::RangeRequest) -> Self {
        Self {
            span: span(range.key, range.range_end),
            revision: range.revision,
            limit: range.limit,
            keys_only: range.keys_only,
            count_only: range.count_only,
            sort_by: range.sort_by,
            order: range.order,
            min_mod: range.min_mod_revision,
            max_mod: range.max_mod_revision,
            min_create: range.min_create_revision,
            max_create: range.max_create_revision,
        }
    }
}

impl From<operation::Request> for Action {
    fn from(request: operation::Request) -> Self {
        match request {
            operation::Request::Range(range) => Self::Range(range.into()),
            operation::Request::Put(put) => {
                let pb::PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease } = put;
                Self::Put(kv::Put { key, value, lease, prev_kv, ignore_value, ignore_lease })
            }
            operation::Request::Delete(pb::DeleteRangeRequest { key, range_end, prev_kv }) => {
                Self::Delete(kv::Delete { span: span(key, range_end), prev_kv })
            }
            operation::Request::Txn(txn) => Self::Txn(txn.into()),
        }
    }
}

impl From<pb::Compare> for kv::Compare {
    fn from(compare: pb::Compare) -> Self {
        use compare::{Field, Operand};
        let (number, value) = match (compare.field(), compare.operand) {
            (Field::Version, Some(Operand::Version(number)))
            | (Field::Created, Some(Operand::Created(number)))
            | (Field::Modified, Some(Operand::Modified(number)))
            | (Field::Lease, Some(Operand::Lease(number))) => (number, Bytes::new()),
            (Field::Value, Some(Operand::Value(value))) => (0, value),
            _ => (0, Bytes::new()),
        };
        let span = span(compare.key, compare.range_end);
        Self { span, relation: compare.relation, target: compare.field, number, value }
    }
}

impl From<pb::TxnRequest> for kv::Txn {
    fn from(txn: pb::TxnRequest) -> Self {
        let step = |operation: pb::Operation| Step { action: operation.request.map(Action::from) };
        Self {
            compares: txn.compare.into_iter().map(Into::into).collect(),
            success: txn.success.into_iter().map(step).collect(),
            failure: txn.failure.into_iter().map(step).collect(),
        }
    }
}

impl From<kv::KeyValue> for pb::KeyValue {
    fn from(found: kv::KeyValue) -> Self {
        let kv::KeyValue { key, value, create_revision, mod_revision, version, lease } = found;
        Self { key, create_revision, mod_revision, version, value, lease }
    }
}

impl From<pb::KeyValue> for kv::KeyValue {
    fn from(found: pb::KeyValue) -> Self {
        let pb::KeyValue { key, value, create_revision, mod_revision, version, lease } = found;
        Self { key, create_revision, mod_revision, version, value, lease }
    }
}

/// `header` is the answer's, but for its revision.
pub fn page(page: kv::Page, header: Option<pb::Header>) -> pb::RangeResponse {
    let kvs = page.kvs.into_iter().map(Into::into).collect();
    pb::RangeResponse { header: at(header, page.revision), kvs, more: page.more, count: page.count }
}

pub fn reply(reply: Reply, header: Option<pb::Header>) -> outcome::Response {
    match reply {
        Reply::Range(found) => outcome::Response::Range(page(found, header)),
        Reply::Put { revision, prev } => outcome::Response::Put(pb::PutResponse {
            header: at(header, revision),
            prev_kv: prev.map(Into::into),
        }),
        Reply::Delete { revision, deleted, prev } => {
            let prev_kvs = prev.into_iter().map(Into::into).collect();
            let header = at(header, revision);
            outcome::Response::Delete(pb::DeleteRangeResponse { header, deleted, prev_kvs })
        }
        // As in etcd, a transaction inside another has no revision of its own.
        Reply::Txn(inner) => outcome::Response::Txn(pb::TxnResponse {
            header: Some(pb::Header::default()),
            ..txn(inner, None)
        }),
    }
}

pub fn txn(txn: kv::TxnReply, header: Option<pb::Header>) -> pb::TxnResponse {
    let outcome = |one| pb::Outcome { response: Some(reply(one, None)) };
    pb::TxnResponse {
        header: at(header, txn.revision),
        succeeded: txn.succeeded,
        outcomes: txn.replies.into_iter().map(outcome).collect(),
    }
}

fn at(header: Option<pb::Header>, revision: Revision) -> Option<pb::Header> {
    Some(pb::Header { revision, ..header.unwrap_or_default() })
}
