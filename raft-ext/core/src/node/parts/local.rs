//! What this member has promised, and where that leaves it.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;

use crate::emergency::{DecisionRecord, LocalRecord, Promises};
use crate::message::Phase;
use crate::node::event::Exclusion;
use crate::types::{Epoch, Refusal};
use crate::wire;

/// Records that a member keeps although it cannot verify them.
const MAX_UNVERIFIED: usize = 16;

/// Where a member stands towards the newest epoch that it has heard of.
///
/// ```text
///              a record that it             the new epoch
///              can verify                   answers it               taken back
///   Member ───────────────────► Fenced ───────────────► Returning ────────────► Member
///     │                          ▲  └─────────────────► Joining ──────────────► Member
///     │ one that it cannot       │    it has no log
///     └──────► Unverified ───────┘
///                        restarted with the key
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It belongs to its epoch, and knows of none that leaves it out.
    Member,
    /// A record claims to leave it out, on a signature that it cannot check. Nothing is stored.
    Unverified { by: Epoch },
    /// An emergency left it out. It keeps its old log, and takes no part in Raft.
    Fenced { by: Epoch },
    /// It has set its lost writes aside and follows the new log, but serves nothing yet.
    Returning { to: Epoch },
    /// It entered the epoch with an empty log, so it lost nothing, and may serve at once.
    Joining,
}

impl Standing {
    /// Whether the epoch that its log belongs to is over, as far as it knows.
    #[inline]
    pub fn has_left_epoch(self) -> bool {
        matches!(self, Self::Unverified { .. } | Self::Fenced { .. })
    }

    /// Whether it has entered an epoch that did not name it, and has yet to be taken back.
    pub fn awaits_rejoin(self) -> bool {
        matches!(self, Self::Returning { .. } | Self::Joining)
    }
}

/// The local record, and what has come since that a restart forgets. The record can be read
/// through it, and every method that changes the record has it stored.
pub(crate) struct Local {
    record: LocalRecord,
    /// The record has changed since it was last handed out.
    is_changed: bool,
    /// Anything here has changed since [`Self::take_news`], except for the reasons not to listen.
    has_news: bool,
    phase: Phase,
    /// Why it takes no further part in its cluster.
    exclusion: Option<Box<Exclusion>>,
    /// The records that claim to leave it out, on signatures that it cannot check.
    unverified: Vec<Arc<DecisionRecord>>,
    /// The storage is being rewritten for a new epoch, so raft-rs must not look at it.
    is_rewriting: bool,
}

impl Deref for Local {
    type Target = LocalRecord;

    fn deref(&self) -> &LocalRecord {
        &self.record
    }
}

impl Local {
    pub fn new(record: LocalRecord, is_changed: bool, phase: Phase) -> Self {
        let (exclusion, unverified, is_rewriting) = (None, Vec::new(), false);
        Self { record, is_changed, has_news: true, phase, exclusion, unverified, is_rewriting }
    }

    /// Whether its record, standing or phase may be another than at the last call.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    #[inline]
    pub fn standing(&self) -> Standing {
        let promises @ Promises { fence, returning, .. } = self.promises();
        match (self.unverified(), fence, returning) {
            (None, None, None) => Standing::Member,
            (Some(by), ..) => Standing::Unverified { by },
            (None, Some(fence), _) => Standing::Fenced { by: fence.epoch() },
            (None, None, Some(returning)) if returning.newcomer => Standing::Joining,
            (None, None, Some(_)) => Standing::Returning { to: promises.epoch() },
        }
    }

    /// The quick test that a member passes if it runs, and has never met an emergency.
    #[inline]
    pub fn is_untroubled(&self) -> bool {
        self.record.promises.is_none()
            && self.unverified.is_empty()
            && self.exclusion.is_none()
            && !self.is_rewriting
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether its peers may be plain `RawNode`s, which can read nothing of the layer's.
    pub fn is_bare(&self) -> bool {
        self.phase == Phase::Bare
    }

    /// Refuses what needs a registry that all members share.
    pub fn check_layered(&self) -> Result<(), Refusal> {
        if self.is_bare() { Err(Refusal::Bare) } else { Ok(()) }
    }

    #[inline]
    pub fn exclusion(&self) -> Option<&Exclusion> {
        self.exclusion.as_deref()
    }

    /// The latest epoch that it has stopped for.
    #[inline]
    pub fn unverified(&self) -> Option<Epoch> {
        self.unverified.iter().map(|record| record.epoch()).max_by_key(|epoch| epoch.number())
    }

    /// Whether a record that it cannot verify says that `epoch` is over.
    pub fn is_said_to_be_over(&self, epoch: Epoch) -> bool {
        self.unverified.iter().any(|record| record.plan().supersedes(epoch))
    }

    pub fn is_rewriting(&self) -> bool {
        self.is_rewriting
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// The record to store, if it has changed.
    pub fn take_change(&mut self) -> Option<Bytes> {
        std::mem::take(&mut self.is_changed).then(|| wire::encode(&self.record))
    }

    fn change(&mut self) -> &mut LocalRecord {
        (self.is_changed, self.has_news) = (true, true);
        &mut self.record
    }

    pub(super) fn promise(&mut self) -> &mut Promises {
        self.change().promises_mut()
    }

    /// Ends the bare phase, with the log committed through `adopted_at`.
    pub fn leave_bare_phase(&mut self, adopted_at: u64) {
        assert!(self.is_bare());
        self.phase = Phase::Founding;
        let record = self.change();
        (record.was_bare, record.adopted_at) = (true, adopted_at);
    }

    pub fn exclude(&mut self, exclusion: Exclusion) {
        // A restart must not let it vote again with what it has forgotten.
        if exclusion == Exclusion::DiskLost {
            self.change().disk_lost = true;
        }
        self.exclusion = Some(Box::new(exclusion));
    }

    /// Notes that its peers admit other lines than its own registry does.
    pub fn overrule(&mut self) {
        self.change().is_overruled = true;
    }

    /// Stops for a record that it cannot verify. False if it has stopped for one already.
    pub fn stop_unverified(&mut self, record: &Arc<DecisionRecord>) -> bool {
        let is_news = self.unverified.is_empty();
        if self.unverified.iter().all(|known| known.epoch() != record.epoch()) {
            self.unverified.truncate(MAX_UNVERIFIED - 1);
            self.unverified.push(record.clone());
        }
        self.has_news = true;
        is_news
    }

    /// Notes whether the state machine has an order to start over that it may not have carried out.
    pub fn set_starting_over(&mut self, starting_over: bool) {
        if self.starting_over != starting_over {
            self.change().starting_over = starting_over;
        }
    }

    pub fn begin_rewrite(&mut self) {
        self.is_rewriting = true;
    }

    /// It is now in an epoch whose record it has verified, and which no unverified one supersedes.
    pub fn end_rewrite(&mut self) {
        assert!(self.is_rewriting);
        (self.is_rewriting, self.unverified, self.has_news) = (false, Vec::new(), true);
    }
}
