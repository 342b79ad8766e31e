//! Runs a member on threads: the Raft thread for its [steps](super::turns), one for its writes, and
//! one for each other job.

use std::io::{self, Read};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::handle::Handle;
use super::mailbox::Mailbox;
use super::runner::Runner;
use super::turns::{Entrance, Stepper, now};
use super::watchdog::Watchdog;
use crate::common::{lock, reseeded};
use crate::driver::error::guarded;
use crate::driver::job::{Job, Notice, Outgoing};
use crate::driver::step::ending::Deadline;
use crate::driver::step::host::Host;
use crate::driver::{Options, StartFailure, StateMachine, StopReason};
use crate::store::Store;
use crate::transport::{OutgoingSnapshot, Transport};
use crate::{Config, Envelope, MemberId, MemberInfo};

/// A transfer that is ahead of its limit looks again this often.
const PAUSE: Duration = Duration::from_millis(5);

/// Starts a member.
///
/// It checks the store, lets the node judge the configuration and the binary, and only then
/// brings `machine` up to the stored snapshot. The driver sets `config.raft.applied` and
/// `config.position` itself.
///
/// # Example
///
/// Three founders in two zones, in one process. A real store gives each a durable store and a
/// network transport. `Counter` is the example of [`StateMachine`].
///
/// ```
/// use raft_ext::driver::{self, Options};
/// use raft_ext::{ClusterId, Config, MemberId, MemberInfo, Role};
/// use raft_ext::{store::MemoryStore, transport::MemoryNetwork};
/// # mod doc { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/mod.rs")); }
/// # use doc::Counter;
///
/// let mut founders = Vec::new();
/// for (id, zone) in [(1, "a"), (2, "a"), (3, "b")] {
///     let info = MemberInfo::new(MemberId(id), zone.parse()?, format!("host{id}:7000").parse()?);
///     founders.push((info, Role::Voter));
/// }
///
/// let network = MemoryNetwork::new();
/// let mut members = Vec::new();
/// for (me, _) in &founders {
///     let mut config = Config::new(ClusterId(7), me.clone(), "1.0.0".parse()?, driver::random_seed());
///     config.founders = founders.clone();
///     let (store, transport) = (MemoryStore::new(), network.transport(me.id));
///     members.push(driver::start(&config, Options::default(), store, transport, Counter(0))?);
/// }
///
/// // A member answers this at once. It takes writes when it has a leader.
/// assert_eq!(members[2].status().wait()?.registry.members().len(), 3);
/// # Ok::<(), driver::BoxError>(())
/// ```
pub fn start<M: StateMachine>(
    config: &Config,
    options: Options,
    store: impl Store,
    transport: impl Transport,
    machine: M,
) -> Result<Handle<M>, StartFailure> {
    let never_blocks = !store.blocks() && !machine.blocks();
    let runner = Runner::open(&reseeded(config), options, Arc::new(store), machine, now())?;
    let mut transport = Box::new(transport);
    let (id, mailbox) = (config.member.id, runner.mailbox().clone());
    let entrance = Entrance::new(mailbox.clone(), never_blocks);
    let watchdog = Watchdog::new(mailbox.shared.feeds.clone());
    let started = transport.start(entrance.clone()).and_then(|()| {
        transport.set_peers(&runner.node().peers());
        let founders: Vec<_> = config.founders.iter().map(|(info, _)| info.clone()).collect();
        transport.suggest_peers(&founders);
        let (mailbox, entrance, watchdog) = (mailbox.clone(), entrance.clone(), watchdog.clone());
        let threads =
            Threads { id, transport, mailbox, entrance, writer: None, workers: Vec::new() };
        let thread = thread::Builder::new().name(format!("raft-{id}"));
        thread.spawn(move || threads.run(runner, &watchdog))
    });
    let thread = started.inspect_err(|_| entrance.shut())?;
    Ok(Handle::new(mailbox, Some((thread, watchdog)), entrance.open_to_all()))
}

