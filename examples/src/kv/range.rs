//! Reads a range of keys, with etcd's rules for limits, filters and sorting.

use std::cmp::Ordering;
use std::io;

use bytes::Bytes;

use super::state::State;
use super::version::Version;
use super::{KeyValue, Order, Page, Range, ReadError, Refused, Revision, SortBy};

impl Range {
    fn is_filtered(&self) -> bool {
        [self.min_mod, self.max_mod, self.min_create, self.max_create] != [0; 4]
    }

    fn admits(&self, version: &Version) -> bool {
        let is_within = |it, min, max| (min == 0 || it >= min) && (max == 0 || it <= max);
        is_within(version.revision, self.min_mod, self.max_mod)
            && is_within(version.created, self.min_create, self.max_create)
    }

    fn most(&self) -> usize {
        usize::try_from(self.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX)
    }

    /// How many keys to look at. As in etcd, the limit comes before a sort that names no order.
    fn reach(&self) -> usize {
        let is_in_order = match self.order() {
            Order::None => true,
            Order::Ascend => self.sort_by() == SortBy::Key,
            Order::Descend => false,
        };
        match self.count_only {
            true => 0,
            false if is_in_order && !self.is_filtered() => self.most().saturating_add(1),
            false => usize::MAX,
        }
    }

    /// Values that were not loaded are all alike.
    fn compare(&self, one: &(&Version, Bytes), other: &(&Version, Bytes)) -> Ordering {
        let order = match self.sort_by() {
            SortBy::Key => one.0.key.cmp(&other.0.key),
            SortBy::Version => one.0.number.cmp(&other.0.number),
            SortBy::Create => one.0.created.cmp(&other.0.created),
            SortBy::Mod => one.0.revision.cmp(&other.0.revision),
            SortBy::Value => one.1.cmp(&other.1),
        };
        if self.order() == Order::Descend { order.reverse() } else { order }
    }
}

impl State {
    /// Whether the keys can be read as they were at `revision`.
    pub fn check_revision(&self, revision: Revision) -> Result<(), Refused> {
        match revision {
            _ if !self.header.is_in_use() => Err(Refused::NotInUse),
            0 => Ok(()),
            _ if revision > self.header.revision => Err(Refused::FutureRevision),
            _ if revision < self.header.compacted => Err(Refused::Compacted),
            _ => Ok(()),
        }
    }

    fn revision_of(&self, range: &Range) -> Revision {
        if range.revision > 0 { range.revision } else { self.header.revision }
    }

    pub fn weight(&self, range: &Range) -> u64 {
        match range.reach() as u64 {
            _ if range.span.end.is_empty() => 1,
            reach @ ..=1024 => reach,
            reach => reach.min(self.count(&range.span, self.revision_of(range))),
        }
    }

    /// The range's revision must have been checked. It takes what it loads from `budget`, in bytes.
    pub fn page(&self, range: &Range, budget: &mut u64) -> Result<Page, ReadError> {
        let (at, sorts_values) = (self.revision_of(range), range.sort_by() == SortBy::Value);
        let reached = self.range(&range.span, at).take(range.reach());
        let mut found: Vec<_> =
            reached.filter(|it| range.admits(it)).map(|it| (&**it, Bytes::new())).collect();
        let count = match found.len() < range.reach() && !range.is_filtered() {
            true => found.len() as i64,
            false => self.count(&range.span, at).cast_signed(),
        };
        let mut load = |found: &mut [(&Version, Bytes)], with_values: bool| {
            let cost = |it: &Version| it.cost() - if with_values { 0 } else { it.len.into() };
            let bytes = found.iter().map(|(version, _)| cost(version)).sum();
            *budget = budget.checked_sub(bytes).ok_or(Refused::TooLarge)?;
            for (version, value) in found {
                *value = if with_values { self.values.load(version)? } else { Bytes::new() };
            }
            Ok::<(), ReadError>(())
        };
        if sorts_values {
            load(&mut found, true)?;
        }
        if range.sort_by() != SortBy::Key || range.order() == Order::Descend {
            found.sort_by(|one, other| range.compare(one, other));
        }
        let more = found.len() > range.most();
        found.truncate(range.most());
        load(&mut found, !range.keys_only)?;
        let kvs = found.into_iter().map(|(version, value)| version.with_value(value)).collect();
        Ok(Page { revision: self.header.revision, kvs, more, count })
    }

    pub fn load(&self, version: &Version) -> io::Result<KeyValue> {
        Ok(version.with_value(self.values.load(version)?))
    }
}
