//! As much of etcd's messages as the benchmarks need. What they only count stays encoded, so that
//! the client takes as little of the machine as it can.

use prost::Message;
use raft_ext::Bytes;

/// `Compare.target` for the revision of the last change.
const MODIFIED: i32 = 2;

#[derive(Message)]
pub struct Range {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
}

#[derive(Message)]
pub struct Page {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub found: Vec<Bytes>,
    #[prost(uint64, tag = "4")]
    pub count: u64,
}

#[derive(Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "6")]
    modified: Option<i64>,
}

/// One of the two.
#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "1")]
    range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
}

#[derive(Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    compares: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    failure: Vec<Operation>,
}

impl Txn {
    pub fn of(puts: impl IntoIterator<Item = Put>) -> Self {
        let success = puts.into_iter().map(|put| Operation { range: None, put: Some(put) });
        Self { success: success.collect(), ..Self::default() }
    }

    /// As Kubernetes writes: puts if the key was last changed at `seen`, and otherwise reads it.
    pub fn if_unmodified(seen: i64, put: Put) -> Self {
        let compare = Compare { target: MODIFIED, key: put.key.clone(), modified: Some(seen) };
        let read = Range { key: put.key.clone(), ..Range::default() };
        let failure = vec![Operation { range: Some(read), put: None }];
        Self { compares: vec![compare], failure, ..Self::of([put]) }
    }
}

#[derive(Message)]
pub struct TxnOutcome {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Message)]
pub struct Watch {
    #[prost(message, required, tag = "1")]
    pub create: Span,
}

#[derive(Message)]
pub struct Span {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
}

#[derive(Message)]
pub struct News {
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub events: Vec<Bytes>,
}
