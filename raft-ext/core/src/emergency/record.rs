//! The record of a decided emergency.

use std::sync::Arc;

use bytes::Bytes;

use crate::emergency::{Holder, LogShape, LoggedChange, LostRun, Plan, SignedPlan, Verdict};
use crate::types::{DecodeError, Epoch, MemberId};
use crate::wire;

/// A decided emergency. The signature covers the plan; the rest is the coordinator's word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DecisionRecord {
    pub signed: SignedPlan,
    pub source: MemberId,
    /// Where the source stood when it was sealed. A record of the first release does not say.
    pub source_epoch: Option<Epoch>,
    pub source_commit: u64,
    pub verdict: Verdict,
    /// The source's sealed log, which the new history begins with.
    pub log: LogShape,
    /// What the other survivors give up.
    pub losses: Vec<LostRun>,
    pub lost_changes: Vec<LoggedChange>,
    /// Who may hold writes that the new history lacks, whether or not it has them as members.
    pub holders: Vec<Holder>,
}

impl DecisionRecord {
    pub fn plan(&self) -> &Plan {
        self.signed.plan()
    }

    pub fn epoch(&self) -> Epoch {
        self.plan().epoch()
    }
}

/// Proof that an emergency was decided.
///
/// Members pass it to each other. Where they cannot, an operator's tool can take it from
/// [`Node::latest_record`](crate::Node::latest_record) on a survivor and give it to
/// [`Node::accept_record`](crate::Node::accept_record) on a member that was given up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EmergencyRecord {
    pub(crate) record: Arc<DecisionRecord>,
}

impl EmergencyRecord {
    /// The plan that was decided.
    pub fn plan(&self) -> &Plan {
        self.record.plan()
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote, without checking the signature.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode_small(bytes)
    }
}
