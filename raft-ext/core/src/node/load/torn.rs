//! What a crash can leave of a write whose [parts](Write::split) are stored one by one.
//!
//! Nothing that rests on a write is sent or applied until all of it is durable. So a part that is
//! missing has promised nothing, and a part that is there must only be safe to have kept:
//!
//! | Stored without what follows it | Why the member can go on |
//! |---|---|
//! | The local record | It rests only on what was durable before. If it enters an epoch, it describes the rest of the write, which is made again. |
//! | A snapshot, or some entries | A leader sent them, and they replaced only what cannot commit. Their term is stored before anything else happens. |
//! | All but the commit index | That may always lag. Where a change of members needs it, the log proves it. |

use raft::RaftState;
use raft::eraftpb::{ConfState, HardState};

use crate::emergency::{LocalRecord, Rewind};
use crate::node::config::Config;
use crate::node::storage::{Storage, Write};
use crate::registry::Checkpoint;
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
    /// What is left of entering an epoch.
    pub rest: Option<Write>,
}

impl Stored {
    pub fn read(store: &impl Storage, local: Option<&LocalRecord>) -> Result<Self, StartError> {
        let RaftState { hard_state, conf_state } = store.initial_state()?;
        let (first, last, checkpoint) =
            (store.first_index()?, store.last_index()?, store.checkpoint()?);
        let mut stored = Self { hard_state, conf_state, first, last, checkpoint, rest: None };
        let Some(local) = local else { return Ok(stored) };
        let Some((record, passage)) = local.promises().torn_passage(stored.hard_state.term) else {
            // The state machine may still hold the history that this member has left. Nothing has
            // been stored since the write that dropped the log, so dropping it again loses nothing.
            stored.rest = (local.starting_over && Rule::RepeatStartOver.holds()).then(|| Write {
                rewind: Some(Rewind { keep: None, quarantine: None }),
                hard_state: Some(stored.hard_state.clone()),
                must_sync: true,
                ..Write::default()
            });
            return Ok(stored);
        };
        let mut write = Write::entering(local.member, record, passage);
        // Had the write been finished and its hard state lost, this would drop the new epoch's log.
        let term = record.epoch().first_term();
        let is_own_entry = write.entries.last().is_some_and(|entry| entry.index == last);
        let has_gone_on = !is_own_entry && store.term(last).is_ok_and(|found| found >= term);
        if has_gone_on || last < passage.kept {
            return Err(StartError::Damaged("the term is not of the recorded epoch".into()));
        }
        if let Some(rewind) = &mut write.rewind {
            // The log is cut only once the quarantine is whole.
            rewind.quarantine.take_if(|quarantine| quarantine.last != last);
            if rewind.keep.is_none() {
                (stored.first, stored.checkpoint) = (1, None);
            }
        }
        let commit = passage.commit.min(passage.kept);
        let hard_state = HardState { term, commit, ..HardState::default() };
        Ok(Self { hard_state, last: passage.kept, rest: Some(write), ..stored })
    }
}

/// The write of a term that only the log has. That term has had its leader, so the member gives its
/// vote to nobody else.
pub(super) fn lost_term(config: &Config, stored: HardState, last_term: u64) -> Option<Write> {
    (last_term > stored.term).then(|| Write {
        hard_state: Some(HardState { term: last_term, vote: config.member.id.0, ..stored }),
        must_sync: true,
        ..Write::default()
    })
}
