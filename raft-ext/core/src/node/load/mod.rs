//! Reads a storage at start-up, and checks all that raft-rs would panic on.

mod torn;

use std::sync::Arc;

use raft::eraftpb::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, StorageError};

use self::torn::Stored;
pub(crate) use self::torn::Unfinished;
use crate::emergency::LocalRecord;
use crate::node::config::Config;
use crate::node::storage::{Storage, Write};
use crate::registry::{Checkpoint, Position, RegistryTimeline, control};
use crate::types::{Epoch, ReleaseLine, Rule, StartError, codec};

/// How much of the log is in memory at once.
const CHUNK_BYTES: u64 = 4 << 20;

pub(crate) struct Loaded {
    /// Applied as far as the log is known to be committed.
    pub timeline: RegistryTimeline,
    /// Where the state machine stands.
    pub applied: u64,
    first: u64,
    /// Where the log ends, once the storage is whole.
    pub last: u64,
    pub unfinished: Option<Unfinished>,
    /// The newest line that the snapshot or an entry after it is written in.
    line: Option<ReleaseLine>,
}

fn require(holds: bool, damage: &str) -> Result<(), StartError> {
    if holds { Ok(()) } else { Err(StartError::Damaged(damage.into())) }
}

fn unusable(fault: &str) -> StartError {
    StartError::Config(fault.into())
}

impl Loaded {
    pub fn read(
        config: &Config,
        store: &impl Storage,
        local: Option<&LocalRecord>,
    ) -> Result<Self, StartError> {
        let Stored { hard_state, conf_state, first, last, checkpoint, rest } =
            Stored::read(config, store, local)?;
        let adopting = local.is_none() && (config.bare || last > 0 || hard_state.term > 0);
        require(!adopting || checkpoint.is_none(), "the local record is missing")?;
        require(
            last > 0 || !local.is_some_and(LocalRecord::began_with_data),
            "the data that this member began with is missing, as when a crash cuts an import short",
        )?;
        if adopting {
            check_adoption(config, &hard_state, conf_state)?;
        }
        let timeline = base(config, store, checkpoint.as_ref(), first)?;
        // A state machine that has yet to start over stands in a history that is gone.
        let is_stale =
            local.is_some_and(|local| local.starting_over) && Rule::RepeatStartOver.holds();
        let applied = timeline.index().max(if is_stale { 0 } else { config.applied() });
        let position = config.position.filter(|_| !is_stale);
        if let Some(Position { cluster, index, term, .. }) = position {
            // Past the end of the log, an earlier epoch's entry is one that an emergency dropped.
            // Any other shows that the log has lost it.
            let is_of_earlier_epoch = term < local.map_or(0, |l| l.promises().epoch().first_term());
            if cluster != config.cluster || index > last && is_of_earlier_epoch {
                return Err(StartError::StaleMachine { index });
            }
        }
        if config.applied() < first - 1 && checkpoint.is_none() && !is_stale {
            return Err(unusable(
                "`position` or `raft.applied` is before the start of the log, and no snapshot covers the gap; restore the state machine, and say where it stands",
            ));
        }
        let has_snapshot = rest.as_ref().is_some_and(|write| write.snapshot.is_some());
        if let Some(checkpoint) = checkpoint.as_ref().filter(|_| !is_stale && !has_snapshot) {
            check_machine(config, store, checkpoint)?;
        }
        let recorded = local.map_or(0, |local| local.promises().committed);
        let commit = hard_state.commit.max(applied).max(recorded);
        require(commit <= last, "the log ends before entries that were committed")?;
        // Raft names the last committed entry in votes, and a leader's appends must follow it.
        if commit > 0 && commit < first && timeline.registry().term() == 0 {
            return Err(unusable(
                "the storage has forgotten the term of its last committed entry; keep that entry or its term when you compact",
            ));
        }

        let base = timeline.index();
        let is_seeded = checkpoint.is_none();
        let line = checkpoint.map(|checkpoint| checkpoint.line());
        let mut stored = Self { timeline, applied, first, last, unfinished: None, line };
        let last_term = stored.replay(store, commit, last, adopting)?;
        if let Some(local) = local.filter(|_| is_seeded) {
            stored.check_seed(local)?;
        }
        position.map_or(Ok(()), |position| stored.check_position(&position))?;
        let epoch = local.map_or(Epoch::FIRST, |local| local.promises().epoch());
        // A torn write can leave a snapshot and entries without their term. But none of those entries
        // was then committed or applied here.
        require(
            commit == base || stored.timeline.registry().term() <= hard_state.term,
            "the committed log is of a later term than the hard state",
        )?;
        require(
            epoch.has_term(hard_state.term) && epoch.has_term(hard_state.term.max(last_term))
                || !Rule::EpochTerms.holds(),
            "the term is not of the recorded epoch",
        )?;
        require(
            stored.timeline.registry().epoch().number() <= epoch.number(),
            "the log is of a later epoch than the local record",
        )?;
        let is_term_lost = last_term > hard_state.term;
        // A member tells a leader of its disk only once it has stored a term. So this is no torn
        // write, and the member may have forgotten a vote.
        let is_on_record = |local: &LocalRecord| {
            let registry = stored.timeline.projected(u64::MAX);
            registry.member(local.member).is_some_and(|member| member.disk == Some(local.disk))
        };
        require(
            hard_state.term > 0 || !local.is_some_and(is_on_record),
            "the hard state is missing",
        )?;
        if let Some(mut write) = rest.or_else(|| is_term_lost.then(Write::default)) {
            // raft-rs is to start on what that write leaves, and the state machine may be further on.
            let state = write.hard_state.get_or_insert(hard_state);
            state.commit = state.commit.max(commit);
            if is_term_lost {
                // That term has had its leader, so this member gives its vote to nobody else.
                (state.term, state.vote) = (last_term, config.member.id.0);
            }
            write.must_sync = true;
            stored.timeline.observe(&write.entries);
            stored.last += write.entries.len() as u64;
            stored.unfinished = Some(Unfinished { write, last: stored.last });
        }
        Ok(stored)
    }

