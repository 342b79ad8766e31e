//! What emergencies have left on one member: its epoch, seals, fence and rivals.

use std::sync::Arc;

use crate::emergency::report::distinct;
use crate::emergency::{
    Account, DecisionRecord, Holder, LoggedChange, LostRun, Participation, Passage, Plan,
    SignedPlan, logged_change,
};
use crate::types::limits::MAX_SPANS;
use crate::types::{Epoch, MemberId, Rule};

/// Rivals whose records are kept. One is enough to raise the alarm, and `past` names them all.
const MAX_RIVALS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Promises {
    /// The highest epoch number seen in a seal or a record.
    pub highest_number: u64,
    /// The emergency whose epoch this member is in.
    pub record: Option<Arc<DecisionRecord>>,
    /// Open seals, oldest first. Each supersedes those before it.
    pub seals: Vec<SignedPlan>,
    /// An emergency that left this member out, and whose epoch it has yet to enter.
    pub fence: Option<Arc<DecisionRecord>>,
    pub rivals: Vec<Arc<DecisionRecord>>,
    /// Every plan that it knows to be decided, and all that those supersede, in order.
    pub past: Vec<Epoch>,
    /// The plans it was sealed for since it last applied its own epoch's entry, less aborted ones.
    pub took_part: Vec<Participation>,
    /// It has entered the epoch that fenced it, and has yet to be taken back.
    pub returning: Option<Returning>,
    /// All that it has quarantined. Its report of that can be lost in a later emergency, so it
    /// reports everything each time.
    pub lost: Vec<LostRun>,
    pub lost_changes: Vec<LoggedChange>,
    /// How it entered its epoch, until it has applied that epoch's entry.
    pub passage: Option<Passage>,
    /// It cleared some of the above because its log was committed this far. The hard state says so
    /// too, but may be written after this record.
    pub committed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Returning {
    /// It had no log, so it was not fenced off from anything.
    pub newcomer: bool,
    /// Who else may hold some of the history that it left.
    pub holders: Vec<Holder>,
}

/// What a decided emergency means for this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bearing {
    /// Known already, or superseded by something known.
    Old,
    /// This member is sealed for it, and has promised its log to nothing newer.
    Install,
    /// This member is sealed for it, but a newer plan is counting on its log as it stands.
    Wait,
    /// It names this member, which has no memory of the seal.
    Forgotten,
    Fence,
    Rival,
}

