//! The skew rule, and the rise and fall of the cluster version.

use derive_more::Display;

use crate::registry::{JoinPolicy, Member, Registry, Role};
use crate::types::names::list;
use crate::types::{Binary, DiskId, MemberId, Refusal, ReleaseLine, Rule};

/// A downgrade that is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Downgrade {
    /// The line being returned to, which is already the cluster version.
    pub target: ReleaseLine,
    /// The line being left.
    pub from: ReleaseLine,
    /// Which new members are admitted meanwhile.
    pub join: JoinPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Versions {
    pub cluster: Option<ReleaseLine>,
    /// Every founder has published. Until then one on the line before can still lower `cluster`.
    pub confirmed: bool,
    pub held: bool,
    pub downgrade: Option<Downgrade>,
    /// The index at which `cluster` last changed.
    pub changed_at: u64,
    /// The index of the last downgrade. The log up to it may hold entries of the newer line.
    pub lowered_at: u64,
    /// For each protocol level above the first, the cluster version under which it came into use.
    pub level_lines: Vec<ReleaseLine>,
}

/// What a raise of the cluster version, or a downgrade, is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum VersionWait {
    /// These members have not published a version.
    #[display("waiting for members to start and publish a version: {}", list(_0))]
    Unpublished(Vec<MemberId>),
    /// These members are not yet on the next line.
    #[display("the raise to {_0} waits for members to be upgraded: {}", list(_1))]
    Upgrade(ReleaseLine, Vec<MemberId>),
    /// These members do not answer the leader on the next line.
    #[display("the raise to {_0} waits for members to answer: {}", list(_1))]
    Silent(ReleaseLine, Vec<MemberId>),
    /// These members are fenced, and a raise to this line could lock them out.
    #[display("the raise to {_0} waits for fenced members to return or be removed: {}", list(_1))]
    Fenced(ReleaseLine, Vec<MemberId>),
    /// An operator holds the cluster version below this line.
    #[display("the raise to {_0} waits for an operator to release the hold")]
    Held(ReleaseLine),
    /// These members still hold data of the line being left.
    #[display("the downgrade to {_0} waits for members to become ready: {}", list(_1))]
    NotReady(ReleaseLine, Vec<MemberId>),
    /// These members are ready, and not yet on the target line.
    #[display("the downgrade to {_0} waits for members to restart on it: {}", list(_1))]
    Downgrade(ReleaseLine, Vec<MemberId>),
}

fn line_of(member: &Member) -> Option<ReleaseLine> {
    member.binary.as_ref().map(Binary::line)
}

impl Registry {
    /// The cluster version, once a founder has published its own.
    pub fn cluster_version(&self) -> Option<ReleaseLine> {
        self.versions.cluster
    }

    /// Whether every member, present and future, understands what `line` introduced.
    pub fn is_active(&self, line: ReleaseLine) -> bool {
        self.versions
            .cluster
            .is_some_and(|cluster| line < cluster || line == cluster && self.versions.confirmed)
    }

    /// Whether an operator holds the cluster version.
    pub fn is_held(&self) -> bool {
        self.versions.held
    }

    /// The downgrade under way, if any.
    pub fn downgrade(&self) -> Option<&Downgrade> {
        self.versions.downgrade.as_ref()
    }

    /// The line after the cluster version that is in use, leaving out one member. Two lines can
    /// follow the same one (3.10 and 4.0), so the first to arrive shuts out the other.
    pub(crate) fn next_line(&self, except: Option<MemberId>) -> Option<ReleaseLine> {
        let others = self.admitted().filter(|member| Some(member.info.id) != except);
        let in_use =
            || others.filter_map(line_of).find(|line| Some(*line) != self.versions.cluster);
        self.downgrade().map(|downgrade| downgrade.from).or_else(in_use)
    }

    pub(crate) fn allowed_lines(&self, member: MemberId) -> Vec<ReleaseLine> {
        let Some(cluster) = self.versions.cluster else { return Vec::new() };
        let next_minor = ReleaseLine::new(cluster.major(), cluster.minor().saturating_add(1));
        vec![cluster, self.next_line(Some(member)).unwrap_or(next_minor)]
    }