    /// With no checkpoint, the founders have stood in for all that is gone from the log. Had that
    /// changed the members, this one would count votes among voters that are no longer a majority.
    /// It cannot have if it was committed before the adoption, or if `Genesis` comes after it.
    fn check_seed(&self, local: &LocalRecord) -> Result<(), StartError> {
        let index = self.first - 1;
        let precedes_founding =
            index <= local.adopted_at || self.timeline.projected(u64::MAX).founded;
        if !precedes_founding && Rule::RegistryFromLog.holds() {
            return Err(StartError::Truncated { index });
        }
        Ok(())
    }

    /// A machine that is behind the snapshot is about to be replaced by it, whatever it holds.
    fn check_position(&self, claimed: &Position) -> Result<(), StartError> {
        let &Position { cluster, index, .. } = claimed;
        let own = self.timeline.at(index).and_then(|at| Position::new(cluster, index, at));
        if index < self.applied || own.is_some_and(|own| own.is_same(claimed)) {
            return Ok(());
        }
        Err(StartError::StaleMachine { index })
    }

    /// Runs the log through the timeline, and returns its last term.
    fn replay(
        &mut self,
        store: &impl Storage,
        commit: u64,
        last: u64,
        adopting: bool,
    ) -> Result<u64, StartError> {
        let (mut index, mut term) = (self.timeline.index(), self.timeline.registry().term());
        while index < last {
            let entries =
                store.entries(index + 1, last + 1, CHUNK_BYTES, GetEntriesContext::empty(false))?;
            require(!entries.is_empty(), "the log has a gap")?;
            for entry in &entries {
                require(
                    entry.index == index + 1 && entry.term >= term.max(1),
                    "the log is out of order",
                )?;
                index = entry.index;
                term = entry.term;
                self.note(entry, adopting)?;
            }
            self.timeline.observe(&entries);
            while self.timeline.advance(commit.min(index)).is_some() {}
            self.timeline.forget_before(self.applied);
        }
        Ok(term)
    }

    fn note(&mut self, entry: &Entry, adopting: bool) -> Result<(), StartError> {
        if adopting && control::is_reserved(&entry.context) {
            return Err(StartError::Damaged("the local record is missing".into()));
        }
        if adopting && entry.index > self.applied && !codec::has_type(entry, EntryType::EntryNormal)
        {
            return Err(unusable(
                "the log holds a conf change that is not applied; let the old binary apply it before adopting",
            ));
        }
        self.line = self.line.max(control::line_needed(entry)?);
        Ok(())
    }