impl Promises {
    pub const NONE: Self = Self {
        highest_number: 0,
        record: None,
        seals: Vec::new(),
        fence: None,
        rivals: Vec::new(),
        past: Vec::new(),
        took_part: Vec::new(),
        returning: None,
        lost: Vec::new(),
        lost_changes: Vec::new(),
        passage: None,
        committed: 0,
    };

    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.record.as_ref().map_or(Epoch::FIRST, |record| record.epoch())
    }

    /// The passage that a crash has cut short, given the stored term. That is written last.
    pub fn torn_passage(&self, term: u64) -> Option<(&Arc<DecisionRecord>, &Passage)> {
        let is_torn = term < self.epoch().first_term() && Rule::EpochTerms.holds();
        self.record.as_ref().zip(self.passage.as_ref()).filter(|_| is_torn)
    }

    /// The newest emergency on this member's own side.
    pub fn head(&self) -> Option<&Arc<DecisionRecord>> {
        self.fence.as_ref().or(self.record.as_ref())
    }

    /// The seal in force.
    #[inline]
    pub fn seal(&self) -> Option<&Plan> {
        self.seals.last().map(SignedPlan::plan)
    }

    pub fn open_seal(&self, epoch: Epoch) -> Option<&Plan> {
        self.seals.iter().map(SignedPlan::plan).find(|plan| plan.epoch() == epoch)
    }

    pub fn is_rival(&self, epoch: Epoch) -> bool {
        self.rivals.iter().any(|rival| rival.epoch() == epoch)
    }

    /// Whether it was fenced with a log of its own, and waits to be taken back.
    #[inline]
    pub fn is_returning(&self) -> bool {
        self.returning.as_ref().is_some_and(|returning| !returning.newcomer)
    }

    /// The epoch that fenced this member, until it has been taken back.
    #[inline]
    pub fn fenced_by(&self) -> Option<Epoch> {
        let fenced = self.fence.is_some() || self.is_returning();
        self.head().filter(|_| fenced).map(|record| record.epoch())
    }

    /// Every plan on record, newest first as far as that is known.
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.seals.iter().rev().map(SignedPlan::plan).chain(self.decided())
    }

    /// The plans whose records it holds.
    pub fn decided(&self) -> impl Iterator<Item = &Plan> {
        self.fence.iter().chain(&self.record).chain(&self.rivals).map(|record| record.plan())
    }

    /// What a new plan must supersede. That leaves out what an open seal supersedes: it may name a
    /// rival that this member never met, and which the new plan would then end unawares.
    pub fn known_epochs(&self) -> impl DoubleEndedIterator<Item = Epoch> {
        self.past.iter().copied().chain(self.seals.iter().map(|seal| seal.plan().epoch()))
    }

    /// The members of other histories that this one knows of.
    pub fn holders(&self) -> Vec<Holder> {
        let apart = self.rivals.iter().chain(&self.fence).map(|record| record.plan());
        let planned = self.took_part.iter().flat_map(|part| &part.survivors);
        let planned = planned.map(|&id| Holder::new(id, None));
        let left = self.returning.iter().flat_map(|returning| &returning.holders).copied();
        distinct(apart.flat_map(Plan::survivor_disks).chain(planned).chain(left))
    }

    /// What it has to report, while it waits to be taken back.
    pub fn account(&self) -> Option<Account> {
        let Returning { newcomer, holders } = self.returning.clone()?;
        let (losses, lost_changes) = (self.lost.clone(), self.lost_changes.clone());
        Some(Account { newcomer, losses, lost_changes, holders })
    }

    /// Whether `epoch` was decided, or superseded by a plan that was.
    pub fn is_past(&self, epoch: Epoch) -> bool {
        self.past.contains(&epoch)
    }

    pub fn add_seal(&mut self, signed: SignedPlan) {
        let plan = signed.plan();
        self.highest_number = plan.epoch().number();
        self.took_part
            .push(Participation { epoch: plan.epoch(), survivors: plan.survivor_ids().collect() });
        self.seals.push(signed);
    }

    /// Lifts this one seal. Any that it superseded is back in force: that plan may be decided.
    pub fn abort_seal(&mut self, epoch: Epoch) {
        self.seals.retain(|seal| seal.plan().epoch() != epoch);
        self.took_part.retain(|part| part.epoch != epoch);
    }

    pub fn bearing(&self, plan: &Plan, member: MemberId) -> Bearing {
        let epoch = plan.epoch();
        if self.seal().is_some_and(|seal| seal.epoch() == epoch) {
            Bearing::Install
        } else if self.open_seal(epoch).is_some() {
            Bearing::Wait
        } else if self.is_past(epoch) {
            Bearing::Old
        } else if plan.survivor(member).is_some() {
            Bearing::Forgotten
        } else if self.head().is_none_or(|head| plan.supersedes(head.epoch())) {
            Bearing::Fence
        } else {
            Bearing::Rival
        }
    }

    /// Ends the seals and rivalries that a decided plan puts an end to.
    fn yield_to(&mut self, plan: &Plan) {
        let ended = |epoch| epoch == plan.epoch() || plan.supersedes(epoch);
        self.highest_number = self.highest_number.max(plan.epoch().number());
        self.seals.retain(|seal| !ended(seal.plan().epoch()));
        self.rivals.retain(|rival| !ended(rival.epoch()));
        self.past.extend(plan.superseded().iter().copied().chain([plan.epoch()]));
        self.past.sort();
        self.past.dedup();
    }

    pub fn add_fence(&mut self, record: Arc<DecisionRecord>) {
        self.yield_to(record.plan());
        self.fence = Some(record);
    }

    pub fn add_rival(&mut self, record: Arc<DecisionRecord>) {
        self.yield_to(record.plan());
        if self.rivals.len() >= MAX_RIVALS {
            self.rivals.remove(0);
        }
        self.rivals.push(record);
    }

    /// Moves to the record's epoch, where `lost` is all that is missing. A fence that the record does
    /// not supersede becomes a rival.
    pub fn enter(
        &mut self,
        record: Arc<DecisionRecord>,
        lost: Vec<LostRun>,
        lost_changes: Vec<LoggedChange>,
        returning: Option<Returning>,
        passage: Passage,
    ) {
        self.rivals.extend(self.fence.take());
        self.yield_to(record.plan());
        self.lost = lost;
        self.lost.drain(..self.lost.len().saturating_sub(2 * MAX_SPANS));
        logged_change::merge(&mut self.lost_changes, lost_changes);
        self.lost_changes = record.log.lacking_changes(&self.lost_changes).collect();
        self.record = Some(record);
        self.returning = returning;
        (self.passage, self.committed) = (Some(passage), 0);
    }
}
