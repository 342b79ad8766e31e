//! Telling the cluster's one claim from a copy of it.
//!
//! Two things give a copy away. A store that knows its own [site](ClaimSite) sees at once that a
//! value was written elsewhere. And a signer draws a [mark](ClaimMark), stores it in its claim, and
//! has the cluster commit it. Every plan names its source's mark, and a claim that lacks that one
//! refuses the plan. So of all copies made before the mark, only one goes on taking plans.
//!
//! That one lacks nothing that matters, even if it is not the original. A lossless plan that another
//! copy took was decided before the mark, and then this one has learned of the epoch in which the
//! mark committed. Or the mark is a commit past its bound, and it is never decided. This is how a
//! claim is moved, and how one that was put back from a backup comes into use again.

use bytes::Bytes;

use super::{Claim, ClaimRefusal};
use crate::types::{ClusterId, DecodeError, Epoch, Rule};
use crate::wire;

/// Marks that a claim keeps. All but one are drawn and not yet seen to commit.
const MAX_MARKS: usize = 32;

/// A random value that one claim holds, for [`Change::MarkClaim`](crate::Change::MarkClaim).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimMark {
    /// It commits only in this epoch, which its claim knows to be decided.
    pub(crate) epoch: Epoch,
    /// Above that of every mark before it in the log. It is drawn from the commit index, so that
    /// holds even if the member that was asked has lost the last mark.
    pub(crate) serial: u64,
    /// The serial of the mark which it replaces, or 0.
    pub(crate) replaces: u64,
    pub(crate) nonce: u64,
}

impl ClaimMark {
    /// Whether it can replace `last` in `epoch`. Of two that are drawn to follow one mark, only the
    /// first to commit does. A registry that has come through a build without marks has none.
    pub(crate) fn follows(&self, last: Option<Self>, epoch: Epoch) -> bool {
        self.epoch == epoch && last.is_none_or(|last| last.serial == self.replaces)
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode_small(bytes)
    }
}

/// What a store knows of the place of one stored value, and what copying it would not keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimSite {
    pub(crate) id: u64,
    pub(crate) born: Option<u64>,
}

impl ClaimSite {
    /// For a file, these are its inode number and the time at which it was created. Some hosts of a
    /// share may not know `born`, so it counts only between two that do.
    pub fn new(id: u64, born: Option<u64>) -> Self {
        Self { id, born }
    }

    fn is(&self, other: &Self) -> bool {
        self.id == other.id && self.born.zip(other.born).is_none_or(|(own, other)| own == other)
    }
}

/// What one member knows that bears on the claim, from [`Status::claim_witness`](crate::Status::claim_witness).
/// All of it is committed, so it stays true however old it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimWitness {
    pub(crate) epoch: Epoch,
    pub(crate) superseded: Vec<Epoch>,
    pub(crate) mark: Option<ClaimMark>,
    pub(crate) committed_term: u64,
    pub(crate) committed_index: u64,
}

impl ClaimWitness {
    /// The cluster's [mark](crate::Registry::claim_mark).
    pub fn mark(&self) -> Option<ClaimMark> {
        self.mark
    }

    /// Encodes it, with a format version.
    pub fn encode(&self) -> Bytes {
        wire::encode(self)
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::decode_small(bytes)
    }
}

/// Copies.
impl Claim {
    /// An empty claim for a cluster that exists already, and so may have another. Like a copy, it
    /// takes no plan until a mark of its own has committed.
    pub fn unadopted(cluster: ClusterId) -> Self {
        Self { is_copy: true, ..Self::new(cluster) }
    }

    /// The claim as a store should write it to `site`.
    #[must_use]
    pub fn stored_at(self, site: ClaimSite) -> Self {
        Self { site: Some(site), ..self }
    }

    /// The claim as a store should hand it out, having read it from `site`. If it was written to
    /// another, it takes no plan until a mark that is drawn from now on has committed.
    #[must_use]
    pub fn found_at(mut self, site: ClaimSite) -> Self {
        if self.has_moved(site) && Rule::ClaimSite.holds() {
            (self.is_copy, self.candidate) = (true, None);
        }
        Self { site: None, ..self }
    }

    /// Whether it was [stored at](Self::stored_at) another site than this one.
    pub fn has_moved(&self, site: ClaimSite) -> bool {
        self.site.is_some_and(|home| !home.is(&site))
    }

    /// Refuses unless it is the one claim of a cluster whose [mark](crate::Registry::claim_mark) is `mark`.
    pub fn check_original(&self, mark: Option<ClaimMark>) -> Result<(), ClaimRefusal> {
        if self.is_copy { Err(ClaimRefusal::Copy) } else { self.check_holds(mark) }
    }

    /// Refuses unless it is the one claim of the side of `witness`, and knows of no epoch beyond it.
    pub fn check(&self, witness: &ClaimWitness) -> Result<(), ClaimRefusal> {
        self.knowing(witness.mark).check_original(witness.mark)?;
        self.informed(witness).map(drop)
    }

