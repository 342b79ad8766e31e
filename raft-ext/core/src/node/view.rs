//! What a node shows of itself: status, peers and checkpoints.

use std::sync::Arc;

use raft::RawNode;

use super::recovery::is_in_conflict;
use crate::emergency::{Losses, Verdict};
use crate::node::Node;
use crate::node::replica::Replica;
use crate::node::replica::standing::Standing;
use crate::node::status::{Mode, PeerStatus, Status};
use crate::node::storage::{SnapshotWanted, Storage};
use crate::registry::{Checkpoint, Member, Position, Registry, VersionWait};
use crate::types::{MemberId, MemberInfo, ProtocolLevel};

impl<S: Storage> Node<S> {
    /// The members that this one may send to, with their addresses.
    ///
    /// It also answers members that its log does not know of yet. Either reply to whoever connects,
    /// or have every member [announce its address](crate::Config::announces_address).
    pub fn peers(&self) -> Vec<MemberInfo> {
        let announced =
            self.replica.contacts.iter().filter_map(|contact| contact.announced.as_deref());
        // The first address of a member is kept, and its own word is newer than any log.
        let mut peers: Vec<_> = announced.cloned().chain(self.replica.peers()).collect();
        peers.sort_by_key(|peer| peer.id);
        peers.dedup_by_key(|peer| peer.id);
        peers
    }

    /// The layer's part of a snapshot at `index`, which must be handed out, and not before the
    /// last index reported as applied. There is none until the cluster has a version. A founder
    /// has none until it has published its own, unless it holds writes and all run one version.
    /// A [bare](crate::Config::bare) member has none, and makes snapshots as the old binary does.
    /// An adopting one has none until its first local record is durable.
    pub fn checkpoint(&self, index: u64) -> Option<Checkpoint> {
        let replica = &self.replica;
        let registry = self.registry_after(index).filter(|_| !replica.is_bare())?.clone();
        // An adopted log is older than the local record. If a snapshot reached the disk first, a crash
        // would leave one that the old binary misreads, and that this one takes for a damaged store.
        if replica.settings.adopt && !replica.durability.has_durable_record() {
            return None;
        }
        let has_writes = registry.spans.last().is_some_and(|span| index > span.overhead);
        // This binary may yet be turned away, and must not leave data that only it can open. An
        // adopted log cannot wait: the quorum that sets the version may need the snapshot.
        let version = registry.cluster_version().filter(|_| may_trust_version(replica, has_writes));
        let line = version.or(replica.settings.adopt.then_some(replica.local.line))?;
        let notes = replica.timeline.notes().map(|notes| Box::new(notes.through(index)));
        Some(Checkpoint { index, line: line.min(replica.local.line), registry, notes })
    }

    /// The registry after an entry that was handed out, and is not before the last one applied.
    fn registry_after(&self, index: u64) -> Option<&Arc<Registry>> {
        let is_handed = (1..=self.replica.delivery.handed).contains(&index);
        self.replica.timeline.at(index).filter(|_| is_handed)
    }

    /// The position of entry `index`, for a state machine to save once it has applied that. The
    /// entry must be handed out, and not before the last one reported as applied.
    pub fn position(&self, index: u64) -> Option<Position> {
        Position::new(self.replica.local.cluster, index, self.registry_after(index)?)
    }

    /// The registry after entry `index`, if that entry founded the cluster, added or removed a
    /// member, or changed a role or an address. It is the same on every member.
    ///
    /// Ask for each empty entry that is handed out, before you report it as applied. A state machine
    /// can then act on membership in step with the log.
    pub fn members_changed_at(&self, index: u64) -> Option<&Arc<Registry>> {
        let (after, before) = (self.registry_after(index)?, self.replica.timeline.at(index - 1)?);
        (!Arc::ptr_eq(after, before) && after.has_other_members(before)).then_some(after)
    }

    /// The `RawNode` inside, to look at: each peer's progress, the log, the state of an election.
    /// `None` during the one write in which the member moves to a new epoch.
    ///
    /// To raft-rs, `applied` is how far the registry has got, which can be ahead of your state
    /// machine. A pending conf change is any control entry that has yet to be applied.
    #[inline]
    pub fn raw(&self) -> Option<&RawNode<impl raft::Storage + use<S>>> {
        (!self.replica.is_rewriting).then(|| self.replica.raft.view())
    }

    /// The snapshot that a peer's catch-up or a downgrade is waiting for, if any.
    #[inline]
    pub fn snapshot_wanted(&self) -> Option<SnapshotWanted> {
        let replica = &self.replica;
        if replica.standing().has_left_epoch() || replica.is_frozen() {
            return None;
        }
        let lowered_at = replica.registry().versions.lowered_at;
        if lowered_at > 0
            && replica.raft.new_snapshot().is_none()
            && replica.holds_log_through(lowered_at)
        {
            return Some(SnapshotWanted { index: lowered_at, compact: true });
        }
        replica.raft.storage().wanted().map(|index| SnapshotWanted { index, compact: false })
    }

