//! Adding, promoting, demoting and removing members.

use crate::registry::{Member, Registry, Role};
use crate::types::limits::MAX_MEMBERS;
use crate::types::{Address, Binary, DiskId, MemberId, MemberInfo, Refusal, Voter};

impl Registry {
    pub(crate) fn find(&self, id: MemberId) -> Result<&Member, Refusal> {
        self.position(id).map(|position| &self.members[position])
    }

    pub(super) fn find_mut(&mut self, id: MemberId) -> Result<&mut Member, Refusal> {
        self.position(id).map(|position| &mut self.members[position])
    }

    fn position(&self, member: MemberId) -> Result<usize, Refusal> {
        match self.members.binary_search_by_key(&member, |known| known.info.id) {
            Ok(position) => Ok(position),
            Err(_) if self.retired.contains(&member) => Err(Refusal::Retired { member }),
            Err(_) => Err(Refusal::UnknownMember { member }),
        }
    }

    pub(super) fn insert(&mut self, member: Member) {
        let position = self.members.partition_point(|known| known.info.id < member.info.id);
        self.members.insert(position, member);
    }

    pub(super) fn add_learner(
        &mut self,
        info: &MemberInfo,
        binary: &Binary,
    ) -> Result<(), Refusal> {
        match self.position(info.id) {
            Ok(_) => return Err(Refusal::MemberExists { member: info.id }),
            Err(retired @ Refusal::Retired { .. }) => return Err(retired),
            Err(_) if info.id.0 == 0 => return Err(Refusal::InvalidChange),
            Err(_) if self.members.len() >= MAX_MEMBERS => return Err(Refusal::TooManyMembers),
            Err(_) => {}
        }
        self.check_newcomer(info.id, binary)?;
        self.check_address(info.id, &info.address)?;
        self.insert(Member {
            binary: Some(binary.clone()),
            ..Member::new(info.clone(), Role::Learner)
        });
        Ok(())
    }

    /// Takes a member back after an emergency. One that only the lost history knew is added.
    pub(super) fn readmit(
        &mut self,
        info: &MemberInfo,
        binary: &Binary,
        disk: DiskId,
    ) -> Result<(), Refusal> {
        if self.member(info.id).is_none() {
            self.add_learner(info, binary)?;
        }
        self.check_disk(info.id, disk)?;
        self.check_skew(info.id, binary)?;
        if self.find(info.id)?.binary.as_ref() != Some(binary) {
            self.board.set_card(info.id, None);
        }
        let rejoined = self.epoch().plan();
        let member = self.find_mut(info.id)?;
        if member.role == Role::Fenced {
            member.role = Role::Learner;
        }
        member.binary = Some(binary.clone());
        member.disk = Some(disk);
        member.rejoined = rejoined;
        Ok(())
    }

    /// Refuses a member with a log of its own whose id this history has given to another. One that
    /// has not started yet has no disk on record, and is known by where it was to run.
    pub(super) fn check_same_member(&self, info: &MemberInfo, disk: DiskId) -> Result<(), Refusal> {
        let is_other = |member: &Member| match member.disk {
            Some(known) => known != disk,
            None if member.role == Role::Fenced => member.info.zone != info.zone,
            None => member.info.zone != info.zone || !member.info.address.is_same(&info.address),
        };
        if self.member(info.id).is_some_and(is_other) {
            return Err(Refusal::IdTaken { member: info.id });
        }
        Ok(())
    }

