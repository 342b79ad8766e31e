//! Carries out a transaction: chooses its steps, checks them all, and only then takes them.
//!
//! Only the proposer wants what a transaction reads, and that can be any amount. So a read merely
//! keeps the state as it was at that step, and whoever has the answer loads it.

use std::cmp::Ordering;
use std::io;

use bytes::Bytes;

use super::draft::Draft;
use super::request::actions;
use super::state::State;
use super::tree::LATEST;
use super::version::Version;
use super::{
    Action, Compare, Delete, KeyValue, Op, Put, Range, ReadError, Refused, Relation, Reply,
    Revision, Span, Target, Txn, TxnReply,
};
use crate::limits::MAX_ANSWER_BYTES;

/// Reading this much of a value counts as looking at one key.
const BYTES_PER_WEIGHT: u32 = 4 << 10;

/// A transaction that is done, but for loading what it read.
pub struct Pending {
    succeeded: bool,
    revision: Revision,
    steps: Vec<Taken>,
}

/// Keys, and the state to read them in.
type Reading = Box<(State, Range)>;

enum Taken {
    Range(Reading),
    Put { revision: Revision, prev: Option<Reading> },
    Delete { revision: Revision, deleted: i64, prev: Option<Reading> },
    Txn(Pending),
}

impl Pending {
    /// About how many keys [`load`](Self::load) looks at.
    pub fn weight(&self) -> u64 {
        let of = |reading: &Reading| reading.0.weight(&reading.1);
        let weight = |step: &Taken| match step {
            Taken::Range(reading) => of(reading),
            Taken::Put { prev, .. } | Taken::Delete { prev, .. } => prev.as_ref().map_or(0, of),
            Taken::Txn(inner) => inner.weight(),
        };
        self.steps.iter().map(weight).sum()
    }

    /// Reads the ranges, and what keys held before. That may wait for the disk.
    pub fn load(self) -> Result<TxnReply, ReadError> {
        self.load_within(&mut { MAX_ANSWER_BYTES })
    }

    fn load_within(self, budget: &mut u64) -> Result<TxnReply, ReadError> {
        let held = |prev: Option<Reading>, budget: &mut u64| -> Result<Vec<KeyValue>, ReadError> {
            prev.map_or(Ok(Vec::new()), |prev| Ok(prev.0.page(&prev.1, budget)?.kvs))
        };
        let mut replies = Vec::with_capacity(self.steps.len());
        for step in self.steps {
            replies.push(match step {
                Taken::Range(reading) => Reply::Range(reading.0.page(&reading.1, budget)?),
                Taken::Put { revision, prev } => {
                    Reply::Put { revision, prev: held(prev, budget)?.pop() }
                }
                Taken::Delete { revision, deleted, prev } => {
                    Reply::Delete { revision, deleted, prev: held(prev, budget)? }
                }
                Taken::Txn(inner) => Reply::Txn(inner.load_within(budget)?),
            });
        }
        Ok(TxnReply { succeeded: self.succeeded, revision: self.revision, replies })
    }
}

/// The way through a transaction.
#[derive(Default)]
struct Way<'a> {
    /// How each transaction on it turned out, an outer one before those within.
    outcomes: Vec<bool>,
    puts: Vec<&'a Put>,
    ranges: Vec<&'a Range>,
}

impl Txn {
    fn branch(&self, succeeded: bool) -> impl Iterator<Item = &Action> {
        actions(if succeeded { &self.success } else { &self.failure })
    }
}

impl Compare {
    fn is_met_by(&self, order: Ordering) -> bool {
        match Relation::try_from(self.relation) {
            Ok(Relation::Equal) => order.is_eq(),
            Ok(Relation::Greater) => order.is_gt(),
            Ok(Relation::Less) => order.is_lt(),
            Ok(Relation::NotEqual) => order.is_ne(),
            Err(_) => true,
        }
    }
}

impl State {
    fn holds(&self, compare: &Compare) -> io::Result<bool> {
        let mut is_empty = true;
        for version in self.range(&compare.span, LATEST) {
            is_empty = false;
            let order = match compare.target() {
                Target::Version => version.number.cmp(&compare.number),
                Target::Create => version.created.cmp(&compare.number),
                Target::Mod => version.revision.cmp(&compare.number),
                Target::Lease => version.lease.cmp(&compare.number),
                Target::Value => self.values.load(version)?.cmp(&compare.value),
            };
            if !compare.is_met_by(order) {
                return Ok(false);
            }
        }
        let is_met_by_none = compare.is_met_by(0.cmp(&compare.number));
        Ok(!is_empty || compare.target() != Target::Value && is_met_by_none)
    }

