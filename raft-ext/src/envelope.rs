//! What travels between members.

use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType, Snapshot};

use crate::control::Op;
use crate::emergency::{Record, Report};
use crate::ids::DiskId;
use crate::lineage::Lineage;
use crate::tickets::Ticket;
use crate::vitals::Vitals;
use crate::{
    Alarm, ClusterId, DecodeError, Epoch, MemberId, ProtocolLevel, Refusal, ReleaseLine, RequestId,
    SignedPlan, wire,
};

/// What the sender is able to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Active,
    /// It leads, and those who answer it can commit.
    Committing,
    /// It leads a majority and cannot commit: for want of a second zone, unless its vitals say why.
    Stalled,
    Sealed,
    Fenced,
}

/// Who is speaking. It is checked before raft-rs sees a message, whose term alone would let a
/// stale member depose a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub cluster: ClusterId,
    pub from: MemberId,
    pub disk: DiskId,
    pub epoch: Epoch,
    pub line: ReleaseLine,
    pub follows: Option<ReleaseLine>,
    /// The index at which the sender's cluster version last changed. A member that knows of no
    /// change as late as that cannot judge the sender's binary.
    pub version_at: u64,
    pub standing: Standing,
    /// The highest protocol level that the sender supports.
    pub max_level: ProtocolLevel,
    pub lineage: Lineage,
    pub vitals: Vitals,
}

impl Header {
    /// Tells the sender from another process with its id, and from itself in another epoch.
    #[inline]
    pub fn sender(&self) -> (MemberId, DiskId, Epoch) {
        (self.from, self.disk, self.epoch)
    }
}

/// A message of the layer's own. Any of them may be lost, repeated or delayed.
#[derive(Clone, Debug)]
pub(crate) enum Signal {
    /// Asks for a `Greeting`, or for whatever else the sender ought to know.
    Hello {
        nonce: u64,
        sealed_for: Option<Epoch>,
    },
    Greeting {
        nonce: u64,
        /// The sender has not passed the gate. If it has, `voucher` says on whose word.
        gated: bool,
        voucher: Option<MemberId>,
        last_term: u64,
        last_index: u64,
    },
    Read {
        nonce: u64,
    },
    ReadAt {
        nonce: u64,
        index: u64,
    },
    /// Asks the leader of `term` to append `op`.
    Propose {
        term: u64,
        op: Op,
    },
    Rejected {
        request: RequestId,
        refusal: Refusal,
    },
    /// Tells a member why it is not admitted, provided that it still has this disk and line.
    TurnedAway {
        disk: DiskId,
        line: ReleaseLine,
        refusal: Refusal,
    },
    Probe {
        nonce: u64,
    },
    State {
        nonce: u64,
        report: Box<Report>,
    },
    Seal {
        signed: SignedPlan,
    },
    /// Sent until the coordinator answers with the record or an abort.
    Report {
        epoch: Epoch,
        report: Box<Report>,
    },
    SealRefused {
        epoch: Epoch,
        refusal: Refusal,
    },
    Abort {
        epoch: Epoch,
    },
    /// `live`: the sender is in the record's epoch and knows a leader there.
    Record {
        record: Arc<Record>,
        live: bool,
    },
    /// Tells a peer to raise this alarm, which names the sender.
    Alarm {
        alarm: Alarm,
    },
    /// The proposal with this ticket will never be appended.
    Dropped {
        ticket: Ticket,
        refusal: Refusal,
    },
}

/// A message from one member to another. Deliver it to [`to`](Self::to), or lose it.
#[derive(Clone, Debug)]
pub struct Envelope {
    // Not an enum: raft-rs's messages are nearly all of the traffic, and this way each moves in
    // and out in one piece. Beside a signal, only `to` is set.
    pub(crate) message: Message,
    pub(crate) header: Header,
    pub(crate) signal: Option<Box<Signal>>,
}

impl Envelope {
    /// The sender. A transport that authenticates its peers should check this.
    #[inline]
    pub fn from(&self) -> MemberId {
        self.header.from
    }

