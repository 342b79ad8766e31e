//! The commands that know of revisions and leases, as they travel in the log: a format byte, then
//! one of these messages. Their meaning is etcd's, but their layout is the store's own.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

use super::{DecodeError, LeaseId, Revision};

/// The formats before it are those of a [`Command`](super::Command).
const FORMAT: u8 = 3;

/// One key, or a range of keys.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct Span {
    /// The first key.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// The key after the last. It is empty for `key` alone, and one zero byte for no end.
    #[prost(bytes = "bytes", tag = "2")]
    pub end: Bytes,
}

impl Span {
    /// That key alone.
    pub fn one(key: Bytes) -> Self {
        Self { key, end: Bytes::new() }
    }

    /// Every key.
    pub fn all() -> Self {
        Self { key: Bytes::from_static(&[0]), end: Bytes::from_static(&[0]) }
    }

    /// Whether `key` is in it.
    pub fn contains(&self, key: &[u8]) -> bool {
        *key >= *self.key && self.reaches(key)
    }

    /// Whether `key` comes before its end.
    pub(super) fn reaches(&self, key: &[u8]) -> bool {
        match *self.end {
            [] => *key <= *self.key,
            [0] => true,
            _ => *key < *self.end,
        }
    }
}

/// What the keys of a range are sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum SortBy {
    /// The key.
    Key = 0,
    /// How often it was written since it was created.
    Version = 1,
    /// The revision that created it.
    Create = 2,
    /// The revision that last wrote it.
    Mod = 3,
    /// The value.
    Value = 4,
}

/// Which way they are sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Order {
    /// None was asked for. They ascend.
    None = 0,
    /// The least comes first.
    Ascend = 1,
    /// The greatest comes first.
    Descend = 2,
}

/// Reads keys. A number that is 0 asks for nothing.
#[derive(Clone, PartialEq, Message)]
pub struct Range {
    /// The keys.
    #[prost(message, required, tag = "1")]
    pub span: Span,
    /// Reads them as they were then.
    #[prost(int64, tag = "2")]
    pub revision: Revision,
    /// The most keys to give. They are all counted.
    #[prost(int64, tag = "3")]
    pub limit: i64,
    /// Leaves out the values.
    #[prost(bool, tag = "4")]
    pub keys_only: bool,
    /// Leaves out the keys too.
    #[prost(bool, tag = "5")]
    pub count_only: bool,
    /// A [`SortBy`].
    #[prost(enumeration = "SortBy", tag = "6")]
    pub sort_by: i32,
    /// An [`Order`].
    #[prost(enumeration = "Order", tag = "7")]
    pub order: i32,
    /// Leaves out keys last written before this.
    #[prost(int64, tag = "8")]
    pub min_mod: Revision,
    /// Leaves out keys last written after this.
    #[prost(int64, tag = "9")]
    pub max_mod: Revision,
    /// Leaves out keys created before this.
    #[prost(int64, tag = "10")]
    pub min_create: Revision,
    /// Leaves out keys created after this.
    #[prost(int64, tag = "11")]
    pub max_create: Revision,
}

/// Writes a key.
#[derive(Clone, PartialEq, Message)]
pub struct Put {
    /// The key.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// Its value.
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    /// The lease that it ends with, or 0.
    #[prost(int64, tag = "3")]
    pub lease: LeaseId,
    /// Asks for what the key held.
    #[prost(bool, tag = "4")]
    pub prev_kv: bool,
    /// Keeps the value of the key, which must exist.
    #[prost(bool, tag = "5")]
    pub ignore_value: bool,
    /// Keeps the lease of the key, which must exist.
    #[prost(bool, tag = "6")]
    pub ignore_lease: bool,
}

/// Deletes keys.
#[derive(Clone, PartialEq, Message)]
pub struct Delete {
    /// The keys.
    #[prost(message, required, tag = "1")]
    pub span: Span,
    /// Asks for what they held.
    #[prost(bool, tag = "2")]
    pub prev_kv: bool,
}

/// How what a key has must stand to what a comparison names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Relation {
    /// The same.
    Equal = 0,
    /// The key's is greater.
    Greater = 1,
    /// The key's is less.
    Less = 2,
    /// Not the same.
    NotEqual = 3,
}

/// What is compared. For an absent key each number is 0, and no comparison of its value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Target {
    /// How often it was written since it was created.
    Version = 0,
    /// The revision that created it.
    Create = 1,
    /// The revision that last wrote it.
    Mod = 2,
    /// The value.
    Value = 3,
    /// The lease.
    Lease = 4,
}

/// Something that must hold of every key in a span.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    /// The keys.
    #[prost(message, required, tag = "1")]
    pub span: Span,
    /// A [`Relation`].
    #[prost(enumeration = "Relation", tag = "2")]
    pub relation: i32,
    /// A [`Target`].
    #[prost(enumeration = "Target", tag = "3")]
    pub target: i32,
    /// What any target but the value is compared with.
    #[prost(int64, tag = "4")]
    pub number: i64,
    /// What the value is compared with.
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
}