struct Threads<M: StateMachine> {
    id: MemberId,
    transport: Box<dyn Transport>,
    mailbox: Arc<Mailbox<M>>,
    entrance: Arc<Entrance<M, Self>>,
    /// The way to the writer thread, once there has been something to write.
    writer: Option<SyncSender<Job<M>>>,
    /// Those that may still be running.
    workers: Vec<JoinHandle<()>>,
}

impl<M: StateMachine> Threads<M> {
    fn run(self, runner: Runner<M>, watchdog: &Arc<Watchdog>) {
        let (shared, entrance) = (self.mailbox.shared.clone(), self.entrance.clone());
        let (stepper, reason) = entrance.serve(Stepper::new(runner, self));
        let Stepper { runner, host: mut threads, .. } = stepper;
        if !reason.is_clean() {
            slog::crit!(shared.options.logger, "stopping"; "why" => %reason);
        }
        watchdog.watch(Deadline::of_stop(&reason, &shared));
        runner.stop(&reason, &mut threads);
        let workers = std::mem::take(&mut threads.workers);
        // This closes the transport, and lets the writer end.
        let _ = guarded(|| drop(threads));
        workers.into_iter().for_each(|worker| drop(worker.join()));
        entrance.shut();
        shared.feeds.stop.publish(|_| reason);
    }

    fn spawn(&mut self, duty: &str, jobs: impl IntoIterator<Item = Job<M>> + Send + 'static) {
        let (mailbox, entrance) = (self.mailbox.clone(), self.entrance.clone());
        let work = move || {
            for job in jobs {
                let start = Instant::now();
                match mailbox.run(job, || start.elapsed()) {
                    notice @ Notice::Synced(_) => entrance.notify_as_writer(notice),
                    // After a failed sync, nobody knows what the disk holds.
                    notice @ Notice::Stop(_) => return mailbox.notify(notice),
                    notice => mailbox.notify(notice),
                }
            }
        };
        self.workers.extract_if(.., |worker| worker.is_finished()).for_each(|w| drop(w.join()));
        match thread::Builder::new().name(format!("raft-{}-{duty}", self.id)).spawn(work) {
            Ok(worker) => self.workers.push(worker),
            Err(error) => {
                self.mailbox.notify(Notice::Stop(StopReason::Panicked(error.to_string())))
            }
        }
    }
}

impl<M: StateMachine> Host<M> for Threads<M> {
    fn send(&mut self, envelope: Envelope) {
        self.transport.send(envelope);
    }

    fn send_snapshot(&mut self, envelope: Envelope, state: Outgoing) {
        let (state, mailbox) = (Arc::new(Mutex::new(state)), self.mailbox.clone());
        let body = Paced(state.clone());
        let done = move |status| mailbox.notify(lock(&state).end(status));
        self.transport.send_snapshot(OutgoingSnapshot::new(envelope, body, done));
    }

    fn start(&mut self, job: Job<M>) {
        if !matches!(job, Job::Write(_) | Job::Check) {
            return self.spawn(job.name(), [job]);
        }
        let writer = self.writer.take().unwrap_or_else(|| {
            // There is at most one write and one check, so sending never blocks.
            let (writer, jobs) = sync_channel(2);
            self.spawn("sync", jobs);
            writer
        });
        // If the writer has gone, it has left a notice that says why.
        let _ = self.writer.insert(writer).send(job);
    }

    fn flush(&mut self) {
        self.transport.flush();
    }

    fn set_peers(&mut self, peers: &[MemberInfo]) {
        self.transport.set_peers(peers);
    }
}

struct Paced(Arc<Mutex<Outgoing>>);

impl Read for Paced {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while lock(&self.0).is_paused(Instant::now()) {
            thread::sleep(PAUSE);
        }
        lock(&self.0).read(out)
    }
}