    fn find_way<'a>(&self, txn: &'a Txn, way: &mut Way<'a>) -> io::Result<()> {
        let mut results = txn.compares.iter().map(|compare| self.holds(compare));
        let succeeded = results.find(|result| !matches!(result, Ok(true))).unwrap_or(Ok(true))?;
        way.outcomes.push(succeeded);
        for action in txn.branch(succeeded) {
            match action {
                Action::Range(range) => way.ranges.push(range),
                Action::Put(put) => way.puts.push(put),
                Action::Delete(_) => {}
                Action::Txn(inner) => self.find_way(inner, way)?,
            }
        }
        Ok(())
    }

    fn check_put(&self, put: &Put) -> Result<(), Refused> {
        if (put.ignore_value || put.ignore_lease) && self.current(&put.key).is_none() {
            return Err(Refused::KeyNotFound);
        } else if put.lease != 0 && self.lease(put.lease).is_none() {
            return Err(Refused::LeaseNotFound);
        }
        Ok(())
    }

    /// How much work looking at `span` is, in keys.
    fn effort_of(&self, span: &Span, reads_values: bool) -> u64 {
        match (span.end.is_empty(), reads_values) {
            (true, false) => 1,
            (false, false) => 1 + self.count(span, LATEST),
            (true, true) => {
                1 + self.current(&span.key).map_or(0, |it| u64::from(it.len / BYTES_PER_WEIGHT))
            }
            // Their sizes are not known without looking at each.
            (false, true) => 1 + self.count(span, LATEST) * 1024,
        }
    }

    /// At most how much work carrying out `txn` is, in keys.
    pub fn effort(&self, txn: &Txn) -> u64 {
        let of_compare = |it: &Compare| self.effort_of(&it.span, it.target() == Target::Value);
        let mut effort: u64 = txn.compares.iter().map(of_compare).sum();
        txn.visit(&mut |action| {
            effort += match action {
                Action::Range(_) => 1,
                Action::Put(put) => self.effort_of(&Span::one(put.key.clone()), put.ignore_value),
                Action::Delete(delete) => self.effort_of(&delete.span, false),
                Action::Txn(inner) => inner.compares.iter().map(of_compare).sum(),
            }
        });
        effort
    }
}

impl Draft {
    pub fn txn(&mut self, txn: &Txn) -> Result<Pending, ReadError> {
        let mut way = Way::default();
        self.state.check_revision(0)?;
        self.state.find_way(txn, &mut way)?;
        way.puts.iter().try_for_each(|put| self.state.check_put(put))?;
        way.ranges.iter().try_for_each(|range| self.state.check_revision(range.revision))?;
        Ok(self.follow(txn, &mut way.outcomes.into_iter())?)
    }

    fn follow(&mut self, txn: &Txn, way: &mut impl Iterator<Item = bool>) -> io::Result<Pending> {
        let (succeeded, mut steps) = (way.next().expect("the way was found first"), Vec::new());
        for action in txn.branch(succeeded) {
            steps.push(match action {
                Action::Range(range) => Taken::Range(Box::new((self.state.clone(), range.clone()))),
                Action::Put(put) => self.take_put(put)?,
                Action::Delete(delete) => self.take_delete(delete),
                Action::Txn(inner) => Taken::Txn(self.follow(inner, way)?),
            });
        }
        Ok(Pending { succeeded, revision: self.state.header.revision, steps })
    }

    fn reading(&self, span: Span) -> Reading {
        Box::new((self.state.clone(), Range { span, ..Range::default() }))
    }

    fn take_put(&mut self, put: &Put) -> io::Result<Taken> {
        let prev = put.prev_kv.then(|| self.reading(Span::one(put.key.clone())));
        let kept = |is_kept: bool| -> Option<&Version> {
            is_kept.then(|| self.state.current(&put.key).map(|version| &**version))?
        };
        let lease = kept(put.ignore_lease).map_or(put.lease, |version| version.lease);
        let value = match kept(put.ignore_value) {
            Some(version) => self.state.values.load(version)?,
            None => Bytes::copy_from_slice(&put.value),
        };
        Ok(Taken::Put { revision: self.put(Op::Put, &put.key, value, lease).revision, prev })
    }

    fn take_delete(&mut self, delete: &Delete) -> Taken {
        let prev = delete.prev_kv.then(|| self.reading(delete.span.clone()));
        let versions: Vec<_> = self.state.range(&delete.span, LATEST).cloned().collect();
        let deleted = versions.len() as i64;
        versions.into_iter().for_each(|version| self.delete(version));
        Taken::Delete { revision: self.state.header.revision, deleted, prev }
    }
}
