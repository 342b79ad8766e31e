//! A proxy that can stall, damage or swallow what a caller sends.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::{eventually, listener};

pub struct Proxy {
    pub address: SocketAddr,
    pub faults: Arc<Faults>,
}

#[derive(Default)]
pub struct Faults {
    /// Forwards nothing while set.
    pub stall: AtomicBool,
    /// Flips a bit in the next read of more than 1000 bytes.
    pub damage: AtomicBool,
    /// Connections numbered below this lose all that is sent, without being closed.
    pub swallow_below: AtomicUsize,
    /// Unless 0, a connection stalls once it has carried this many bytes.
    pub stall_after: AtomicUsize,
    /// Unless 0, a connection breaks once it has carried this many bytes.
    pub break_after: AtomicUsize,
    pub connections: AtomicUsize,
    pub target: Mutex<Option<SocketAddr>>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let (listener, faults) = (listener(), Arc::<Faults>::default());
        *faults.target.lock().unwrap() = Some(target);
        let proxy = Self { address: listener.local_addr().unwrap(), faults: faults.clone() };
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let Some(target) = *faults.target.lock().unwrap() else {
                    return;
                };
                let faults = faults.clone();
                thread::spawn(move || faults.relay(&caller, &TcpStream::connect(target)?));
            }
        });
        proxy
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.faults.stall.store(false, SeqCst);
        self.faults.stall_after.store(0, SeqCst);
        *self.faults.target.lock().unwrap() = None;
        let _ = TcpStream::connect(self.address);
    }
}

impl Faults {
    fn relay(&self, caller: &TcpStream, target: &TcpStream) -> io::Result<()> {
        let number = self.connections.fetch_add(1, SeqCst);
        let swallowing = || number < self.swallow_below.load(SeqCst);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut { target }, &mut { caller });
                if !swallowing() {
                    let _ = caller.shutdown(Shutdown::Both);
                }
            });
            let _ = self.forward(caller, target, swallowing);
            target.shutdown(Shutdown::Both)
        })
    }

    fn forward(
        &self,
        mut caller: &TcpStream,
        mut target: &TcpStream,
        swallowing: impl Fn() -> bool,
    ) -> io::Result<()> {
        let (mut buffer, mut carried) = (vec![0; 64 << 10], 0);
        while let read @ 1.. = caller.read(&mut buffer)? {
            eventually("the stall to end", || !self.stall.load(SeqCst));
            let is_past = |limit: &AtomicUsize| (1..=carried).contains(&limit.load(SeqCst));
            eventually("the limit to be lifted", || !is_past(&self.stall_after));
            if is_past(&self.break_after) {
                return caller.shutdown(Shutdown::Both);
            }
            carried += read;
            if read > 1000 && self.damage.swap(false, SeqCst) {
                buffer[500] ^= 1;
            }
            if !swallowing() {
                target.write_all(&buffer[..read])?;
            }
        }
        Ok(())
    }
}
