//! The layer's own log entries, and the gates on application entries.
//!
//! raft-rs's `EntryType` is closed, so both are marked by a reserved prefix of `Entry::context`,
//! then a tag. An ordinary entry is left exactly as it was proposed.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use raft::eraftpb::{Entry, EntryType};

use crate::emergency::{Account, DecisionRecord, LoggedChange, PublishedKey};
use crate::registry::{Change, Posting, Role};
use crate::types::limits::MAX_SIGNAL_BYTES;
use crate::types::{
    Binary, CommitRule, DecodeError, DiskId, Epoch, Evidence, MemberId, MemberInfo, ProtocolLevel,
    Refusal, ReleaseLine, RequestId, Rule, codec,
};
use crate::wire;

/// Not UTF-8, and too long to be a counter or a hash by accident.
const PREFIX: &[u8] = b"\xffraft-ext\xfe";
const CONTROL: u8 = b'C';
const GATE: u8 = b'G';
const VOID: u8 = b'V';

/// Who is waiting for the outcome of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub member: MemberId,
    pub request: RequestId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Founder {
    pub info: MemberInfo,
    pub role: Role,
}

/// A step of the registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// An operator's change.
    Requested {
        origin: Origin,
        change: Change,
    },
    /// The first leader puts the founders in the log, for members that join later.
    Genesis {
        founders: Vec<Founder>,
        rule: CommitRule,
        adopted: bool,
        level: ProtocolLevel,
        /// That of its term, in an adopted log. A member may have dropped the entry that opened it.
        stamp: Evidence,
    },
    Publish {
        member: MemberId,
        binary: Binary,
        disk: DiskId,
        posting: Option<Box<Posting>>,
    },
    Raise(ReleaseLine),
    /// The member holds nothing from before the downgrade at `lowered_at`.
    DowngradeReady {
        member: MemberId,
        lowered_at: u64,
    },
    Rejoin {
        member: MemberInfo,
        binary: Binary,
        disk: DiskId,
        account: Account,
    },
    LeaveJoint,
    /// Appended by a leader that has applied the layout at this index. Once it commits, under that
    /// layout, no leader can use an earlier one.
    Settled(u64),
    EmergencyReconfigure(Arc<DecisionRecord>),
    RaiseLevel(ProtocolLevel),
    /// The operators that the member is configured with. None means that emergencies are off.
    PublishKeys {
        member: MemberId,
        keys: Vec<PublishedKey>,
    },
    /// An operator is removing a member that is sealed for this plan, and so has chosen this history
    /// over the plan's. If the plan turns out to be decided, it is a rival and fences nobody.
    Disown(Epoch),
}

impl Op {
    /// The changes by operators that it reports as lost.
    pub fn lost_changes(&self) -> &[LoggedChange] {
        match self {
            Self::Rejoin { account, .. } => &account.lost_changes,
            Self::EmergencyReconfigure(record) => &record.lost_changes,
            _ => &[],
        }
    }

    /// The writes that it reports as lost.
    #[cfg(feature = "simulation")]
    pub fn losses(&self) -> &[crate::emergency::LostRun] {
        match self {
            Self::Rejoin { account, .. } => &account.losses,
            Self::EmergencyReconfigure(record) => &record.losses,
            _ => &[],
        }
    }

    /// The level on which this first existed.
    pub fn level(&self) -> ProtocolLevel {
        match self {
            Self::RaiseLevel(level) => *level,
            Self::PublishKeys { .. } | Self::Disown(_) => ProtocolLevel::TWO,
            Self::Requested { .. }
            | Self::Genesis { .. }
            | Self::Publish { .. }
            | Self::Raise(_)
            | Self::DowngradeReady { .. }
            | Self::Rejoin { .. }
            | Self::LeaveJoint
            | Self::Settled(_)
            | Self::EmergencyReconfigure(_) => ProtocolLevel::ONE,
        }
    }

    /// An entry that is too large to decode would stop every member, and keep the leader that
    /// stored it from starting again.
    pub fn check_size(&self) -> Result<(), Refusal> {
        /// More than an entry or a signal adds around its op.
        const FRAMING: usize = 64;
        let (size, limit) = (wire::encode(self).len(), MAX_SIGNAL_BYTES - FRAMING);
        if size > limit && Rule::ControlSize.holds() {
            return Err(Refusal::TooLarge { size: size as u64, limit: limit as u64 });
        }
        Ok(())
    }

