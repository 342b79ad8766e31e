//! One member's view of its cluster.

use std::sync::Arc;
use std::time::Duration;

use crate::emergency::{LoggedChange, Losses, Operator, Plan, Unready};
use crate::node::event::Exclusion;
use crate::registry::{Registry, Role, VersionWait};
use crate::types::names::list;
use crate::types::{Alarm, Epoch, MemberId, ProtocolLevel, Refusal, Zone};

/// Where a member stands with regard to emergencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// No emergency is under way, or unfinished.
    Normal,
    /// It has stopped taking part in Raft until a plan is decided or aborted.
    Sealed,
    /// An emergency fenced members that do not yet have their old roles back, or that has yet to settle.
    Degraded,
    /// An emergency left it out, and it has not rejoined.
    Fenced,
    /// It knows of a rival emergency.
    Conflict,
}

/// What this member knows of another, beyond the registry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The peer.
    pub id: MemberId,
    /// The last index it is known to hold. Only a leader knows.
    pub matched: Option<u64>,
    /// Ticks since it was heard from. Followers seldom hear from each other.
    pub ticks_since_heard: Option<u64>,
    /// The highest protocol level that it supported when it was last heard from.
    pub max_level: Option<ProtocolLevel>,
    /// Whether its disk had stalled then.
    pub disk_stalled: bool,
    /// Whether it answers this leader, and is close enough behind it to be promoted.
    pub caught_up: bool,
}

/// One member's view, from [`Node::status`](crate::Node::status). It needs no quorum, and may be stale.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// This member.
    pub id: MemberId,
    /// Its epoch.
    pub epoch: Epoch,
    /// Its mode.
    pub mode: Mode,
    /// The leader, if one is known.
    pub leader: Option<MemberId>,
    /// Its Raft term.
    pub term: u64,
    /// Its commit index.
    pub commit_index: u64,
    /// The last index that its state machine has applied.
    pub applied_index: u64,
    /// The last index in its log.
    pub last_index: u64,
    /// The term of that entry.
    pub last_term: u64,
    /// The highest commit index it has heard of in this epoch: what a catch-up has to reach.
    pub highest_commit_heard: u64,
    /// Whether it has just heard from a leader that can commit, or is one.
    pub hears_commits: bool,
    /// Whether it heard that a moment ago, and no entry waits to commit.
    pub at_rest: bool,
    /// While it hears of no commits: the other zones in which no voter could help. Each is silent,
    /// has a stalled disk, keeps restarting or cannot hear this member.
    pub silent_zones: Vec<Zone>,
    /// Whether it is far behind that index, and falling further behind.
    pub losing_ground: bool,
    /// Ticks for which its disk has been at work on one write.
    pub disk_wait_ticks: u64,
    /// Members, versions, forecast and audit history.
    pub registry: Arc<Registry>,
    /// The same once all of its log is applied.
    pub(crate) next_registry: Arc<Registry>,
    /// Whether every acknowledged write is, right now, held in two zones.
    pub protected: bool,
    /// What is left of the [pause](crate::Change::Pause), by its [wall clock](crate::Node::set_wall_clock).
    /// The end of its log counts, since the zone that knows it to be committed may have stopped.
    pub paused_for: Option<Duration>,
    /// Whether an operator's key is configured.
    pub emergencies_enabled: bool,
    /// The keys that it holds now.
    pub operators: Vec<Operator>,
    /// Whether it is in the [bare](crate::Config::bare) phase of an adoption.
    pub bare: bool,
    /// Whether the restart gate keeps it from voting.
    pub gated: bool,
    /// While it does: the members that have not answered since this one started.
    pub gate_awaits: Vec<MemberId>,
    /// Its open seals, oldest first.
    pub seals: Vec<Plan>,
    /// The rival emergencies it knows of.
    pub rivals: Vec<Epoch>,
    /// The peers that it cannot share a history with.
    pub alarms: Vec<Alarm>,
    /// The members that could not take part in an emergency, or be fenced by one.
    pub unready: Vec<Unready>,
    /// The highest protocol level that it supports. The registry has the one in use.
    pub max_level: ProtocolLevel,
    /// The epoch that fenced it, until it has rejoined.
    pub fenced_by: Option<Epoch>,
    /// Why the cluster will not take it back, if it has said.
    pub rejoin_refusal: Option<Refusal>,
    /// Why it takes no further part.
    pub exclusion: Option<Exclusion>,
    /// Why it refuses reads and writes at present.
    pub unavailable: Option<Refusal>,
    /// What a raise of the cluster version, or a downgrade, waits for.
    pub version_wait: Option<VersionWait>,
    /// What the current or last spell of degraded mode lost.
    pub losses: Losses,
    /// The last 64 changes by operators that emergencies have lost, as far as members have reported.
    /// [`Registry::loser_of`] names the emergency.
    pub lost_changes: Vec<LoggedChange>,
    /// Messages dropped since it started for coming from another epoch.
    pub fenced_messages: u64,
    /// The other members in the registry.
    pub peers: Vec<PeerStatus>,
}

