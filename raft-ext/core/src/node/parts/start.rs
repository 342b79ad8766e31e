//! Building the parts on a storage. Nothing here writes.

use super::Parts;
use super::clock::Clock;
use super::delivery::Delivery;
use super::durability::Durability;
use super::gate::Gate;
use super::local::Local;
use super::settings::Settings;
use crate::emergency::LocalRecord;
use crate::message::Phase;
use crate::node::config::Config;
use crate::node::load::{Loaded, Unfinished};
use crate::node::raft::Raft;
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{Nonces, Rule, StartError};
use crate::wire;

/// What an earlier run has left.
pub(crate) struct Earlier {
    /// There was such a run.
    pub restarted: bool,
    pub unfinished: Option<Unfinished>,
}

impl<S: Storage> Parts<S> {
    /// raft-rs has no voters yet.
    pub fn open(
        config: &Config,
        store: S,
        logger: &slog::Logger,
    ) -> Result<(Self, Earlier), StartError> {
        config.validate()?;
        let recorded = recorded(config, &store)?;
        let restarted = recorded.is_some();
        let loaded = Loaded::read(config, &store, recorded.as_ref())?;
        loaded.check_member(config, recorded.as_ref())?;

        let line = config.binary.line();
        // The local record is the first thing that a member stores on leaving the bare phase.
        let phase = match &recorded {
            None if config.bare => Phase::Bare,
            Some(local) if config.bare && local.was_bare => Phase::Founding,
            _ => Phase::Layered,
        };
        let is_outdated = |local: &LocalRecord| local.line != line || local.is_overruled;
        let record_due = phase != Phase::Bare && recorded.as_ref().is_none_or(is_outdated);
        let disk = config.new_disk();
        let blank = LocalRecord {
            adopted_at: loaded.timeline.index(),
            ..LocalRecord::new(config.cluster, config.member.id, disk, line)
        };
        let is_exact = config.is_applied_exact() || !Rule::MaybeApplied.holds();
        let maybe_applied = if is_exact { 0 } else { loaded.last };
        let committed = loaded.timeline.index();
        // On a storage that is not yet whole, raft-rs is told of nothing. It starts afresh afterwards.
        let is_whole = loaded.unfinished.is_none();
        let (applied, told) = if is_whole { (loaded.applied, Some(committed)) } else { (0, None) };
        let raft_config = raft::Config { applied, ..config.raft_config() };
        let raft = Raft::new(&raft_config, store, told, logger)?;
        let record = LocalRecord { line, is_overruled: false, ..recorded.unwrap_or(blank) };
        let mut parts = Self {
            clock: Clock::new(&raft_config),
            settings: Box::new(Settings::new(config, raft_config, logger)),
            nonces: Nonces::new(config.seed),
            timeline: loaded.timeline,
            local: Local::new(record, record_due, phase),
            durability: Durability::new(&raft.hard_state()),
            delivery: Delivery::new(loaded.applied, maybe_applied, committed),
            raft,
            contacts: Default::default(),
            leadership: Default::default(),
            progress: Default::default(),
            gate: Gate::new(false, mix(config.seed ^ disk.0)),
            outbox: Default::default(),
            said: Default::default(),
        };
        parts.leadership.begin(parts.raft.term());
        parts.outbox.ask_for_chores();
        Ok((parts, Earlier { restarted, unfinished: loaded.unfinished }))
    }
}

fn recorded(config: &Config, store: &impl Storage) -> Result<Option<LocalRecord>, StartError> {
    let term = store.initial_state()?.hard_state.term;
    match store.local_record()?.map(wire::decode::<LocalRecord>).transpose()? {
        Some(LocalRecord { cluster, member, .. })
            if (cluster, member) != (config.cluster, config.member.id) =>
        {
            Err(StartError::Foreign { cluster, member })
        }
        Some(local) if local.disk_lost => Err(StartError::DiskLost),
        // The first release may have stored entries since, without clearing the mark.
        Some(local) if store.last_index()? > 0 && local.promises().torn_passage(term).is_none() => {
            Ok(Some(LocalRecord { starting_over: false, ..local }))
        }
        recorded => Ok(recorded),
    }
}
