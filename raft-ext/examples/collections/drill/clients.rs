//! Clients that never stop writing, and remember each write that was acknowledged.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::Result;
use crate::network::{agent, retry};

const PAUSE: Duration = Duration::from_millis(100);

pub struct Clients {
    addresses: Vec<SocketAddr>,
    names_used: AtomicU64,
    /// The name and size of each.
    acknowledged: Mutex<Vec<(String, usize)>>,
}

impl Clients {
    /// There is one for each member, which writes until this is dropped.
    pub fn start(addresses: Vec<SocketAddr>) -> Arc<Self> {
        let (names_used, acknowledged) = Default::default();
        let clients = Arc::new(Self { addresses, names_used, acknowledged });
        for id in 1..=clients.addresses.len() as u64 {
            let running = Arc::downgrade(&clients);
            std::thread::spawn(move || {
                while let Some(clients) = running.upgrade() {
                    let _ = clients.try_write(id, 8);
                    std::thread::sleep(PAUSE);
                }
            });
        }
        clients
    }

    fn url(&self, id: u64, route: &str) -> String {
        format!("http://{}/{route}", self.addresses[id as usize - 1])
    }

    fn try_write(&self, id: u64, size: usize) -> Result {
        let name = format!("c{:06}", self.names_used.fetch_add(1, Relaxed));
        agent().post(self.url(id, "write")).send(format!("{name}={}", "x".repeat(size)))?;
        self.acknowledged.lock().expect("no client panics").push((name, size));
        Ok(())
    }

    /// Returns once member `id` has acknowledged a write of this size.
    pub fn write(&self, id: u64, size: usize) -> Result {
        retry(|| self.try_write(id, size))
    }

    pub fn count(&self) -> usize {
        self.acknowledged.lock().expect("no client panics").len()
    }

    /// The writes acknowledged so far that a linearizable read on member `id` does not show.
    pub fn missing_on(&self, id: u64) -> Result<Vec<String>> {
        let due = self.acknowledged.lock().expect("no client panics").clone();
        let list = || agent().get(self.url(id, "list")).call()?.into_body().read_to_string();
        let listed = retry(|| Ok(list()?))?;
        let held: HashSet<_> = listed.lines().collect();
        let missing =
            due.into_iter().filter(|(name, size)| !held.contains(&*format!("{name} {size}")));
        Ok(missing.map(|(name, _)| name).collect())
    }
}