    /// The recipient.
    #[inline]
    pub fn to(&self) -> MemberId {
        MemberId(self.message.to)
    }

    /// The sender's epoch.
    pub fn epoch(&self) -> Epoch {
        self.header.epoch
    }

    /// The raft-rs message inside, unless it is one of the layer's own.
    #[inline]
    pub fn raft_message(&self) -> Option<&Message> {
        self.signal.is_none().then_some(&self.message)
    }

    /// The snapshot inside. [Report](crate::Node::report_snapshot) whether it was delivered.
    #[inline]
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.raft_message()
            .filter(|message| message.msg_type == MessageType::MsgSnapshot)
            .map(Message::get_snapshot)
    }

    /// What kind of message it is, for logs and tests.
    pub fn kind(&self) -> &'static str {
        self.signal.as_deref().map_or_else(|| raft_kind(self.message.msg_type), Signal::kind)
    }

    /// Appends its encoding, with a format version, to `buffer`.
    ///
    /// An append is cut short at the [limits](crate::limits) of a frame; Raft sends the rest again.
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        wire::frame::encode(self, buffer);
    }

    /// Reads what [`encode`](Self::encode) wrote. Entries share `bytes` and are not copied.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::frame::decode(bytes)
    }
}

impl Signal {
    /// Whether it is about an emergency, and so has a meaning between epochs.
    pub fn crosses_epochs(&self) -> bool {
        use Signal::*;
        matches!(
            self,
            Probe { .. }
                | State { .. }
                | Seal { .. }
                | Report { .. }
                | SealRefused { .. }
                | Abort { .. }
                | Record { .. }
                | Alarm { .. }
        )
    }

    /// Whether it promises nothing of the sender's disk, and so need not wait for a write.
    pub fn needs_no_write(&self) -> bool {
        use Signal::*;
        match self {
            Hello { .. } | Greeting { .. } | Read { .. } | ReadAt { .. } => true,
            Probe { .. } | State { .. } | Alarm { .. } | Dropped { .. } => true,
            Propose { .. } | Rejected { .. } | TurnedAway { .. } | Record { .. } => false,
            Seal { .. } | Report { .. } | SealRefused { .. } | Abort { .. } => false,
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Hello { .. } => "Hello",
            Self::Greeting { .. } => "Greeting",
            Self::Read { .. } => "Read",
            Self::ReadAt { .. } => "ReadAt",
            Self::Propose { .. } => "Propose",
            Self::Rejected { .. } => "Rejected",
            Self::TurnedAway { .. } => "TurnedAway",
            Self::Probe { .. } => "Probe",
            Self::State { .. } => "State",
            Self::Seal { .. } => "Seal",
            Self::Report { .. } => "Report",
            Self::SealRefused { .. } => "SealRefused",
            Self::Abort { .. } => "Abort",
            Self::Record { .. } => "Record",
            Self::Alarm { .. } => "Alarm",
            Self::Dropped { .. } => "Dropped",
        }
    }
}

fn raft_kind(kind: MessageType) -> &'static str {
    match kind {
        MessageType::MsgPropose => "MsgPropose",
        MessageType::MsgAppend => "MsgAppend",
        MessageType::MsgAppendResponse => "MsgAppendResponse",
        MessageType::MsgRequestVote => "MsgRequestVote",
        MessageType::MsgRequestVoteResponse => "MsgRequestVoteResponse",
        MessageType::MsgRequestPreVote => "MsgRequestPreVote",
        MessageType::MsgRequestPreVoteResponse => "MsgRequestPreVoteResponse",
        MessageType::MsgSnapshot => "MsgSnapshot",
        MessageType::MsgHeartbeat => "MsgHeartbeat",
        MessageType::MsgHeartbeatResponse => "MsgHeartbeatResponse",
        MessageType::MsgTransferLeader => "MsgTransferLeader",
        MessageType::MsgTimeoutNow => "MsgTimeoutNow",
        _ => "MsgOther",
    }
}
