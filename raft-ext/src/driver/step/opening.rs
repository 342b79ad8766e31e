//! Opens the node on a store, and brings the state machine to where the node goes on from.
//!
//! There are no steps yet to hold up, so this writes and restores by itself.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::apply::Applier;
use crate::driver::job::Restore;
use crate::driver::log::Log;
use crate::driver::log::records::{self, IMPORTED, Records, StoredSnapshot};
use crate::driver::shared::Shared;
use crate::driver::{BoxError, Options, StartFailure, StateMachine};
use crate::store::{Batch, Store, StoreError};
use crate::{Config, Node, Position, StartError};

/// A long log is applied in pieces of this size, with ticks and heartbeats in between.
const APPLY_BYTES_PER_STEP: u64 = 1 << 20;

/// What a state machine has kept from an earlier run.
#[derive(Clone, Copy)]
enum Kept {
    Nothing,
    /// It does not say of which history.
    Index(u64),
    Position(Position),
}

impl Kept {
    fn of(machine: &mut impl StateMachine, records: &Records) -> Result<Self, StartFailure> {
        let position = machine.on_disk().map(|disk| disk.position()).transpose();
        if let Some(position) = position.map_err(StartFailure::StateMachine)?.flatten() {
            return Ok(Self::Position(position));
        }
        // This member once held other entries at these indexes, and the machine's files may have
        // been put back from then. Nothing tells the two apart, so it is rebuilt.
        let index = machine.applied_index();
        let is_doubtful = records::abandoned(records)?.iter().any(|range| range.contains(&index));
        Ok(if index == 0 || is_doubtful { Self::Nothing } else { Self::Index(index) })
    }

    fn index(self) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Index(index) => index,
            Self::Position(position) => position.index(),
        }
    }

    /// Whether the machine must be restored, to stand where the snapshot does.
    fn is_behind(self, snapshot: &StoredSnapshot) -> bool {
        match self {
            Self::Nothing => true,
            // It cannot save the index of an entry that it is not given.
            Self::Index(index) => index < snapshot.last_change,
            Self::Position(position) => position.index() < snapshot.checkpoint.index(),
        }
    }
}

type Opened<M> = (Node<Log>, Applier<M>, Arc<Shared>);

pub fn open<M: StateMachine>(
    config: &Config,
    options: Options,
    store: Arc<dyn Store>,
    mut machine: M,
) -> Result<Opened<M>, StartFailure> {
    options.validate()?;
    if config.bare {
        let fault = "the driver's transports carry only envelopes; leave `bare` off, or keep your own Ready loop";
        return Err(StartError::Config(fault.into()).into());
    }
    let (node, kept) = open_store(config, &options, &store, &mut machine)?;
    let (files, in_use) = (store.files()?, node.store().files_in_use()?);
    let next_file = files.iter().chain(&in_use).max().map_or(1, |id| id + 1);
    let shared = Arc::new(Shared::new(config, options, store, next_file));
    let applied = node.status().applied_index;
    let last_change = match node.store().stored_snapshot() {
        Some(snapshot) if kept.is_behind(snapshot) => {
            Restore::open(snapshot, &node, &shared)?.run(&mut machine)?
        }
        _ if applied == 0 => machine.reset().map(|()| 0).map_err(StartFailure::StateMachine)?,
        _ => kept.index(),
    };
    // Left by a crash: unfinished, or replaced but not yet removed.
    let mut orphans = files.into_iter().filter(|id| !in_use.contains(id));
    orphans.try_for_each(|id| shared.store.remove_file(id))?;
    Ok((node, Applier::new(machine, applied, last_change), shared))
}

fn open_store(
    config: &Config,
    options: &Options,
    store: &Arc<dyn Store>,
    machine: &mut impl StateMachine,
) -> Result<(Node<Log>, Kept), StartFailure> {
    let (log, records) = (Log::load(store.clone())?, store.records()?);
    let is_imported = records.contains_key(IMPORTED);
    // A binary that knows nothing of imports leaves the mark, but its log grows past the import.
    let is_new = records.is_empty() || is_imported && log.outline().last() <= 1;
    if is_new && holds_data(machine).map_err(StartFailure::StateMachine)? {
        return Err(StartFailure::MachineHoldsData);
    }
    let kept = Kept::of(machine, &records)?;
    let (index, relies_on_machine) = (log.snapshot_index(), log.relies_on_machine());
    let node = match open_node(config, options, log, kept) {
        Ok(_) if relies_on_machine && kept.index() < index => None,
        Err(StartFailure::Node(StartError::StaleMachine { .. })) if relies_on_machine => None,
        opened => Some(opened?),
    };
    let node = node.ok_or(StartFailure::MachineLost { index })?;
    confirm(&**store, &records)?;
    Ok((node, kept))
}

/// Makes durable what the node has just read, before it tells anyone and before a file is removed on
/// the strength of it. The last run may have ended on a failed sync, whose data can still be read.
fn confirm(store: &dyn Store, records: &Records) -> Result<(), StoreError> {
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
    let mut config = config.clone();
    config.position = match (kept, log.outline().last()) {
        (Kept::Position(position), _) => Some(position),
        (Kept::Index(index), last) if index > last => {
            let why = format!("the state machine has applied {index}, but the log ends at {last}");
            return Err(StoreError::Corrupt(why).into());
        }
        (Kept::Index(_) | Kept::Nothing, _) => None,
    };
    config.raft.applied = kept.index().max(log.snapshot_index());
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
