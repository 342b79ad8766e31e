//! Starting and stopping a member, and its threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::appends::Appends;
use super::apply::Applier;
use super::opening::{self, Kept};
use super::proposals::Proposals;
use super::reads::Reads;
use super::{RaftThread, Step, shutdown};
use crate::driver::log::Log;
use crate::driver::mailbox::{Entrance, Mailbox, Notice};
use crate::driver::shared::Shared;
use crate::driver::watchdog::Watchdog;
use crate::driver::{Handle, Options, StartFailure, StateMachine, StopReason};
use crate::store::Store;
use crate::transport::Transport;
use crate::{Config, Node};

pub fn start<M: StateMachine>(
    config: &Config,
    options: Options,
    store: Arc<dyn Store>,
    transport: Box<dyn Transport>,
    mut machine: M,
) -> Result<Handle<M>, StartFailure> {
    let (node, kept) = opening::open(config, &options, &store, &mut machine)?;
    let (files, in_use) = (store.files()?, node.store().files_in_use()?);
    let next_file = files.iter().chain(&in_use).max().map_or(1, |id| id + 1);
    let mut member =
        RaftThread::new(config, options, node, (store, next_file), transport, (machine, kept))?;
    // Left by a crash: unfinished, or replaced but not yet removed.
    for orphan in files.iter().filter(|id| !in_use.contains(id)) {
        member.shared.store.remove_file(*orphan)?;
    }
    member.publish_leadership(member.node.leader());
    let mailbox = member.mailbox.clone();
    let entrance = Arc::new(Entrance::new(mailbox.clone()));
    let winding_down = shutdown::time_limit(&member.options, member.election_timeout);
    let (watchdog, alive) =
        Watchdog::new(&member.shared, winding_down, member.options.stop_timeout);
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
        (machine, kept): (M, Kept),
    ) -> Result<Self, StartFailure> {
        let (mailbox, notices) = Mailbox::new(Shared::new(store, &options, next_file));
        let applier = Applier::start(machine, kept, &node, &mailbox.shared)?;
        let now = Instant::now();
        Ok(Self {
            election_timeout: options.tick * config.raft.election_tick as u32,
            epoch: node.epoch(),
            node,
            cluster: config.cluster,
            line: config.binary.line(),
            appends: Appends::new(options.max_inflight_bytes),
            options,
            transport,
            shared: mailbox.shared.clone(),
            mailbox,
            notices,
            idling: Default::default(),
            spare_inputs: Vec::new(),
            workers: Vec::new(),
            now,
            next_tick: now,
            shutdown: None,
            exclusion: None,
            start_over: None,
            applier,
            disk: Default::default(),
            proposals: Proposals::new(),
            reads: Reads::new(),
            admin: Default::default(),
            commit_news: Default::default(),
            snapshots: Default::default(),
            transfers: Default::default(),
            retention: Default::default(),
            figures: Default::default(),
        })
    }

    fn run(mut self, entrance: &Entrance<M>, watchdog: &Arc<Watchdog>) {
        let ended = guarded(|| {
            self.start_writer()?;
            loop {
                self.turn()?;
            }
        });
        let reason = ended.err().unwrap_or(StopReason::Shutdown);
        if !reason.is_clean() {
            slog::crit!(self.options.logger, "stopping"; "why" => %reason);
        }
        watchdog.watch_ending(&reason);
        if reason.is_clean() {
            let _ = guarded(|| self.send_last_news());
        }
        self.mailbox.close();
        self.publish_leadership(None);
        self.shared.feeds.close();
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
