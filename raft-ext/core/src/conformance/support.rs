//! What these checks share with those of `raft-ext`. It is not part of the stable interface.

use raft::eraftpb::Entry;

use super::polling::{catch_panic, run_at_once};
use super::violation::Violation;
use crate::types::codec;

/// Whatever a storage fails with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Runs one check. An error or a panic is a violation of its rule.
pub fn check<T>(
    rule: &'static str,
    body: impl FnOnce() -> Result<T, BoxError>,
) -> Result<T, Violation> {
    run_at_once(check_async(rule, async { body() }))
}

pub(super) async fn check_async<T>(
    rule: &'static str,
    body: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, Violation> {
    let result = catch_panic(body).await.unwrap_or_else(|_| Err("it panicked".into()));
    result.map_err(|error| Violation { rule, found: error.to_string() })
}

/// Compares two values, and shows the start of each if they differ.
pub fn same<T: PartialEq + std::fmt::Debug>(
    what: &str,
    found: T,
    wanted: T,
) -> Result<(), BoxError> {
    if found == wanted {
        return Ok(());
    }
    let brief = |value: T| format!("{value:?}").chars().take(400).collect::<String>();
    Err(format!("{what} is {}, not {}", brief(found), brief(wanted)).into())
}

/// Entries that differ in every field that a storage must keep.
pub fn entries(indexes: std::ops::RangeInclusive<u64>, term: u64) -> Vec<Entry> {
    use raft::eraftpb::EntryType::{EntryConfChangeV2, EntryNormal};
    let entry = |index: u64| {
        let mut entry = Entry {
            index,
            term,
            data: codec::fit(vec![(index + term) as u8; index as usize % 4 * 700]),
            context: codec::fit(vec![0xff; index as usize % 2 * 9]),
            ..Entry::default()
        };
        entry.set_entry_type([EntryNormal, EntryNormal, EntryConfChangeV2][index as usize % 3]);
        entry
    };
    indexes.map(entry).collect()
}

/// Compares entries, and names the first that differs.
pub fn same_entries(what: &str, found: &[Entry], wanted: &[Entry]) -> Result<(), BoxError> {
    let names =
        |entries: &[Entry]| -> Vec<_> { entries.iter().map(|e| (e.index, e.term)).collect() };
    same(&format!("{what}, by index and term,"), names(found), names(wanted))?;
    match found.iter().zip(wanted).find(|(found, wanted)| found != wanted) {
        Some((entry, _)) => Err(format!("in {what}, entry {} has changed", entry.index).into()),
        None => Ok(()),
    }
}
