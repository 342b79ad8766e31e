//! The rise and fall of the cluster's protocol level, and what exists only from level 2.
//!
//! Frozen: the logs of earlier releases rise from level 1 and fall back to it, and every member must
//! compute from them the registry that those releases did.

use crate::emergency::report::distinct;
use crate::emergency::{PublishedKey, Unready};
use crate::registry::{Registry, Role};
use crate::types::limits::MAX_MEMBERS;
use crate::types::{Epoch, MemberId, ProtocolLevel, Refusal, ReleaseLine, Rule};

impl Registry {
    /// The protocol level that the cluster uses. Every member must support it.
    #[inline]
    pub fn level(&self) -> ProtocolLevel {
        ProtocolLevel(1 + self.versions.level_lines.len() as u8)
    }

    /// Enters the level as if it had been in use since before any release line, so that no downgrade
    /// leaves it.
    pub(super) fn begin_on_level(&mut self, level: ProtocolLevel) {
        self.versions.level_lines = vec![ReleaseLine::new(0, 0); usize::from(level.number() - 1)];
    }

    /// Whether the level may rise, as far as the registry can tell.
    ///
    /// It waits for whatever lets a member go back to an older binary: a hold, a downgrade, or an
    /// upgrade that is under way. It also waits for fenced members, whose binaries are unknown.
    pub(crate) fn may_raise_level(&self) -> bool {
        self.versions.confirmed
            && (!self.versions.held || !Rule::LevelHold.holds())
            && self.version_wait().is_none()
            && self.next_line(None).is_none()
            && self.members.iter().all(|member| member.role != Role::Fenced)
    }

    pub(super) fn raise_level(&mut self, level: ProtocolLevel) -> Result<(), Refusal> {
        let is_due = self.may_raise_level() && level == self.level().next();
        self.versions
            .level_lines
            .push(self.versions.cluster.filter(|_| is_due).ok_or(Refusal::Busy)?);
        self.count_by_disk();
        Ok(())
    }

    /// The level that a downgrade to `target` would leave it on.
    pub fn level_on(&self, target: ReleaseLine) -> ProtocolLevel {
        let kept = self.versions.level_lines.iter().filter(|line| **line <= target);
        ProtocolLevel(1 + kept.count() as u8)
    }

    /// Goes back to the level that `target` ran with. What is left must be exactly the registry
    /// that a member on that level would read from a snapshot.
    pub(super) fn lower_level(&mut self, target: ReleaseLine) {
        if !Rule::LevelFalls.holds() {
            return;
        }
        let before = self.level();
        self.versions.level_lines.retain(|line| *line <= target);
        if self.level() == ProtocolLevel::ONE && before > ProtocolLevel::ONE {
            self.count_by_id();
            self.disowned.clear();
            self.members.iter_mut().for_each(|member| member.keys = None);
        }
    }

    /// Whether everything in the registry exists on its level.
    pub(crate) fn fits_level(&self) -> bool {
        match self.versions.level_lines.len() {
            0 => {
                self.disowned.is_empty()
                    && self.members.iter().all(|member| member.keys.is_none())
                    && self.emergencies.iter().all(|emergency| emergency.fits_level_one())
            }
            raised => raised < ProtocolLevel::LATEST.number().into(),
        }
    }

    pub(super) fn publish_keys(
        &mut self,
        id: MemberId,
        keys: &[PublishedKey],
    ) -> Result<(), Refusal> {
        self.find_mut(id).map(|member| member.keys = Some(keys.to_vec()))
    }

    /// The members that could not take part in an emergency, or be fenced by one, if it were signed
    /// with a key that is in use on another member. Members publish their keys from level 2.
    pub fn unready(&self) -> Vec<Unready> {
        let held = self.admitted().flat_map(|member| member.keys.iter().flatten());
        let in_use = distinct(held.filter(|key| !key.retired).cloned());
        let unready =
            |member: &super::Member| Unready::of(member.info.id, member.keys.as_ref()?, &in_use);
        self.members.iter().filter_map(unready).collect()
    }

    pub(super) fn disown(&mut self, epoch: Epoch) {
        if self.disowned.len() == MAX_MEMBERS {
            self.disowned.remove(0);
        }
        self.disowned.push(epoch);
    }
}