    /// This member's view of the cluster.
    pub fn status(&self) -> Status {
        let replica = &self.replica;
        let (registry, promises) = (replica.registry(), replica.promises());
        let others =
            registry.members().iter().map(|member| member.info.id).filter(|id| *id != self.id());
        Status {
            id: self.id(),
            epoch: self.epoch(),
            mode: self.mode(),
            leader: self.leader(),
            term: self.term(),
            commit_index: replica.raft.committed(),
            applied_index: replica.delivery.applied,
            last_index: replica.raft.last_index(),
            highest_commit_heard: replica.highest_commit_heard(),
            hears_commits: replica.hears_commits(),
            silent_zones: if replica.hears_commits() { Vec::new() } else { replica.silent_zones() },
            losing_ground: replica.is_losing_ground(),
            disk_wait_ticks: replica.durability.pace().waiting.into(),
            registry: registry.clone(),
            protected: replica.is_established()
                && promises.fenced_by().is_none()
                && registry.is_protected(),
            emergencies_enabled: !replica.settings.operators.is_empty(),
            operators: replica.settings.operators.to_vec(),
            bare: replica.is_bare(),
            gated: replica.gate.is_closed(),
            gate_awaits: if replica.gate.is_closed() {
                replica.unanswered_members()
            } else {
                Vec::new()
            },
            seals: promises.seals.iter().map(|seal| seal.plan().clone()).collect(),
            rivals: promises.rivals.iter().map(|rival| rival.epoch()).collect(),
            alarms: self.alarms.raised().collect(),
            unready: registry.unready(),
            max_level: ProtocolLevel::LATEST,
            fenced_by: promises.fenced_by(),
            rejoin_refusal: self.recovery.rejoin_refusal().cloned(),
            exclusion: replica.exclusion.as_deref().cloned(),
            unavailable: self.availability().err(),
            version_wait: self.version_wait(),
            losses: self.losses(),
            lost_changes: replica
                .timeline
                .notes()
                .map_or_else(Vec::new, |notes| notes.lost.clone()),
            fenced_messages: self.alarms.fenced_messages,
            peers: others.map(|id| self.peer_status(id)).collect(),
        }
    }

    fn mode(&self) -> Mode {
        let replica = &self.replica;
        match replica.standing() {
            _ if replica.promises().seal().is_some() => Mode::Sealed,
            Standing::Unverified { .. } | Standing::Fenced { .. } | Standing::Returning { .. } => {
                Mode::Fenced
            }
            _ if is_in_conflict(replica, &self.alarms) => Mode::Conflict,
            _ if replica.registry().is_degraded() || !replica.is_established() => Mode::Degraded,
            Standing::Member | Standing::Joining => Mode::Normal,
        }
    }

    fn losses(&self) -> Losses {
        let losses = self.registry().losses();
        // The registry has yet to hear of the latest emergency.
        let unapplied =
            self.replica.promises().head().filter(|head| head.epoch() != self.registry().epoch());
        // In a conflict, the writes of one side are yet to be given up.
        if is_in_conflict(&self.replica, &self.alarms)
            || unapplied.is_some_and(|head| head.verdict == Verdict::MayLose)
        {
            Losses { potential: None, ..losses }
        } else {
            losses
        }
    }

    fn version_wait(&self) -> Option<VersionWait> {
        let registry = self.registry();
        let Some(line) = registry.raisable() else { return registry.version_wait() };
        let (fenced, silent) = (registry.fenced(), self.replica.silent_on(line));
        if !fenced.is_empty() {
            return Some(VersionWait::Fenced(line, fenced));
        }
        (self.is_leader() && !silent.is_empty()).then_some(VersionWait::Silent(line, silent))
    }

    fn peer_status(&self, id: MemberId) -> PeerStatus {
        let replica = &self.replica;
        let contact = replica.contacts.get(id).filter(|contact| contact.heard != 0);
        let matched = replica.raft.matched(id).filter(|_| self.is_leader());
        let lag = matched.map(|matched| replica.raft.committed().saturating_sub(matched));
        PeerStatus {
            id,
            matched,
            caught_up: replica.answers(id)
                && lag.is_some_and(|lag| lag <= replica.settings.promotion_lag),
            ticks_since_heard: contact.map(|contact| replica.now - contact.heard),
            max_level: contact.map(|contact| contact.max_level),
            disk_stalled: replica.hears(id) && replica.has_stalled(id),
        }
    }
}

/// Until this member has published its version, founders on another line can take the cluster's
/// anywhere. If all run this line, one of them may still restart on another, and that is risked
/// only for a state that `has_writes`.
fn may_trust_version(replica: &Replica<impl Storage>, has_writes: bool) -> bool {
    let is_alike = |member: &Member| {
        let heard = replica.contacts.get(member.info.id).filter(|contact| contact.heard != 0);
        let line = heard.map(|contact| contact.line);
        let line = line.or(member.binary.as_ref().map(|binary| binary.line()));
        member.info.id == replica.id() || line == Some(replica.local.line)
    };
    let registry = replica.registry();
    registry.versions.confirmed
        || has_writes && registry.members().iter().all(is_alike)
        || registry.member(replica.id()).is_some_and(|own| own.binary.is_some())
}
