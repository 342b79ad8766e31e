//! The plan that an operator reads and signs.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::emergency::{ClaimMark, Grounds, Holder, Unready};
use crate::types::limits::{MAX_MEMBERS, MAX_REASON_LEN, MAX_SUPERSEDED, MAX_ZONE_LEN};
use crate::types::names::{is_plain_text, list};
use crate::types::{ClusterId, DecodeError, DiskId, Epoch, MemberId, MemberInfo, PlanId};
use crate::wire;

/// Whether an emergency can lose acknowledged writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// The members given up could not commit without a survivor, and cannot from now on.
    Lossless,
    /// They may have committed writes that no survivor holds.
    MayLose,
}

/// A survivor, and where its log stood when the plan was made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survivor {
    /// Who it is.
    pub member: MemberInfo,
    /// Its epoch.
    pub epoch: Epoch,
    /// The term of its last entry.
    pub last_term: u64,
    /// The index of its last entry.
    pub last_index: u64,
    /// Its commit index.
    pub commit_index: u64,
    pub(crate) disk: DiskId,
}

/// An earlier emergency whose history a plan leaves behind, such as the rival in a conflict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct GivenUp {
    /// The epoch that it began.
    pub epoch: Epoch,
    /// Who signed it.
    pub operator: String,
    /// Their reason.
    pub reason: String,
    /// When it was planned, as in [`Plan::planned_at`].
    pub planned_at: u64,
    /// Its survivors.
    pub survivors: Vec<MemberId>,
}

impl GivenUp {
    pub(crate) fn of(plan: &Plan) -> Self {
        Self {
            epoch: plan.epoch(),
            operator: plan.operator().into(),
            reason: plan.reason().into(),
            planned_at: plan.planned_at(),
            survivors: plan.survivor_ids().collect(),
        }
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        is_plain_text(&self.operator, MAX_ZONE_LEN) && is_plain_text(&self.reason, MAX_REASON_LEN)
    }
}

impl fmt::Display for GivenUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epoch, operator, reason, survivors, .. } = self;
        write!(f, "epoch {epoch} of members {}, signed by {operator}: {reason}", list(survivors))
    }
}

/// All that a signature covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlanBody {
    pub cluster: ClusterId,
    pub number: u64,
    pub nonce: u64,
    pub coordinator: MemberId,
    pub survivors: Vec<Survivor>,
    pub fenced: Vec<MemberInfo>,
    pub superseded: Vec<Epoch>,
    pub source: MemberId,
    pub grounds: Grounds,
    pub operator: String,
    pub reason: String,
    pub planned_at: u64,
    pub ticks_since_leader: Option<u64>,
    pub highest_commit_heard: u64,
    pub given_up: Vec<GivenUp>,
    pub unready: Vec<Unready>,
    /// Who may hold lost writes, according to the members that answered and are not survivors.
    pub holders: Vec<Holder>,
    pub claimed: Option<Claimed>,
}

/// Part of a plan whose signer takes the [`Claim`](crate::Claim) for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claimed {
    pub automatic: bool,
    /// The last entry that any survivor knew to be committed.
    pub committed_term: u64,
    pub committed_index: u64,
    /// The last mark in the source's log.
    pub mark: Option<ClaimMark>,
    /// A survivor knew that mark to be committed.
    pub is_mark_committed: bool,
}

impl PlanBody {
    pub fn is_well_formed(&self) -> bool {
        let survives = |id| self.survivors.iter().any(|survivor| survivor.member.id == id);
        (1..=Epoch::MAX_NUMBER).contains(&self.number)
            && self.survivors.len() <= MAX_MEMBERS
            && self.survivors.is_sorted_by(|a, b| a.member.id < b.member.id)
            && survives(self.coordinator)
            && survives(self.source)
            && !survives(MemberId(0))
            && self.superseded.len() <= MAX_SUPERSEDED
            && self.superseded.iter().all(|epoch| epoch.number() < self.number)
            && is_plain_text(&self.operator, MAX_ZONE_LEN)
            && is_plain_text(&self.reason, MAX_REASON_LEN)
    }
}

