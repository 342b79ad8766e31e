//! Keeps an eye on every member, with a thread for each, so that a dead one delays nothing.
//!
//! The same threads tell the members that the autopilot is alive, and what troubles it. That is how
//! its alarm reaches `status`, `doctor` and the metrics with no port of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use raft_ext_core::MemberId;
use raft_ext_core::autopilot::Sighting;

use crate::client::{Client, PROBE_TIMEOUT, Remote};
use crate::failure::{FailureKind, Result};
use crate::forms::answers::Done;
use crate::forms::{Problem, Request};
use crate::keys::OperatorKey;

/// How often members hear from the autopilot when nothing changes.
const CHECK_IN: Duration = Duration::from_secs(5);
const CHORES: Duration = Duration::from_secs(1);

/// Its threads end when it is dropped.
pub(super) struct Lookout {
    board: Arc<Mutex<Board>>,
    pause: Duration,
    /// For how long a sighting counts. A dead leader's last word must not outlast the grace period.
    freshness: Duration,
    chores_done: Instant,
}

#[derive(Default)]
struct Board {
    sightings: BTreeMap<MemberId, (Instant, Sighting)>,
    /// What to tell members, and when that was posted. Only the main loop renews it, so members
    /// notice if that hangs.
    report: Option<(Instant, Option<Problem>)>,
    /// The latest change in how each member answers.
    news: BTreeMap<MemberId, String>,
}

fn lock(board: &Mutex<Board>) -> MutexGuard<'_, Board> {
    board.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lookout {
    pub fn post(client: &Client, key: &OperatorKey, grace: Duration) -> Result<Self> {
        let millis = Duration::from_millis;
        let (board, pause) = (Arc::default(), (grace / 20).clamp(millis(20), millis(250)));
        for (id, _) in client.file().members() {
            let remote = client.remote(*id)?.with_timeout(PROBE_TIMEOUT);
            let watch = Watch { remote, key: key.clone(), reported: None, refusal: None };
            let board = Arc::downgrade(&board);
            std::thread::Builder::new().spawn(move || watch.keep(&board, pause))?;
        }
        let freshness = (grace / 2).clamp(millis(500), PROBE_TIMEOUT);
        Ok(Self { board, pause, freshness, chores_done: Instant::now() })
    }

    /// Waits until there may be new sightings. It says `true` about once a second.
    pub fn pause(&mut self) -> bool {
        std::thread::sleep(self.pause);
        let is_due = self.chores_done.elapsed() >= CHORES;
        if is_due {
            self.chores_done = Instant::now();
        }
        is_due
    }

    pub fn sightings(&self) -> Vec<Sighting> {
        let board = lock(&self.board);
        let fresh = board.sightings.values().filter(|(at, _)| at.elapsed() <= self.freshness);
        fresh.map(|(_, sighting)| sighting.clone()).collect()
    }

    pub fn report(&self, concern: Option<&Problem>) {
        let report = &mut lock(&self.board).report;
        let stands = |(at, last): &(Instant, Option<Problem>)| {
            at.elapsed() < CHECK_IN && last.as_ref() == concern
        };
        if !report.as_ref().is_some_and(stands) {
            *report = Some((Instant::now(), concern.cloned()));
        }
    }

    pub fn take_news(&self) -> impl Iterator<Item = String> {
        std::mem::take(&mut lock(&self.board).news).into_values()
    }
}

struct Watch {
    remote: Remote,
    key: OperatorKey,
    /// When the report that this member last got was posted.
    reported: Option<Instant>,
    /// Why it did not take that.
    refusal: Option<String>,
}

impl Watch {
    fn keep(mut self, board: &Weak<Mutex<Board>>, pause: Duration) {
        let (id, mut last_fault) = (self.remote.id(), None);
        while let Some(board) = board.upgrade() {
            let fault = match self.look(&board) {
                Ok(()) => self.refusal.clone(),
                Err(failure) => {
                    lock(&board).sightings.remove(&id);
                    self.reported = None;
                    Some(failure.to_string())
                }
            };
            if fault.is_some() != last_fault.is_some() {
                let news = fault.clone().unwrap_or_else(|| format!("member {id} answers"));
                lock(&board).news.insert(id, news);
            }
            last_fault = fault;
            drop(board);
            std::thread::sleep(pause);
        }
    }

    fn look(&mut self, board: &Mutex<Board>) -> Result<()> {
        let sighting = self.remote.status()?.to_sighting();
        lock(board).sightings.insert(sighting.id, (Instant::now(), sighting));
        let report = lock(board).report.clone();
        let Some((at, concern)) = report.filter(|(at, _)| self.reported != Some(*at)) else {
            return Ok(());
        };
        self.refusal = match self.remote.ask(&self.key, &Request::CheckIn { concern }) {
            Ok(Done { .. }) => None,
            Err(failure) if failure.kind() == FailureKind::Refused => Some(failure.to_string()),
            Err(failure) => return Err(failure),
        };
        self.reported = Some(at);
        Ok(())
    }
}
