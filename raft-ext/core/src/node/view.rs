//! What a node shows of itself: status, peers and checkpoints.

use std::sync::Arc;

use raft::RawNode;

use super::recovery::is_in_conflict;
use crate::emergency::{Losses, Verdict};
use crate::node::parts::{Act, Parts, Standing};
use crate::node::status::{Mode, PeerStatus, Status};
use crate::node::storage::{SnapshotWanted, Storage};
use crate::node::{Node, greetings, health};
use crate::registry::{Checkpoint, Emergency, Member, Position, Registry, VersionWait};
use crate::types::{MemberId, MemberInfo, ProtocolLevel};

impl<S: Storage> Node<S> {
    /// The members that this one may send to, with their addresses.
    ///
    /// It also answers members that its log does not know of yet. Either reply to whoever connects,
    /// or have every member [announce its address](crate::Config::announces_address).
    pub fn peers(&self) -> Vec<MemberInfo> {
        let announced =
            self.parts.contacts.iter().filter_map(|contact| contact.announced.as_deref());
        // The first address of a member is kept, and its own word is newer than any log.
        let mut peers: Vec<_> = announced.cloned().chain(self.parts.peers()).collect();
        peers.sort_by_key(|peer| peer.id);
        peers.dedup_by_key(|peer| peer.id);
        peers
    }

    /// The layer's part of a snapshot at `index`, which must be handed out, and not before the
    /// last index reported as applied. There is none until the cluster has a version. A founder
    /// has none until it has published its own, unless it has stored one already, or holds writes
    /// and all run one version.
    /// A [bare](crate::Config::bare) member has none, and makes snapshots as the old binary does.
    /// An adopting one has none until its first local record is durable.
    pub fn checkpoint(&self, index: u64) -> Option<Checkpoint> {
        let parts = &self.parts;
        // The term of the entry before an adopted log may be unknown.
        let registry = self.registry_after(index).filter(|registry| registry.term() > 0);
        let registry = registry.filter(|_| !parts.local.is_bare())?.clone();
        let has_record =
            parts.durability.is_first_record_durable().unwrap_or(!parts.local.is_changed());
        // An adopted log is older than the local record. If a snapshot reached the disk first, a crash
        // would leave one that the old binary misreads, and that this one takes for a damaged store.
        if parts.settings.adopt && !has_record {
            return None;
        }
        let has_writes = registry.spans.last().is_some_and(|span| index > span.overhead);
        // This binary may yet be turned away, and must not leave data that only it can open. An
        // adopted log cannot wait: the quorum that sets the version may need the snapshot.
        // Nor can one that is cut behind a checkpoint of that line, and it leaves nothing newer.
        let is_stored =
            |line| self.store().checkpoint().is_ok_and(|at| at.is_some_and(|at| at.line() >= line));
        let is_safe = |line: &_| may_trust_version(parts, has_writes) || is_stored(*line);
        let version = registry.cluster_version().filter(is_safe);
        let line = version.or(parts.settings.adopt.then_some(parts.local.line))?;
        let notes = parts.timeline.notes().map(|notes| Box::new(notes.through(index)));
        Some(Checkpoint { index, line: line.min(parts.local.line), registry, notes })
    }

    /// The registry after an entry that was handed out, and is not before the last one applied.
    fn registry_after(&self, index: u64) -> Option<&Arc<Registry>> {
        let is_handed = (1..=self.parts.delivery.handed()).contains(&index);
        self.parts.timeline.at(index).filter(|_| is_handed)
    }

    /// The position of entry `index`, for a state machine to save once it has applied that. The
    /// entry must be handed out, and not before the last one reported as applied.
    pub fn position(&self, index: u64) -> Option<Position> {
        Position::new(self.parts.local.cluster, index, self.registry_after(index)?)
    }

    /// The registry after entry `index`, if that entry founded the cluster, added or removed a
    /// member, or changed a role or an address. It is the same on every member.
    ///
    /// Ask for each empty entry that is handed out, before you report it as applied. A state machine
    /// can then act on membership in step with the log.
    pub fn members_changed_at(&self, index: u64) -> Option<&Arc<Registry>> {
        let (after, before) = (self.registry_after(index)?, self.parts.timeline.at(index - 1)?);
        (!Arc::ptr_eq(after, before) && after.has_other_members(before)).then_some(after)
    }

    /// The emergency that entry `index` carries out, if it is one. Ask as for
    /// [`members_changed_at`](Self::members_changed_at).
    pub fn emergency_at(&self, index: u64) -> Option<&Emergency> {
        self.registry_after(index)?.emergencies().last().filter(|last| last.index == index)
    }

    /// The `RawNode` inside, to look at: each peer's progress, the log, the state of an election.
    /// `None` during the one write in which the member moves to a new epoch.
    ///
    /// To raft-rs, `applied` is how far the registry has got, which can be ahead of your state
    /// machine. A pending conf change is any control entry that has yet to be applied.
    #[inline]
    pub fn raw(&self) -> Option<&RawNode<impl raft::Storage + use<S>>> {
        (!self.parts.local.is_rewriting()).then(|| self.parts.raft.view())
    }

    /// The snapshot that a peer's catch-up or a downgrade is waiting for, if any.
    #[inline]
    pub fn snapshot_wanted(&self) -> Option<SnapshotWanted> {
        let parts = &self.parts;
        if parts.local.standing().has_left_epoch() || parts.may(Act::Listen).is_err() {
            return None;
        }
        let lowered_at = parts.registry().versions.lowered_at;
        if lowered_at > 0
            && parts.raft.new_snapshot().is_none()
            && parts.raft.holds_log_through(lowered_at)
        {
            return Some(SnapshotWanted { index: lowered_at, compact: true });
        }
        parts.raft.storage().wanted().map(|index| SnapshotWanted { index, compact: false })
    }

