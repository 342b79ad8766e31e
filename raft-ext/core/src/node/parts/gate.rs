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
    pub is_in_other_zone: bool,
}

/// What this member's own log says, committed or not.
pub(crate) struct OwnLog<'a> {
    /// The others that may have survived an emergency without it.
    pub members: &'a [MemberId],
    pub removed: &'a [MemberId],
    pub is_empty: bool,
}

/// What an answer shows.
#[derive(Debug, PartialEq, Eq)]
enum Proof {
    Nothing,
    /// A member with this log may vote. That says nothing of better logs, so it is not handed on.
    ForOwnLog,
    /// The epoch goes on, on the word of these members.
    Word(Vec<MemberId>),
}

/// Whose word counts. `answered` are the members that have answered in this run, the witness too.
fn weigh(witness: Witness, answered: &[MemberId], log: &OwnLog) -> Proof {
    let Witness { id, mut word, is_cleared, is_up_to_date, is_in_other_zone } = witness;
    // Step 3: no plan tells a removed member of itself, so it can run on and know of nothing.
    let is_credible = !word.iter().chain([&id]).any(|id| log.removed.contains(id))
        || !Rule::RemovedWitness.holds();
    // Step 1: if it is wrong, its log is too old to win with, and this one is no better.
    let is_no_worse_off = is_credible && is_cleared && is_up_to_date;
    // Step 2: a survivor would be among them, and would not have answered.
    let have_all_answered = log.members.iter().all(|id| answered.contains(id));
    // A founder with an empty disk needs only to know that its zone is not founding alone.
    let may_found = log.is_empty && is_in_other_zone;

    if is_in_other_zone && !Rule::EveryMember.holds() {
        Proof::Word(vec![id])
    } else if is_credible && (1..=MAX_MEMBERS).contains(&word.len()) {
        word.extend((!word.contains(&id)).then_some(id));
        Proof::Word(word)
    } else if is_no_worse_off && !Rule::OwnLogOnly.holds() {
        Proof::Word(vec![id])
    } else if is_no_worse_off || have_all_answered || may_found {
        Proof::ForOwnLog
    } else {
        Proof::Nothing
    }
}

impl Gate {
    pub fn new(is_closed: bool, nonce: u64) -> Self {
        Self { is_closed, nonce, answered: Vec::new(), word: Vec::new() }
    }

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

    /// Lets it vote, and vouch for others.
    pub fn take_word(&mut self, word: Vec<MemberId>) {
        assert!(!word.is_empty());
        *self = Self { word, ..Self::new(false, self.nonce) };
    }

    /// Drops a word that nobody would take any more, so that this member asks for another.
    pub fn review_word(&mut self, removed: &[MemberId]) {
        if self.word.iter().any(|id| removed.contains(id)) {
            self.word.clear();
        }
    }

    pub fn hear(&mut self, witness: Witness, log: &OwnLog) {
        assert!(self.word.is_empty(), "only a member without a word asks for one");
        if !self.has_answer_from(witness.id) && self.answered.len() < 2 * MAX_MEMBERS {
            self.answered.push(witness.id);
        }
        match weigh(witness, &self.answered, log) {
            Proof::Nothing => {}
            Proof::ForOwnLog => self.is_closed = false,
            Proof::Word(word) => self.take_word(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: MemberId = MemberId(1);
    const LOG: OwnLog =
        OwnLog { members: &[MemberId(2), MemberId(3)], removed: &[MemberId(4)], is_empty: false };

    fn witness(word: &[u64]) -> Witness {
        let word: Vec<_> = word.iter().copied().map(MemberId).collect();
        let is_cleared = !word.is_empty();
        Witness { id: MemberId(2), is_cleared, word, is_up_to_date: false, is_in_other_zone: false }
    }

    /// Whether the gate opens, and the word that is then handed on.
    fn after(witness: Witness) -> (bool, Vec<u64>) {
        let mut gate = Gate::new(true, 7);
        gate.hear(witness, &LOG);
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
    fn members_that_know_nothing_count_only_all_together_or_for_an_empty_log() {
        let far = || Witness { is_in_other_zone: true, ..witness(&[]) };
        assert_eq!(weigh(far(), &[MemberId(2)], &LOG), Proof::Nothing);
        assert_eq!(weigh(far(), LOG.members, &LOG), Proof::ForOwnLog);
        let empty = OwnLog { is_empty: true, ..LOG };
        assert_eq!(weigh(far(), &[MemberId(2)], &empty), Proof::ForOwnLog);
        assert_eq!(weigh(witness(&[]), &[MemberId(2)], &empty), Proof::Nothing);
    }

    #[test]
    fn a_member_asks_again_once_its_word_is_of_no_use() {
        let mut gate = Gate::new(true, 7);
        gate.hear(witness(&[3, 2]), &LOG);
        assert_eq!(gate.nonce(), None);
        gate.review_word(&[MemberId(3)]);
        assert_eq!((gate.is_closed(), gate.nonce(), gate.word(ME)), (false, Some(7), vec![]));
    }
}
