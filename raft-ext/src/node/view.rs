//! What a node shows of itself: status, peers and checkpoints.

use super::Node;
use crate::{
    Checkpoint, Losses, MemberId, MemberInfo, Mode, PeerStatus, SnapshotWanted, Status, Storage,
    Verdict, VersionWait,
};

impl<S: Storage> Node<S> {
    /// The members that this one may send to, with their addresses.
    ///
    /// It also answers members that it does not know of yet, so a transport should be able to
    /// reply to whoever connects.
    pub fn peers(&self) -> Vec<MemberInfo> {
        let is_current = self.is_established() && self.local.fence.is_none();
        let mut peers = Vec::new();
        let mut add = |info: &MemberInfo| {
            if info.id != self.id() && !peers.iter().any(|peer: &MemberInfo| peer.id == info.id) {
                peers.push(info.clone());
            }
        };
        // The first address found is the newest.
        if !is_current {
            self.local.plans().flat_map(|plan| plan.members()).for_each(&mut add);
        }
        for registry in [self.registry().clone()]
            .into_iter()
            .chain(self.ledger.future().map(|(_, registry)| registry))
        {
            registry.members().iter().for_each(|member| add(&member.info));
        }
        self.local
            .plans()
            .filter(|plan| plan.epoch() != self.epoch())
            .flat_map(|plan| plan.members())
            .for_each(&mut add);
        self.probes().iter().flat_map(|probe| probe.members()).for_each(&mut add);
        peers.sort_by_key(|peer| peer.id);
        peers
    }

    /// The layer's part of a snapshot at `index`, which must be handed out, and not before the
    /// last index reported as applied. There is none until the cluster has a version. A founder
    /// has none until it has published its own, unless it holds writes and all run one version.
    pub fn checkpoint(&self, index: u64) -> Option<Checkpoint> {
        let registry =
            self.ledger.at(index).filter(|_| (1..=self.handed).contains(&index))?.clone();
        // This binary may yet be turned away, and must not leave data that only it can open. An
        // adopted log cannot wait: the quorum that sets the version may need the snapshot.
        // Until this member has published, founders on another line can take the version anywhere.
        let is_alike = |member: &crate::Member| {
            let heard = self.contacts.get(member.info.id).filter(|contact| contact.heard != 0);
            let line = heard.map(|contact| contact.line);
            let line = line.or(member.binary.as_ref().map(|binary| binary.line()));
            member.info.id == self.id() || line == Some(self.local.line)
        };
        // One of them may still restart on another, so that is risked only for a state worth saving.
        let has_writes = registry.spans.last().is_some_and(|span| index > span.overhead);
        let is_counted = self.registry().versions.confirmed
            || has_writes && self.registry().members().iter().all(is_alike)
            || self.registry().member(self.id()).is_some_and(|own| own.binary.is_some());
        let version = registry.cluster_version().filter(|_| is_counted);
        let line = version.or(self.settings.adopt.then_some(self.local.line))?;
        let line = line.min(self.local.line);
        Some(Checkpoint { index, line, registry })
    }

    /// The snapshot that a peer's catch-up or a downgrade is waiting for, if any.
    #[inline]
    pub fn snapshot_wanted(&self) -> Option<SnapshotWanted> {
        if self.has_left_epoch() || self.is_frozen() {
            return None;
        }
        let lowered_at = self.registry().versions.lowered_at;
        if lowered_at > 0 && self.raw.snap().is_none() && self.holds_log_through(lowered_at) {
            return Some(SnapshotWanted { index: lowered_at, compact: true });
        }
        self.raw.store().wanted().map(|index| SnapshotWanted { index, compact: false })
    }

    /// This member's view of the cluster.
    pub fn status(&self) -> Status {
        let (log, registry, local) = (&self.raw.raft.raft_log, self.registry(), &self.local);
        let others =
            registry.members().iter().map(|member| member.info.id).filter(|id| *id != self.id());
        Status {
            id: self.id(),
            epoch: self.epoch(),
            mode: self.mode(),
            leader: self.leader(),
            term: self.term(),
            commit_index: log.committed,
            applied_index: self.applied,
            last_index: log.last_index(),
            highest_commit_heard: self.highest_commit_heard(),
            losing_ground: self.progress.is_losing_ground
                && self.highest_commit_heard() - log.committed > self.settings.promotion_lag,
            disk_wait_ticks: self.durability.pace().waiting.into(),
            registry: registry.clone(),
            protected: self.is_established()
                && local.fenced_by().is_none()
                && registry.is_protected(),
            emergencies_enabled: !self.settings.operators.is_empty(),
            gated: self.gate.is_closed(),
            seals: local.seals.iter().map(|seal| seal.plan().clone()).collect(),
            rivals: local.rivals.iter().map(|rival| rival.epoch()).collect(),
            alarms: self.alarms().collect(),
            unready: registry.unready(),
            max_level: self.settings.max_level,
            fenced_by: local.fenced_by(),
            rejoin_refusal: self
                .trouble
                .as_ref()
                .and_then(|trouble| trouble.rejoin_refusal.clone()),
            exclusion: self.exclusion().cloned(),
            unavailable: self.availability().err(),
            version_wait: self.version_wait(),
            losses: self.losses(),
            fenced_messages: self.fenced_messages,
            peers: others.map(|id| self.peer_status(id)).collect(),
        }
    }

    fn mode(&self) -> Mode {
        if self.local.seal().is_some() {
            Mode::Sealed
        } else if self.local.fenced_by().is_some() || self.unverified().is_some() {
            Mode::Fenced
        } else if self.is_in_conflict() {
            Mode::Conflict
        } else if self.registry().is_degraded() || !self.is_established() {
            Mode::Degraded
        } else {
            Mode::Normal
        }
    }

    fn losses(&self) -> Losses {
        let losses = self.registry().losses();
        // The registry has yet to hear of the latest emergency.
        let unapplied = self.local.head().filter(|head| head.epoch() != self.registry().epoch());
        // In a conflict, the writes of one side are yet to be given up.
        if self.is_in_conflict() || unapplied.is_some_and(|head| head.verdict == Verdict::MayLose) {
            Losses { potential: None, ..losses }
        } else {
            losses
        }
    }

    fn version_wait(&self) -> Option<VersionWait> {
        let silent = || {
            let line = self.registry().raisable().filter(|_| self.is_leader())?;
            Some(self.silent_on(line))
                .filter(|ids| !ids.is_empty())
                .map(|ids| VersionWait::Silent(line, ids))
        };
        self.registry().version_wait().or_else(silent)
    }

    fn peer_status(&self, id: MemberId) -> PeerStatus {
        let progress = self.raw.raft.prs().get(id.0).filter(|_| self.is_leader());
        let contact = self.contacts.get(id).filter(|contact| contact.heard != 0);
        PeerStatus {
            id,
            matched: progress.map(|progress| progress.matched),
            ticks_since_heard: contact.map(|contact| self.clock.now - contact.heard),
            max_level: contact.map(|contact| contact.max_level),
            disk_stalled: contact.is_some_and(|contact| self.is_fresh(contact.heard))
                && self.has_stalled(id),
        }
    }
}