    pub(crate) fn skew(&self, member: MemberId, binary: &Binary) -> Refusal {
        Refusal::Skew { member, version: binary.clone(), allowed: self.allowed_lines(member) }
    }

    /// The skew rule: a member runs the cluster version, or the one line that follows it.
    pub(crate) fn admits(
        &self,
        member: MemberId,
        line: ReleaseLine,
        follows: Option<ReleaseLine>,
    ) -> bool {
        let is_next = |cluster| {
            follows == Some(cluster) && self.next_line(Some(member)).is_none_or(|next| next == line)
        };
        self.versions.cluster.is_none_or(|cluster| line == cluster || is_next(cluster))
    }

    pub(super) fn check_skew(&self, member: MemberId, binary: &Binary) -> Result<(), Refusal> {
        if self.admits(member, binary.line(), binary.follows()) {
            Ok(())
        } else {
            Err(self.skew(member, binary))
        }
    }

    pub(super) fn check_newcomer(&self, member: MemberId, binary: &Binary) -> Result<(), Refusal> {
        match self.downgrade() {
            Some(&Downgrade { target, join: JoinPolicy::TargetOnly, .. })
                if binary.line() != target =>
            {
                Err(Refusal::Skew { member, version: binary.clone(), allowed: vec![target] })
            }
            _ if self.versions.cluster.is_none() => Err(Refusal::Busy),
            _ => self.check_skew(member, binary),
        }
    }

    /// Whether a founder's `binary` sets the cluster version: it is the first, or all who came
    /// before it are on the line that follows its own.
    ///
    /// So a late founder can lower the version. Until a second founder has published, the first can
    /// too, by restarting on any older binary. A founder that cannot read the log then stops, and one
    /// that already has a snapshot of the higher line must be replaced.
    fn sets_version(&self, id: MemberId, binary: &Binary) -> bool {
        let others = self.admitted().filter(|member| member.info.id != id);
        let mut published = others.filter_map(|member| member.binary.as_ref());
        let next = self.versions.cluster;
        !self.versions.confirmed
            && published
                .all(|other| other.follows() == Some(binary.line()) && Some(other.line()) == next)
    }

    pub(crate) fn check_binary(&self, id: MemberId, binary: &Binary) -> Result<(), Refusal> {
        if self.sets_version(id, binary) { Ok(()) } else { self.check_skew(id, binary) }
    }

    pub(super) fn publish(
        &mut self,
        index: u64,
        id: MemberId,
        binary: &Binary,
        disk: DiskId,
    ) -> Result<(), Refusal> {
        self.check_disk(id, disk)?;
        self.check_binary(id, binary)?;
        if self.sets_version(id, binary)
            && self.versions.cluster.is_none_or(|cluster| binary.line() < cluster)
        {
            self.set_version(index, binary.line());
        }
        self.check_skew(id, binary)?;
        let member = self.find_mut(id)?;
        member.binary = Some(binary.clone());
        member.disk = Some(disk);
        Ok(())
    }

    fn set_version(&mut self, index: u64, line: ReleaseLine) {
        self.versions.cluster = Some(line);
        self.versions.changed_at = index;
    }

    pub(super) fn raise(&mut self, index: u64, line: ReleaseLine) -> Result<(), Refusal> {
        if self.raisable() != Some(line) {
            return Err(Refusal::LineInactive { line });
        }
        self.set_version(index, line);
        Ok(())
    }

    /// The line that the cluster version may rise to, as far as the registry can tell.
    pub(crate) fn raisable(&self) -> Option<ReleaseLine> {
        self.next_line(None).filter(|_| self.version_wait().is_none())
    }

    /// While there are any, no leader moves the cluster version: nobody knows what they run, and
    /// they must be able to come back on it.
    pub(crate) fn fenced(&self) -> Vec<MemberId> {
        let fenced = self.members.iter().filter(|member| member.role == Role::Fenced);
        fenced.map(|member| member.info.id).collect()
    }