/// A proposal to go on without some members. Making one changes nothing.
///
/// Its `Display` is the text that an operator should read before signing.
///
/// # Example
///
/// Members 1 and 2 are in zone a, which is lost. Member 3 plans to go on alone. Here `cluster` stands
/// for your `Ready` loop and your network.
///
/// ```
/// # use raft_ext_core as raft_ext;
/// use raft_ext::{Event, PlanRequest, Scope, Verdict};
/// # mod support { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/mod.rs")); }
/// # let (mut cluster, key) = (support::Cluster::start(&["a", "a", "b"]), support::key());
/// # cluster.lose_zone("a");
///
/// let request = PlanRequest::new(Scope::LostZone("a".parse()?), "ops", "zone a has no power")?;
/// cluster.node(3).plan_emergency(request)?;
/// let plan = cluster.run_until(|event| match event {
///     Event::Planned { result, .. } => Some(result),
///     _ => None,
/// })?;
///
/// // Zone a was a majority, so it may have acknowledged writes that member 3 lacks.
/// println!("{plan}");
/// assert_eq!(plan.verdict(), Verdict::MayLose);
/// let accept_data_loss = true;
/// let signed = key.sign_plan(&plan, accept_data_loss)?;
///
/// cluster.node(3).apply_emergency(signed)?;
/// let epoch = cluster.run_until(|event| match event {
///     Event::EmergencyEnded { result, .. } => Some(result),
///     _ => None,
/// })?;
/// assert_eq!(epoch, plan.epoch());
/// assert!(cluster.node(3).is_leader());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    body: Arc<PlanBody>,
    /// The bytes that are signed and sent. They are never encoded a second time.
    bytes: Bytes,
    id: PlanId,
}

impl Plan {
    pub(crate) fn new(body: PlanBody) -> Self {
        Self::with_bytes(wire::encode(&body), body)
    }

    fn with_bytes(bytes: Bytes, body: PlanBody) -> Self {
        let digest = Sha256::digest(&bytes);
        let id = PlanId(u64::from_be_bytes(std::array::from_fn(|i| digest[i])));
        Self { body: Arc::new(body), bytes, id }
    }

    /// The bytes that an operator signs, with a format version.
    pub fn encode(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        let body = wire::decode_small(bytes.clone())?;
        // A plan is kept for good, and should not keep alive the frame it came in.
        Ok(Self::with_bytes(Bytes::copy_from_slice(&bytes), body))
    }

    /// The cluster that it is for.
    pub fn cluster(&self) -> ClusterId {
        self.body.cluster
    }

    /// The epoch that it begins.
    pub fn epoch(&self) -> Epoch {
        Epoch { number: self.body.number, plan: self.id }
    }

    /// The survivor that made it, and on which it is applied.
    pub fn coordinator(&self) -> MemberId {
        self.body.coordinator
    }

    /// The members that go on, in order of id.
    pub fn survivors(&self) -> &[Survivor] {
        &self.body.survivors
    }

    /// The members that are given up.
    pub fn fenced(&self) -> &[MemberInfo] {
        &self.body.fenced
    }

    /// The survivor with the best log. The choice is made again once the logs are sealed.
    pub fn source(&self) -> MemberId {
        self.body.source
    }

    /// The worst that the operator agrees to.
    pub fn verdict(&self) -> Verdict {
        self.body.grounds.verdict()
    }

    /// The reason for the verdict, in one sentence.
    pub fn explanation(&self) -> String {
        self.body.grounds.to_string()
    }

    /// Every epoch and open seal that the members who answered knew of.
    pub fn superseded(&self) -> &[Epoch] {
        &self.body.superseded
    }

    /// Who is to sign it.
    pub fn operator(&self) -> &str {
        &self.body.operator
    }

    /// The operator's reason.
    pub fn reason(&self) -> &str {
        &self.body.reason
    }

    /// The coordinator's [wall clock](crate::Node::set_wall_clock) when it was made.
    pub fn planned_at(&self) -> u64 {
        self.body.planned_at
    }

    /// Ticks since any survivor last heard from a leader; `None` if none has since it started.
    pub fn ticks_since_leader(&self) -> Option<u64> {
        self.body.ticks_since_leader
    }

    /// The highest commit index that any survivor has heard of.
    pub fn highest_commit_heard(&self) -> u64 {
        self.body.highest_commit_heard
    }

    /// Whether it ends a conflict between rival emergencies.
    pub fn resolves_conflict(&self) -> bool {
        self.body.grounds == Grounds::Conflict
    }

    /// The earlier emergencies whose histories it gives up, as far as those who answered knew them.
    pub fn given_up(&self) -> &[GivenUp] {
        &self.body.given_up
    }

    /// The survivors that could not take part in it and the members that it could not fence, as
    /// far as they have published their keys.
    pub fn unready(&self) -> &[Unready] {
        &self.body.unready
    }

    /// Whether it was made on the promise that its signer takes the [`Claim`](crate::Claim) for it.
    pub fn is_claimed(&self) -> bool {
        self.body.claimed.is_some()
    }

    /// Whether it was made for an [automatic](crate::Operator::automatic) key to sign.
    pub fn is_automatic(&self) -> bool {
        self.body.claimed.is_some_and(|claimed| claimed.automatic)
    }

