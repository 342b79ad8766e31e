//! The lost writes, one key at a time, from the history that wrote that key last.

use std::cmp::Ordering;
use std::io;

use serde::{Deserialize, Serialize};

use super::gather::Gathered;
use super::merge::{Histories, Write};
use super::sorter::{Item, Sorted, Sorter};
use super::summary::Summary;
use super::{LostKey, Replayer};
use crate::cli::Progress;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Keyed {
    key: String,
    write: Write,
    stands_alone: bool,
}

impl Item for Keyed {
    fn heap_bytes(&self) -> usize {
        self.key.len() + self.write.heap_bytes()
    }
}

/// What one history did to one key. It has at least one write.
pub(super) struct Version {
    pub key: String,
    writes: Vec<Write>,
    /// The last write that stands alone. Those before it keep only their place in the history.
    first_needed: usize,
}

impl Version {
    fn add(&mut self, write: Write, stands_alone: bool) {
        if stands_alone {
            self.writes[self.first_needed..].iter_mut().for_each(|old| old.fields = String::new());
            self.first_needed = self.writes.len();
        }
        self.writes.push(write);
    }

    pub fn last(&self) -> &Write {
        self.writes.last().expect("a version has a write")
    }

    /// About how much memory it takes while the store has it.
    pub fn weight(&self) -> usize {
        let needed = self.writes[self.first_needed..].iter();
        size_of_val(&self.writes[..])
            + needed.map(|write| 1024 + 3 * write.heap_bytes()).sum::<usize>()
    }

    pub fn to_lost(&self) -> io::Result<LostKey> {
        // The earliest fork finds the most clashes.
        let fork = self.writes.iter().map(|write| write.fork).fold(u64::MAX, u64::min);
        Ok(LostKey {
            fork,
            writes: self.writes[self.first_needed..]
                .iter()
                .map(Write::to_lost)
                .collect::<io::Result<_>>()?,
        })
    }
}

pub(super) struct Keys {
    histories: Histories,
    writes: Sorted<Keyed>,
}

impl Keys {
    pub fn sort(
        replayer: &dyn Replayer,
        Gathered { mut histories, writes, .. }: Gathered,
        summary: &mut Summary,
        progress: &mut Progress,
    ) -> io::Result<Self> {
        let mut keyed = Sorter::default();
        histories.merge(writes, |write| {
            progress.tell(format_args!("merging: {} writes so far", keyed.len()));
            let lost = write.to_lost()?;
            match replayer.key(&lost) {
                Some(key) => {
                    keyed.push(Keyed { key, write, stands_alone: replayer.stands_alone(&lost) })
                }
                None => summary.leave(None, &write, "this build cannot read the write"),
            }
        })?;
        Ok(Self { histories, writes: keyed.sorted()? })
    }

    /// The next key to hand to the store. What is not to be replayed goes into the `summary`.
    pub fn next(&mut self, summary: &mut Summary) -> io::Result<Option<Version>> {
        loop {
            let mut versions = Vec::<Version>::new();
            while let Some(Keyed { key, write, stands_alone }) = self
                .writes
                .next_if(|next| versions.first().is_none_or(|first| first.key == next.key))?
            {
                match versions.last_mut().filter(|last| last.last().history == write.history) {
                    Some(version) => version.add(write, stands_alone),
                    None => versions.push(Version { key, writes: vec![write], first_needed: 0 }),
                }
            }
            if versions.is_empty() {
                return Ok(None);
            }
            if let Some(version) = self.last_of(versions, summary)? {
                return Ok(Some(version));
            }
        }
    }

    /// Of what several histories did to one key, that whose last write was made last.
    fn last_of(
        &self,
        mut versions: Vec<Version>,
        summary: &mut Summary,
    ) -> io::Result<Option<Version>> {
        let mut leave = |lost: &Version, why| summary.leave(Some(&lost.key), lost.last(), why);
        let order = |one: &Write, other: &Version| self.histories.order(one, other.last());
        let is_last = |one: &Version| {
            let mut others = versions.iter().filter(|other| !std::ptr::eq(one, *other));
            others.all(|other| order(one.last(), other).is_some_and(Ordering::is_ge))
        };
        let Some(position) = versions.iter().rposition(is_last) else {
            let why = "several lost histories wrote it, in no known order";
            return versions.iter().try_for_each(|lost| leave(lost, why)).map(|()| None);
        };
        let last = versions.remove(position);
        // A history that merely ends sooner has nothing of its own.
        let is_part = |other: &Version| {
            last.writes.iter().any(|own| order(own, other) == Some(Ordering::Equal))
        };
        for earlier in versions.iter().filter(|other| !is_part(other)) {
            leave(earlier, "another lost history has a later write to it")?;
        }
        if last.writes.iter().any(|write| self.histories.is_disputed(write)) {
            return leave(&last, "the members hold different writes at its index").map(|()| None);
        }
        Ok(Some(last))
    }
}