impl Status {
    /// The state of this member in plain words, with the next step if one is needed.
    pub fn explanation(&self) -> String {
        if let Some(exclusion) = &self.exclusion {
            return format!("Stopped: {exclusion}.");
        }
        match self.alarms.first() {
            Some(alarm) if !matches!(self.unavailable, Some(Refusal::CannotVerify { .. })) => {
                format!("Alarm: {alarm}. {}", self.explain_mode())
            }
            _ => self.explain_mode(),
        }
    }

    fn explain_mode(&self) -> String {
        if let Some(refusal @ Refusal::CannotVerify { .. }) = &self.unavailable {
            return format!("Not serving: {refusal}.");
        }
        match (self.seals.last(), self.fenced_by, self.mode) {
            (Some(plan), ..) => format!(
                "This member is sealed for epoch {} and waits for member {} to decide or abort the plan. If that member is lost, \
                 make a new plan; if the others can commit without this member, replace it. Never start the lost member \
                 again after that: it may have decided the plan.",
                plan.epoch(),
                plan.coordinator()
            ),
            (_, Some(epoch), _) => self.explain_fence(epoch),
            (.., Mode::Conflict) if !self.rivals.is_empty() => format!(
                "Two histories are taking writes: this one, and that of rival epoch {}. Pick the side to keep, and resolve the conflict with a plan there.",
                list(&self.rivals)
            ),
            _ if self.gated && self.last_index == 0 => "This member has no data, and founds nothing until it hears from a founder in another zone. Start one.".into(),
            _ if self.gated => format!(
                "This member restarted, and will not vote until it hears from one that stayed up, or from all the others. Start those \
                 that have not answered ({}). If any is lost, plan an emergency.",
                list(&self.gate_awaits)
            ),
            _ if self.registry.epoch() != self.epoch => {
                format!("This member waits for the first entry of epoch {}. If no member that holds it is left, make a new plan.", self.epoch)
            }
            _ => match (&self.unavailable, self.mode) {
                (Some(refusal), _) => format!("Not serving: {refusal}."),
                _ if self.losing_ground => format!(
                    "This member is {} entries behind and losing ground, so its requests time out. Use another member, \
                     and give this one a faster link or disk, or write less.",
                    self.highest_commit_heard - self.commit_index
                ),
                (None, Mode::Degraded) => self.explain_degraded(),
                (None, _) if self.bare => "Serving, bare. Once every member runs the new binary, found the cluster on its leader.".into(),
                (None, _) => "Serving.".into(),
            },
        }
    }

    fn explain_fence(&self, epoch: Epoch) -> String {
        match &self.rejoin_refusal {
            Some(refusal) => {
                format!("This member is fenced by epoch {epoch}, and cannot rejoin: {refusal}.")
            }
            None => format!(
                "This member is fenced by epoch {epoch}. It rejoins as a learner by itself once it reaches that epoch's leader."
            ),
        }
    }

    fn explain_degraded(&self) -> String {
        if !self.registry.is_degraded() {
            return "Serving. The change that ends the emergency is settling.".into();
        }
        let owed = self.registry.members().iter().filter(|member| member.owed.is_some());
        let with_role = |role| {
            list(owed.clone().filter(|member| member.role == role).map(|member| member.info.id))
        };
        format!(
            "Serving, degraded by an emergency. Fenced members to bring back or remove: {}. Learners to promote: {}.",
            with_role(Role::Fenced),
            with_role(Role::Learner)
        )
    }
}
