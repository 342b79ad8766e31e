//! An operator who changes the membership without waiting to see what came of the last change.

use raft_ext::{Change, CommitRule, Emergency, MemberId, MemberInfo, Role};

use super::world::{Later, World};
use crate::{binary, member_info};

/// Members ever added in one run, founders included.
const MAX_IDS: u64 = 8;
const ZONES: [&str; 6] = ["a", "a", "b", "b", "b", "c"];

impl World {
    pub fn request(&mut self, via: u64, change: Change) -> Option<()> {
        self.cluster.start_change(via, change).ok().map(drop)
    }

    /// The members that `via` sees in `role`, in random order.
    pub fn with_role(&mut self, via: u64, role: Role) -> Vec<MemberId> {
        let members = self.cluster.core(via).registry().members().iter();
        let ids = members.filter(|m| m.role == role).map(|m| m.info.id.0).collect();
        self.dice.shuffled(ids).into_iter().map(MemberId).collect()
    }

    pub fn add_member(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let version = self.plausible_binary(via);
        self.add_member_on(via, version)
    }

    /// The process starts at once, whether or not the member is ever admitted.
    pub fn add_member_on(&mut self, via: u64, version: &str) -> Option<()> {
        let zone = self.dice.of(ZONES);
        self.add_member_in(via, zone, version).map(drop)
    }

    /// Now and then the process is started in another zone than the operator has named.
    pub fn add_member_in(&mut self, via: u64, zone: &str, version: &str) -> Option<u64> {
        let id = Some(self.last_id + 1).filter(|&id| id <= MAX_IDS)?;
        self.request(
            via,
            Change::AddLearner { member: member_info(id, zone), binary: binary(version) },
        )?;
        self.last_id = id;
        let zone = if self.dice.chance(5) { self.dice.of(ZONES) } else { zone };
        self.cluster.spawn(id, zone, version).expect("a member starts on an empty disk");
        self.within(50, Later::Move(Self::promote));
        Some(id)
    }

    pub fn reuse_an_id(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        self.reuse_an_id_at(via)
    }

    /// An operator takes the next id that `via` knows nothing of, although another history has given
    /// it to a member. The new one never starts. Only level 2 can tell the two apart.
    pub fn reuse_an_id_at(&mut self, via: u64) -> Option<()> {
        let registry = self.cluster.registry(via);
        let is_free =
            |&id: &MemberId| registry.member(id).is_none() && !registry.retired().contains(&id);
        let id = self.cluster.ids().into_iter().map(MemberId).find(is_free)?;
        let is_level_two = |emergency: &Emergency| emergency.applied_at.is_some();
        if registry.emergencies().is_empty() || !registry.emergencies().iter().all(is_level_two) {
            return None;
        }
        let (zone, address) = (self.dice.of(ZONES), format!("other{id}:1"));
        let member = MemberInfo::new(id, zone.parse().ok()?, address.parse().ok()?);
        let binary = self.cluster.binary_of(via).clone();
        self.request(via, Change::AddLearner { member, binary })
    }

    pub fn promote(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let mut learners = self.with_role(via, Role::Learner);
        learners.first()?;
        learners.truncate(self.dice.of([1, 2, 3]));
        // A script gone wrong: the same learner, more often than fits in an entry.
        if self.dice.within(1..=100) == 1 {
            learners = vec![learners[0]; 530_000];
        }
        self.request(via, Change::Promote(learners))
    }

    pub fn demote(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let voter = self.with_role(via, Role::Voter).pop()?;
        self.request(via, Change::Demote(voter))
    }

    pub fn remove(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let id = self.dice.pick(&self.cluster.ids())?;
        self.request(via, Change::Remove(MemberId(id)))
    }

    pub fn replace(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let old = self.with_role(via, Role::Voter).pop()?;
        let new = self.with_role(via, Role::Learner).pop()?;
        self.request(via, Change::Replace { old, new })
    }

    pub fn move_member(&mut self) -> Option<()> {
        let (via, id) = (self.any_contact()?, self.any_running()?);
        let address = format!("m{id}:{}", self.dice.within(1..=3));
        let address = address.parse().expect("a valid address");
        self.request(via, Change::SetAddress { id: MemberId(id), address })
    }

    pub fn switch_rule(&mut self) -> Option<()> {
        let via = self.any_contact()?;
        let rule = match self.cluster.core(via).registry().commit_rule() {
            CommitRule::Majority => CommitRule::CrossZone,
            _ => CommitRule::Majority,
        };
        self.request(via, Change::SetCommitRule(rule))
    }

    pub fn move_leadership(&mut self) -> Option<()> {
        let (via, to) = (self.any_contact()?, self.any_running()?);
        if self.dice.chance(30) {
            self.cluster.note(format_args!("operator tells m{to} to campaign"));
            return self.cluster.campaign(to).ok();
        }
        self.cluster.note(format_args!("operator asks m{via} to hand over to m{to}"));
        self.cluster.core_mut(via).transfer_leader(MemberId(to)).ok()
    }
}
