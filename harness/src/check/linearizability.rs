//! Client histories, key by key.
//!
//! Searching for a linearization takes exponential time, and there is no need to: the log proposes
//! one. It is only a proposal, and is checked against what clients asked and were told, and when.
//! So a history that passes is linearizable, whatever the members said about their indexes.

use std::collections::BTreeMap;

use raft_ext::Epoch;

use super::facts::{Moment, Operation};
use super::{Call, Facts, Finding, require};
use crate::Reply;

/// An operation that took effect.
struct Effect<'a> {
    op: usize,
    operation: &'a Operation,
    /// The index of a write, or of the state that a read saw.
    index: u64,
    /// A write of unknown outcome never returns: it may take effect at any later time.
    returned: Moment,
}

impl<'a> Effect<'a> {
    fn of(op: usize, operation: &'a Operation, end: Moment) -> Option<Self> {
        let (index, returned) = match (operation.reply.position(), operation.applied) {
            (Some((_, index)), _) if operation.answered < end => (index, operation.answered),
            _ if matches!(operation.reply, Reply::Refused(_)) => return None,
            (_, Some((applied, index))) if applied < end => (index, Moment::MAX),
            _ => return None,
        };
        Some(Self { op, operation, index, returned })
    }

    fn is_read(&self) -> bool {
        matches!(self.operation.call, Call::Get)
    }
}

/// Checks the history as clients knew it just before `end`.
pub(super) fn check(facts: &Facts, end: Moment) -> Finding {
    let operations = facts.operations.iter().enumerate();
    check_effects(operations.filter_map(|(op, operation)| Effect::of(op, operation, end)))
}

/// Checks what clients were told in `line`, which is an epoch and those that it continues without
/// loss. The writes that it took over from elsewhere count as never answered.
pub(super) fn check_line(facts: &Facts, line: &[Epoch]) -> Finding {
    let kept = facts.histories.of(line[0]).filter_map(|link| Some((link.op? as usize, link.index)));
    let kept: BTreeMap<_, _> = kept.collect();
    check_effects(facts.operations.iter().enumerate().filter_map(|(op, operation)| {
        let (index, returned) = match operation.reply.position() {
            Some((epoch, index)) if line.contains(&epoch) => (index, operation.answered),
            _ => (*kept.get(&op)?, Moment::MAX),
        };
        Some(Effect { op, operation, index, returned })
    }))
}

fn check_effects<'a>(effects: impl Iterator<Item = Effect<'a>>) -> Finding {
    let mut keys = BTreeMap::<&str, Vec<Effect>>::new();
    effects.for_each(|effect| keys.entry(&effect.operation.key).or_default().push(effect));
    keys.into_iter().try_for_each(|(key, mut effects)| {
        arrange(&mut effects);
        verify(&effects)
            .map_err(|why| format!("the history of key {key:?} is not linearizable: {why}"))
    })
}

/// Puts writes in the log's order, and the reads between two writes in the order of their calls.
fn arrange(effects: &mut [Effect]) {
    effects.sort_by_key(|effect| (effect.index, effect.is_read()));
    for reads in effects.chunk_by_mut(|a, b| a.is_read() && b.is_read()) {
        reads.sort_by_key(|read| read.operation.called);
    }
}

/// Checks that the order respects real time, and that a single register would answer the same.
fn verify(order: &[Effect]) -> Finding {
    let (mut value, mut latest_call) = (None::<String>, (0, 0));
    for &Effect { op, operation, returned, .. } in order {
        let (called, other) = latest_call;
        require!(called < returned, "op {op} ended before op {other} began, yet comes after it");
        latest_call = latest_call.max((operation.called, op));
        match &operation.call {
            Call::Put(written) => value = Some(written.clone()),
            Call::Append(written) => value.get_or_insert_default().push_str(written),
            Call::Get => {
                let read = operation.reply.value();
                require!(read == value.as_deref(), "op {op} read {read:?} in place of {value:?}");
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(call: Call, called: Moment, answered: Moment, reply: Reply) -> Operation {
        Operation { key: "k".into(), call, called, answered, reply, applied: None }
    }

    fn put(value: &str, index: u64, called: Moment, answered: Moment) -> Operation {
        let reply = Reply::Written { epoch: Epoch::FIRST, index };
        operation(Call::Put(value.into()), called, answered, reply)
    }

    fn get(value: &str, index: u64, called: Moment, answered: Moment) -> Operation {
        let reply = Reply::Value { epoch: Epoch::FIRST, index, value: Some(value.into()) };
        operation(Call::Get, called, answered, reply)
    }

    fn unanswered(value: &str, index: u64, called: Moment) -> Operation {
        let append = operation(Call::Append(value.into()), called, called + 1, Reply::Unknown);
        Operation { applied: Some((called + 2, index)), ..append }
    }

    fn passes(operations: impl IntoIterator<Item = Operation>) -> bool {
        let mut facts = Facts::default();
        facts.operations.extend(operations);
        check(&facts, Moment::MAX).is_ok()
    }

    #[test]
    fn a_read_may_miss_only_a_write_that_it_overlaps() {
        assert!(passes([put("a", 1, 1, 2), put("b", 2, 3, 6), get("a", 1, 5, 7)]));
        assert!(!passes([put("a", 1, 1, 2), put("b", 2, 3, 4), get("a", 1, 5, 7)]));
    }

    #[test]
    fn a_false_index_hides_nothing() {
        assert!(!passes([put("a", 1, 1, 2), put("b", 2, 3, 4), get("a", 2, 5, 7)]));
        assert!(!passes([put("a", 2, 1, 2), put("b", 1, 3, 4), get("a", 2, 5, 7)]));
    }

    #[test]
    fn a_write_of_unknown_outcome_takes_effect_late_but_for_good() {
        let start = || [put("a", 1, 1, 2), unanswered("b", 2, 3)].into_iter();
        assert!(passes(start().chain([get("a", 1, 6, 7), get("ab", 2, 8, 9)])));
        assert!(!passes(start().chain([get("ab", 2, 6, 7), get("a", 1, 8, 9)])));
    }

    #[test]
    fn a_thousand_overlapping_writes_need_no_search() {
        let history = |read| {
            let writes = (1..=1000).map(|n| put(&n.to_string(), 1001 - n, n, 2000));
            writes.chain([get(read, 1000, 2001, 2002)])
        };
        assert!(passes(history("1")));
        assert!(!passes(history("0")));
    }
}