    /// Whether the member has been taken back since the last emergency.
    pub(crate) fn has_rejoined(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| {
            member.role != Role::Fenced && member.rejoined == self.epoch().plan()
        })
    }

    pub(super) fn promote(&mut self, members: &[MemberId]) -> Result<(), Refusal> {
        if members.is_empty() {
            return Err(Refusal::InvalidChange);
        }
        for &member in members {
            match self.find(member)?.role {
                Role::Learner => {}
                Role::Voter => return Err(Refusal::NotLearner { member }),
                Role::Fenced => return Err(Refusal::MemberFenced { member }),
            }
        }
        members.iter().try_for_each(|id| self.find_mut(*id).map(|member| member.role = Role::Voter))
    }

    pub(super) fn demote(&mut self, id: MemberId) -> Result<(), Refusal> {
        let member = self.find_mut(id)?;
        if member.role != Role::Voter {
            return Err(Refusal::NotVoter { member: id });
        }
        member.role = Role::Learner;
        Ok(())
    }

    /// Marks the member; `update_layout` retires it once no half needs its vote.
    pub(super) fn remove(&mut self, id: MemberId) -> Result<(), Refusal> {
        let member = self.find_mut(id)?;
        member.leaving = true;
        if member.role == Role::Voter {
            member.role = Role::Learner;
        }
        Ok(())
    }

    pub(super) fn set_address(&mut self, id: MemberId, address: &Address) -> Result<(), Refusal> {
        self.check_address(id, address)?;
        self.find_mut(id)?.info.address = address.clone();
        Ok(())
    }

    fn check_address(&self, id: MemberId, address: &Address) -> Result<(), Refusal> {
        let mut others =
            self.members.iter().map(|member| &member.info).filter(|info| info.id != id);
        match others.find(|info| info.address.is_same(address)) {
            Some(owner) => Err(Refusal::DuplicateAddress { member: owner.id }),
            None => Ok(()),
        }
    }

    pub(super) fn check_disk(&self, member: MemberId, disk: DiskId) -> Result<(), Refusal> {
        if self.is_other_disk(member, disk) { Err(Refusal::DiskLost { member }) } else { Ok(()) }
    }

    pub(crate) fn voters(&self) -> Vec<Voter> {
        let voters = self.members.iter().filter(|member| member.role == Role::Voter);
        voters.map(|member| Voter { id: member.info.id, zone: member.info.zone.clone() }).collect()
    }

    /// Brings the layout in line with the roles. Majorities of two sets that differ by one voter
    /// always meet; any larger step goes through a joint configuration.
    pub(super) fn update_layout(&mut self) -> Result<(), Refusal> {
        let new = self.voters();
        if new.is_empty() {
            return Err(Refusal::LastVoter);
        }
        let old = std::mem::replace(&mut self.layout.incoming, new);
        let only_in =
            |a: &[Voter], b: &[Voter]| a.iter().filter(|voter| !b.contains(voter)).count();
        if only_in(&old, &self.layout.incoming) + only_in(&self.layout.incoming, &old) > 1 {
            self.layout.outgoing = old;
        } else {
            self.leave_joint();
        }
        Ok(())
    }

    pub(super) fn leave_joint(&mut self) {
        self.layout.outgoing.clear();
        let left = self.members.extract_if(.., |member| member.leaving);
        self.retired.extend(left.map(|member| member.info.id));
        self.tidy_board();
    }

    /// Whether the member is removed and no leader can still need its vote.
    pub(crate) fn has_let_go(&self, id: MemberId) -> bool {
        self.retired.contains(&id) && !self.layouts().any(|layout| layout.has_voter(id))
    }

    /// Whether raft-rs can be configured from this registry.
    pub(crate) fn is_consistent(&self) -> bool {
        let admitted = |voter: &Voter| self.admitted().any(|member| member.info.id == voter.id);
        self.members.is_sorted_by(|a, b| a.info.id < b.info.id)
            && self.members.iter().all(|member| member.info.id.0 != 0)
            && self.layout.incoming == self.voters()
            && self.layout.incoming.is_empty() == (self.members.is_empty() && !self.founded)
            && self.layout.outgoing.is_sorted_by(|a, b| a.id < b.id)
            && self.layout.outgoing.iter().all(admitted)
            && self.fits_level()
            && self.members.iter().all(|member| !member.leaving || member.role != Role::Voter)
    }
}
