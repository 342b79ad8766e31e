//! Clients that keep writing new keys, and remember which writes were acknowledged.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Http, until};

/// Keeps the number of writes, each of which is read back, within bounds on a fast machine.
const PACE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Acknowledged {
    pub key: String,
    pub value: String,
    pub epoch: u64,
    pub sent: Instant,
}

pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stopped: AtomicBool,
    acknowledged: Mutex<Vec<Acknowledged>>,
    /// The writes that may or may not have taken effect, each with what came back.
    unknown: Mutex<Vec<String>>,
}

impl Load {
    /// Starts one client for each of `ids`.
    pub fn start(http: &Http, prefix: &str, ids: &[u64]) -> Self {
        Self::patient(&http.impatient(), prefix, ids)
    }

    /// The same, with clients that wait for as long as `http` does.
    pub fn patient(http: &Http, prefix: &str, ids: &[u64]) -> Self {
        let shared = Arc::new(Shared::default());
        let start = |(client, &id): (usize, &u64)| {
            let (shared, http, prefix) =
                (shared.clone(), http.clone(), format!("{prefix}-{client}"));
            std::thread::spawn(move || shared.write(&http, id, &prefix))
        };
        Self { clients: ids.iter().enumerate().map(start).collect(), shared }
    }

    pub fn count(&self) -> usize {
        self.shared.acknowledged.lock().unwrap().len()
    }

    /// Waits until a few more writes have been acknowledged.
    #[track_caller]
    pub fn await_progress(&self) {
        let goal = self.count() + 20;
        until("no write is acknowledged", || self.count() >= goal);
    }

    /// As `finish`, and every other write must have been refused, or never sent.
    #[track_caller]
    pub fn finish_without_doubt(self) -> Vec<Acknowledged> {
        let shared = self.shared.clone();
        let acknowledged = self.finish();
        let unknown = shared.unknown.lock().unwrap();
        assert!(unknown.is_empty(), "outcomes are unknown: {unknown:#?}");
        acknowledged
    }

    pub fn finish(self) -> Vec<Acknowledged> {
        let shared = self.shared.clone();
        drop(self);
        std::mem::take(&mut shared.acknowledged.lock().unwrap())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }
}

impl Shared {
    fn write(&self, http: &Http, id: u64, prefix: &str) {
        for serial in (0..).take_while(|_| !self.stopped.load(Ordering::Relaxed)) {
            let (key, value, sent) =
                (format!("{prefix}-{serial}"), format!("value-{serial}"), Instant::now());
            let answer = http.send(id, &format!("PUT /kv/{key}"), &[], value.as_bytes());
            match answer {
                Ok(answer) if answer.status == 200 => {
                    let write = Acknowledged { key, value, epoch: answer.epoch.unwrap(), sent };
                    self.acknowledged.lock().unwrap().push(write);
                }
                Ok(answer) if answer.json()["applied"] == false => {}
                Err(ureq::Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {}
                other => {
                    let came = other.map(|answer| answer.text());
                    self.unknown.lock().unwrap().push(format!("{key} on member {id}: {came:?}"));
                }
            }
            std::thread::sleep(PACE);
        }
    }
}

impl Http {
    /// The writes that member `id` does not serve back.
    #[track_caller]
    pub fn missing<'a>(&self, id: u64, writes: &'a [Acknowledged]) -> Vec<&'a Acknowledged> {
        assert!(!writes.is_empty(), "no write was acknowledged");
        writes
            .iter()
            .filter(|write| self.get(id, &write.key).as_ref() != Some(&write.value))
            .collect()
    }

    #[track_caller]
    pub fn assert_holds(&self, ids: &[u64], writes: &[Acknowledged]) {
        std::thread::scope(|scope| {
            for &id in ids {
                scope.spawn(move || {
                    let missing = self.missing(id, writes);
                    assert!(missing.is_empty(), "member {id} lost {missing:?}");
                });
            }
        });
    }
}