    /// The term and index of the last entry that a survivor of a claimed plan knew to be committed.
    pub(crate) fn committed(&self) -> (u64, u64) {
        self.body
            .claimed
            .map_or((0, 0), |claimed| (claimed.committed_term, claimed.committed_index))
    }

    /// The mark that a claim must hold to take it.
    pub(crate) fn claim_mark(&self) -> Option<ClaimMark> {
        self.body.claimed?.mark
    }

    /// The last mark of the claim in the log that it keeps, if a survivor knew that to be committed.
    pub fn committed_claim_mark(&self) -> Option<ClaimMark> {
        self.body.claimed.filter(|claimed| claimed.is_mark_committed)?.mark
    }

    /// Where the best survivor's log ended. A claimed, lossless plan is decided only if the log
    /// that it keeps has got no further.
    pub(crate) fn bound(&self) -> Option<(u64, u64)> {
        let ends =
            self.survivors().iter().map(|survivor| (survivor.last_term, survivor.last_index));
        ends.max().filter(|_| self.is_claimed() && self.verdict() == Verdict::Lossless)
    }

    /// The same plan under the next number, superseding this one. A claim would not know of it.
    pub(crate) fn next_attempt(&self) -> Option<Self> {
        let mut body = PlanBody::clone(&self.body);
        body.number += 1;
        body.superseded.push(self.epoch());
        (body.is_well_formed() && !self.is_claimed())
            .then(|| Self::with_bytes(wire::renumber(self), body))
    }

    pub(crate) fn grounds(&self) -> &Grounds {
        &self.body.grounds
    }

    /// The members outside the new history that the plan knows to hold another.
    pub(crate) fn holders(&self) -> impl Iterator<Item = Holder> {
        self.body.holders.iter().copied()
    }

    pub(crate) fn survivor_disks(&self) -> impl Iterator<Item = Holder> {
        self.survivors().iter().map(|survivor| Holder::on(survivor.member.id, survivor.disk))
    }

    pub(crate) fn supersedes(&self, epoch: Epoch) -> bool {
        epoch == Epoch::FIRST || self.body.superseded.contains(&epoch)
    }

    pub(crate) fn survivor(&self, id: MemberId) -> Option<&Survivor> {
        self.survivors().iter().find(|survivor| survivor.member.id == id)
    }

    pub(crate) fn survivor_ids(&self) -> impl Iterator<Item = MemberId> {
        self.survivors().iter().map(|survivor| survivor.member.id)
    }

    /// Everyone that it names.
    pub(crate) fn members(&self) -> impl Iterator<Item = &MemberInfo> {
        self.survivors().iter().map(|survivor| &survivor.member).chain(self.fenced())
    }

    fn write_stakes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.verdict() == Verdict::Lossless {
            return writeln!(f, "Writes lost: none.");
        }
        writeln!(f, "Writes lost: unknown until the fenced members return with their disks.")?;
        match self.ticks_since_leader() {
            Some(ticks) => write!(f, "  A leader was last heard {ticks} ticks before this plan")?,
            None => write!(f, "  No survivor has heard a leader since it started")?,
        }
        writeln!(f, "; the highest commit index heard of is {}.", self.highest_commit_heard())?;
        writeln!(
            f,
            "  If the fenced members are only cut off, they go on taking writes until they meet a"
        )?;
        writeln!(f, "  survivor, and those writes are lost too. Stop them first if you can.")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Emergency plan for epoch {} of cluster {}", self.epoch(), self.cluster())?;
        let automatic = if self.is_automatic() { " (automatic)" } else { "" };
        writeln!(
            f,
            "Operator: {}{automatic}\nReason: {}\nSurvivors:",
            self.operator(),
            self.reason()
        )?;
        for Survivor { member, epoch, last_term, last_index, commit_index, .. } in self.survivors()
        {
            write!(
                f,
                "  member {} in zone {}: epoch {}, ",
                member.id,
                member.zone,
                epoch.number()
            )?;
            write!(f, "log ends at {last_index} (term {last_term}), committed {commit_index}")?;
            writeln!(
                f,
                "{}",
                if member.id == self.source() { "  <- source: this log is kept" } else { "" }
            )?;
        }
        let fenced = self
            .fenced()
            .iter()
            .map(|member| format!("member {} in zone {}", member.id, member.zone));
        writeln!(f, "Fenced: {}", list(fenced))?;
        self.given_up().iter().try_for_each(|earlier| writeln!(f, "Given up: {earlier}"))?;
        self.unready().iter().try_for_each(|why| writeln!(f, "Warning: {why}."))?;
        writeln!(f, "Verdict: {}. {}", self.verdict(), self.explanation())?;
        self.write_stakes(f)?;
        write!(
            f,
            "Never run an emergency on the fenced side as well: unless a claim refuses it, two histories\nfollow, and one of them must later be given up."
        )
    }
}
