//! Building a replica on its storage. Nothing here writes.

use crate::emergency::{LocalRecord, readiness};
use crate::message::Phase;
use crate::node::config::Config;
use crate::node::load::Loaded;
use crate::node::raft::Raft;
use crate::node::replica::contacts::Contacts;
use crate::node::replica::delivery::Delivery;
use crate::node::replica::durability::Durability;
use crate::node::replica::gate::Gate;
use crate::node::replica::health::Health;
use crate::node::replica::leadership::Leadership;
use crate::node::replica::{Replica, Settings};
use crate::node::storage::Storage;
use crate::types::ids::mix;
use crate::types::{Nonces, Rule, StartError};
use crate::wire;

impl<S: Storage> Replica<S> {
    /// Also says whether the storage is from an earlier run. raft-rs has no voters yet.
    pub fn open(
        config: &Config,
        store: S,
        logger: &slog::Logger,
    ) -> Result<(Self, bool), StartError> {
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
        let maybe_applied = if is_exact { 0 } else { store.last_index()? };
        // raft-rs can batch entries into an append that they do not follow. The layer drops such a
        // message, but a `RawNode` takes it and can lose an entry that it has acknowledged.
        let batch_append = config.raft.batch_append && phase != Phase::Bare;
        let raft_config =
            raft::Config { applied: loaded.applied, batch_append, ..config.raft_config() };
        let raft = Raft::new(&raft_config, store, loaded.timeline.index(), logger)?;
        let (applied, inherited) = (loaded.applied, raft.committed());
        let replica = Self {
            leadership: Leadership::new(raft.term()),
            durability: Durability::new(record_due, &raft.hard_state()),
            raft,
            settings: Settings::new(config, raft_config, logger),
            local: LocalRecord { line, is_overruled: false, ..recorded.unwrap_or(blank) },
            phase,
            timeline: loaded.timeline,
            delivery: Delivery { handed: applied, applied, maybe_applied, inherited },
            now: 1,
            wall_clock: 0,
            term_began: 0,
            health: Health::default(),
            contacts: Contacts::default(),
            probed: Vec::new(),
            gate: Gate::new(false, mix(config.seed ^ disk.0)),
            exclusion: None,
            unverified: None,
            is_rewriting: false,
            nonces: Nonces::new(config.seed),
            chores_due: true,
            outbox: None,
        };
        Ok((replica, restarted))
    }

    /// Brings a new `RawNode` in line with the registry.
    pub fn attach_raft(&mut self) {
        self.raft.configure(self.timeline.registry());
        self.note_registry();
        let is_bare = self.is_bare();
        self.raft.storage_mut().set_bare(is_bare);
    }
}

impl Settings {
    fn new(config: &Config, raft: raft::Config, logger: &slog::Logger) -> Self {
        Self {
            raft,
            member: config.member.clone(),
            binary: config.binary.clone(),
            operators: config.operators.as_slice().into(),
            published_keys: readiness::published(&config.operators).into(),
            founding_level: config.founding_level(),
            announces_address: config.announces_address,
            adopt: config.adopt,
            promotion_lag: config.promotion_lag,
            logger: logger.clone(),
        }
    }
}

fn recorded(config: &Config, store: &impl Storage) -> Result<Option<LocalRecord>, StartError> {
    match store.local_record()?.map(wire::decode::<LocalRecord>).transpose()? {
        Some(LocalRecord { cluster, member, .. })
            if (cluster, member) != (config.cluster, config.member.id) =>
        {
            Err(StartError::Foreign { cluster, member })
        }
        Some(local) if local.disk_lost => Err(StartError::DiskLost),
        // The first release may have stored entries since, without clearing the mark.
        Some(local) if store.last_index()? > 0 => {
            Ok(Some(LocalRecord { starting_over: false, ..local }))
        }
        recorded => Ok(recorded),
    }
}
