//! The replicated state of the layer: a pure function of the applied log.
//!
//! The [`Registry`] says who the members are, which versions they may run, and which emergencies
//! have happened. It changes only by *control entries* (`control`), which the leader appends among
//! the application's. Every member applies the same entries with the same code, and so computes the
//! same registry. `timeline` follows the log to do that, and a `checkpoint` carries the result in
//! a snapshot.
//!
//! Nothing here depends on who is alive or on the time. Those checks are the leader's, made
//! before it appends a change.

mod audit;
mod board;
mod change;
mod change_notes;
mod checkpoint;
pub(crate) mod control;
mod counting;
mod forecast;
mod levels;
mod lineage;
mod membership;
mod position;
mod timeline;
mod versions;

use raft::eraftpb::ConfState;

pub use audit::{Emergency, Recovered};
pub(crate) use board::{Board, MemberCard, Posting};
pub use board::{Card, Drain};
pub use change::{Change, JoinPolicy, Outcome};
pub(crate) use change_notes::ChangeNotes;
pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::SnapshotData;
pub(crate) use control::{Control, Founder, Kind, Op, Origin};
pub use forecast::{Forecast, Outlook};
pub(crate) use lineage::{Lineage, OlderSpans, Opening};
pub use position::Position;
pub(crate) use timeline::{RegistryStep, RegistryTimeline};
pub(crate) use versions::Versions;
pub use versions::{Downgrade, VersionWait};

use crate::emergency::{ClaimMark, Holder, LogShape, PublishedKey, Span};
use crate::types::{
    Binary, CommitRule, DiskId, Epoch, Evidence, Layout, MemberId, MemberInfo, PlanId, Refusal,
    Stamp, Voter, Windows,
};

/// A member's part in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// It votes, and counts towards a quorum.
    Voter,
    /// It follows the log and counts for nothing.
    Learner,
    /// An emergency left it out, and it has not returned.
    Fenced,
}

/// A member, as the [`Registry`] knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Who and where it is.
    pub info: MemberInfo,
    /// Its role; in a joint configuration, the one it is moving to.
    pub role: Role,
    /// The binary it last published, or was added with.
    pub binary: Option<Binary>,
    /// During a downgrade, whether a binary of the target line can open its data.
    pub downgrade_ready: bool,
    /// The role it had before it was fenced, until it has that role back.
    pub owed: Option<Role>,
    /// The operators' keys that it last published, from [level 2](crate::ProtocolLevel::TWO). With
    /// an empty list, emergencies are off on it.
    pub keys: Option<Vec<PublishedKey>>,
    pub(crate) disk: Option<DiskId>,
    /// The plan whose epoch it last rejoined.
    pub(crate) rejoined: PlanId,
    /// It is removed when the joint configuration ends.
    pub(crate) leaving: bool,
}

impl Member {
    /// Whether it has ever run. Until then its `binary` is at most the word of whoever added it.
    pub fn has_started(&self) -> bool {
        self.disk.is_some()
    }

    fn new(info: MemberInfo, role: Role) -> Self {
        Self {
            info,
            role,
            binary: None,
            downgrade_ready: false,
            owed: None,
            keys: None,
            disk: None,
            rejoined: PlanId::default(),
            leaving: false,
        }
    }

    pub(crate) fn holder(&self) -> Holder {
        Holder::new(self.info.id, self.disk)
    }
}