    /// A mark that is older than its own comes from a log that lacks a commit. A plan that keeps
    /// such a log is void, or does not call itself lossless.
    fn check_holds(&self, mark: Option<ClaimMark>) -> Result<(), ClaimRefusal> {
        let is_old = |mark: &ClaimMark| {
            let own = self.marks.first();
            own.is_some_and(|own| mark.serial < own.serial)
        };
        let holds = mark.is_none_or(|mark| self.marks.contains(&mark) || is_old(&mark));
        (holds || !Rule::ClaimMarks.holds()).then_some(()).ok_or(ClaimRefusal::Copy)
    }

    /// The claim once it knows what `witness` does. It drops the plans that this settles.
    pub fn informed(&self, witness: &ClaimWitness) -> Result<Self, ClaimRefusal> {
        if ![Epoch::FIRST, witness.epoch]
            .iter()
            .chain(&witness.superseded)
            .any(|e| *e == self.decided)
        {
            return Err(ClaimRefusal::Outdated(self.decided));
        }
        self.check_holds(witness.mark)?;
        Ok(self.following(witness))
    }

    /// The claim with a new mark, drawn from the random `nonce`, and that mark.
    ///
    /// Store the claim, and then propose the mark. Once that has committed, store the claim
    /// [`informed`](Self::informed) by a member that has applied it. Any of these steps may fail.
    pub fn marked(
        &self,
        witness: &ClaimWitness,
        nonce: u64,
    ) -> Result<(Self, ClaimMark), ClaimRefusal> {
        Ok(self.informed(witness)?.drawing(witness, nonce))
    }

    /// As [`marked`](Self::marked), for an operator who has chosen this claim and the history of
    /// `witness` over any other. If `marked` would refuse, it takes no plan until the mark has committed.
    pub fn adopted(&self, witness: &ClaimWitness, nonce: u64) -> (Self, ClaimMark) {
        let as_copy = |_| Self { is_copy: true, candidate: None, ..self.following(witness) };
        self.informed(witness).unwrap_or_else(as_copy).drawing(witness, nonce)
    }

    fn following(&self, witness: &ClaimWitness) -> Self {
        let committed = (witness.committed_term, witness.committed_index);
        self.knowing(witness.mark).settled(witness.epoch, committed)
    }

    /// The claim once it knows that a mark has committed. If that is its candidate, it is adopted.
    pub(super) fn knowing(&self, committed: Option<ClaimMark>) -> Self {
        let mut next = self.clone();
        if committed.is_some() && committed == self.candidate {
            (next.is_copy, next.candidate) = (false, None);
        }
        next
    }

    fn drawing(mut self, witness: &ClaimWitness, nonce: u64) -> (Self, ClaimMark) {
        // Serial 0 stands in for the mark of a cluster that has none.
        let epoch = witness.epoch;
        let last = witness.mark.unwrap_or(ClaimMark { epoch, serial: 0, replaces: 0, nonce: 0 });
        // Signers who adopt one copy together propose the same mark, so neither undoes the other.
        let drawn = self.candidate.filter(|mark| mark.follows(Some(last), epoch));
        let serial = last.serial.max(witness.committed_index).saturating_add(1);
        let mark = drawn.unwrap_or(ClaimMark { epoch, serial, replaces: last.serial, nonce });
        self.marks.retain(|other| other.serial > last.serial && *other != mark);
        self.marks.drain(..self.marks.len().saturating_sub(MAX_MARKS - 2));
        self.marks.insert(0, last);
        self.marks.push(mark);
        self.candidate = self.is_copy.then_some(mark);
        (self, mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn witness(mark: Option<ClaimMark>, committed_index: u64) -> ClaimWitness {
        let (epoch, superseded) = (Epoch::FIRST, Vec::new());
        ClaimWitness { epoch, superseded, mark, committed_term: 1, committed_index }
    }

    #[test]
    fn a_mark_drawn_through_a_member_that_has_lost_the_last_one_still_shuts_out_the_old_claim() {
        let (mut old, mut last) = (Claim::new(ClusterId(1)), None);
        for index in 10..15 {
            let (claim, mark) = old.marked(&witness(last, index), index).unwrap();
            (old, last) = (claim, Some(mark));
        }
        let (_, mark) = Claim::unadopted(ClusterId(1)).adopted(&witness(None, 15), 7);
        assert_eq!(old.check_original(Some(mark)), Err(ClaimRefusal::Copy));
    }

    #[test]
    fn a_claim_that_names_its_site_is_closed_to_signers_that_would_drop_it() {
        let claim = Claim::new(ClusterId(1));
        assert!(!claim.needs_second_format());
        assert!(claim.stored_at(ClaimSite::new(1, None)).needs_second_format());
    }
}
