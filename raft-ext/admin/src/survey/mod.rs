//! What several members' statuses show together, and what to do about it.
//!
//! A member knows only its own side of a broken link. An operator's shell may reach both sides, and
//! is then the only one to know that they disagree. All here is a pure function of the statuses;
//! fetching them is left out.

mod adoption;
mod checkup;
mod cover;
mod dissent;
mod exposure;
mod next_step;
mod outage;
#[cfg(feature = "cli")]
mod zone_work;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use raft_ext_core::MemberId;

#[cfg(feature = "cli")]
pub(crate) use checkup::{Checkup, Finding};
pub use dissent::Dissent;
pub use next_step::Step;
#[cfg(feature = "cli")]
pub(crate) use zone_work::{Due, ZoneWork};

use crate::failure::Failure;
use crate::forms::{AutopilotView, StatusView};

/// The statuses of the members of one cluster that answered. Collect them into one.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The best first.
    statuses: Vec<StatusView>,
    /// Why the others gave none, where that is known yet.
    pub(crate) failures: BTreeMap<MemberId, Failure>,
}

impl Survey {
    /// The statuses, that of the best member to talk to first.
    ///
    /// A later epoch always wins, even if only an earlier one can serve: a zone that was given up
    /// may be alive, and believe that it still leads.
    pub fn statuses(&self) -> &[StatusView] {
        &self.statuses
    }

    /// What member `id` answered.
    pub fn status_of(&self, id: MemberId) -> Option<&StatusView> {
        self.statuses.iter().find(|status| status.id == id)
    }

    pub(crate) fn by_id(&self) -> Vec<&StatusView> {
        let mut statuses: Vec<_> = self.statuses.iter().collect();
        statuses.sort_by_key(|status| status.id);
        statuses
    }

    pub(crate) fn add(&mut self, status: StatusView) {
        self.statuses.push(status);
        self.statuses.sort_by_key(|status| {
            let leads = status.leader == Some(status.id);
            let takes_part = !status.is_fenced();
            Reverse((status.epoch, takes_part, status.is_serving(), leads, status.applied_index))
        });
    }
}

/// The last that any of these members has heard from each autopilot, in order of name.
pub(crate) fn latest_check_ins<'a>(
    statuses: impl IntoIterator<Item = &'a StatusView>,
) -> Vec<&'a AutopilotView> {
    let mut heard: Vec<_> = statuses.into_iter().flat_map(|status| &status.autopilots).collect();
    heard.sort_by_key(|one| (&one.operator, one.last_heard_ms.unwrap_or(u64::MAX)));
    heard.dedup_by_key(|one| &one.operator);
    heard
}

impl FromIterator<StatusView> for Survey {
    fn from_iter<I: IntoIterator<Item = StatusView>>(statuses: I) -> Self {
        let mut survey = Self::default();
        statuses.into_iter().for_each(|status| survey.add(status));
        survey
    }
}
