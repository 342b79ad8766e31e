//! Envelopes over TCP, on plain threads.
//!
//! Each connection carries data one way, from the member that dialled it. After both ends have
//! sent a hello (`handshake`) it carries checksummed frames (`frame`): either envelopes (`line`)
//! or one snapshot (`transfer`). The accepting end (`listener`) answers only with short signals.
//! Entries have a connection to themselves (`link`), so that nothing waits behind them.
//!
//! Left out: compression, and sharing connections between Raft groups.

mod addresses;
mod body;
mod config;
mod connection;
pub(crate) mod frame;
pub(crate) mod handshake;
mod inbound;
mod line;
mod link;
mod listener;
mod names;
mod reception;
mod stream;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
mod transfer;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use slog::{Logger, warn};

pub use config::{BindError, TcpConfig};
#[cfg(feature = "tls")]
pub use tls::{TlsConfig, TlsError, certificate_name};

use self::addresses::AddressBook;
use self::line::Lines;
use self::link::Link;
use self::listener::Listener;
use self::transfer::Transfer;
use super::{Inbox, OutgoingSnapshot, Transport, lock};
use crate::{Envelope, MemberId, MemberInfo};

/// A [`Transport`] over TCP that connects on demand and reconnects by itself.
///
/// Every peer has its own connections, threads and bounded queue, so a slow or silent one holds
/// up no other. Dropping the transport closes them and frees the port.
#[derive(derive_more::Debug)]
#[debug("TcpTransport({:?} on {})", shared.config, listener.address())]
pub struct TcpTransport {
    shared: Arc<Shared>,
    listener: Listener,
    /// Keeps the inbox alive: threads that may outlive the transport hold it weakly.
    inbox: Option<Arc<dyn Inbox>>,
    links: BTreeMap<MemberId, Link>,
    transfers: BTreeMap<MemberId, Transfer>,
}

impl TcpTransport {
    /// Checks the configuration and opens the port. Callers wait until the transport is started.
    pub fn bind(config: TcpConfig, logger: &Logger) -> Result<Self, BindError> {
        let socket = config.bind()?;
        let transport = Self::from_listener(config, socket, logger)?;
        let (config, address) = (&transport.shared.config, transport.local_addr());
        if config.is_local_by_accident(address) {
            warn!(
                logger,
                "{} leads to {} on this host, so no member on another host can reach this one; \
                 listen on an address that they can reach, or correct the hosts file",
                config.advertise,
                address
            );
        }
        Ok(transport)
    }

    /// Like [`bind`](Self::bind), on a port that is already open. `config.listen` is ignored.
    pub fn from_listener(
        config: TcpConfig,
        listener: TcpListener,
        logger: &Logger,
    ) -> Result<Self, BindError> {
        let listener = Listener::new(listener).map_err(|source| config.cannot_listen(source))?;
        config.check(listener.address())?;
        let shared = Shared {
            addresses: Mutex::new(AddressBook::new(config.routes.clone())),
            config,
            logger: logger.clone(),
            names: names::Names::default(),
            lines: Lines::default(),
            reception: reception::Latest::default(),
            inbox: OnceLock::new(),
            last_complaint: Mutex::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            listener,
            inbox: None,
            links: BTreeMap::new(),
            transfers: BTreeMap::new(),
        })
    }

    /// The address the transport listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.address()
    }

    /// The link to `peer`, if its address is known. The address book thus bounds the links too.
    fn link(&mut self, peer: MemberId) -> Option<&mut Link> {
        if !self.links.contains_key(&peer) {
            let addresses = lock(&self.shared.addresses);
            self.links.retain(|&id, _| addresses.knows(id));
            if addresses.knows(peer) {
                self.links.insert(peer, Link::new(peer, &self.shared));
            }
        }
        self.links.get_mut(&peer)
    }
}

impl Transport for TcpTransport {
    fn start(&mut self, inbox: Arc<dyn Inbox>) -> io::Result<()> {
        if self.shared.inbox.set(Arc::downgrade(&inbox)).is_err() {
            return Err(io::Error::other("the transport is already started"));
        }
        self.inbox = Some(inbox.clone());
        self.listener.start(self.shared.clone(), inbox)
    }

    fn set_peers(&mut self, peers: &[MemberInfo]) {
        let moved = lock(&self.shared.addresses).register(peers);
        for peer in moved {
            self.links.remove(&peer);
        }
        names::prefetch(&self.shared);
    }

    fn suggest_peers(&mut self, peers: &[MemberInfo]) {
        lock(&self.shared.addresses).suggest(peers);
    }

    fn send(&mut self, envelope: Envelope) {
        match self.link(envelope.to()) {
            Some(link) => link.push(&envelope),
            None => self.shared.unreachable(envelope.to()),
        }
    }

    fn flush(&mut self) {
        self.links.values_mut().for_each(Link::flush);
    }

    fn send_snapshot(&mut self, snapshot: OutgoingSnapshot) {
        // One at a time for each peer. Dropping another fails it, and the leader tries again.
        self.transfers.retain(|_, transfer| transfer.is_running());
        let peer = snapshot.envelope().to();
        if !self.transfers.contains_key(&peer)
            && let Some(transfer) = Transfer::start(snapshot, &self.shared)
        {
            self.transfers.insert(peer, transfer);
        }
    }
}

/// What all of a transport's threads need.
struct Shared {
    config: TcpConfig,
    logger: Logger,
    addresses: Mutex<AddressBook>,
    names: names::Names,
    lines: Lines,
    reception: reception::Latest,
    inbox: OnceLock<Weak<dyn Inbox>>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Shared {
    fn unreachable(&self, peer: MemberId) {
        if let Some(inbox) = self.inbox.get().and_then(Weak::upgrade) {
            inbox.unreachable(peer);
        }
    }

    /// Warns at most once a second, since callers decide how often there is cause to.
    fn complain(&self, complaint: fmt::Arguments<'_>) {
        let mut last = lock(&self.last_complaint);
        if last.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
            *last = Some(Instant::now());
            drop(last);
            warn!(self.logger, "{}", complaint);
        }
    }
}
