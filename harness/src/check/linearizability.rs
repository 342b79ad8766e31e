//! Client histories, key by key, through `porcupine-rs`.

use std::collections::BTreeMap;

use porcupine_rs::{Model, check_operations};

use super::facts::{Moment, Operation};
use super::{Call, Facts, Finding, require};
use crate::Reply;

#[derive(Clone)]
struct Register;

#[derive(Clone, Debug)]
enum Access {
    Put(String),
    Append(String),
    Saw(Option<String>),
}

impl Model for Register {
    type State = Option<String>;
    type Op = Access;
    type Metadata = ();

    fn init() -> Self::State {
        None
    }

    fn step(state: &Self::State, access: &Access) -> (bool, Self::State) {
        match access {
            Access::Put(value) => (true, Some(value.clone())),
            Access::Append(value) => (true, Some(state.clone().unwrap_or_default() + value)),
            Access::Saw(value) => (value == state, state.clone()),
        }
    }
}

/// Checks the history as clients knew it just before `end`.
pub(super) fn check(facts: &Facts, end: Moment) -> Finding {
    let mut keys = BTreeMap::<&str, Vec<&Operation>>::new();
    for operation in facts.operations.iter().take_while(|o| o.called < end) {
        keys.entry(&operation.key).or_default().push(operation);
    }
    for (key, operations) in keys {
        let read: Vec<_> = operations.iter().filter_map(|o| value_read(o, end)).collect();
        let history: Vec<_> = operations.iter().filter_map(|o| timed(o, end, &read)).collect();
        require!(check_operations(&history), "the history of key {key:?} is not linearizable");
    }
    Ok(())
}

fn value_read(operation: &Operation, end: Moment) -> Option<&str> {
    match &operation.reply {
        Reply::Value { value, .. } if operation.answered < end => value.as_deref(),
        _ => None,
    }
}

/// A write of unknown outcome may take effect at any later time. If no read shows it, it fits
/// after everything else, so leaving it out changes no verdict and spares an exponential search.
fn timed(
    operation: &Operation,
    end: Moment,
    read: &[&str],
) -> Option<porcupine_rs::Operation<Register>> {
    let succeeded = operation.answered < end && operation.reply.position().is_some();
    let counts = |written: &str| {
        let refused = matches!(operation.reply, Reply::Refused(_));
        succeeded || !refused && read.iter().any(|value| value.contains(written))
    };
    let op = match (&operation.call, &operation.reply) {
        (Call::Put(value), _) if counts(value) => Access::Put(value.clone()),
        (Call::Append(value), _) if counts(value) => Access::Append(value.clone()),
        (Call::Get, Reply::Value { value, .. }) if succeeded => Access::Saw(value.clone()),
        _ => return None,
    };
    Some(porcupine_rs::Operation {
        client_id: None,
        call_time: operation.called as i64,
        return_time: if succeeded { operation.answered as i64 } else { i64::MAX },
        op,
        metadata: None,
    })
}
