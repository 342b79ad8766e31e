//! A cluster of drivers in one process, on disks and state machines that a test can upset.

mod cluster;
mod disk;
mod machine;
mod wire;

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, info, poll};
pub use disk::{Disk, Fault};
pub use machine::History;
pub use wire::Wire;

/// Far longer than anything takes, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

pub fn commands(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

/// Holds up the threads that come to it while it is shut.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    shut: bool,
    waiting: usize,
}

/// Opens its gate when dropped, so that a failed test does not hang.
pub struct Shut(Gate);

impl Gate {
    pub fn shut(&self) -> Shut {
        self.0.0.lock().unwrap().shut = true;
        Shut(self.clone())
    }

    pub fn pass(&self) {
        let mut state = self.0.0.lock().unwrap();
        state.waiting += 1;
        state = self.0.1.wait_while(state, |state| state.shut).unwrap();
        state.waiting -= 1;
    }
}

impl Shut {
    #[track_caller]
    pub fn await_arrival(&self) {
        let state = &self.0.0.0;
        until("a thread is held", || state.lock().unwrap().waiting > 0);
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        let (state, opened) = &*self.0.0;
        state.lock().unwrap().shut = false;
        opened.notify_all();
    }
}
