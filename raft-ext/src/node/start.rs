//! Building a node on its storage. Nothing here writes.

use raft::RawNode;

use super::{Clock, Leadership, Node, Settings};
use crate::durability::Durability;
use crate::emergency::readiness;
use crate::gate::Gate;
use crate::ids::{DiskId, Nonces, mix};
use crate::local::Local;
use crate::log::Log;
use crate::mutants::Rule;
use crate::stored::Stored;
use crate::{Config, Event, Refusal, StartError, Storage, tracker, wire};

impl<S: Storage> Node<S> {
    /// Starts a member on `store`, which is empty, or its own from an earlier run, or being
    /// [adopted](Config::adopt).
    pub fn new(config: &Config, store: S, logger: &slog::Logger) -> Result<Self, StartError> {
        config.validate()?;
        let recorded = recorded(config, &store)?;
        let restarted = recorded.is_some();
        let stored = Stored::read(config, &store, recorded.as_ref())?;
        stored.check_member(config, recorded.as_ref())?;

        let line = config.binary.line();
        let record_due = recorded.as_ref().is_none_or(|local| local.line != line);
        let disk = DiskId(mix(!config.seed));
        let local = Local {
            line,
            ..recorded.unwrap_or(Local::new(config.cluster, config.member.id, disk, line))
        };
        let raft = raft::Config { applied: stored.applied, ..config.raft_config() };
        let last = store.last_index()?;
        let is_exact = config.applied_is_exact || !Rule::MaybeApplied.holds();
        let raw = RawNode::new(&raft, Log::new(store, stored.ledger.index()), logger)?;
        let mut node = Self {
            leadership: Leadership::new(raw.raft.term),
            durability: Durability::new(record_due, &raw.raft.hard_state()),
            raw,
            settings: Settings::new(config, raft, logger),
            local,
            ledger: stored.ledger,
            handed: stored.applied,
            applied: stored.applied,
            maybe_applied: if is_exact { 0 } else { last },
            clock: Clock::new(config.seed),
            progress: Default::default(),
            bid: Default::default(),
            contacts: Default::default(),
            nonces: Nonces::new(config.seed),
            gate: Gate::Unproven { nonce: mix(config.seed ^ disk.0) },
            chores_due: true,
            fenced_messages: 0,
            requests: Default::default(),
            spare: None,
            outbox: None,
            reading: None,
            backlog: None,
            issued: None,
            arrived: None,
            trouble: None,
        };
        node.attach_raft();
        node.emit(Event::PeersChanged);
        if restarted {
            node.resume();
        }
        // An adopted log was not lost, and a member that joins founds nothing.
        let may_found = last == 0 && !config.founders.is_empty() && Rule::FoundingGate.holds();
        if restarted || may_found {
            node.reset_gate();
        }
        if node.gate.is_closed() {
            node.say_hello();
        }
        Ok(node)
    }

    /// Brings a new `RawNode` in line with the registry.
    pub(super) fn attach_raft(&mut self) {
        tracker::configure(&mut self.raw.raft, self.ledger.registry());
        self.note_registry();
        self.catch_up();
    }

    fn resume(&mut self) {
        // Deciding and installing are one write, so a plan of its own that is still open was not decided.
        let own = self
            .local
            .seals
            .iter()
            .map(|seal| seal.plan())
            .filter(|plan| plan.coordinator() == self.id());
        for plan in own.cloned().collect::<Vec<_>>() {
            self.abort_plan(&plan);
        }
        if self.local.starting_over {
            self.start_over_again();
        }
    }

    /// Ends the plans and probes that this member can no longer see through.
    pub(super) fn abandon_emergencies(&mut self) {
        let refusal = self.halt().err().unwrap_or(Refusal::Busy);
        self.abort_sealing(refusal.clone());
        for probe in std::mem::take(&mut self.trouble().probes) {
            self.emit(Event::Planned { request: probe.id, result: Err(refusal.clone()) });
        }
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
            max_level: config.max_level,
            applied_is_exact: config.applied_is_exact,
            adopt: config.adopt,
            promotion_lag: config.promotion_lag,
            logger: logger.clone(),
        }
    }
}

fn recorded(config: &Config, store: &impl Storage) -> Result<Option<Local>, StartError> {
    match store.local_record()?.map(wire::decode::<Local>).transpose()? {
        Some(Local { cluster, member, .. })
            if (cluster, member) != (config.cluster, config.member.id) =>
        {
            Err(StartError::Foreign { cluster, member })
        }
        Some(local) if local.disk_lost => Err(StartError::DiskLost),
        // A release on level 1 may have run since, and stored entries without clearing the mark.
        Some(local) if store.last_index()? > 0 => Ok(Some(Local { starting_over: false, ..local })),
        recorded => Ok(recorded),
    }
}
