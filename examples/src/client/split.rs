//! Members that disagree on the epoch. The operator's shell may reach two sides that cannot reach
//! each other, and is then the only one to know.

use std::fmt;

use serde::Serialize;

use super::{Contact, Survey};
use crate::api::{EpochView, StatusView};

/// A member that is in another epoch than the one that a command turns to, and is not fenced.
#[derive(Serialize)]
pub struct Dissent {
    pub id: u64,
    #[serde(flatten)]
    pub epoch: EpochView,
    /// Neither epoch supersedes the other.
    pub rival: bool,
    pub serving: bool,
}

impl fmt::Display for Dissent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.serving { "serving in" } else { "in" };
        let rival = if self.rival { "rival " } else { "" };
        write!(f, "member {} is {state} {rival}epoch {}", self.id, self.epoch)
    }
}

impl Survey {
    /// Whether some other history is as good a choice as `chosen`'s.
    pub fn is_contested(&self, chosen: &Contact, dissent: &[Dissent]) -> bool {
        let serves = |id| self.status_of(id).is_some_and(StatusView::is_serving);
        let mut strangers = chosen.status.alarms.iter().filter(|alarm| alarm.is_other_history());
        chosen.status.mode == "conflict"
            || dissent.iter().any(|other| other.rival)
            || strangers.any(|alarm| serves(alarm.member))
    }

    /// The members that disagree with `chosen`, in order of id.
    pub fn dissent(&self, chosen: &Contact) -> Vec<Dissent> {
        let own = chosen.status.epoch_view();
        // A member with an empty log has yet to join any history.
        let takes_part = |status: &StatusView| !status.is_fenced() && status.last_index > 0;
        let others = self.answered.iter().filter(|other| takes_part(&other.status));
        let mut dissent: Vec<_> = others
            .filter(|other| other.status.epoch_view().differs_from(&own))
            .map(|other| Dissent {
                id: other.status.id,
                epoch: other.status.epoch_view(),
                rival: are_rivals(chosen, other),
                serving: other.status.is_serving(),
            })
            .collect();
        dissent.sort_by_key(|dissent| dissent.id);
        dissent
    }
}

/// Whether two members in different epochs are known to have rival histories.
fn are_rivals(one: &Contact, other: &Contact) -> bool {
    let (earlier, later) =
        if one.status.epoch < other.status.epoch { (one, other) } else { (other, one) };
    // A side that went on without an epoch, and knows it, is that epoch's rival.
    let is_known = earlier.status.rival_epochs.contains(&later.status.epoch);
    let earlier = earlier.status.epoch_view();
    is_known
        || earlier.epoch == later.status.epoch
        || earlier.epoch > 0 && later.plan().is_some_and(|plan| !earlier.yields_to(&plan))
}
