//! What a crash can leave of a write whose [parts](Write::split) are stored one by one.
//!
//! Nothing that rests on a write is sent or applied until all of it is durable. So a part that is
//! missing has promised nothing, and a part that is there must only be safe to have kept:
//!
//! | Stored without what follows it | Why the member can go on |
//! |---|---|
//! | The local record | It rests only on what was durable before. If it enters an epoch, it describes the rest of the write, which is made again. |
//! | A snapshot, or some entries | A leader sent them, and they replaced only what cannot commit. Their term is stored before anything else happens. A snapshot is taken only if that term, or the stored one, has committed it. |
//! | All but the commit index | That may always lag. Where a change of members needs it, the log proves it. |

use raft::RaftState;
use raft::eraftpb::{ConfState, HardState};

use super::{require, term_before};
use crate::emergency::{LocalRecord, Rewind};
use crate::node::config::Config;
use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;
use crate::types::limits::MAX_INDEX;
use crate::types::{Rule, StartError};

/// A write that must come before anything else, and where it leaves the end of the log.
pub(crate) struct Unfinished {
    pub write: Write,
    pub last: u64,
}

/// The storage as `rest` will leave it, but for the entry in that.
pub(super) struct Stored {
    pub hard_state: HardState,
    pub conf_state: ConfState,
    pub first: u64,
    pub last: u64,
    pub checkpoint: Option<Checkpoint>,
    /// What is left of entering an epoch, or of taking a snapshot.
    pub rest: Option<Write>,
}

impl Stored {
    pub fn read(
        config: &Config,
        store: &impl Storage,
        local: Option<&LocalRecord>,
    ) -> Result<Self, StartError> {
        let RaftState { hard_state, conf_state } = store.initial_state()?;
        let (first, last, checkpoint) =
            (store.first_index()?, store.last_index()?, store.checkpoint()?);
        require(
            last < MAX_INDEX && (1..=last + 1).contains(&first),
            "the log's bounds are impossible",
        )?;
        let stored = Self { hard_state, conf_state, first, last, checkpoint, rest: None };
        let Some(local) = local else { return Ok(stored) };
        stored.after_entering(store, local)?.after_snapshot(config, store)
    }

    /// A leader's snapshot may be stored while the log that it replaces is still there.
    fn after_snapshot(self, config: &Config, store: &impl Storage) -> Result<Self, StartError> {
        let checkpoint = self.checkpoint.as_ref().filter(|at| at.index() >= self.first - 1);
        let Some((index, term)) = checkpoint.map(|at| (at.index(), at.term())) else {
            return Ok(self);
        };
        let agrees = if index < self.first {
            term_before(store, self.first)?.is_none_or(|own| own == term)
        } else {
            index <= self.last && store.term(index)? == term
        };
        if agrees || index == 0 {
            return Ok(self);
        }
        // Then the log and the hard state are both as they were before it. Otherwise the log is damaged.
        let commit = self.hard_state.commit;
        let may_be_torn = commit < index && commit <= self.last && index >= self.first;
        let snapshot = may_be_torn.then(|| store.snapshot(index, config.member.id.0).ok());
        let snapshot = snapshot.flatten().filter(|found| found.get_metadata().index == index);
        require(snapshot.is_some(), "the log does not lead to the snapshot")?;
        let rest = Some(Write { snapshot, ..Write::default() });
        Ok(Self { first: index + 1, last: index, rest, ..self })
    }

    fn after_entering(
        mut self,
        store: &impl Storage,
        local: &LocalRecord,
    ) -> Result<Self, StartError> {
        let Some((record, passage)) = local.promises().torn_passage(self.hard_state.term) else {
            // The state machine may still hold the history that this member has left. Nothing has
            // been stored since the write that dropped the log, so dropping it again loses nothing.
            self.rest = (local.starting_over && Rule::RepeatStartOver.holds()).then(|| Write {
                rewind: Some(Rewind { keep: None, quarantine: None }),
                ..Write::default()
            });
            return Ok(self);
        };
        let last = self.last;
        let mut write = Write::entering(local.member, record, passage);
        // Had the write been finished and its hard state lost, this would drop the new epoch's log.
        let term = record.epoch().first_term();
        let is_own_entry = write.entries.last().is_some_and(|entry| entry.index == last);
        let has_gone_on = !is_own_entry && store.term(last).is_ok_and(|found| found >= term);
        require(!has_gone_on && last >= passage.kept, "the term is not of the recorded epoch")?;
        if let Some(rewind) = &mut write.rewind {
            // The log is cut only once the quarantine is whole.
            rewind.quarantine.take_if(|quarantine| quarantine.last != last);
            if rewind.keep.is_none() {
                (self.first, self.checkpoint) = (1, None);
            }
        }
        let commit = passage.commit.min(passage.kept);
        let hard_state = HardState { term, commit, ..HardState::default() };
        Ok(Self { hard_state, last: passage.kept, rest: Some(write), ..self })
    }
}