    /// The number of the `Ready` that holds all that this node has done so far: the next one if it
    /// [has one](Self::has_ready), or else the last.
    pub fn ready_number(&self) -> u64 {
        self.parts.durability.issued() + u64::from(self.has_ready())
    }

    /// Whether the `Ready` with this number was reported as persisted.
    pub fn is_persisted(&self, number: u64) -> bool {
        self.parts.durability.is_persisted(number)
    }

    /// This member's view of the cluster.
    pub fn status(&self) -> Status {
        let parts = &self.parts;
        let (registry, promises) = (parts.registry(), parts.promises());
        let others =
            registry.members().iter().map(|member| member.info.id).filter(|id| *id != self.id());
        let next_registry = parts.timeline.projected(u64::MAX);
        Status {
            id: self.id(),
            epoch: self.epoch(),
            mode: self.mode(),
            leader: self.leader(),
            term: self.term(),
            commit_index: parts.raft.committed(),
            applied_index: parts.delivery.applied(),
            last_index: parts.raft.last_index(),
            last_term: parts.raft.position().0,
            highest_commit_heard: health::highest_commit_heard(parts),
            hears_commits: parts.leadership.hears_commits(&parts.clock),
            at_rest: health::is_at_rest(parts),
            silent_zones: health::silent_zones(parts),
            losing_ground: health::is_losing_ground(parts),
            disk_wait_ticks: parts.durability.pace().waiting.into(),
            registry: registry.clone(),
            protected: parts.is_established()
                && promises.fenced_by().is_none()
                && registry.is_protected(),
            paused_for: next_registry.paused_for(parts.clock.wall()),
            next_registry,
            emergencies_enabled: !parts.settings.operators().is_empty(),
            operators: parts.settings.operators().to_vec(),
            bare: parts.local.is_bare(),
            gated: parts.gate.is_closed(),
            gate_awaits: if parts.gate.is_closed() {
                greetings::unanswered_members(parts)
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
            exclusion: parts.local.exclusion().cloned(),
            unavailable: self.availability().err(),
            version_wait: self.version_wait(),
            losses: self.losses(),
            lost_changes: parts.timeline.notes().map_or_else(Vec::new, |notes| notes.lost.clone()),
            fenced_messages: self.alarms.fenced_messages(),
            peers: others.map(|id| self.peer_status(id)).collect(),
        }
    }

    fn mode(&self) -> Mode {
        let parts = &self.parts;
        match parts.local.standing() {
            _ if parts.promises().seal().is_some() => Mode::Sealed,
            Standing::Unverified { .. } | Standing::Fenced { .. } | Standing::Returning { .. } => {
                Mode::Fenced
            }
            _ if is_in_conflict(parts, &self.alarms) => Mode::Conflict,
            _ if parts.registry().is_recovering() || !parts.is_established() => Mode::Degraded,
            Standing::Member | Standing::Joining => Mode::Normal,
        }
    }

    fn losses(&self) -> Losses {
        let losses = self.registry().losses();
        // The registry has yet to hear of the latest emergency.
        let unapplied =
            self.parts.promises().head().filter(|head| head.epoch() != self.registry().epoch());
        // In a conflict, the writes of one side are yet to be given up.
        if is_in_conflict(&self.parts, &self.alarms)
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
        let (fenced, silent) =
            (registry.fenced(), self.parts.liveness().silent_on(line, self.parts.local.line));
        if !fenced.is_empty() {
            return Some(VersionWait::Fenced(line, fenced));
        }
        (self.is_leader() && !silent.is_empty()).then_some(VersionWait::Silent(line, silent))
    }

    fn peer_status(&self, id: MemberId) -> PeerStatus {
        let parts = &self.parts;
        let contact = parts.contacts.get(id).filter(|contact| contact.heard != 0);
        let matched = parts.raft.matched(id).filter(|_| self.is_leader());
        let lag = matched.map(|matched| parts.raft.committed().saturating_sub(matched));
        PeerStatus {
            id,
            matched,
            caught_up: parts.liveness().answers(id)
                && lag.is_some_and(|lag| lag <= parts.settings.promotion_lag),
            ticks_since_heard: contact.map(|contact| parts.clock.since(contact.heard)),
            max_level: contact.map(|contact| contact.max_level),
            disk_stalled: parts.liveness().hears(id) && parts.liveness().has_stalled(id),
        }
    }
}

/// Until this member has published its version, founders on another line can take the cluster's
/// anywhere. If all run this line, one of them may still restart on another, and that is risked
/// only for a state that `has_writes`.
fn may_trust_version(parts: &Parts<impl Storage>, has_writes: bool) -> bool {
    let is_alike = |member: &Member| {
        let heard = parts.contacts.get(member.info.id).filter(|contact| contact.heard != 0);
        let line = heard.map(|contact| contact.line);
        let line = line.or(member.binary.as_ref().map(|binary| binary.line()));
        member.info.id == parts.id() || line == Some(parts.local.line)
    };
    let registry = parts.registry();
    registry.versions.confirmed
        || has_writes && registry.members().iter().all(is_alike)
        || registry.member(parts.id()).is_some_and(|own| own.binary.is_some())
}
