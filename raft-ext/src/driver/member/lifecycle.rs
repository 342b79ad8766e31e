//! Starting and stopping a member, and its threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::apply::Applier;
use super::proposals::Proposals;
use super::reads::Reads;
use super::{RaftThread, Step, shutdown};
use crate::driver::log::Log;
use crate::driver::log::records::{self, IMPORTED};
use crate::driver::mailbox::{Entrance, Mailbox, Notice};
use crate::driver::shared::Shared;
use crate::driver::watchdog::Watchdog;
use crate::driver::{Handle, Options, StartFailure, StateMachine, StopReason};
use crate::store::{Batch, Store, StoreError};
use crate::transport::Transport;
use crate::{Config, Node};

/// A long log is applied in pieces of this size, with ticks and heartbeats in between.
const APPLY_BYTES_PER_TURN: u64 = 1 << 20;

pub fn start<M: StateMachine>(
    config: &Config,
    options: Options,
    store: Arc<dyn Store>,
    transport: Box<dyn Transport>,
    machine: M,
) -> Result<Handle<M>, StartFailure> {
    let kept = machine.applied_index();
    let records = store.records()?;
    let is_imported = records.contains_key(IMPORTED);
    if kept > 0 && (is_imported || records.is_empty()) {
        return Err(StartFailure::MachineHoldsData);
    }
    let node = open_node(config, &options, store.clone(), kept)?;
    if is_imported {
        store.write(Batch::new(vec![records::delete(IMPORTED)]))?;
    }
    let (files, in_use) = (store.files()?, node.store().files_in_use()?);
    let next_file = files.iter().chain(&in_use).max().map_or(1, |id| id + 1);
    let mut member =
        RaftThread::new(config, options, node, (store, next_file), transport, (machine, kept))?;
    // Left by a crash: unfinished, or replaced but not yet removed.
    for orphan in files.iter().filter(|id| !in_use.contains(id)) {
        member.shared.store.remove_file(*orphan)?;
    }
    let mailbox = member.mailbox.clone();
    let entrance = Arc::new(Entrance::new(mailbox.clone()));
    let winding_down = shutdown::time_limit(&member.options, member.election_timeout);
    let (watchdog, alive) =
        Watchdog::new(member.shared.stopped.clone(), winding_down, member.options.stop_timeout);
    let started = member.transport.start(entrance.clone()).and_then(|()| {
        member.transport.set_peers(&member.node.peers());
        let founders: Vec<_> = config.founders.iter().map(|(info, _)| info.clone()).collect();
        member.transport.suggest_peers(&founders);
        let thread = thread::Builder::new().name(format!("raft-{}", config.member.id));
        let (entrance, watchdog) = (entrance.clone(), watchdog.clone());
        thread.spawn(move || {
            member.run(&entrance, &watchdog);
            drop(alive);
        })
    });
    Ok(Handle::new(mailbox, started.inspect_err(|_| entrance.shut())?, watchdog))
}

/// `kept` is how far the state machine has got by itself.
fn open_node(
    config: &Config,
    options: &Options,
    store: Arc<dyn Store>,
    kept: u64,
) -> Result<Node<Log>, StartFailure> {
    let mut log = Log::load(store)?;
    let last = log.outline().last();
    if kept > last {
        let why = format!("the state machine has applied {kept}, but the log ends at {last}");
        return Err(StoreError::Corrupt(why).into());
    }
    log.note_applied(kept);
    let mut config = config.clone();
    config.raft.applied = kept.max(log.snapshot_index());
    config.applied_is_exact = true;
    let per_ready = &mut config.raft.max_committed_size_per_ready;
    *per_ready = APPLY_BYTES_PER_TURN.min(*per_ready);
    match catch_unwind(AssertUnwindSafe(|| Node::new(&config, log, &options.logger))) {
        Ok(node) => Ok(node?),
        Err(payload) => match payload.downcast::<StoreError>() {
            Ok(error) => Err((*error).into()),
            Err(panic) => resume_unwind(panic),
        },
    }
}

fn guarded(work: impl FnOnce() -> Step) -> Step {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|p| Err(StopReason::from_unwind(p)))
}

impl<M: StateMachine> RaftThread<M> {
    fn new(
        config: &Config,
        options: Options,
        node: Node<Log>,
        (store, next_file): (Arc<dyn Store>, u64),
        transport: Box<dyn Transport>,
        (machine, kept): (M, u64),
    ) -> Result<Self, StartFailure> {
        let (mailbox, notices) = Mailbox::new(Shared::new(store, &options, next_file));
        let applier = Applier::start(machine, kept, node.store(), &mailbox.shared)?;
        let now = Instant::now();
        Ok(Self {
            election_timeout: options.tick * config.raft.election_tick as u32,
            epoch: node.epoch(),
            node,
            cluster: config.cluster,
            line: config.binary.line(),
            options,
            transport,
            shared: mailbox.shared.clone(),
            mailbox,
            notices,
            workers: Vec::new(),
            now,
            next_tick: now,
            shutdown: None,
            exclusion: None,
            applier,
            disk: Default::default(),
            proposals: Proposals::new(),
            reads: Reads::new(),
            admin: Default::default(),
            appends: Default::default(),
            snapshots: Default::default(),
            retention: Default::default(),
            figures: Default::default(),
        })
    }

    fn run(mut self, entrance: &Entrance<M>, watchdog: &Arc<Watchdog>) {
        let ended = guarded(|| {
            loop {
                self.turn()?;
            }
        });
        let reason = ended.err().unwrap_or(StopReason::Shutdown);
        if !reason.is_clean() {
            slog::crit!(self.options.logger, "stopping"; "why" => %reason);
        }
        watchdog.watch_ending(&reason);
        self.mailbox.close();
        self.abandon_snapshot();
        self.disk.close();
        let (stopped, workers) = (self.shared.stopped.clone(), std::mem::take(&mut self.workers));
        // This answers every request under way, and closes the transport.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self)));
        workers.into_iter().for_each(|worker| drop(worker.join()));
        entrance.shut();
        stopped.resolve(reason);
    }

    /// Runs `work` on a new thread. If it fails, the member stops.
    pub(super) fn spawn(
        &mut self,
        duty: &str,
        work: impl FnOnce(&Mailbox<M>) -> Step + Send + 'static,
    ) -> Step {
        let mailbox = self.mailbox.clone();
        let thread = thread::Builder::new().name(format!("raft-{}-{duty}", self.node.id()));
        let spawned = thread.spawn(move || {
            if let Err(reason) = guarded(|| work(&mailbox)) {
                mailbox.notify(Notice::Stop(reason));
            }
        });
        let worker = spawned.map_err(|error| StopReason::Panicked(error.to_string()))?;
        for finished in self.workers.extract_if(.., |worker| worker.is_finished()) {
            let _ = finished.join();
        }
        self.workers.push(worker);
        Ok(())
    }
}
