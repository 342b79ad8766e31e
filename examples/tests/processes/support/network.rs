//! A proxy on every link between two members.
//!
//! A cut link is silent, like a real partition: nothing is refused or reset, and what was on its
//! way arrives late, once the link heals. The benchmarks use this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

type Link = (u64, u64);

#[derive(Default)]
pub struct Network {
    shared: Arc<Shared>,
    proxies: Vec<(SocketAddr, JoinHandle<()>)>,
}

#[derive(Default)]
struct Shared {
    rules: Mutex<Rules>,
    changed: Condvar,
}

#[derive(Default)]
struct Rules {
    cut: BTreeSet<Link>,
    /// A connection stalls once it has carried this many bytes.
    quota: Option<usize>,
    /// The bytes a second that each connection carries over a narrow link.
    rates: BTreeMap<Link, usize>,
    /// The bytes that have met a cut or narrow link.
    held: BTreeMap<Link, usize>,
    closed: bool,
}

impl Network {
    /// An address at which member `from` reaches member `to`, which listens on `port`.
    pub fn link(&mut self, from: u64, to: u64, port: u16) -> SocketAddr {
        self.shared_link(move |_| from, to, port)
    }

    /// One address at which all members reach member `to`. `identify` tells who has connected.
    pub fn shared_link(
        &mut self,
        identify: impl Fn(&TcpStream) -> u64 + Send + 'static,
        to: u64,
        port: u16,
    ) -> SocketAddr {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), self.shared.clone());
        self.proxies.push((
            address,
            std::thread::spawn(move || shared.accept(&listener, identify, to, port)),
        ));
        address
    }

    pub fn partition(&self, one: &[u64], other: &[u64]) {
        let links = one.iter().flat_map(|&a| other.iter().flat_map(move |&b| [(a, b), (b, a)]));
        self.change(|rules| rules.cut.extend(links));
    }

    pub fn cut(&self, from: u64, to: u64) {
        self.change(|rules| rules.cut.extend([(from, to)]));
    }

    pub fn mend(&self, from: u64, to: u64) {
        self.change(|rules| rules.cut.retain(|link| *link != (from, to)));
    }

    /// Stalls bulk transfers after `bytes`, while heartbeats go on.
    pub fn ration(&self, bytes: usize) {
        self.change(|rules| rules.quota = Some(bytes));
    }

    pub fn narrow(&self, from: u64, to: u64, bytes_per_second: usize) {
        self.change(|rules| rules.rates.extend([((from, to), bytes_per_second)]));
    }

    /// How many bytes have found this link cut or narrow since the network was last healed.
    pub fn held(&self, from: u64, to: u64) -> usize {
        self.shared.rules.lock().unwrap().held.get(&(from, to)).copied().unwrap_or(0)
    }

    pub fn heal(&self) {
        self.change(|rules| *rules = Rules::default());
    }

    fn change(&self, change: impl FnOnce(&mut Rules)) {
        change(&mut self.shared.rules.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.change(|rules| rules.closed = true);
        for (address, proxy) in self.proxies.drain(..) {
            let _wakes_it = TcpStream::connect(address);
            let _ = proxy.join();
        }
    }
}

impl Shared {
    fn accept(
        self: Arc<Self>,
        listener: &TcpListener,
        identify: impl Fn(&TcpStream) -> u64,
        to: u64,
        port: u16,
    ) {
        for caller in listener.incoming().flatten() {
            if self.rules.lock().unwrap().closed {
                return;
            }
            let from = identify(&caller);
            let Ok(callee) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { continue };
            for (source, sink, link) in
                [(&caller, &callee, (from, to)), (&callee, &caller, (to, from))]
            {
                let (source, sink, shared) =
                    (source.try_clone().unwrap(), sink.try_clone().unwrap(), self.clone());
                std::thread::spawn(move || shared.carry(source, sink, link));
            }
        }
    }

    fn carry(&self, mut source: TcpStream, mut sink: TcpStream, link: Link) {
        let _ = sink.set_nodelay(true);
        let (mut buffer, mut carried) = ([0; 16 << 10], 0);
        loop {
            let count = source.read(&mut buffer).unwrap_or(0);
            self.hold(link, count);
            if !self.await_open(link, carried)
                || count == 0
                || sink.write_all(&buffer[..count]).is_err()
            {
                break;
            }
            carried += count;
        }
        let _ = sink.shutdown(Shutdown::Both);
    }

    /// Counts `bytes` if they meet a fault, and waits while they cross a narrow link.
    fn hold(&self, link: Link, bytes: usize) {
        let mut rules = self.rules.lock().unwrap();
        let rate = rules.rates.get(&link).copied();
        if rate.is_some() || rules.cut.contains(&link) {
            *rules.held.entry(link).or_default() += bytes;
        }
        drop(rules);
        if let Some(rate) = rate {
            std::thread::sleep(Duration::from_secs_f64(bytes as f64 / rate as f64));
        }
    }

    /// False if the network is gone.
    fn await_open(&self, link: Link, carried: usize) -> bool {
        let stalled = |rules: &mut Rules| {
            !rules.closed
                && (rules.cut.contains(&link) || rules.quota.is_some_and(|quota| carried >= quota))
        };
        !self.changed.wait_while(self.rules.lock().unwrap(), stalled).unwrap().closed
    }
}
