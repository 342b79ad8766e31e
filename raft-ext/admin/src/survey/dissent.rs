//! Members that disagree on the epoch.

use std::fmt;

use raft_ext_core::{MemberId, Plan};
use serde::Serialize;

use super::Survey;
use crate::forms::{EpochView, StatusView, plain};

/// A member that is in another epoch than the one that a command turns to, and is not fenced.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dissent {
    /// The member.
    #[serde(with = "plain")]
    pub id: MemberId,
    /// Its epoch.
    #[serde(flatten)]
    pub epoch: EpochView,
    /// Whether it is known that neither epoch supersedes the other.
    pub rival: bool,
    /// Whether it takes requests.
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
    /// The members that disagree with `chosen` on the epoch, in order of id.
    ///
    /// Numbers alone cannot tell a successor from a rival. Where that matters, `plan_of` is asked
    /// for the plan that began a member's epoch, which is in that member's audit history.
    pub fn dissent(
        &self,
        chosen: &StatusView,
        plan_of: impl Fn(&StatusView) -> Option<Plan>,
    ) -> Vec<Dissent> {
        // A member with an empty log has yet to join any history.
        let takes_part = |status: &&StatusView| !status.is_fenced() && status.last_index > 0;
        let others = self.statuses.iter().filter(takes_part);
        let mut dissent: Vec<_> = others
            .filter(|other| other.epoch_view().differs_from(&chosen.epoch_view()))
            .map(|other| Dissent {
                id: other.id,
                epoch: other.epoch_view(),
                rival: are_rivals(chosen, other, &plan_of),
                serving: other.is_serving(),
            })
            .collect();
        dissent.sort_by_key(|dissent| dissent.id);
        dissent
    }

    /// Whether some other history is as good a choice as `chosen`'s.
    pub(crate) fn is_contested(&self, chosen: &StatusView, dissent: &[Dissent]) -> bool {
        let serves = |id| self.status_of(id).is_some_and(StatusView::is_serving);
        let mut strangers = chosen.alarms.iter().filter(|alarm| alarm.is_other_history());
        chosen.mode == "conflict"
            || dissent.iter().any(|other| other.rival)
            || strangers.any(|alarm| serves(alarm.member))
    }
}

/// Whether two members in different epochs are known to have rival histories.
fn are_rivals(
    one: &StatusView,
    other: &StatusView,
    plan_of: impl Fn(&StatusView) -> Option<Plan>,
) -> bool {
    let (earlier, later) = if one.epoch < other.epoch { (one, other) } else { (other, one) };
    // A side that went on without an epoch, and knows it, is that epoch's rival.
    let is_known = earlier.rival_epochs.contains(&later.epoch);
    let earlier = earlier.epoch_view();
    is_known
        || earlier.epoch == later.epoch
        || earlier.epoch > 0 && plan_of(later).is_some_and(|plan| !earlier.yields_to(&plan))
}
