//! What the loss of each zone would mean, told ahead of time.

use std::fmt;

use crate::emergency::Unready;
use crate::emergency::report::distinct;
use crate::registry::{Change, Registry};
use crate::types::{CommitRule, Zone};

/// What would follow if one zone were lost now, with every other member alive.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// The zone.
    pub zone: Zone,
    /// What would follow.
    pub outlook: Outlook,
    /// How to do better, where writes are at risk.
    pub advice: Option<String>,
    /// If an emergency would be needed: the survivors that could not take part in it, and the
    /// zone's members that it could not fence.
    pub unready: Vec<Unready>,
}

/// What follows from the loss of a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outlook {
    /// The other zones go on committing.
    CarriesOn,
    /// An emergency is needed, and loses nothing.
    Lossless,
    /// An emergency is needed, and may lose acknowledged writes.
    MayLose,
    /// No member is left.
    NoSurvivor,
}

impl fmt::Display for Outlook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CarriesOn => "carries on",
            Self::Lossless => "needs an emergency, lossless",
            Self::MayLose => "needs an emergency, may lose writes",
            Self::NoSurvivor => "no member survives",
        })
    }
}

impl Registry {
    /// For each zone with members that are not fenced, what its loss would mean.
    pub fn forecast(&self) -> Vec<Forecast> {
        let zones = distinct(self.admitted().map(|member| &member.info.zone));
        let forecast = |zone: &Zone| {
            let outlook = self.outlook(zone);
            let (advice, unready) = (self.advice(zone, outlook), self.unready_for(zone, outlook));
            Forecast { zone: zone.clone(), outlook, advice, unready }
        };
        zones.into_iter().map(forecast).collect()
    }

    /// Whether no zone can commit alone, under any layout that may still be in force. Every
    /// acknowledged write is then held in two zones.
    pub fn is_protected(&self) -> bool {
        self.founded && !self.admitted().any(|member| self.commits_alone(&member.info.zone))
    }

    /// Whether `change` would let one zone commit alone, where none can once the present layout has
    /// settled, or once every drained zone is resumed. False if the change would be refused.
    pub fn ends_protection(&self, change: &Change) -> bool {
        self.lets_one_zone_commit(change) || self.as_resumed().lets_one_zone_commit(change)
    }

    fn lets_one_zone_commit(&self, change: &Change) -> bool {
        let is_safe = |registry: &Self| {
            let layout = &registry.layout;
            !layout.voters().any(|own| layout.can_commit(|voter| voter.zone == own.zone))
        };
        let mut registry = self.clone();
        registry.leave_joint();
        let was_safe = self.founded && is_safe(&registry);
        let is_valid = registry.change(self.versions.changed_at, 0, change).is_ok();
        registry.leave_joint();
        was_safe && is_valid && !is_safe(&registry)
    }

    fn unready_for(&self, lost: &Zone, outlook: Outlook) -> Vec<Unready> {
        let survives = |id| self.member(id).is_some_and(|member| member.info.zone != *lost);
        let is_needed = matches!(outlook, Outlook::Lossless | Outlook::MayLose);
        let mut unready = self.unready();
        unready.retain(|why| is_needed && (why.prevents_fence() || survives(why.member())));
        unready
    }

    fn commits_alone(&self, zone: &Zone) -> bool {
        self.layouts().any(|layout| layout.can_commit(|voter| voter.zone == *zone))
    }

    fn outlook(&self, zone: &Zone) -> Outlook {
        if self.admitted().all(|member| member.info.zone == *zone) {
            Outlook::NoSurvivor
        } else if self.layout.can_commit(|voter| voter.zone != *zone) {
            Outlook::CarriesOn
        } else if self.commits_alone(zone) {
            Outlook::MayLose
        } else {
            Outlook::Lossless
        }
    }

    fn advice(&self, zone: &Zone, outlook: Outlook) -> Option<String> {
        let inside = self.layout.incoming.iter().filter(|voter| voter.zone == *zone).count();
        let outside = self.layout.incoming.len() - inside;
        Some(match outlook {
            Outlook::CarriesOn | Outlook::Lossless => return None,
            _ if !self.drains().is_empty() => {
                format!("resume zone {} once the work on it is done", self.drains()[0].zone)
            }
            _ if self.is_degraded() => {
                "promote the members that were given up once they are back, or replace them".into()
            }
            Outlook::NoSurvivor => "add members in a second zone".into(),
            Outlook::MayLose if !self.is_settled() => "wait for the last change to settle".into(),
            Outlook::MayLose if outside == 0 && self.commit_rule() == CommitRule::CrossZone => {
                format!("promote a member outside zone {zone}")
            }
            Outlook::MayLose if outside == 0 => {
                format!(
                    "promote a member outside zone {zone}, then switch to the cross-zone commit rule"
                )
            }
            Outlook::MayLose => format!(
                "switch to the cross-zone commit rule, or even the voters out to {inside}+{inside}"
            ),
        })
    }
}
