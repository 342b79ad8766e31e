//! The restart gate.
//!
//! A zone that was given up while it was down still holds a quorum of the old epoch. Without the
//! gate it would elect a leader on coming back, and take writes until it met a survivor. Founders
//! with empty disks wait at the same gate: they cannot tell a first start from a lost disk.

use crate::types::{MemberId, Rule};

/// What a member has learnt, since it started, of whether its zone was given up.
///
/// A nonce tells answers to this run from delayed answers to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    /// It neither votes nor campaigns until it has found out.
    Closed { nonce: u64 },
    /// It votes, but has no word that it could hand on: it had no other zone to wait for, or what
    /// let it through holds only for its own log.
    Unproven { nonce: u64 },
    /// It knows that its zone was not given up, in the end on the word of `voucher`.
    Passed { voucher: MemberId },
}

/// An answer from a member of this epoch that is not sealed, and knows of no later one.
pub(crate) struct Witness {
    pub id: MemberId,
    pub nonce: u64,
    pub in_other_zone: bool,
    /// It has passed the gate, or its log shows no other zone.
    pub passed: bool,
    /// On whose word it passed, if anyone's. A member on level 1 does not say.
    pub voucher: Option<MemberId>,
    /// Whether its log is at least as up to date as this member's.
    pub is_up_to_date: bool,
    pub is_first_release: bool,
}

/// What a member's own log says of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    Member,
    /// It may not have been a survivor, so it may know nothing of an emergency.
    Removed,
    Unknown,
}

impl Gate {
    #[inline]
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closed { .. })
    }

    /// The nonce that an answer must carry, while one is wanted.
    pub fn nonce(self) -> Option<u64> {
        match self {
            Self::Closed { nonce } | Self::Unproven { nonce } => Some(nonce),
            Self::Passed { .. } => None,
        }
    }

    /// On whose word `me` vouches for a neighbour, if it can.
    pub fn voucher(self, me: MemberId) -> Option<MemberId> {
        match self {
            Self::Passed { voucher } => Some(voucher),
            Self::Unproven { .. } if !Rule::ProvenNeighbour.holds() => Some(me),
            Self::Closed { .. } | Self::Unproven { .. } => None,
        }
    }

    /// What becomes of the gate on the word of `witness`, if that lets this member vote.
    ///
    /// A member of another zone would be sealed or in a new epoch, had this zone been given up. A
    /// neighbour can only hand on such a word, and it counts only if it is that of a member: a
    /// neighbour with an older log may have believed one that was removed, and so was no survivor.
    ///
    /// A neighbour whose log is no older can also show that nobody's word is needed. That holds for
    /// this member's log and not for a longer one, so it is not handed on.
    pub fn after(
        self,
        witness: &Witness,
        membership: impl Fn(MemberId) -> Membership,
    ) -> Option<Self> {
        if self.nonce() != Some(witness.nonce) || membership(witness.id) != Membership::Member {
            return None;
        }
        match witness.voucher.map(|voucher| (voucher, membership(voucher))) {
            _ if witness.in_other_zone => Some(Self::Passed { voucher: witness.id }),
            Some((voucher, Membership::Member)) => Some(Self::Passed { voucher }),
            Some((_, Membership::Removed)) => None,
            _ if !(witness.passed && witness.is_up_to_date) => None,
            // It never names a voucher. Without its word, a rolling upgrade could close every gate.
            _ if witness.is_first_release => Some(Self::Passed { voucher: witness.id }),
            Some((_, Membership::Unknown)) | None => Some(Self::Unproven { nonce: witness.nonce }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GATE: Gate = Gate::Closed { nonce: 7 };
    const NEIGHBOUR: Witness = Witness {
        id: MemberId(2),
        nonce: 7,
        in_other_zone: false,
        passed: true,
        voucher: Some(MemberId(3)),
        is_up_to_date: false,
        is_first_release: false,
    };

    fn membership(id: MemberId) -> Membership {
        match id.0 {
            ..=3 => Membership::Member,
            4 => Membership::Removed,
            _ => Membership::Unknown,
        }
    }

    fn passes(witness: Witness) -> Option<u64> {
        GATE.after(&witness, membership)?.voucher(MemberId(1)).map(|voucher| voucher.0)
    }

    #[test]
    fn a_member_of_another_zone_vouches_for_this_run_only() {
        let far = Witness { in_other_zone: true, passed: false, voucher: None, ..NEIGHBOUR };
        assert_eq!(passes(Witness { nonce: 6, ..far }), None);
        assert_eq!(passes(far), Some(2));
    }

    #[test]
    fn a_neighbour_that_is_behind_hands_on_only_the_word_of_a_member() {
        assert_eq!(passes(NEIGHBOUR), Some(3));
        assert_eq!(passes(Witness { voucher: Some(MemberId(9)), ..NEIGHBOUR }), None);
        assert_eq!(passes(Witness { voucher: None, ..NEIGHBOUR }), None);
    }

    #[test]
    fn a_log_that_shows_no_other_zone_lets_a_member_vote_but_not_vouch() {
        let no_other_zone = Witness { voucher: None, is_up_to_date: true, ..NEIGHBOUR };
        assert_eq!(GATE.after(&no_other_zone, membership), Some(Gate::Unproven { nonce: 7 }));
    }

    #[test]
    fn the_word_of_a_removed_member_opens_nothing_however_long_the_neighbours_log() {
        let witness = Witness { voucher: Some(MemberId(4)), is_up_to_date: true, ..NEIGHBOUR };
        assert_eq!(GATE.after(&witness, membership), None);
    }

    #[test]
    fn the_word_of_a_neighbour_on_the_first_release_is_handed_on() {
        let witness =
            Witness { voucher: None, is_up_to_date: true, is_first_release: true, ..NEIGHBOUR };
        assert_eq!(passes(witness), Some(2));
    }

    #[test]
    fn a_neighbour_that_has_not_passed_vouches_for_nothing() {
        let unproven = Witness { passed: false, voucher: None, is_up_to_date: true, ..NEIGHBOUR };
        assert_eq!(GATE.after(&unproven, membership), None);
        assert_eq!(Gate::Unproven { nonce: 1 }.voucher(MemberId(2)), None);
    }
}