    /// Checks the configured zone and binary against the data.
    pub fn check_member(
        &self,
        config: &Config,
        local: Option<&LocalRecord>,
    ) -> Result<(), StartError> {
        let (registry, id, binary) = (self.timeline.registry(), config.member.id, &config.binary);
        if let Some(member) =
            registry.member(id).filter(|member| member.info.zone != config.member.zone)
        {
            return Err(StartError::WrongZone { registered: member.info.zone.clone() });
        }
        // Only the current cluster version judges a binary. A member that is fenced, or overruled,
        // or that stopped while replaying the log from before it was added, does not know it; its
        // peers will tell it.
        let judged = registry.member(id).is_some()
            && local.is_some_and(|local| {
                local.line != binary.line()
                    && !local.is_overruled
                    && local.promises().fenced_by().is_none()
            });
        let is_ready = self.first > registry.versions.lowered_at;
        let left_behind =
            registry.downgrade().filter(|_| judged && !is_ready).map(|downgrade| downgrade.from);
        let opens = |line| Some(line) >= self.line.max(left_behind);
        if opens(binary.line()) && (!judged || registry.check_binary(id, binary).is_ok()) {
            return Ok(());
        }
        // A registry that cannot judge must not advise either: the line after the data's own may be
        // two past the cluster version.
        let mut allowed = registry.allowed_lines(id);
        allowed.retain(|line| judged && opens(*line));
        if allowed.is_empty() {
            allowed.extend(self.line);
        }
        Err(StartError::Version { member: id, version: binary.clone(), allowed })
    }
}

/// The timeline at the last index before the log is needed.
fn base(
    config: &Config,
    store: &impl Storage,
    checkpoint: Option<&Checkpoint>,
    first: u64,
) -> Result<RegistryTimeline, StartError> {
    if let Some(checkpoint) = checkpoint {
        let index = checkpoint.index();
        if index < first - 1 {
            return Err(StartError::Truncated { index: first - 1 });
        }
        let mut timeline = RegistryTimeline::new(index, checkpoint.registry().clone());
        timeline.take_notes(checkpoint);
        return Ok(timeline);
    }
    let mut registry = config.seed_registry();
    if first > 1 {
        if !config.adopt {
            return Err(StartError::Truncated { index: first - 1 });
        }
        // Without that term, the record of terms starts with the first entry.
        if let Some(term) = term_before(store, first)? {
            require(term > 0, "the log starts after an entry with no term")?;
            registry.start_history(first - 1, term);
        }
    }
    Ok(RegistryTimeline::new(first - 1, Arc::new(registry)))
}

/// The term of the entry before the log, unless the storage forgot it on compacting.
fn term_before(store: &impl Storage, first: u64) -> raft::Result<Option<u64>> {
    match store.term(first - 1) {
        Err(raft::Error::Store(StorageError::Compacted | StorageError::Unavailable)) => Ok(None),
        term => term.map(Some),
    }
}

/// Entries are handed out from after the checkpoint. A state machine that is behind that would skip
/// some in silence, unless there is a snapshot to restore it from. One that says nothing of where it
/// stands may have lost its files. It must be of this very checkpoint: a copy that was made for a
/// peer can be of a later index, or from before a start-over.
fn check_machine(config: &Config, store: &impl Storage, at: &Checkpoint) -> Result<(), StartError> {
    let (applied, index) = (config.applied(), at.index());
    let name = |of: &Checkpoint| (of.index(), of.term(), of.registry().epoch());
    let is_at_checkpoint = |snapshot: Snapshot| {
        Checkpoint::from_snapshot(&snapshot).is_ok_and(|(own, _)| name(&own) == name(at))
    };
    if applied < index && !store.snapshot(index, config.member.id.0).is_ok_and(is_at_checkpoint) {
        return Err(StartError::MachineBehind { applied, index });
    }
    Ok(())
}

fn check_adoption(
    config: &Config,
    hard_state: &HardState,
    conf: ConfState,
) -> Result<(), StartError> {
    if !config.adopt {
        Err(unusable(
            "the storage holds a log but no local record; if a bare RawNode wrote it, set `adopt`",
        ))
    } else if !config.seed_registry().has_conf_state(conf) {
        Err(unusable(
            "the founders are not the stored ConfState; list its voters and learners, and leave any joint configuration first",
        ))
    } else if !Epoch::FIRST.has_term(hard_state.term) {
        Err(unusable("the stored term is 10^12 or more, and those terms belong to later epochs"))
    } else {
        Ok(())
    }
}