/// What a transaction can do.
#[derive(Clone, PartialEq, Oneof)]
pub enum Action {
    /// It sees the writes before it.
    #[prost(message, tag = "1")]
    Range(Range),
    /// Writes a key.
    #[prost(message, tag = "2")]
    Put(Put),
    /// Deletes keys.
    #[prost(message, tag = "3")]
    Delete(Delete),
    /// Its comparisons do not see the writes before it.
    #[prost(message, tag = "4")]
    Txn(Txn),
}

/// One action in a list.
#[derive(Clone, PartialEq, Message)]
pub struct Step {
    /// [`Txn::check`] refuses a step with none.
    #[prost(oneof = "Action", tags = "1, 2, 3, 4")]
    pub action: Option<Action>,
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self { action: Some(action) }
    }
}

/// Takes one of two lists of steps, atomically. If they change anything, that takes one revision.
#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    /// What decides.
    #[prost(message, repeated, tag = "1")]
    pub compares: Vec<Compare>,
    /// The steps if every comparison holds.
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<Step>,
    /// The steps otherwise.
    #[prost(message, repeated, tag = "3")]
    pub failure: Vec<Step>,
}

/// Makes a lease.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Grant {
    /// With 0, it gets an id that was never given out.
    #[prost(int64, tag = "1")]
    pub id: LeaseId,
    /// How many seconds it lasts without a renewal.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

/// Revokes a lease unless it has been renewed meanwhile.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Expire {
    /// The lease.
    #[prost(int64, tag = "1")]
    pub id: LeaseId,
    /// Its [last renewal](super::Lease::renewed), as seen by whoever counted down.
    #[prost(uint64, tag = "2")]
    pub renewed: u64,
}

/// Puts revisions in use. Only the first has any effect.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Begin {
    /// The proposer's clock, in microseconds since 1970.
    #[prost(int64, tag = "1")]
    pub now: i64,
    /// Whether clients may know the revisions of a history that was lost, or of another cluster.
    #[prost(bool, tag = "2")]
    pub follows_loss: bool,
}

/// One command.
#[derive(Clone, PartialEq, Oneof)]
pub enum Request {
    /// Reads and writes keys.
    #[prost(message, tag = "1")]
    Txn(Txn),
    /// Forgets the history before this revision.
    #[prost(int64, tag = "2")]
    Compact(Revision),
    /// Makes a lease.
    #[prost(message, tag = "3")]
    Grant(Grant),
    /// Restarts a lease's countdown.
    #[prost(int64, tag = "4")]
    Renew(LeaseId),
    /// Ends a lease, and deletes its keys in one revision.
    #[prost(int64, tag = "5")]
    Revoke(LeaseId),
    /// The same, when its time has run out.
    #[prost(message, tag = "6")]
    Expire(Expire),
    /// All others are refused until this has come.
    #[prost(message, tag = "7")]
    Begin(Begin),
}

#[derive(Message)]
struct Body {
    #[prost(oneof = "Request", tags = "1, 2, 3, 4, 5, 6, 7")]
    request: Option<Request>,
}

impl Request {
    /// The bytes to propose.
    pub fn to_command(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + self.encoded_len());
        bytes.push(FORMAT);
        self.encode(&mut bytes);
        bytes
    }

    /// `None` for a command of another format.
    pub fn from_command(command: &Bytes) -> Option<Result<Self, DecodeError>> {
        let unknown = DecodeError::Malformed("a request is damaged, or of a later release");
        let body = (command.first() == Some(&FORMAT)).then(|| Body::decode(command.slice(1..)))?;
        Some(body.ok().and_then(|body| body.request).ok_or(unknown))
    }
}

pub(super) fn actions(steps: &[Step]) -> impl Iterator<Item = &Action> {
    steps.iter().filter_map(|step| step.action.as_ref())
}

impl Txn {
    /// That action, with no condition.
    pub fn of(action: Action) -> Self {
        Self { success: vec![action.into()], ..Self::default() }
    }

    /// Whether it changes nothing, however its comparisons turn out.
    pub fn is_read_only(&self) -> bool {
        let mut writes = false;
        self.visit(&mut |action| writes |= matches!(action, Action::Put(_) | Action::Delete(_)));
        !writes
    }

    /// Shows every action of both lists, and of the transactions within.
    pub fn visit<'a>(&'a self, see: &mut impl FnMut(&'a Action)) {
        for action in actions(&self.success).chain(actions(&self.failure)) {
            see(action);
            if let Action::Txn(inner) = action {
                inner.visit(see);
            }
        }
    }
}
