//! A network inside one process, with links that tests can cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::{Inbox, OutgoingSnapshot, Transport, lock};
use crate::{Envelope, MemberId, MemberInfo};

/// Joins the members of one process. Addresses are ignored: members are found by id.
///
/// Envelopes are not encoded, and go from the sender's thread straight into the recipient's
/// inbox. Clones share one network.
#[derive(Clone, Debug, Default)]
pub struct MemoryNetwork(Arc<Mutex<Routes>>);

#[derive(derive_more::Debug, Default)]
struct Routes {
    #[debug("{:?}", inboxes.keys())]
    inboxes: BTreeMap<MemberId, Arc<dyn Inbox>>,
    cuts: BTreeSet<(MemberId, MemberId)>,
}

impl MemoryNetwork {
    /// A network with no members and no cuts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A transport for member `id`. Once started, it replaces any earlier one for that member.
    pub fn transport(&self, id: MemberId) -> MemoryTransport {
        MemoryTransport {
            id,
            network: self.clone(),
            inbox: None,
            batches: BTreeMap::new(),
            transfers: Vec::new(),
            stopped: Arc::default(),
        }
    }

    /// Drops everything sent from `from` to `to`, snapshots under way included.
    pub fn cut(&self, from: MemberId, to: MemberId) {
        lock(&self.0).cuts.insert((from, to));
    }

    /// Cuts every link between the two groups, in both directions.
    pub fn partition(&self, one: &[MemberId], other: &[MemberId]) {
        let cuts = &mut lock(&self.0).cuts;
        for &a in one {
            cuts.extend(other.iter().flat_map(|&b| [(a, b), (b, a)]));
        }
    }

    /// Mends every cut.
    pub fn heal(&self) {
        lock(&self.0).cuts.clear();
    }

    fn route(&self, from: MemberId, to: MemberId) -> Option<Arc<dyn Inbox>> {
        let routes = lock(&self.0);
        let open = !routes.cuts.contains(&(from, to));
        routes.inboxes.get(&to).filter(|_| open).cloned()
    }
}

/// One member's end of a [`MemoryNetwork`]. Dropping it takes the member off the network.
#[derive(derive_more::Debug)]
#[debug("MemoryTransport({id})")]
pub struct MemoryTransport {
    id: MemberId,
    network: MemoryNetwork,
    inbox: Option<Arc<dyn Inbox>>,
    batches: BTreeMap<MemberId, Vec<Envelope>>,
    transfers: Vec<JoinHandle<()>>,
    stopped: Arc<AtomicBool>,
}

impl Transport for MemoryTransport {
    fn start(&mut self, inbox: Arc<dyn Inbox>) -> io::Result<()> {
        lock(&self.network.0).inboxes.insert(self.id, inbox.clone());
        self.inbox = Some(inbox);
        Ok(())
    }

    fn set_peers(&mut self, _: &[MemberInfo]) {}

    fn send(&mut self, envelope: Envelope) {
        self.batches.entry(envelope.to()).or_default().push(envelope);
    }

    fn flush(&mut self) {
        let Some(own_inbox) = &self.inbox else {
            return self.batches.clear();
        };
        for (&to, batch) in self.batches.iter_mut().filter(|(_, b)| !b.is_empty()) {
            let batch = mem::take(batch);
            match self.network.route(self.id, to) {
                Some(inbox) => inbox.deliver(batch),
                None => own_inbox.unreachable(to),
            }
        }
    }

    fn send_snapshot(&mut self, snapshot: OutgoingSnapshot) {
        let transfer = Transfer {
            from: self.id,
            network: self.network.clone(),
            stopped: self.stopped.clone(),
            snapshot,
        };
        self.transfers.retain(|thread| !thread.is_finished());
        // A thread that fails to start drops the snapshot, which reports the failure.
        let thread = thread::Builder::new().name("raft-snapshot".into());
        self.transfers.extend(thread.spawn(|| transfer.run()));
    }
}

impl Drop for MemoryTransport {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        if let Some(own) = &self.inbox {
            let inboxes = &mut lock(&self.network.0).inboxes;
            inboxes.retain(|&id, inbox| id != self.id || !Arc::ptr_eq(inbox, own));
        }
        for thread in self.transfers.drain(..) {
            let _ = thread.join();
        }
    }
}

/// A snapshot body that breaks off when its link is cut or either end stops.
struct Transfer {
    from: MemberId,
    network: MemoryNetwork,
    stopped: Arc<AtomicBool>,
    snapshot: OutgoingSnapshot,
}

impl Transfer {
    fn run(mut self) {
        let Some(inbox) = self.route() else { return };
        let envelope = self.snapshot.envelope().clone();
        if inbox.receive_snapshot(envelope, &mut self).is_ok() {
            self.snapshot.finish();
        }
    }

    fn route(&self) -> Option<Arc<dyn Inbox>> {
        let route = self.network.route(self.from, self.snapshot.envelope().to());
        route.filter(|_| !self.stopped.load(Ordering::Relaxed))
    }
}

impl Read for Transfer {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.route() {
            Some(_) => self.snapshot.read(buf),
            None => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}