/// Members, versions, commit rule and past emergencies. It is the same on every member that has
/// applied the same entries, and it is the only source of raft-rs's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry {
    /// Whether `Genesis` has been applied. Until then the members come from the local settings.
    pub(crate) founded: bool,
    /// In order of id.
    pub(crate) members: Vec<Member>,
    pub(crate) retired: Vec<MemberId>,
    pub(crate) layout: Layout,
    pub(crate) layout_at: u64,
    /// Earlier layouts, which some leader may still be using.
    pub(crate) unsettled: Vec<Layout>,
    pub(crate) versions: Versions,
    pub(crate) emergencies: Vec<Emergency>,
    /// Plans that this history has gone on without, although they may be decided.
    pub(crate) disowned: Vec<Epoch>,
    pub(crate) spans: Vec<Span>,
    /// The terms before those, which serve only to tell histories apart.
    pub(crate) older_spans: OlderSpans,
    /// The stamps of the list of founders, and of the term in which `Genesis` was appended.
    pub(crate) founders: Evidence,
    pub(crate) founding: Evidence,
    /// A build that knows of no marks drops this, so nothing else here may depend on it.
    pub(crate) claim_mark: Option<ClaimMark>,
    /// The same goes for this.
    pub(crate) board: Board,
}

impl Registry {
    /// Whether the cluster's founding has committed. Until then, the members are those of the settings.
    pub fn is_founded(&self) -> bool {
        self.founded
    }

