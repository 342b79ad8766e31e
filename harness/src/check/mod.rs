//! One checker per promise.
//!
//! The checkers never ask a node whether it behaved. They are shown what crosses its boundary
//! ([`Seen`]): writes, messages, applied entries, events and the answers to clients. The registry
//! is an output like any other, and is compared between members and against what the operator did.
//!
//! They also assert the steps of each promise's argument, on the [`State`] after each step of a run.

mod commits;
mod facts;
mod history;
mod linearizability;
mod p10_one_history;
mod p11_progress;
mod p12_proposals;
mod p13_claim;
mod p14_cover;
mod p1_carriage;
mod p1_elections;
mod p1_messages;
mod p1_raft;
mod p1_restart;
mod p2_levels;
mod p2_versions;
mod p3_authority;
mod p4_committed;
mod p5_fence;
mod p6_lossless;
mod p6_verdicts;
mod p7_stopped_zone;
mod p7_words;
mod p8_losses;
mod p9_rivals;
mod state;

use std::fmt;
use std::sync::Arc;

use raft_ext::raft::eraftpb::Entry;
use raft_ext::{
    Change, Config, Envelope, Epoch, Event, Plan, Registry, ReleaseLine, Status, Write,
};

pub(crate) use self::facts::{Call, Facts};
pub(crate) use self::p11_progress::Progress;
pub(crate) use self::p14_cover::Failover;
pub(crate) use self::state::{Running, Stance, State};
use crate::cluster::ClaimNews;
use crate::{Command, Image, Op, Reply};

/// What a run can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Raft's own guarantees hold, and with emergencies off nothing is forced, fenced or gated.
    P1,
    /// Members run the cluster version or the line after, and apply nothing newer than themselves.
    P2,
    /// An emergency needs an operator's signature, and epochs never fall.
    P3,
    /// What a survivor had committed is kept, and an epoch has one history.
    P4,
    /// A member that knows it is superseded stays out, until an operator promotes it.
    P5,
    /// After `Lossless`, no acknowledged write is lost and the history is linearizable.
    P6,
    /// Members that were given up while they were down commit nothing.
    P7,
    /// Every lost acknowledged write is in a quarantine, and counted.
    P8,
    /// Rival emergencies are detected and never merged.
    P9,
    /// Members with different histories never serve side by side in silence.
    P10,
    /// Members that can commit together serve, and nobody claims to serve while nothing commits.
    P11,
    /// A proposal takes effect at most once and whole, and one that a leader drops is refused.
    P12,
    /// Signers that share a claim never make rivals, and an automatic emergency is lossless.
    P13,
    /// The loss of a covered zone is recovered by one emergency, and only a plan that stands fences.
    P14,
    /// Once faults end, the runbook brings every member to one working cluster.
    Convergence,
    /// Nothing panics.
    Panic,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which one.
    pub promise: Promise,
    /// What was seen.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} violated: {}", self.promise, self.detail)
    }
}

impl std::error::Error for Violation {}

