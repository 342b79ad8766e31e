//! Random requests on a few keys, some of them faulty.

use bytes::Bytes;
use fastrand::Rng;

use super::client::*;

const KEYS: [&[u8]; 10] =
    [b"\0", b"a", b"a\0", b"a/1", b"a/2", b"a/\xff", b"b", b"b/1", b"c", b"\xff\xff"];
const VALUES: [&[u8]; 4] = [b"", b"x", b"y", b"\0\xff"];
pub const LEASES: std::ops::RangeInclusive<i64> = 1..=4;

pub struct Requests {
    pub rng: Rng,
    /// The stores' present revision, around which others are chosen.
    pub revision: i64,
}

impl Requests {
    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn key(&mut self) -> Bytes {
        if self.one_in(200) { Bytes::new() } else { bytes(self.rng.choice(KEYS).unwrap()) }
    }

    fn value(&mut self) -> Bytes {
        bytes(self.rng.choice(VALUES).unwrap())
    }

    /// One key, all keys from it on, or a range that may be empty.
    fn span(&mut self) -> (Bytes, Bytes) {
        let end = match self.rng.u8(..4) {
            0 | 1 => Bytes::new(),
            2 => bytes([0]),
            _ => self.key(),
        };
        (self.key(), end)
    }

    /// Mostly a recent one, and sometimes one that is compacted or yet to come.
    pub fn some_revision(&mut self) -> i64 {
        (self.revision + self.rng.i64(-20..=2)).max(1)
    }

    fn revision_once_in(&mut self, times: u32) -> i64 {
        if self.one_in(times) { self.some_revision() } else { 0 }
    }

    pub fn range(&mut self) -> RangeRequest {
        let ((key, range_end), is_sorted) = (self.span(), self.one_in(3));
        RangeRequest {
            key,
            range_end,
            limit: if self.rng.bool() { self.rng.i64(-1..4) } else { 0 },
            revision: self.revision_once_in(4),
            order: if is_sorted { self.rng.i32(1..3) } else { 0 },
            sort_by: if is_sorted { self.rng.i32(0..5) } else { 0 },
            serializable: self.one_in(4),
            keys_only: self.one_in(5),
            count_only: self.one_in(8),
            min_mod_revision: self.revision_once_in(12),
            max_mod_revision: self.revision_once_in(12),
            min_create_revision: self.revision_once_in(12),
            max_create_revision: self.revision_once_in(12),
        }
    }

    pub fn put(&mut self) -> PutRequest {
        PutRequest {
            key: self.key(),
            value: self.value(),
            lease: if self.one_in(4) { self.rng.i64(LEASES) } else { 0 },
            prev_kv: self.rng.bool(),
            ignore_value: self.one_in(12),
            ignore_lease: self.one_in(12),
        }
    }

    pub fn delete(&mut self) -> DeleteRangeRequest {
        let (key, range_end) = if self.rng.bool() { self.span() } else { (self.key(), bytes("")) };
        DeleteRangeRequest { key, range_end, prev_kv: self.rng.bool() }
    }

    fn compare(&mut self) -> Compare {
        let ((key, range_end), field) = (self.span(), self.rng.i32(0..5));
        let operand = match if self.one_in(20) { self.rng.i32(0..6) } else { field } {
            0 => Some(compare::Operand::Version(self.rng.i64(0..3))),
            1 => Some(compare::Operand::Created(self.revision_once_in(2))),
            2 => Some(compare::Operand::Modified(self.revision_once_in(2))),
            3 => Some(compare::Operand::Value(self.value())),
            4 => Some(compare::Operand::Lease(self.rng.i64(0..3))),
            _ => None,
        };
        Compare { relation: self.rng.i32(0..4), field, key, range_end, operand }
    }

    fn operations(&mut self, depth: u8) -> Vec<Operation> {
        let count = self.rng.usize(..4);
        let one = |_| match self.rng.u8(..8) {
            0..3 => operation::Request::Put(self.put()),
            3 => operation::Request::Delete(self.delete()),
            4 if depth > 0 => operation::Request::Txn(self.txn(depth - 1)),
            _ => operation::Request::Range(self.range()),
        };
        (0..count).map(one).map(operation).collect()
    }

    pub fn txn(&mut self, depth: u8) -> TxnRequest {
        TxnRequest {
            compare: (0..self.rng.usize(..3)).map(|_| self.compare()).collect(),
            success: self.operations(depth),
            failure: self.operations(depth),
        }
    }

    pub fn watch(&mut self) -> CreateWatch {
        let (key, range_end) = self.span();
        CreateWatch {
            key,
            range_end,
            start_revision: self.revision_once_in(2),
            filters: (0..2).filter(|_| self.one_in(6)).collect(),
            prev_kv: self.rng.bool(),
            watch_id: if self.one_in(4) { self.rng.i64(1..8) } else { 0 },
            fragment: self.one_in(4),
            progress_notify: false,
        }
    }
}
