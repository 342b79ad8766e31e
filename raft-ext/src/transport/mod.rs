//! Moves envelopes and snapshot bodies between members.
//!
//! A [`Transport`] may lose, delay, reorder and repeat envelopes, as any network does; the node
//! retries what matters. It must never change one, nor hold up the Raft thread. It must refuse an
//! encoded envelope of more than [`MAX_FRAME_BYTES`](crate::limits::MAX_FRAME_BYTES) before it reads
//! one, since [`Envelope::decode`] takes a single entry of any size.
//!
//! [`MemoryNetwork`] joins members of one process. The `tcp` feature adds `TcpTransport`, and the
//! `tls` feature authenticates and encrypts it.

mod memory;
mod snapshot;
#[cfg(feature = "tcp")]
pub(crate) mod tcp;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use memory::{MemoryNetwork, MemoryTransport};
pub use snapshot::OutgoingSnapshot;
#[cfg(feature = "tcp")]
pub use tcp::{BindError, TcpConfig, TcpTransport};
#[cfg(feature = "tls")]
pub use tcp::{TlsConfig, TlsError, certificate_name};

use crate::{Envelope, MemberId, MemberInfo};

/// The sending half of a member's network. The Raft thread owns it, so no method may block.
pub trait Transport: Send + 'static {
    /// Starts delivering to `inbox`. Called once, before any other method.
    fn start(&mut self, inbox: Arc<dyn Inbox>) -> io::Result<()>;

    /// Replaces the addresses the node knows; they may include its own.
    ///
    /// A new member's log lists none, and a returning one's may be stale, yet it has to answer
    /// whoever calls. Either send such answers back the way the caller came, as the transports of
    /// this crate do, or set [`announces_address`](crate::Config::announces_address) on every
    /// member. Each caller's address is then given here, and the transport need only dial.
    fn set_peers(&mut self, peers: &[MemberInfo]);

    /// Gives the addresses that this member's configuration lists, to be tried where those of
    /// [`set_peers`](Self::set_peers) fail. If all members have moved at once, the registry cannot
    /// say so until they have found each other.
    fn suggest_peers(&mut self, _peers: &[MemberInfo]) {}

    /// Queues an envelope, or drops it if its recipient is unknown or too far behind.
    ///
    /// Appends and proposals can be large. Keep them in order among themselves, and let all else
    /// overtake them: a heartbeat that waits behind one on a narrow link causes an election.
    fn send(&mut self, envelope: Envelope);

    /// Ends a batch of [`send`](Self::send) calls. Nothing need leave before this.
    fn flush(&mut self);

    /// Streams a snapshot's body beside ordinary traffic, which it must not delay.
    ///
    /// A snapshot that fails is sent again from its first byte. On a link that breaks now and
    /// then, a transport should therefore carry a transfer over to the next connection.
    fn send_snapshot(&mut self, snapshot: OutgoingSnapshot);
}

/// The receiving half: where a [`Transport`] puts what arrives. It is called from any thread,
/// the sender's Raft thread included.
pub trait Inbox: Send + Sync + 'static {
    /// Takes a batch of envelopes from one peer, in order. Never blocks: a full inbox drops them.
    fn deliver(&self, envelopes: Vec<Envelope>);

    /// The same, but the member may act on them on this thread, which spares it waking its own.
    ///
    /// That may call the state machine and the transport, and take as long as they do. So use it
    /// only on a plain thread that serves this member alone, and with no lock held.
    fn deliver_and_step(&self, envelopes: Vec<Envelope>) {
        self.deliver(envelopes);
    }

    /// Notes that envelopes for `peer` were dropped. Never blocks.
    fn unreachable(&self, peer: MemberId);

    /// Takes a snapshot, on a thread that may block until the transport is dropped.
    ///
    /// `body` ends only if all of it arrived intact; otherwise reading fails. Returning an error
    /// fails the transfer at the sender.
    fn receive_snapshot(&self, envelope: Envelope, body: &mut dyn io::Read) -> io::Result<()>;
}

/// Ignores poisoning: the worst that a half-finished update can do here is lose envelopes.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
