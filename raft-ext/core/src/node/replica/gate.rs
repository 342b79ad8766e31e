//! The restart gate.
//!
//! Members that were given up while they were down may hold a quorum of the old epoch. Without the
//! gate they would elect a leader on coming back, and take writes until they met a survivor. Any one
//! member can have been the only survivor, so the word of another that has restarted shows nothing.
//!
//! Why the gate holds, if every member that was given up was down:
//!
//! 1. An election needs a voter that held the last committed entry. So only their gates matter, and
//!    what a member with an older log believes does no harm, as long as it hands nothing on.
//! 2. Such a voter's log names a survivor, who never again answers in this epoch. So it cannot hear
//!    from every member. Nor can a member whose log is as good.
//! 3. It could still be given a word. Every word goes back to a leader or a survivor that was running,
//!    and names each member that it came through. One of those ran through the emergency without
//!    surviving it, so it had been removed, and that voter's log says so.
//!
//! Founders with empty disks wait at the same gate: they cannot tell a first start from a lost disk.

use crate::types::limits::MAX_MEMBERS;
use crate::types::{MemberId, Rule};

/// What a member has learnt, since it started, of whether it was given up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gate {
    /// It neither votes nor campaigns until it has found out.
    is_closed: bool,
    /// Tells answers to this run from delayed answers to an earlier one.
    nonce: u64,
    /// The members that have answered, while it has no word.
    answered: Vec<MemberId>,
    /// Its word that the epoch goes on: the members that this came through, or none.
    word: Vec<MemberId>,
}

/// An answer from a member of this epoch that is not sealed, and knows of no later one.
pub(crate) struct Witness {
    pub id: MemberId,
    /// The members that its word came through, or none.
    pub word: Vec<MemberId>,
    /// It has a word, or every member in its log has answered it, or that log shows no other zone.
    pub is_cleared: bool,
    /// Whether its log is at least as up to date as this member's.
    pub is_up_to_date: bool,
}

impl Gate {
    pub fn new(is_closed: bool, nonce: u64) -> Self {
        Self { is_closed, nonce, answered: Vec::new(), word: Vec::new() }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The nonce that an answer must carry, while one is wanted.
    pub fn nonce(&self) -> Option<u64> {
        self.word.is_empty().then_some(self.nonce)
    }

    pub fn has_answer_from(&self, id: MemberId) -> bool {
        self.answered.contains(&id)
    }

    /// The word that `me` hands on. It is empty if there is none.
    pub fn word(&self, me: MemberId) -> Vec<MemberId> {
        let may_vouch = !self.word.is_empty() || !self.is_closed && !Rule::ProvenNeighbour.holds();
        let others = self.word.iter().copied().filter(|id| *id != me);
        if may_vouch { others.chain([me]).collect() } else { Vec::new() }
    }

    /// Lets this member vote. That holds for its own log, so it has no word to hand on.
    pub fn open(&mut self) {
        self.is_closed = false;
    }

    /// Lets it vote, and vouch for others.
    pub fn take_word(&mut self, word: Vec<MemberId>) {
        *self = Self { word, ..Self::new(false, self.nonce) };
    }

    /// Drops a word that nobody would take any more, so that this member asks for another.
    pub fn review_word(&mut self, removed: &[MemberId]) {
        if self.word.iter().any(|id| removed.contains(id)) {
            self.word.clear();
        }
    }

    /// Takes in an answer. `removed` are the members that this one's log removes, committed or not.
    pub fn hear(&mut self, witness: Witness, removed: &[MemberId]) {
        let Witness { id, mut word, is_cleared, is_up_to_date } = witness;
        if !self.has_answer_from(id) && self.answered.len() < 2 * MAX_MEMBERS {
            self.answered.push(id);
        }
        // No plan tells a removed member of itself, so it can run on and know of nothing.
        if word.iter().chain([&id]).any(|id| removed.contains(id)) && Rule::RemovedWitness.holds() {
            return;
        }
        if (1..=MAX_MEMBERS).contains(&word.len()) {
            word.extend((!word.contains(&id)).then_some(id));
            self.take_word(word);
        } else if is_cleared && is_up_to_date && Rule::OwnLogOnly.holds() {
            self.open();
        } else if is_cleared && is_up_to_date {
            self.take_word(vec![id]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: MemberId = MemberId(1);
    const REMOVED: MemberId = MemberId(4);

    fn witness(word: &[u64]) -> Witness {
        let word: Vec<_> = word.iter().copied().map(MemberId).collect();
        Witness { id: MemberId(2), is_cleared: !word.is_empty(), word, is_up_to_date: false }
    }

    /// Whether the gate opens, and the word that is then handed on.
    fn after(witness: Witness) -> (bool, Vec<u64>) {
        let mut gate = Gate::new(true, 7);
        gate.hear(witness, &[REMOVED]);
        (!gate.is_closed(), gate.word(ME).iter().map(|id| id.0).collect())
    }

    #[test]
    fn a_word_is_handed_on_with_everyone_that_it_came_through() {
        assert_eq!(after(witness(&[3])), (true, vec![3, 2, 1]));
        assert_eq!(after(witness(&[1, 2])), (true, vec![2, 1]));
    }

    #[test]
    fn a_word_that_came_through_a_removed_member_opens_nothing() {
        assert_eq!(after(Witness { is_up_to_date: true, ..witness(&[3, 4, 2]) }), (false, vec![]));
    }

    #[test]
    fn a_member_that_has_no_word_opens_the_gate_only_for_logs_as_old_as_its_own() {
        let cleared = |is_up_to_date| Witness { is_cleared: true, is_up_to_date, ..witness(&[]) };
        assert_eq!(after(cleared(true)), (true, vec![]));
        assert_eq!(after(cleared(false)), (false, vec![]));
        assert_eq!(after(Witness { is_up_to_date: true, ..witness(&[]) }), (false, vec![]));
    }

    #[test]
    fn a_member_asks_again_once_its_word_is_of_no_use() {
        let mut gate = Gate::new(true, 7);
        gate.hear(witness(&[3, 2]), &[]);
        assert_eq!(gate.nonce(), None);
        gate.review_word(&[MemberId(3)]);
        assert_eq!((gate.is_closed(), gate.nonce(), gate.word(ME)), (false, Some(7), vec![]));
    }
}
