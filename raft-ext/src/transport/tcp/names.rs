//! Turns host names into addresses, and remembers the answers.
//!
//! Followers do not talk to each other until their leader is gone, and a name server may well go
//! with it. So every peer's name is looked up ahead of need, and the answer is tried before the name
//! is looked up again. A remembered address that now belongs to someone else fails the handshake.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use super::Shared;
use crate::Address;
use crate::transport::lock;

type LookUp = Box<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

pub(super) struct Names {
    look_up: LookUp,
    /// For each name, the address that last worked, or else its first answer.
    known: Mutex<BTreeMap<String, Vec<SocketAddr>>>,
    is_prefetching: AtomicBool,
}

impl Default for Names {
    fn default() -> Self {
        Self::new(Box::new(|name| Ok(name.to_socket_addrs()?.collect())))
    }
}

impl Names {
    pub fn new(look_up: LookUp) -> Self {
        Self { look_up, known: Mutex::default(), is_prefetching: AtomicBool::new(false) }
    }

    pub fn remembered(&self, name: &Address) -> Vec<SocketAddr> {
        lock(&self.known).get(name.as_str()).cloned().unwrap_or_default()
    }

    /// Asks the system, which may take long.
    pub fn look_up(&self, name: &Address) -> io::Result<Vec<SocketAddr>> {
        (self.look_up)(name.as_str())
    }

    /// Notes that `address` has answered for `name`, and forgets the names that are not `in_use`.
    pub fn confirm(&self, name: &Address, address: SocketAddr, in_use: &[Address]) {
        let mut known = lock(&self.known);
        known.retain(|name, _| in_use.iter().any(|used| used.as_str() == name));
        known.insert(name.as_str().to_owned(), vec![address]);
    }
}

/// Looks up, on another thread, the names that have had no answer yet, until all have.
pub(super) fn prefetch(shared: &Arc<Shared>) {
    if !unanswered(shared).is_empty() && !shared.names.is_prefetching.swap(true, SeqCst) {
        let (thread, weak) =
            (thread::Builder::new().name("raft-names".into()), Arc::downgrade(shared));
        if thread.spawn(move || keep_looking(&weak)).is_err() {
            shared.names.is_prefetching.store(false, SeqCst);
        }
    }
}

fn keep_looking(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let mut has_failed = false;
        for name in unanswered(&shared) {
            match shared.names.look_up(&name) {
                Ok(found) if !found.is_empty() => {
                    lock(&shared.names.known).entry(name.as_str().to_owned()).or_insert(found);
                }
                _ => has_failed = true,
            }
        }
        if !has_failed {
            shared.names.is_prefetching.store(false, SeqCst);
            // A name may have been added meanwhile.
            return prefetch(&shared);
        }
        let pause = shared.config.timeout;
        drop(shared);
        thread::sleep(pause);
    }
}

fn unanswered(shared: &Shared) -> Vec<Address> {
    let mut names = lock(&shared.addresses).preferred();
    let is_numeric = |name: &Address| name.as_str().parse::<SocketAddr>().is_ok();
    names.retain(|name| !is_numeric(name) && shared.names.remembered(name).is_empty());
    names
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::{Duration, Instant};

    use super::super::connection::dial;
    use super::super::handshake::Purpose;
    use super::super::{TcpConfig, TcpTransport};
    use super::*;
    use crate::transport::{Inbox, Transport};
    use crate::{ClusterId, Envelope, MemberId, MemberInfo};

    struct Deaf;

    impl Inbox for Deaf {
        fn deliver(&self, _: Vec<Envelope>) {}

        fn unreachable(&self, _: MemberId) {}

        fn receive_snapshot(&self, _: Envelope, _: &mut dyn io::Read) -> io::Result<()> {
            Ok(())
        }
    }

    /// What the name server says, unless it is down.
    type Record = Arc<Mutex<Option<SocketAddr>>>;

    fn info(id: u64) -> MemberInfo {
        MemberInfo::new(MemberId(id), "a".parse().unwrap(), format!("db{id}:1").parse().unwrap())
    }

    fn member(id: u64, record: &Record) -> TcpTransport {
        let mut config = TcpConfig::new(ClusterId(1), &info(id));
        config.timeout = Duration::from_secs(2);
        let (socket, record) = (TcpListener::bind("127.0.0.1:0").unwrap(), record.clone());
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut transport = TcpTransport::from_listener(config, socket, &logger).unwrap();
        let look_up = move |_: &str| Ok(vec![lock(&record).ok_or(io::ErrorKind::TimedOut)?]);
        Arc::get_mut(&mut transport.shared).unwrap().names = Names::new(Box::new(look_up));
        transport.start(Arc::new(Deaf)).unwrap();
        transport
    }

    fn reaches_two(one: &TcpTransport) -> bool {
        dial(&one.shared, MemberId(2), Purpose::Envelopes).is_ok()
    }

    #[test]
    fn a_peer_that_was_never_dialled_is_reached_after_the_name_server_has_gone() {
        let record = Record::default();
        let (mut one, two) = (member(1, &record), member(2, &record));
        one.set_peers(&[info(2)]);
        *lock(&record) = Some(two.local_addr());
        let start = Instant::now();
        while !unanswered(&one.shared).is_empty() {
            assert!(start.elapsed() < Duration::from_secs(60), "the name is not looked up");
            thread::sleep(Duration::from_millis(2));
        }
        *lock(&record) = None;
        assert!(reaches_two(&one));
    }

    #[test]
    fn a_name_can_move_and_its_new_address_is_remembered() {
        let record = Record::default();
        let (mut one, old, new) = (member(1, &record), member(2, &record), member(2, &record));
        *lock(&record) = Some(old.local_addr());
        one.set_peers(&[info(2)]);
        assert!(reaches_two(&one));
        drop(old);
        *lock(&record) = Some(new.local_addr());
        assert!(reaches_two(&one));
        *lock(&record) = None;
        assert!(reaches_two(&one));
    }
}
