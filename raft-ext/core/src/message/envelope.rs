//! What travels between members.

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType, Snapshot};

use crate::message::{Activity, Header, Phase, SharedHeader, Signal};
use crate::types::{ClusterId, DecodeError, DiskId, Epoch, MemberId, ProtocolLevel, ReleaseLine};
use crate::wire;

/// A message from one member to another. Deliver it to [`to`](Self::to), or lose it.
///
/// Raft's safety rests on what its messages say, so there is no way to change one.
#[derive(Clone, Debug)]
pub struct Envelope {
    // Not an enum: raft-rs's messages are nearly all of the traffic, and this way each moves in
    // and out in one piece. Beside a signal, only `to` is set.
    pub(crate) message: Message,
    pub(crate) header: SharedHeader,
    pub(crate) signal: Option<Box<Signal>>,
}

impl Envelope {
    /// A `RawNode`'s message, under a header that claims nothing about its sender.
    pub(crate) fn of_bare(cluster: ClusterId, line: ReleaseLine, message: Message) -> Self {
        let header = Header {
            cluster,
            from: MemberId(message.from),
            disk: DiskId(0),
            epoch: Epoch::FIRST,
            line,
            follows: None,
            version_at: 0,
            activity: Activity::Active,
            max_level: ProtocolLevel::LATEST,
            lineage: Default::default(),
            vitals: Default::default(),
            phase: Phase::Bare,
            knows_marks: false,
        };
        Self { message, header: SharedHeader::new(header), signal: None }
    }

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

    /// The sender's cluster. In a store with many groups, route by this.
    #[inline]
    pub fn cluster(&self) -> ClusterId {
        self.header.cluster
    }

    /// Whether it comes from a [bare](crate::Config::bare) member. Do not encode it then: send its
    /// [`raft_message`](Self::raft_message) in the way that your old binary does.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.header.phase == Phase::Bare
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
            .filter(|message| message.get_msg_type() == MessageType::MsgSnapshot)
            .map(Message::get_snapshot)
    }

    /// Without the rule `UnalteredAppends`, a copy of this append that commits none of its own entries.
    #[cfg(feature = "mutants")]
    #[doc(hidden)]
    pub fn with_lowered_commit(&self) -> Option<Self> {
        let mut lowered = (!crate::types::Rule::UnalteredAppends.holds()).then(|| self.clone())?;
        lowered.message.commit = lowered.message.commit.min(lowered.message.index);
        Some(lowered)
    }

    /// What kind of message it is, for logs and tests.
    pub fn kind(&self) -> &'static str {
        self.signal.as_deref().map_or_else(|| raft_kind(self.message.get_msg_type()), Signal::kind)
    }

    /// Appends its encoding, with a format version, to `buffer`.
    ///
    /// An append is cut short at the [limits](crate::limits) of a frame; Raft sends the rest again.
    /// A snapshot is written whole, whatever its size.
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        wire::frame::encode(self, buffer);
    }

    /// Reads what [`encode`](Self::encode) wrote. Entries share `bytes` and are not copied.
    ///
    /// It takes a snapshot of any size, so bound what you read from a peer where you read it.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::frame::decode(bytes)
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
        MessageType::MsgReadIndex => "MsgReadIndex",
        MessageType::MsgReadIndexResp => "MsgReadIndexResp",
        _ => "MsgOther",
    }
}

/// Whether what a message says of its sender's health may be old news. An append or a snapshot can
/// queue for long on a narrow link while heartbeats overtake it, and the driver repeats an append,
/// even an empty one, for as long as it goes unanswered.
#[inline]
pub(crate) fn may_be_old(message: &Message) -> bool {
    !message.entries.is_empty()
        || matches!(message.get_msg_type(), MessageType::MsgAppend | MessageType::MsgSnapshot)
}
