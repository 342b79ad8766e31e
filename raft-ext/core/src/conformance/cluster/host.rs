//! One member's machine: its disk, its process and its power.

use super::async_embedder::AsyncEmbedder;
use super::disk_faults::DiskFaults;
use super::finding::{Checked, Finding, KEEPS_RUNNING, Mistake, STARTS};
use super::ledger::{Ledger, Sighting, Upset};
use super::outside::Outside;
use super::reads::Reads;
use crate::conformance::polling::catch_panic;
use crate::conformance::support::BoxError;
use crate::node::config::Config;
use crate::node::event::{Event, Exclusion};
use crate::types::{MemberId, Tick};

pub struct Host<E: AsyncEmbedder> {
    pub config: Config,
    /// It comes before the disk, so that it is dropped first.
    pub process: Option<E>,
    pub disk: E::Disk,
    /// When it starts again, if it is down.
    pub restarts_at: Tick,
    /// As in `Outside`.
    pub fuse: Option<u64>,
    /// When it loses power, if it has gone on after a disk error.
    pub cut_at: Option<Tick>,
    pub reads: Reads,
    pub upset: Upset,
    /// What this run of it was last seen to hold.
    pub seen: Option<Sighting>,
}

#[derive(Clone, Copy)]
pub enum Job {
    Work,
    Compact,
}

/// How a call into the embedder ended.
pub enum Turn {
    Done,
    CutMidWork,
    CutAfterwards,
    StoppedByDisk,
    Removed,
}

impl<E: AsyncEmbedder> Host<E> {
    pub fn new(config: Config, disk: E::Disk) -> Self {
        Self {
            config,
            process: None,
            disk,
            restarts_at: 0,
            fuse: None,
            cut_at: None,
            reads: Reads::default(),
            upset: Upset::NONE,
            seen: None,
        }
    }

    fn id(&self) -> MemberId {
        self.config.member.id
    }

    pub async fn start(&mut self, seed: u64) -> Checked {
        self.config.seed = seed;
        let started = Box::pin(E::start(self.config.clone(), &mut self.disk)).await;
        let process = started.map_err(|error| {
            Finding::new(STARTS, Mistake::StoredState, format!("member {}: {error}", self.id()))
        })?;
        self.process = Some(process);
        Ok(())
    }

    pub async fn crash(&mut self) {
        (self.fuse, self.cut_at, self.seen) = (None, None, None);
        self.reads = Reads::default();
        if let Some(process) = self.process.take() {
            Box::pin(process.crash(&mut self.disk)).await;
        }
    }

    pub fn disk_faults(&self) -> Option<&DiskFaults> {
        self.process.as_ref()?.disk_faults()
    }

    pub fn has_disk_failed(&self) -> bool {
        self.disk_faults().is_some_and(DiskFaults::has_struck)
    }

    /// Runs some of the embedder's code. What it sent before any power cut is in the `Outside`.
    pub async fn call(&mut self, job: Job) -> Checked<(Outside, Turn)> {
        let mut outside = Outside { fuse: self.fuse, ..Outside::default() };
        let Some(process) = &mut self.process else { return Ok((outside, Turn::Done)) };
        let ended = match job {
            Job::Work => catch_panic(process.work(&mut outside)).await,
            Job::Compact => catch_panic(process.compact(&mut outside)).await,
        };
        if outside.is_cut {
            return Ok((outside, Turn::CutMidWork));
        }
        if !matches!(ended, Ok(Ok(()))) && process.disk_faults().is_some_and(DiskFaults::has_struck)
        {
            return Ok((outside, Turn::StoppedByDisk));
        }
        let result = ended.map_err(|panic| Finding::of_panic(&*panic))?;
        let is_excluded = outside.events.iter().any(|event| matches!(event, Event::Excluded(_)));
        if result.is_err() || is_excluded {
            let exclusion = process.node().status().exclusion;
            return self.judge_stop(exclusion, result.err()).map(|()| (outside, Turn::Removed));
        }
        let turn = outside.may_crash().map_or(Turn::CutAfterwards, |()| Turn::Done);
        self.fuse = outside.fuse;
        Ok((outside, turn))
    }

    /// A member may stop only because it was removed.
    fn judge_stop(&self, exclusion: Option<Exclusion>, error: Option<BoxError>) -> Checked {
        let mistake = match exclusion {
            Some(Exclusion::Removed) => return Ok(()),
            Some(Exclusion::Misused(_)) => Mistake::IgnoredWrite,
            Some(Exclusion::DiskLost) => Mistake::Durability,
            _ => Mistake::Unknown,
        };
        let why = exclusion.map(BoxError::from).or(error).map(|why| why.to_string());
        let found = format!("member {} stopped: {}", self.id(), why.unwrap_or_default());
        Err(Finding::new(KEEPS_RUNNING, mistake, found))
    }

    /// Checks what its state machine holds against all that has been seen so far.
    pub async fn inspect(&mut self, ledger: &mut Ledger) -> Checked {
        let member = self.id();
        let Some(process) = &mut self.process else { return Ok(()) };
        // Until its move to a new epoch is persisted, it may still hold the old one's state.
        if process.node().raw().is_none() {
            return Ok(());
        }
        let contents = process.contents().await.map_err(|error| {
            let found = format!("the state of member {member} cannot be read: {error}");
            Finding::new(KEEPS_RUNNING, self.upset.mistake, found)
        })?;
        let sighting =
            Sighting { member, epoch: process.node().epoch(), contents, upset: self.upset };
        if self.seen.as_ref() != Some(&sighting) {
            ledger.record(&sighting)?;
            self.seen = Some(sighting);
        }
        Ok(())
    }
}