    pub(super) fn enable_downgrade(
        &mut self,
        index: u64,
        target: ReleaseLine,
        join: JoinPolicy,
    ) -> Result<(), Refusal> {
        if let Some(downgrade) = self.downgrade() {
            return Err(Refusal::Downgrading { line: downgrade.target });
        }
        let mut binaries = Vec::new();
        for Member { info, binary, .. } in self.admitted() {
            binaries.push((
                info.id,
                binary.as_ref().ok_or(Refusal::VersionUnknown { member: info.id })?,
            ));
        }
        let from = self.versions.cluster.ok_or(Refusal::Busy)?;
        if let Some(&(member, binary)) = binaries.iter().find(|(_, binary)| binary.line() != from) {
            return Err(Refusal::MixedVersions {
                member,
                version: binary.clone(),
                allowed: vec![from],
            });
        }
        if let Some((_, binary)) =
            binaries.iter().find(|(_, binary)| binary.follows() != Some(target))
        {
            return Err(Refusal::DowngradeTarget {
                target,
                allowed: binary.follows().into_iter().collect(),
            });
        }
        self.set_version(index, target);
        self.lower_level(target);
        self.versions.lowered_at = index;
        self.versions.downgrade = Some(Downgrade { target, from, join });
        Ok(())
    }

    pub(super) fn cancel_downgrade(&mut self) -> Result<(), Refusal> {
        self.versions.downgrade.take().map(drop).ok_or(Refusal::NoDowngrade)
    }

    pub(super) fn mark_ready(&mut self, id: MemberId, lowered_at: u64) -> Result<(), Refusal> {
        let current = self.downgrade().is_some() && lowered_at == self.versions.lowered_at;
        self.find_mut(id)?.downgrade_ready |= current;
        Ok(())
    }

    /// Draws what follows from the members' versions, after any change. A downgrade ends here, at
    /// the same index on every member.
    pub(super) fn review_versions(&mut self) {
        let all_published = self.admitted().all(|member| member.binary.is_some());
        self.versions.confirmed |= all_published && self.versions.cluster.is_some();
        let on_cluster_version =
            self.admitted().all(|member| line_of(member) == self.versions.cluster);
        self.versions.downgrade.take_if(|_| on_cluster_version);
        let target = self.downgrade().map(|downgrade| downgrade.target);
        for member in &mut self.members {
            member.downgrade_ready =
                target.is_some() && (member.downgrade_ready || line_of(member) == target);
        }
    }

    pub(crate) fn version_wait(&self) -> Option<VersionWait> {
        let those = |waits: &dyn Fn(&Member) -> bool| {
            let ids: Vec<_> = self
                .admitted()
                .filter(|member| waits(member))
                .map(|member| member.info.id)
                .collect();
            (!ids.is_empty()).then_some(ids)
        };
        if let Some(ids) = those(&|member| member.binary.is_none()) {
            return Some(VersionWait::Unpublished(ids));
        }
        if let Some(&Downgrade { target, .. }) = self.downgrade() {
            let not_ready = those(&|member| !member.downgrade_ready)
                .map(|ids| VersionWait::NotReady(target, ids));
            return not_ready.or_else(|| {
                those(&|member| line_of(member) != Some(target))
                    .map(|ids| VersionWait::Downgrade(target, ids))
            });
        }
        let next = self.next_line(None)?;
        let behind = those(&|member| line_of(member) != Some(next))
            .map(|ids| VersionWait::Upgrade(next, ids));
        behind.or(self.versions.held.then_some(VersionWait::Held(next)))
    }

    /// Just `applied(self)`. Only when the simulator has removed [`Rule::ApplySkew`] does it let a
    /// change through that the skew rule refuses.
    pub(crate) fn unless_skew_rule_is_removed(
        &self,
        applied: impl Fn(&Self) -> Result<Self, Refusal>,
    ) -> Result<Self, Refusal> {
        match applied(self) {
            Err(Refusal::Skew { version, .. }) if !Rule::ApplySkew.holds() => {
                let mut lenient = self.clone();
                lenient.versions = Versions {
                    cluster: Some(version.line()),
                    confirmed: true,
                    ..Versions::default()
                };
                applied(&lenient).map(|next| Self { versions: self.versions.clone(), ..next })
            }
            result => result,
        }
    }
}
