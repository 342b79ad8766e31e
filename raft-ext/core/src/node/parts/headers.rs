//! This member's header, and which of its peers' headers need no more checks.
//!
//! Both seldom change, and working either out reads much of the registry. So they are remembered
//! until the registry or the local record changes in any way.

use super::Parts;
use super::local::Standing;
use crate::message::{Activity, Header, SharedHeader, Vitals};
use crate::node::storage::Storage;
use crate::types::{ProtocolLevel, check_shortcut};

/// What this member last said of itself.
#[derive(Default)]
pub(super) struct Said {
    header: Option<Header>,
    /// The copy that its envelopes point to. An idle member keeps none, since fetching one from
    /// memory takes longer than making one.
    shared: Option<SharedHeader>,
}

impl<S: Storage> Parts<S> {
    /// Puts the header for what leaves now in `slot`, unless it is there already.
    #[inline]
    pub fn share_header(&mut self, slot: &mut Option<SharedHeader>, is_idle: bool) {
        self.forget_outdated_headers();
        let (activity, vitals) = (self.activity(), self.vitals());
        if !self
            .said
            .header
            .as_ref()
            .is_some_and(|own| own.activity == activity && own.vitals == vitals)
        {
            self.renew_header();
        }
        let Said { header, shared } = &mut self.said;
        if !slot.as_ref().zip(shared.as_ref()).is_some_and(|(slot, shared)| slot.is(shared)) {
            *slot = shared.take().or_else(|| header.map(SharedHeader::new));
            *shared = if is_idle { None } else { slot.clone() };
        }
        check_shortcut(|| slot.as_deref() == Some(&self.header()));
    }

    /// Whether the sender has this member's cluster, epoch and history, and was
    /// [admitted](Self::note_admitted) with this disk and version. Then it passes every check.
    #[inline]
    pub fn is_in_step(&mut self, header: &Header) -> bool {
        self.forget_outdated_headers();
        let is_like = |own: &Header| {
            (own.cluster, own.epoch, own.lineage) == (header.cluster, header.epoch, header.lineage)
        };
        let is_in_step = self.contacts.was_admitted(header)
            && header.max_level >= ProtocolLevel::TWO
            && self.said.header.as_ref().is_some_and(is_like);
        check_shortcut(|| !is_in_step || is_like(&self.header()) && self.stays_admitted(header));
        is_in_step
    }

    /// Remembers a sender that has passed every check, if it would pass them again.
    pub fn note_admitted(&mut self, header: &Header) {
        if self.stays_admitted(header) {
            self.contacts.note_admitted(header);
        }
    }

    /// This rests on the registry and the local record alone, unlike the verdict on any other sender.
    fn stays_admitted(&self, header: &Header) -> bool {
        self.is_on_record(header)
            && !self.local.standing().has_left_epoch()
            && !self.local.is_bare()
    }

    /// Whether the registry has the sender's disk, and its line is the cluster version.
    pub fn is_on_record(&self, header: &Header) -> bool {
        let registry = self.registry();
        registry.member(header.from).is_some_and(|member| member.disk == Some(header.disk))
            && registry.cluster_version() == Some(header.line)
    }

    #[inline]
    fn forget_outdated_headers(&mut self) {
        if self.timeline.take_news() | self.local.take_news() {
            self.renew_header();
            self.contacts.forget_admissions();
        }
    }

    #[cold]
    fn renew_header(&mut self) {
        self.said = Said { header: Some(self.header()), shared: None };
    }

    pub fn header(&self) -> Header {
        Header {
            cluster: self.local.cluster,
            from: self.id(),
            disk: self.local.disk,
            epoch: self.epoch(),
            line: self.local.line,
            follows: self.settings.binary.follows(),
            version_at: self.registry().versions.changed_at,
            activity: self.activity(),
            max_level: ProtocolLevel::LATEST,
            lineage: self.registry().lineage(),
            vitals: self.vitals(),
            phase: self.local.phase(),
            knows_marks: true,
        }
    }

    #[inline]
    fn vitals(&self) -> Vitals {
        Vitals {
            pace: self.durability.pace(),
            could_lead: self.progress.could_lead(),
            hindrance: self.leadership.hindrance().filter(|_| self.is_leader()),
        }
    }

    #[inline]
    fn activity(&self) -> Activity {
        match self.local.standing() {
            Standing::Unverified { .. } | Standing::Fenced { .. } | Standing::Returning { .. } => {
                Activity::Fenced
            }
            // As in its answer to a probe, by which a plan may have given it up.
            Standing::Joining if !self.is_established() => Activity::Fenced,
            _ if self.local.promises().seal().is_some() => Activity::Sealed,
            _ if self.is_leader() => self.leadership.activity(),
            Standing::Member | Standing::Joining => Activity::Active,
        }
    }
}