/// Something observed at one member.
#[derive(Clone, Copy)]
pub(crate) enum Seen<'a> {
    Started {
        config: &'a Config,
        epoch: Epoch,
    },
    /// A member has started, and has this registry where its state machine stands.
    Reopened {
        registry: &'a Arc<Registry>,
        digest: u64,
    },
    /// The process ended with this many writes still queued.
    Stopped {
        unfinished: u64,
    },
    DiskReplaced,
    /// From now on this id is another process's.
    DiskSwapped,
    /// A `Ready` of a node in `epoch`, before its write changes `disk`. `applied` is the state
    /// machine's digest.
    Writing {
        epoch: Epoch,
        write: &'a Write,
        disk: &'a Image,
        applied: u64,
    },
    /// A write made in `epoch` is durable.
    Synced {
        epoch: Epoch,
        disk: &'a Image,
    },
    /// The node handed out an envelope, which may have to wait for a write.
    Produced(&'a Envelope),
    Sent(&'a Envelope),
    /// The node has stored an append that ends at `last`, and that `told` it a commit index.
    Appended {
        told: u64,
        last: u64,
        commit: u64,
    },
    /// The node has stepped the signed record of `record`, from a member of another epoch.
    ToldOf {
        epoch: Epoch,
        record: Epoch,
        status: &'a Status,
    },
    /// The state machine went from digest `parent` to `digest`.
    Applied {
        epoch: Epoch,
        entry: &'a Entry,
        command: Option<&'a Command>,
        registry: Option<&'a Arc<Registry>>,
        parent: u64,
        digest: u64,
    },
    Restored {
        epoch: Epoch,
        digest: u64,
        line: ReleaseLine,
    },
    Event(&'a Event),
    Called {
        epoch: Epoch,
        key: &'a str,
        call: &'a Call,
    },
    Answered {
        op: Op,
        reply: &'a Reply,
    },
    /// These operations were proposed as one batch.
    Batched(&'a [Op]),
    /// A proposal that begins with `op` reached the member that led the term it was meant for.
    Forwarded {
        op: u64,
        term: u64,
        appended: bool,
    },
    /// The node could not read what a message of `term` carried after the index `after`.
    Unreadable {
        term: u64,
        after: u64,
        status: &'a Status,
    },
    /// This leader has been in touch with `other` for several election time-outs.
    Met {
        other: u64,
        leaders: View,
        others: View,
    },
    Progress(Progress<'a>),
    Requested(&'a Change),
    /// The operator removed a member that this leader knew to be sealed for the plan.
    ChoseOver(Epoch),
    /// The operator signed and submitted a plan.
    Authorised(&'a Plan),
    /// This is at no member.
    Claim(ClaimNews<'a>),
    /// Nor is this.
    Failover(Failover<'a>),
}

/// What a member holds, and what it says of itself.
#[derive(Clone, Copy)]
pub(crate) struct View {
    pub epoch: Epoch,
    /// The state machine's digest.
    pub digest: u64,
    pub serves: bool,
    pub alarmed: bool,
}

/// `Err` describes a violation.
type Finding = Result<(), String>;

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($holds:expr, $($detail:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($detail)+));
        }
    }};
}
use require;

trait Checker {
    /// Judges one observation at member `id`. `facts` do not include it yet.
    fn observe(&mut self, _facts: &Facts, _id: u64, _seen: Seen) -> Finding {
        Ok(())
    }

    /// Judges the state in which a step of member `id` has left the cluster.
    fn inspect(&mut self, _facts: &Facts, _id: u64, _state: &State) -> Finding {
        Ok(())
    }

    /// Judges the run so far as a whole.
    fn conclude(&self, _facts: &Facts) -> Finding {
        Ok(())
    }
}

/// Shows every observation to every checker, and keeps the first violation.
pub(crate) struct Auditor {
    facts: Facts,
    checkers: Vec<(Promise, Box<dyn Checker>)>,
    /// It is apart from the others, because it also judges a status.
    losses: p8_losses::LostWrites,
    expects_two_histories: bool,
    violation: Option<Violation>,
}

impl Auditor {
    pub fn new() -> Self {
        Self {
            facts: Facts::default(),
            losses: p8_losses::LostWrites::default(),
            expects_two_histories: false,
            checkers: vec![
                (Promise::P1, Box::<p1_raft::Raft>::default()),
                (Promise::P1, Box::new(p1_restart::Restart)),
                (Promise::P2, Box::new(p2_versions::Versions)),
                (Promise::P1, Box::new(p1_elections::Elections)),
                (Promise::P1, Box::<p1_messages::Messages>::default()),
                (Promise::P2, Box::<p2_levels::Levels>::default()),
                (Promise::P3, Box::<p3_authority::Authority>::default()),
                (Promise::P4, Box::<p4_committed::Committed>::default()),
                (Promise::P5, Box::<p5_fence::Fence>::default()),
                (Promise::P6, Box::new(p6_lossless::Lossless)),
                (Promise::P6, Box::new(p6_verdicts::Verdicts)),
                (Promise::P7, Box::<p7_stopped_zone::StoppedZone>::default()),
                (Promise::P7, Box::<p7_words::Words>::default()),
                (Promise::P9, Box::new(p9_rivals::Rivals)),
                (Promise::P10, Box::<p10_one_history::OneHistory>::default()),
                (Promise::P11, Box::new(p11_progress::Liveness)),
                (Promise::P12, Box::<p12_proposals::Proposals>::default()),
                (Promise::P13, Box::<p13_claim::SharedClaim>::default()),
                (Promise::P14, Box::<p14_cover::Cover>::default()),
            ],
            violation: None,
        }
    }

    /// Adds the checks that only a member with a driver can fail.
    pub fn watch_drivers(&mut self) {
        self.checkers.push((Promise::P1, Box::<p1_carriage::Carriage>::default()));
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn expect_two_histories(&mut self) {
        self.expects_two_histories = true;
        self.checkers.retain(|(promise, _)| *promise == Promise::P10);
    }

    pub fn observe(&mut self, id: u64, seen: Seen) {
        for (promise, checker) in &mut self.checkers {
            if let Err(detail) = checker.observe(&self.facts, id, seen) {
                self.violation.get_or_insert(Violation { promise: *promise, detail });
            }
        }
        if !self.expects_two_histories
            && let Err(detail) = self.losses.observe(&self.facts, id, seen)
        {
            self.violation.get_or_insert(Violation { promise: Promise::P8, detail });
        }
        if let Err(detail) = self.facts.absorb(id, seen)
            && !self.expects_two_histories
        {
            let forced = self.facts.decided().next().is_some();
            let promise = if forced { Promise::P4 } else { Promise::P1 };
            self.violation.get_or_insert(Violation { promise, detail });
        }
    }

    pub fn inspect(&mut self, id: u64, state: &State) {
        if self.expects_two_histories || self.facts.founders_differ {
            return;
        }
        let Facts { commits, members, .. } = &mut self.facts;
        if let Err(detail) = commits.absorb(members, state) {
            self.violation.get_or_insert(Violation { promise: Promise::P1, detail });
        }
        for (promise, checker) in &mut self.checkers {
            if let Err(detail) = checker.inspect(&self.facts, id, state) {
                self.violation.get_or_insert(Violation { promise: *promise, detail });
            }
        }
    }

    /// The first violation that a single observation showed.
    pub fn violation(&self) -> Result<(), Violation> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    pub fn conclude(&self) -> Result<(), Violation> {
        self.violation()?;
        let promise = Promise::P8;
        self.losses.conclude(&self.facts).map_err(|detail| Violation { promise, detail })?;
        self.checkers.iter().try_for_each(|&(promise, ref checker)| {
            checker.conclude(&self.facts).map_err(|detail| Violation { promise, detail })
        })
    }

    pub fn check_losses(&self, status: &Status) -> Result<u64, Violation> {
        let promise = Promise::P8;
        self.losses.check_end(&self.facts, status).map_err(|detail| Violation { promise, detail })
    }
}
