//! Opens the node on a store, and brings the state machine to where the node goes on from.
//!
//! There are no steps yet to hold up, so this writes and restores by itself.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::apply::Applier;
use super::context::Context;
use super::input::Now;
use crate::driver::job::Restore;
use crate::driver::log::Log;
use crate::driver::log::records::{self, IMPORTED, Records, StoredSnapshot};
use crate::driver::shared::Shared;
use crate::driver::{BoxError, Metrics, Options, StartFailure, StateMachine};
use crate::store::{Batch, Store, StoreError};
use crate::{Config, Node, Position, StartError};

/// A long log is applied in pieces of this size, with ticks and heartbeats in between.
const APPLY_BYTES_PER_STEP: u64 = 1 << 20;

/// What a state machine has kept from an earlier run.
#[derive(Clone, Copy)]
struct Kept {
    /// 0 if that is nothing.
    index: u64,
    /// Without it, the machine does not say of which history its state is.
    position: Option<Position>,
}

impl Kept {
    fn of(machine: &mut impl StateMachine, records: &Records) -> Result<Self, StartFailure> {
        let position = machine.on_disk().map(|disk| disk.position()).transpose();
        if let Some(position) = position.map_err(StartFailure::StateMachine)?.flatten() {
            return Ok(Self { index: position.index(), position: Some(position) });
        }
        // This member once held other entries at these indexes, and the machine's files may have
        // been put back from then. Nothing tells the two apart, so it is rebuilt.
        let index = machine.applied_index();
        let is_doubtful = records::abandoned(records)?.iter().any(|range| range.contains(&index));
        Ok(Self { index: if is_doubtful { 0 } else { index }, position: None })
    }

    /// Whether the machine must be restored, to stand where the snapshot does.
    fn is_behind(self, snapshot: &StoredSnapshot) -> bool {
        // Without a position, it cannot save the index of an entry that it is not given.
        let needed = self.position.map_or(snapshot.last_change, |_| snapshot.checkpoint.index());
        self.index < needed.max(1)
    }
}

pub fn open<M: StateMachine>(
    config: &Config,
    options: Options,
    store: Arc<dyn Store>,
    mut machine: M,
    now: Now,
) -> Result<(Context, Applier<M>), StartFailure> {
    options.validate()?;
    if config.bare {
        let fault = "the driver's transports carry only envelopes; leave `bare` off, or keep your own Ready loop";
        return Err(StartError::Config(fault.into()).into());
    }
    let (log, records) = (Log::load(store.clone())?, store.records()?);
    let is_imported = records.contains_key(IMPORTED);
    // A binary that knows nothing of imports leaves the mark, but its log grows past the import.
    let is_new = records.is_empty() || is_imported && log.outline().last() <= 1;
    if is_new && holds_data(&mut machine).map_err(StartFailure::StateMachine)? {
        return Err(StartFailure::MachineHoldsData);
    }
    let mut kept = Kept::of(&mut machine, &records)?;
    let has_copies = machine.on_disk().is_some_and(|disk| disk.needs_copies());
    let (index, relies_on_machine) = (log.snapshot_index(), log.relies_on_machine());
    let node = match open_node(config, &options, log, kept) {
        Ok(_) if relies_on_machine && kept.index < index => None,
        Err(StartFailure::Node(StartError::MachineBehind { .. })) => None,
        Err(StartFailure::Node(StartError::StaleMachine { .. })) if relies_on_machine => None,
        Err(StartFailure::Node(StartError::StaleMachine { .. })) if has_copies => {
            kept = Kept { index: 0, position: None };
            Some(open_node(config, &options, Log::load(store.clone())?, kept)?)
        }
        opened => Some(opened?),
    };
    let node = node.ok_or(StartFailure::MachineLost { index })?;
    confirm(&*store, &records)?;

    let (files, in_use) = (store.files()?, node.store().files_in_use()?);
    let next_file = files.iter().chain(&in_use).max().map_or(1, |id| id + 1);
    let shared = Arc::new(Shared::new(config, options, store, next_file));
    let applied = node.status().applied_index;
    let last_change = match node.store().stored_snapshot() {
        Some(snapshot) if kept.is_behind(snapshot) => {
            Restore::open(snapshot, &node, &shared)?.run(&mut machine)?
        }
        _ if applied == 0 => machine.reset().map(|()| 0).map_err(StartFailure::StateMachine)?,
        _ => kept.index,
    };
    // Left by a crash: unfinished, or replaced but not yet removed.
    let mut orphans = files.into_iter().filter(|id| !in_use.contains(id));
    orphans.try_for_each(|id| shared.store.remove_file(id))?;
    let (now, wall, metrics) = (now.instant, now.wall, Metrics::new(node.status()));
    let mut cx = Context { node, shared, now, wall, is_winding_down: false, metrics };
    cx.tell_time();
    Ok((cx, Applier::new(machine, applied, last_change)))
}

/// Makes durable what the node has just read, before it tells anyone and before a file is removed on
/// the strength of it. The last run may have ended on a failed sync, whose data can still be read.
fn confirm(store: &dyn Store, records: &Records) -> Result<(), StoreError> {
    #[cfg(feature = "mutants")]
    if !crate::mutants::Rule::WriteAgain.holds() {
        return Ok(());
    }
    if records.is_empty() {
        return Ok(());
    }
    // From here on whatever the machine holds came from this store, even half a restore.
    store.write(Batch { ops: vec![records::delete(IMPORTED)], critical: true })
}

fn holds_data(machine: &mut impl StateMachine) -> Result<bool, BoxError> {
    if let Some(disk) = machine.on_disk()
        && (!disk.is_empty()? || disk.position()?.is_some())
    {
        return Ok(true);
    }
    Ok(machine.applied_index() > 0)
}

fn open_node(
    config: &Config,
    options: &Options,
    log: Log,
    kept: Kept,
) -> Result<Node<Log>, StartFailure> {
    let (mut config, Kept { index, position }, last) = (config.clone(), kept, log.outline().last());
    if position.is_none() && index > last {
        let why = format!("the state machine has applied {index}, but the log ends at {last}");
        return Err(StoreError::Corrupt(why).into());
    }
    config.position = position;
    config.raft.applied = kept.index.max(log.snapshot_index());
    config.applied_is_exact = true;
    let per_ready = &mut config.raft.max_committed_size_per_ready;
    *per_ready = APPLY_BYTES_PER_STEP.min(*per_ready);
    let opened = catch_unwind(AssertUnwindSafe(|| Node::new(&config, log, &options.logger)));
    let mut node = match opened.map_err(|payload| payload.downcast::<StoreError>()) {
        Ok(node) => node?,
        Err(Ok(error)) => return Err((*error).into()),
        Err(Err(panic)) => resume_unwind(panic),
    };
    let applied = node.status().applied_index;
    node.mut_store().note_applied(applied);
    Ok(node)
}