    pub fn origin(&self) -> Option<Origin> {
        match self {
            Self::Requested { origin, .. } => Some(*origin),
            _ => None,
        }
    }

    /// The member that asks this for itself.
    pub fn subject(&self) -> Option<MemberId> {
        match self {
            Self::Publish { member, .. }
            | Self::PublishKeys { member, .. }
            | Self::DowngradeReady { member, .. } => Some(*member),
            Self::Rejoin { member, .. } => Some(member.id),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    /// The appender's wall clock, which is only shown.
    pub at: u64,
    pub op: Op,
}

impl Control {
    /// The type makes raft-rs hold back a campaign while the entry is committed but unapplied.
    /// The data is empty, so that no limit on uncommitted bytes can drop it.
    pub fn to_entry(&self) -> Entry {
        let entry_type = if Rule::CampaignBlock.holds() {
            EntryType::EntryConfChangeV2
        } else {
            EntryType::EntryNormal
        };
        let context = codec::fit([PREFIX, &[CONTROL], &wire::encode(self)].concat());
        let mut entry = Entry { context, ..Default::default() };
        entry.set_entry_type(entry_type);
        entry
    }
}

/// What an entry is.
pub(crate) enum Kind {
    /// The application's, ungated.
    Write,
    /// A leader's no-op, or a conf change from before adoption.
    Blank,
    /// The application's, if `line` is active. `context` is its own context.
    Gated {
        line: ReleaseLine,
        context: Bytes,
    },
    /// A gated entry that reached the leader too late, and lost its data there.
    Void {
        line: ReleaseLine,
        context: Bytes,
    },
    Control(Box<Control>),
}

#[inline]
pub(crate) fn is_reserved(context: &[u8]) -> bool {
    context.starts_with(PREFIX)
}

/// The test that nearly every entry passes, and after which the layer leaves it alone.
#[inline]
pub(crate) fn is_plain_write(entry: &Entry) -> bool {
    codec::has_type(entry, EntryType::EntryNormal)
        && if entry.context.is_empty() {
            !entry.data.is_empty()
        } else {
            !is_reserved(&entry.context)
        }
}

pub(crate) fn classify(entry: &Entry) -> Result<Kind, DecodeError> {
    if !is_reserved(&entry.context) {
        return Ok(if is_plain_write(entry) { Kind::Write } else { Kind::Blank });
    }
    let mut rest = codec::bytes(&entry.context).slice(PREFIX.len()..);
    let tag = rest.try_get_u8().map_err(DecodeError::malformed)?;
    if tag == CONTROL {
        return Ok(Kind::Control(Box::new(wire::decode_small(rest)?)));
    }
    let mut context = wire::strip_format(rest)?;
    let mut part = || context.try_get_u32().map_err(DecodeError::malformed);
    let line = ReleaseLine::new(part()?, part()?);
    match tag {
        GATE => Ok(Kind::Gated { line, context }),
        VOID => Ok(Kind::Void { line, context }),
        _ => Err(DecodeError::malformed("unknown kind of entry")),
    }
}

/// The release line that a binary must have reached to hold an entry, if it is gated.
pub(crate) fn line_needed(entry: &Entry) -> Result<Option<ReleaseLine>, DecodeError> {
    Ok(if let Kind::Gated { line, .. } = classify(entry)? { Some(line) } else { None })
}

fn tagged(tag: u8, line: ReleaseLine, context: &[u8]) -> Bytes {
    let mut bytes = [PREFIX, &[tag, wire::FORMAT]].concat();
    bytes.put_u32(line.major());
    bytes.put_u32(line.minor());
    bytes.put_slice(context);
    bytes.into()
}

pub(crate) fn gate(line: ReleaseLine, context: &[u8]) -> Bytes {
    tagged(GATE, line, context)
}

pub(crate) fn void(line: ReleaseLine, context: &[u8]) -> Entry {
    Entry { context: codec::fit(tagged(VOID, line, context)), ..Default::default() }
}

/// An entry read straight from a log or a quarantine, as the application proposed it.
/// `None` for the layer's own entries and for empty ones.
pub fn application_entry(raw: Entry) -> Option<Entry> {
    match classify(&raw).ok()? {
        Kind::Write => Some(raw),
        Kind::Gated { context, .. } => Some(Entry { context: codec::fit(context), ..raw }),
        _ => None,
    }
}
