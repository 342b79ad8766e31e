//! What an autopilot's threads share. None holds it while it waits for anything.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use raft_ext_core::MemberId;
use raft_ext_core::autopilot::Proof;

use super::kit::Kit;
use crate::client::PROBE_TIMEOUT;
use crate::forms::{Problem, StatusView};

/// How many lines may wait for the log.
const MAX_NEWS: usize = 64;

#[derive(Clone)]
pub(super) struct SharedBoard(Arc<Mutex<Board>>);

pub(super) struct Board {
    /// The latest that could be loaded.
    pub kit: Arc<Kit>,
    pub looks: BTreeMap<MemberId, Look>,
    pub findings: Findings,
    /// What to tell members, and when that was posted. Only the main loop renews it, so members
    /// notice if that hangs.
    pub report: Option<(Instant, Findings)>,
    /// Each with a stable name for its kind.
    news: VecDeque<(&'static str, String)>,
}

/// A member's last status.
#[derive(Clone)]
pub(super) struct Look {
    pub asked: Instant,
    pub answered: Instant,
    pub status: Arc<StatusView>,
}

/// What the last rehearsal found.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Findings {
    /// With the time at which its rehearsal began.
    pub proof: Option<(Instant, Proof)>,
    pub concern: Option<Problem>,
}

impl SharedBoard {
    pub fn new(kit: Arc<Kit>) -> Self {
        let (looks, findings, news) = Default::default();
        Self(Arc::new(Mutex::new(Board { kit, looks, findings, report: None, news })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn kit(&self) -> Arc<Kit> {
        self.lock().kit.clone()
    }

    /// A dead leader's last word must not outlast the grace period.
    pub fn fresh_looks(&self) -> Vec<Look> {
        let board = self.lock();
        let freshness = (board.kit.file.grace / 2).clamp(Duration::from_millis(500), PROBE_TIMEOUT);
        board.looks.values().filter(|look| look.answered.elapsed() <= freshness).cloned().collect()
    }

    pub fn tell(&self, kind: &'static str, text: String) {
        let news = &mut self.lock().news;
        news.drain(..news.len().saturating_sub(MAX_NEWS - 1));
        news.push_back((kind, text));
    }

    pub fn take_news(&self) -> VecDeque<(&'static str, String)> {
        std::mem::take(&mut self.lock().news)
    }
}
