//! The layer's own messages.

use std::sync::Arc;

use crate::emergency::{DecisionRecord, Report, SignedPlan};
use crate::message::Ticket;
use crate::registry::Op;
use crate::types::{Alarm, DiskId, Epoch, MemberId, MemberInfo, Refusal, ReleaseLine, RequestId};

/// A message of the layer's own. Any of them may be lost, repeated or delayed.
#[derive(Clone, Debug, strum::IntoStaticStr)]
pub(crate) enum Signal {
    /// Asks for a `Greeting`, or for whatever else the sender ought to know.
    Hello {
        nonce: u64,
        sealed_for: Option<Epoch>,
        /// Where the sender is, if it announces that.
        sender: Option<MemberInfo>,
    },
    Greeting {
        nonce: u64,
        /// The sender cannot rule out that it was given up.
        gated: bool,
        /// Where its word that the epoch goes on began, if it has one, and whom that came through.
        voucher: Option<MemberId>,
        relays: Vec<MemberId>,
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
    /// `live`: it answers a message, and its sender is in the record's epoch and knows a leader there.
    Record {
        record: Arc<DecisionRecord>,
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

/// From whom a signal is taken. Each kind admits all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// A member of this epoch, on a binary that is admitted.
    ThisEpoch,
    /// A member of any epoch, since an emergency is what settles between epochs.
    AnyEpoch,
    /// Even one whose disk was wiped. The signal is signed, so its bearer does not matter.
    AnyDisk,
    /// Even one with another history, which is what the signal is about.
    AnyHistory,
}

impl Signal {
    pub fn reach(&self) -> Reach {
        use Signal::*;
        match self {
            Hello { .. } | Greeting { .. } | Read { .. } | ReadAt { .. } => Reach::ThisEpoch,
            Propose { .. } | Rejected { .. } | TurnedAway { .. } | Dropped { .. } => {
                Reach::ThisEpoch
            }
            Probe { .. } | State { .. } => Reach::AnyEpoch,
            Seal { .. } | Report { .. } | SealRefused { .. } | Abort { .. } => Reach::AnyEpoch,
            Record { .. } => Reach::AnyDisk,
            Alarm { .. } => Reach::AnyHistory,
        }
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

    pub fn kind(&self) -> &'static str {
        self.into()
    }
}