    /// The members, fenced ones included, in order of id.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// One member.
    #[inline]
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.info.id == id)
    }

    /// The ids of removed members.
    pub fn retired(&self) -> &[MemberId] {
        &self.retired
    }

    /// The commit rule.
    pub fn commit_rule(&self) -> CommitRule {
        self.layout.rule
    }

    /// The mark by which the cluster knows its [`Claim`](crate::Claim), once a signer has made one.
    pub fn claim_mark(&self) -> Option<ClaimMark> {
        self.claim_mark
    }

    /// Whether the configuration is joint. The leader ends that by itself.
    pub fn is_joint(&self) -> bool {
        !self.layout.outgoing.is_empty()
    }

    /// Whether the last change of voters or commit rule is complete, and binds every leader.
    pub fn is_settled(&self) -> bool {
        !self.is_joint() && self.unsettled.is_empty()
    }

    /// The configuration, as raft-rs has it.
    pub fn conf_state(&self) -> ConfState {
        let ids = |half: &[Voter]| half.iter().map(|voter| voter.id.0).collect();
        let staying =
            self.members.iter().filter(|member| member.role == Role::Learner && !member.leaving);
        let (learners_next, learners) = staying
            .map(|member| member.info.id.0)
            .partition(|id| self.layout.has_voter(MemberId(*id)));
        let (voters, voters_outgoing) = (ids(&self.layout.incoming), ids(&self.layout.outgoing));
        ConfState { voters, learners, voters_outgoing, learners_next, ..Default::default() }
    }

    /// Whether `conf` is this configuration, in whatever order it lists the members.
    pub(crate) fn has_conf_state(&self, mut conf: ConfState) -> bool {
        conf.voters.sort_unstable();
        conf.learners.sort_unstable();
        conf == self.conf_state()
    }

    /// The members in raft-rs's configuration.
    pub(crate) fn admitted(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role != Role::Fenced)
    }

    /// Every layout under which a leader may be committing.
    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.unsettled.iter().chain([&self.layout])
    }

    /// Whether `disk` is not the one that the member has published.
    #[inline]
    pub(crate) fn is_other_disk(&self, id: MemberId, disk: DiskId) -> bool {
        self.member(id).and_then(|member| member.disk).is_some_and(|known| known != disk)
    }

    /// The shape of the log that led here, if it ends at `last`.
    pub(crate) fn shape(&self, last: u64) -> LogShape {
        LogShape { spans: self.spans.clone(), last }
    }

    /// The term of the last entry applied.
    #[inline]
    pub(crate) fn term(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.term)
    }

    /// The term of an applied entry, unless it is too old to be remembered.
    pub(crate) fn term_at(&self, index: u64) -> Option<u64> {
        self.spans.iter().rfind(|span| span.first <= index).map(|span| span.term)
    }

    /// How many entries up to `index`, the last one applied, are the application's.
    pub(crate) fn writes_through(&self, index: u64) -> u64 {
        index.saturating_sub(self.spans.last().map_or(0, |span| span.overhead))
    }

    /// Whether the members, fenced ones aside, are in more than one zone.
    pub(crate) fn spans_zones(&self) -> bool {
        let mut zones = self.admitted().map(|member| &member.info.zone);
        zones.next().is_some_and(|first| zones.any(|zone| zone != first))
    }

    /// The registry that founders use until `Genesis` is applied.
    pub(crate) fn seed(founders: &[Founder], rule: CommitRule) -> Self {
        let mut members: Vec<_> = founders
            .iter()
            .map(|founder| Member::new(founder.info.clone(), founder.role))
            .collect();
        members.sort_by_key(|member| member.info.id);
        let founders = Evidence(Stamp::of_founders(founders));
        let mut registry = Self { members, founders, ..Self::default() };
        registry.layout = Layout { incoming: registry.voters(), outgoing: Vec::new(), rule };
        registry
    }

    /// The members, as `Genesis` lists them.
    pub(crate) fn as_founders(&self) -> Vec<Founder> {
        let founder = |member: &Member| Founder { info: member.info.clone(), role: member.role };
        self.members.iter().map(founder).collect()
    }

    /// Before `Genesis`: the founders' stamp, if it also names data that they began with.
    fn import_stamp(&self) -> Option<Evidence> {
        let plain = Evidence(Stamp::of_founders(&self.as_founders()));
        self.founders.contradicts(plain).then_some(self.founders)
    }

    /// Whether it has other members than `before`, or they have other roles or addresses. That is
    /// so at the founding, whatever a member's settings had told it.
    pub(crate) fn has_other_members(&self, before: &Registry) -> bool {
        let differ = |(a, b): (&Member, &Member)| (&a.info, a.role) != (&b.info, b.role);
        (self.founded, self.members.len()) != (before.founded, before.members.len())
            || self.members.iter().zip(&before.members).any(differ)
    }

    /// Starts the record of terms at an entry before which nothing is known.
    pub(crate) fn start_history(&mut self, index: u64, term: u64) {
        let (plan, stamp) = (PlanId::default(), self.founding);
        self.spans = vec![Span { plan, term, first: index, overhead: index, stamp }];
        self.older_spans = OlderSpans::default();
    }

    /// Notes an entry that starts a term or is not the application's.
    pub(crate) fn note_entry(
        &mut self,
        index: u64,
        term: u64,
        is_write: bool,
        opening: Option<Opening>,
    ) {
        let before = self.spans.last().copied();
        if before.is_none_or(|span| span.term != term) {
            if self.spans.len() >= Windows::get().spans {
                self.older_spans.push(self.spans.remove(0));
            }
            let (plan, overhead) =
                before.map_or((PlanId::default(), 0), |span| (span.plan, span.overhead));
            let follows = before.map(|span| span.stamp).unwrap_or_default();
            // An emergency's term has no stamp of its own, nor has one of the first release. It takes over
            // the one before, or a difference that had been carried this far would end there.
            let stamp = opening.map_or(follows, |own| Evidence(Some(own.stamp_after(follows))));
            self.spans.push(Span { plan, term, first: index, overhead, stamp });
        }
        if let Some(span) = self.spans.last_mut() {
            span.overhead += u64::from(!is_write);
        }
    }

    /// The registry after the control entry at `index`. The change is made on a copy, so a refusal
    /// alters nothing.
    pub(crate) fn after(&self, index: u64, control: &Control) -> Result<Self, Refusal> {
        let mut next = self.clone();
        next.perform(index, control.at, &control.op)?;
        let replaced = matches!(control.op, Op::Genesis { .. } | Op::EmergencyReconfigure(_));
        if next.layout != self.layout && !replaced {
            next.unsettled.push(self.layout.clone());
            next.layout_at = index;
        }
        next.review_versions();
        next.review_recovery(index, control.at);
        Ok(next)
    }

    /// The registry if `op` were applied now, or as soon as a joint configuration has ended.
    pub(crate) fn trial(&self, op: &Op) -> Result<Self, Refusal> {
        let mut next = self.clone();
        next.leave_joint();
        next.perform(self.versions.changed_at, 0, op)?;
        Ok(next)
    }

    fn perform(&mut self, index: u64, at: u64, op: &Op) -> Result<(), Refusal> {
        match op {
            Op::Genesis { .. } if self.founded => {}
            Op::Genesis { founders, rule, adopted, level, stamp } => {
                if let Some(term) = self.spans.last_mut() {
                    term.stamp.0 = term.stamp.0.or(stamp.0);
                }
                self.found(index, founders, *rule, *adopted);
                self.begin_on_level(*level);
            }
            _ if !self.founded => return Err(Refusal::Busy),
            Op::RaiseLevel(level) => self.raise_level(*level)?,
            _ if op.level() > self.level() => return Err(Refusal::Busy),
            Op::PublishKeys { member, keys } => self.publish_keys(*member, keys)?,
            Op::Disown(epoch) => self.disown(*epoch),
            Op::Requested { change, .. } => self.change(index, at, change)?,
            Op::Publish { member, binary, disk, posting } => {
                self.publish(index, *member, binary, *disk)?;
                self.post(*member, posting.as_deref())
            }
            Op::Raise(line) => self.raise(index, *line)?,
            Op::DowngradeReady { member, lowered_at } => self.mark_ready(*member, *lowered_at)?,
            Op::Rejoin { member, binary, disk, account } => {
                self.rejoin(member, binary, *disk, account)?
            }
            Op::LeaveJoint => self.leave_joint(),
            Op::Settled(layout_at) if *layout_at == self.layout_at => self.unsettled.clear(),
            Op::Settled(_) => {}
            Op::EmergencyReconfigure(record) => self.reconfigure(index, at, record),
        }
        Ok(())
    }

    fn change(&mut self, index: u64, at: u64, change: &Change) -> Result<(), Refusal> {
        if self.is_joint() {
            return Err(Refusal::Busy);
        }
        match change {
            Change::AddLearner { member, binary } => self.add_learner(member, binary)?,
            Change::Promote(members) => self.promote(members)?,
            Change::Demote(member) => self.demote(*member)?,
            Change::Remove(member) => self.remove(*member)?,
            Change::Replace { old, new } if old == new => return Err(Refusal::InvalidChange),
            Change::Replace { old, new } => {
                self.promote(&[*new]).and_then(|()| self.remove(*old))?
            }
            Change::SetAddress { id, address } => self.set_address(*id, address)?,
            Change::SetCommitRule(rule) => self.layout.rule = *rule,
            Change::HoldVersion => self.versions.held = true,
            Change::ReleaseVersion => self.versions.held = false,
            Change::EnableDowngrade { target, join } => {
                self.enable_downgrade(index, *target, *join)?
            }
            Change::CancelDowngrade => self.cancel_downgrade()?,
            // Only the leader checks that it follows the last. A snapshot of an older build drops
            // that one, and members must not differ for ever because of it.
            Change::MarkClaim(mark) if mark.epoch == self.epoch() => self.claim_mark = Some(*mark),
            Change::MarkClaim(_) => return Err(Refusal::MarkOvertaken),
            Change::Pause { until_ms } => self.board.paused_until_ms = *until_ms,
            Change::Drain(zone) => self.begin_drain(zone, at)?,
            Change::EndDrain(zone) => self.board.end_drain(zone),
        }
        self.end_drains_of(change.promoted());
        self.update_layout()
    }

    fn found(&mut self, index: u64, founders: &[Founder], rule: CommitRule, adopted: bool) {
        let spans = std::mem::take(&mut self.spans);
        let founding = spans.last().map(|span| span.stamp).unwrap_or_default();
        let imported = self.import_stamp();
        *self = Self { founded: true, founding, spans, ..Self::seed(founders, rule) };
        self.founders = imported.unwrap_or(self.founders);
        // Members adopt a log at different indexes, so they agree on its terms only from here.
        if let Some(span) = self.spans.last().filter(|_| adopted) {
            self.start_history(index, span.term);
        }
    }
}
