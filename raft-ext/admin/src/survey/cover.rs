//! Each zone's cover, as all members together know it, and what to do where there is none.

use super::Survey;
use super::checkup::{Checkup, Finding};
use crate::forms::{CoverView, StatusView};

/// How much a member's word on a zone shows of the autopilots, the most first. `None` if it is
/// about the cluster, and not about them.
fn weight(cover: &CoverView) -> Option<u8> {
    match cover.reason_code.as_deref() {
        _ if cover.covered => Some(0),
        Some("not_rehearsed") => Some(2),
        Some("autopilot_in_zone") => Some(3),
        Some("autopilot_silent") => Some(4),
        Some(code) => code.starts_with("autopilot_").then_some(1),
        None => Some(5),
    }
}

impl Survey {
    /// Gives `status` the proofs that others hold for the same registry. An autopilot inside a zone
    /// may reach only that zone, so one member's word is enough.
    pub(crate) fn pool_cover(&self, status: &mut StatusView) {
        let basis = status.basis().or(self.statuses.iter().find_map(StatusView::basis));
        let alike = || self.statuses.iter().filter(|own| own.basis() == basis);
        for zone in &mut status.zones {
            let Some(own) = weight(&zone.cover) else { continue };
            let others = alike().flat_map(|own| &own.zones).filter(|one| one.zone == zone.zone);
            // A member of an older build knows nothing, and gives way to any reason.
            let weigh = |cover| weight(cover).or(zone.cover.reason.is_none().then_some(1));
            let weighed = others.filter_map(|one| Some((weigh(&one.cover)?, &one.cover)));
            let best =
                weighed.filter(|(weight, _)| *weight < own).min_by_key(|(weight, _)| *weight);
            if let Some((_, cover)) = best {
                zone.cover = cover.clone();
            }
        }
    }
}

impl Checkup {
    /// In a cluster with an automatic key, each zone that is not covered.
    pub(super) fn cover(&mut self, status: &StatusView) {
        for zone in status.zones.iter().filter(|_| !status.autopilots.is_empty()) {
            let CoverView { reason: Some(why), reason_code: Some(code), .. } = &zone.cover else {
                continue;
            };
            let cause = format!("zone {} is not covered: {why}", zone.zone);
            let advice = zone.advice.as_deref().filter(|_| code != "drained");
            let finding = Finding::new(code, cause, advice.unwrap_or(remedy(code)));
            if zone.cover.cover_expected { &mut self.faults } else { &mut self.notes }
                .push(finding);
        }
    }
}

fn remedy(code: &str) -> &'static str {
    match code {
        "drained" => "run `zone resume` once the work is done",
        "paused" => "run `pause --end` once the work is done",
        "not_serving" | "behind" => "`status` gives the next step",
        "unready" => "give every member the same operators.toml, and have each reload it",
        "not_rehearsed" => "wait a few seconds; if this stays, see the autopilot's log",
        "autopilot_silent" => {
            "start it, and see its log; it must reach a member, and hold a key that they list"
        }
        "autopilot_in_zone" => {
            "run an autopilot elsewhere, on a claim outside that zone; until then a person must recover"
        }
        "autopilot_members" => {
            "start that member, or repair the way to it from the autopilot's host"
        }
        _ => "put that right, on the autopilot's host if it is about its files, claim or command",
    }
}
