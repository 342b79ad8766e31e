//! What can be found wrong, and the mistake that usually lies behind each.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;

use crate::types::Tick;

/// Lines of the diary that a failure shows.
const SHOWN: usize = 12;

pub const ONE_STATE: &str = "members never diverge";
pub const ONCE: &str = "a write takes effect once";
pub const WRITES_SURVIVE: &str = "acknowledged writes survive, unless they are counted as lost";
pub const LOST_STAYS_LOST: &str = "lost writes never reappear";
pub const FRESH_READS: &str = "a read sees every write that was acknowledged before it began";
pub const FENCE_HOLDS: &str = "a member that is fenced ends its reads";
pub const TWO_LINES: &str = "the second binary follows the first";
pub const STARTS: &str = "a member starts";
pub const KEEPS_RUNNING: &str = "a member keeps running";
pub const RECOVERS: &str = "the cluster recovers";

/// What an embedder may have got wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Mistake {
    #[display(
        "the state machine is not deterministic, or the loop skips committed entries, such as those of a `LightReady`"
    )]
    Applying,
    #[display(
        "the state is not saved atomically with its index, or the node is told another index than the state has reached"
    )]
    Restart,
    #[display(
        "the state machine outlives a crash and is handed its entries again, for want of `Config::position`; or it is not emptied when `Rewind::keep` is `None`"
    )]
    AppliedTwice,
    #[display(
        "a snapshot leaves out part of the state or holds later writes, or restoring one does not replace the whole state"
    )]
    Snapshot,
    #[display(
        "the state machine is not emptied when `Rewind::keep` is `None`, durably and before that write counts as persisted; or `applied_is_exact` is set, and the machine has applied more than `raft.applied`"
    )]
    StartOver,
    #[display(
        "the state machine saves only an index, which cannot tell two histories apart; save `Node::position` with the state, and set `Config::position`"
    )]
    BareIndex,
    #[display(
        "persisted messages leave, or the node is advanced, before a write with `must_sync` is synced"
    )]
    Durability,
    #[display(
        "a `Write` is stored neither atomically nor in the order of `Write::split`; or the log is dropped before the snapshot, or the state machine and then its checkpoint, is durable; or the state machine is ahead of the log, or is not durably emptied when `Rewind::keep` is `None`"
    )]
    StoredState,
    #[display(
        "the loop does not store all that `Ready::take_write` gives, its rewind and snapshot included"
    )]
    IgnoredWrite,
    #[display("the loop makes no snapshot when `Node::snapshot_wanted` asks")]
    NoSnapshot,
    #[display(
        "the loop drops some of the messages, events or committed entries of a `Ready` or a `LightReady`, or never reports what it has persisted and applied"
    )]
    Stuck,
    #[display(
        "if the message is raft-rs's, the storage does not read back what was written, and `check_storage` may say how; or a write was not synced in time"
    )]
    Unknown,
    #[display(
        "the loop serves a read before the index of its `ReadState` is applied, or without `Node::read_index`"
    )]
    EarlyRead,
    #[display("the loop keeps its waiting reads on `Event::Fenced`")]
    FencedRead,
    #[display(
        "the loop goes on after a write or a sync has failed, as if it had succeeded; stop the member instead"
    )]
    IgnoredDiskError,
    #[display(
        "a snapshot is not written and read in the format of `Checkpoint::line`, a command of the new line is proposed before `Node::is_active` says so, or some of the log outlives `SnapshotWanted::compact`"
    )]
    Versions,
    #[display("the binaries are not of adjacent lines, the older first; see `Binary::following`")]
    Binaries,
}

pub struct Finding {
    rule: &'static str,
    found: String,
    mistake: Mistake,
}

pub type Checked<T = ()> = Result<T, Finding>;

impl Finding {
    pub fn new(rule: &'static str, mistake: Mistake, found: impl Into<String>) -> Self {
        Self { rule, found: found.into(), mistake }
    }

    pub fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
        Self::new(KEEPS_RUNNING, Mistake::Unknown, format!("it panicked: {text}"))
    }

    /// `suspects` are the mistakes that the run has lately given a chance, which can show as any other.
    pub fn into_failure(
        self,
        seed: u64,
        diary: Vec<(Tick, String)>,
        suspects: &BTreeSet<Mistake>,
    ) -> Failure {
        let story = diary.into_iter().map(|(tick, line)| format!("tick {tick}: {line}")).collect();
        let is_about_reads = [FRESH_READS, FENCE_HOLDS].contains(&self.rule);
        let mut guesses = Vec::from_iter(suspects.iter().copied().filter(|_| !is_about_reads));
        guesses.push(self.mistake);
        // A restart or a snapshot may only have happened to come first.
        if self.rule == ONE_STATE && self.mistake != Mistake::Applying {
            guesses.push(Mistake::Applying);
        }
        let likely = Vec::from_iter(guesses.iter().map(Mistake::to_string)).join("; or else ");
        Failure { seed, rule: self.rule, found: self.found, likely, story }
    }
}

/// A run that went wrong. Its `Debug` is its `Display`, so that `unwrap` gives a readable report.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed that repeats the run.
    pub seed: u64,
    /// The rule that was broken.
    pub rule: &'static str,
    /// What was seen.
    pub found: String,
    /// The mistake that usually leads to that. It is a guess.
    pub likely: String,
    /// Every fault and operator's step of the run, in order. The report shows the last few.
    pub story: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, rule, found, likely, story } = self;
        writeln!(f, "seed {seed} breaks the rule that {rule}")?;
        write!(f, "Found: {found}\nLikely mistake: {likely}\nLeading up to it:")?;
        story[story.len().saturating_sub(SHOWN)..]
            .iter()
            .try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
