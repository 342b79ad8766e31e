//! Carrying out an emergency, on the members that survive it and on those that it leaves out.
//!
//! | Step | File | What a member does |
//! |---|---|---|
//! | Plan | `planning` | The coordinator asks everyone for a report, and drafts a plan. Nothing changes. |
//! | Seal, decide | `sealing` | Each survivor promises its log to the signed plan. The coordinator decides or aborts. |
//! | Fence | `fencing` | The record of the decision spreads. A member that it leaves out stops. |
//! | Install, return | `entering` | A member moves to the new epoch, in one write. |
//!
//! `exclusion` stops a member for good. What each step decides is worked out by the pure functions
//! of `emergency`; these files send, wait and write.

mod coordinator;
pub(crate) mod entering;
mod exclusion;
pub(crate) mod fencing;
mod planning;
pub(crate) mod reporting;
mod sealing;
#[cfg(test)]
mod tests;

use self::coordinator::{Probe, Sealing};
use self::entering::Entering;
use crate::node::admission::histories::Alarms;
use crate::node::parts::Parts;
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::types::{Alarm, Epoch, Refusal, Rule};

/// What an emergency needs in memory. What must outlast a restart is in the local record.
#[derive(Default)]
pub(crate) struct Recovery(Option<Box<UnderWay>>);

#[derive(Default)]
struct UnderWay {
    probes: Vec<Probe>,
    sealing: Option<Sealing>,
    /// The first plan that this run was sealed for. Every later seal has a higher number.
    first_seal: Option<Epoch>,
    entering: Option<Entering>,
    rejoin_refusal: Option<Refusal>,
}

impl Recovery {
    /// Whether nothing of an emergency has happened in this run.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    /// Why the cluster does not take this member back.
    pub fn rejoin_refusal(&self) -> Option<&Refusal> {
        self.0.as_ref()?.rejoin_refusal.as_ref()
    }
}

/// Recovery's state, with the parts of the node that it acts on.
pub(crate) struct Recovering<'a, S: Storage> {
    state: &'a mut UnderWay,
    parts: &'a mut Parts<S>,
    /// An emergency interrupts whatever clients have under way.
    requests: &'a mut Requests,
    alarms: &'a mut Alarms,
}

impl<'a, S: Storage> Recovering<'a, S> {
    pub fn new(
        recovery: &'a mut Recovery,
        parts: &'a mut Parts<S>,
        requests: &'a mut Requests,
        alarms: &'a mut Alarms,
    ) -> Self {
        Self { state: recovery.0.get_or_insert_default(), parts, requests, alarms }
    }

    pub fn tick(&mut self) {
        self.tick_probes();
        self.tick_seals();
        self.tick_records();
    }

    /// Takes up what an earlier run left unfinished.
    pub fn resume(&mut self) {
        // Deciding and installing are one write, so a plan of its own that is still open was not decided.
        let plans = self.parts.promises().seals.iter().map(|seal| seal.plan());
        let own = plans.filter(|plan| plan.coordinator() == self.parts.id());
        for plan in own.cloned().collect::<Vec<_>>() {
            self.abort_plan(&plan);
        }
        if !Rule::RepeatStartOver.holds() {
            self.end_start_over();
        }
    }
}

/// Whether it knows of another history that is taking writes, and that no plan has settled.
pub(crate) fn is_in_conflict(parts: &Parts<impl Storage>, alarms: &Alarms) -> bool {
    !parts.promises().rivals.is_empty()
        || alarms.raised().any(|alarm| matches!(alarm, Alarm::Disowned { .. }))
}
