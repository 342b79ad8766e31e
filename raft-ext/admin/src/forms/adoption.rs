//! What a status says of an adopted store until its founding has committed.
//!
//! Such a member has a registry, but only as its settings seed it. What would follow from that
//! registry is not yet true.

use raft_ext_core::{Config, Epoch, Status};

use super::StatusView;

/// How far a member has got. The JSON has its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Adoption {
    Bare,
    /// It has left the bare phase, and does not know that the founding has committed.
    Founding,
}

impl Adoption {
    pub const ALL: [Self; 2] = [Self::Bare, Self::Founding];

    pub fn of(config: &Config, status: &Status) -> Option<Self> {
        let phase = if status.bare { Self::Bare } else { Self::Founding };
        // A member that starts over after an emergency has an empty registry again.
        let is_founded = status.registry.is_founded() || status.epoch != Epoch::FIRST;
        (config.adopt && !is_founded).then_some(phase)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare",
            Self::Founding => "founding",
        }
    }
}

impl StatusView {
    pub(crate) fn is_in(&self, phase: Adoption) -> bool {
        self.adoption.as_deref() == Some(phase.name())
    }

    pub(super) fn note_adoption(&mut self, phase: Adoption) {
        self.adoption = Some(phase.name().to_owned());
        (self.protocol_level, self.version_wait, self.one_zone) = (0, None, None);
        if phase == Adoption::Founding {
            self.explanation += " The founding has begun, and is not known to have committed.";
        }
        for zone in self.zones.iter_mut().filter(|zone| zone.if_lost != "no-survivor") {
            zone.advice = None;
            if zone.if_lost != "carries-on" {
                zone.if_lost = "stops".to_owned();
                zone.explanation =
                    "writes stop until it is back, since no emergency can be run before the founding"
                        .to_owned();
            }
        }
    }
}
