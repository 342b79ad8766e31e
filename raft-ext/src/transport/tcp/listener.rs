//! Accepts callers, each on a thread of its own, up to a limit.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use slog::debug;

use super::handshake::{Hello, Purpose};
use super::stream::describe;
use super::{Shared, connection, inbound};
use crate::MemberId;
use crate::transport::{Inbox, lock};

/// Lets a shortage of file descriptors pass without spinning.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// Dropping it closes the port and every inbound connection, and waits for their threads.
pub(super) struct Listener {
    address: SocketAddr,
    unstarted: Option<TcpListener>,
    running: Option<(Arc<Acceptor>, JoinHandle<()>)>,
}

struct Acceptor {
    shared: Arc<Shared>,
    inbox: Arc<dyn Inbox>,
    /// Oldest first.
    callers: Mutex<Vec<Caller>>,
    stopped: AtomicBool,
}

/// An inbound connection. Dropping this hangs up, which ends the thread that serves it.
struct Caller {
    socket: Arc<TcpStream>,
    /// `None` until the handshake is over.
    identity: Option<(MemberId, Purpose)>,
}

impl Drop for Caller {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Listener {
    pub fn new(socket: TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        Ok(Self { address: socket.local_addr()?, unstarted: Some(socket), running: None })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn start(&mut self, shared: Arc<Shared>, inbox: Arc<dyn Inbox>) -> io::Result<()> {
        let Some(socket) = self.unstarted.take() else {
            return Ok(());
        };
        let acceptor = Arc::new(Acceptor {
            shared,
            inbox,
            callers: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let handle = acceptor.clone();
        let thread = thread::Builder::new().name("raft-accept".into());
        self.running = Some((handle, thread.spawn(move || acceptor.run(socket))?));
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Some((acceptor, thread)) = self.running.take() else {
            return;
        };
        acceptor.stopped.store(true, Ordering::SeqCst);
        acceptor.shared.reception.close();
        lock(&acceptor.callers).clear();
        // Only a caller ends a blocked `accept`.
        let mut own = self.address;
        match own {
            _ if !own.ip().is_unspecified() => {}
            SocketAddr::V4(_) => own.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => own.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let woken = TcpStream::connect_timeout(&own, acceptor.shared.config.timeout);
        // A refusal means that another caller woke it first.
        if woken.map_or_else(|e| e.kind() == ErrorKind::ConnectionRefused, |_| true) {
            let _ = thread.join();
        }
    }
}

impl Acceptor {
    fn run(&self, listener: TcpListener) {
        thread::scope(|scope| {
            loop {
                let accepted = listener.accept();
                if self.stopped.load(Ordering::SeqCst) {
                    break;
                }
                if let Err(error) = accepted.and_then(|caller| self.spawn(scope, caller)) {
                    self.shared.complain(format_args!("cannot accept a peer: {error}"));
                    thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
            drop(listener);
            lock(&self.callers).clear();
        });
    }

    fn spawn<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        (socket, origin): (TcpStream, SocketAddr),
    ) -> io::Result<()> {
        let socket = Arc::new(socket);
        if !self.admit(&socket) {
            let limit = self.shared.config.max_connections;
            self.shared.complain(format_args!(
                "refused a connection from {origin}: all {limit} allowed are in use by members"
            ));
            return Ok(());
        }
        let served = socket.clone();
        let serve = move || {
            self.serve(&served, origin);
            self.hang_up(&served);
        };
        let thread = thread::Builder::new().name("raft-receive".into());
        let spawned = thread.spawn_scoped(scope, serve).map(drop);
        spawned.inspect_err(|_| self.hang_up(&socket))
    }

    /// At the limit, the oldest caller that has not yet said who it is makes way. Otherwise
    /// strangers could lock members out just by connecting.
    fn admit(&self, socket: &Arc<TcpStream>) -> bool {
        let mut callers = lock(&self.callers);
        if callers.len() >= self.shared.config.max_connections {
            let Some(oldest) = callers.iter().position(|c| c.identity.is_none()) else {
                return false;
            };
            callers.remove(oldest);
        }
        callers.push(Caller { socket: socket.clone(), identity: None });
        true
    }

    fn serve(&self, socket: &Arc<TcpStream>, origin: SocketAddr) {
        let shared = &*self.shared;
        let outcome = connection::accept(&shared.config, socket.clone()).and_then(|accepted| {
            let (stream, hello) = accepted;
            self.identify(socket, &hello);
            inbound::serve(shared, &*self.inbox, stream, &hello)
        });
        let Err(error) = outcome else { return };
        let cause = describe(&error);
        match error.kind() {
            ErrorKind::InvalidData | ErrorKind::TimedOut | ErrorKind::WouldBlock => {
                shared.complain(format_args!("closed a connection from {origin}: {cause}"));
            }
            _ => debug!(shared.logger, "a connection from {} ended: {}", origin, cause),
        }
    }

    /// A member dials again only when it has given up on its last connection, so that one goes.
    fn identify(&self, socket: &Arc<TcpStream>, hello: &Hello) {
        lock(&self.shared.addresses).learn(hello.from, hello.address.clone());
        self.shared.lines.note_call(hello.from);
        let identity = Some((hello.from, hello.purpose));
        let mut callers = lock(&self.callers);
        if let Some(at) = callers.iter().position(|c| Arc::ptr_eq(&c.socket, socket)) {
            callers[at].identity = identity;
            callers.retain(|c| c.identity != identity || Arc::ptr_eq(&c.socket, socket));
        }
    }

    fn hang_up(&self, socket: &Arc<TcpStream>) {
        lock(&self.callers).retain(|caller| !Arc::ptr_eq(&caller.socket, socket));
    }
}
