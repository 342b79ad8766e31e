//! What is wrong with a transaction whatever the state, in the order in which etcd finds it.

use std::collections::BTreeSet;

use super::request::actions;
use super::{Action, Order, Refused, SortBy, Span, Step, Txn};
use crate::limits::{MAX_TXN_DEPTH, MAX_TXN_STEPS};

fn require(holds: bool, otherwise: Refused) -> Result<(), Refused> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Txn {
    /// Call it before proposing. One that is nested too deeply could not be read from the log.
    pub fn check(&self) -> Result<(), Refused> {
        self.check_parts(MAX_TXN_STEPS, MAX_TXN_DEPTH)?;
        Writes::of(&self.success)?;
        Writes::of(&self.failure).map(drop)
    }

    fn check_parts(&self, most_steps: usize, most_depth: usize) -> Result<(), Refused> {
        let steps = self.compares.len().max(self.success.len()).max(self.failure.len());
        require(steps <= most_steps && most_depth > 0, Refused::TooManyOps)?;
        let has_key = |key: &[u8]| require(!key.is_empty(), Refused::EmptyKey);
        self.compares.iter().try_for_each(|compare| has_key(&compare.span.key))?;
        self.success.iter().chain(&self.failure).try_for_each(|step| match &step.action {
            None => Err(Refused::KeyNotFound),
            Some(Action::Range(range)) => {
                has_key(&range.span.key)?;
                let is_known = SortBy::is_valid(range.sort_by) && Order::is_valid(range.order);
                require(is_known, Refused::InvalidSort)
            }
            Some(Action::Put(put)) => {
                has_key(&put.key)?;
                require(!put.ignore_value || put.value.is_empty(), Refused::ValueProvided)?;
                require(!put.ignore_lease || put.lease == 0, Refused::LeaseProvided)
            }
            Some(Action::Delete(delete)) => has_key(&delete.span.key),
            Some(Action::Txn(inner)) => inner.check_parts(most_steps - steps, most_depth - 1),
        })
    }
}

/// All that a list of steps may write.
#[derive(Default)]
struct Writes<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Vec<&'a Span>,
}

impl<'a> Writes<'a> {
    /// Fails if a key may be put twice, or both put and deleted. As in etcd, a delete with no end
    /// is overlooked, and so is one in an inner transaction that follows the put's.
    fn of(steps: &'a [Step]) -> Result<Self, Refused> {
        let mut all = Self::default();
        for action in actions(steps) {
            match action {
                Action::Delete(delete) if *delete.span.end != [0] => all.deletes.push(&delete.span),
                _ => {}
            }
        }
        for action in actions(steps) {
            if let Action::Txn(inner) = action {
                // Only one of its lists is taken, so they may write the same keys.
                let (mut one, other) = (Self::of(&inner.success)?, Self::of(&inner.failure)?);
                one.puts.extend(other.puts);
                all.put(one.puts)?;
                all.deletes.extend(one.deletes.into_iter().chain(other.deletes));
            }
        }
        for action in actions(steps) {
            if let Action::Put(put) = action {
                all.put(BTreeSet::from([&*put.key]))?;
            }
        }
        Ok(all)
    }

    fn put(&mut self, keys: BTreeSet<&'a [u8]>) -> Result<(), Refused> {
        let is_hit = |span: &&'a Span| {
            let first: &'a [u8] = &span.key;
            keys.range(first..).next().is_some_and(|key| span.reaches(key))
        };
        require(!self.deletes.iter().any(is_hit), Refused::DuplicateKey)?;
        require(keys.into_iter().all(|key| self.puts.insert(key)), Refused::DuplicateKey)
    }
}
