//! How a node is set up.

use raft::ReadOnlyOption;

use crate::emergency::Operator;
use crate::registry::{Card, Founder, Position, Registry, Role};
use crate::types::ids::mix;
use crate::types::limits::{MAX_MEMBERS, MAX_ZONE_LEN};
use crate::types::names::is_plain_text;
use crate::types::{Binary, ClusterId, CommitRule, DiskId, MemberInfo, ProtocolLevel, StartError};

/// raft-rs multiplies its tick counts, and allocates a slot for each message in flight.
pub(crate) const MAX_RAFT_COUNT: usize = 1 << 28;

/// Settings for [`Node::new`](crate::Node::new).
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// raft-rs's own settings. Its `id` is taken from `member`. Lease reads are refused, because
    /// a lease knows nothing of zones or seals. A `priority` decides between members with equal
    /// logs, in an election and when a leader [hands over](crate::Node::hand_over).
    /// Emergencies need `pre_vote` and `check_quorum`, so with `operators` both are on.
    pub raft: raft::Config,
    /// The cluster that this member belongs to.
    pub cluster: ClusterId,
    /// This member.
    pub member: MemberInfo,
    /// This binary.
    pub binary: Binary,
    /// What this member publishes in the [registry](Registry::card). By default, nothing.
    pub card: Card,
    /// The node's only randomness. **It must differ on every start**: it makes the disk's identity,
    /// and tells answers to this run from delayed answers to an earlier one. The driver sees to that.
    pub seed: u64,
    /// The members that found the cluster, the same on each of them. Leave it empty on a member
    /// that is added later.
    pub founders: Vec<(MemberInfo, Role)>,
    /// The commit rule at founding, if not [the default](Self::founding_rule). A cluster that exists
    /// keeps its rule whatever this says, until a [`Change`](crate::Change) switches it.
    pub commit_rule: CommitRule,
    /// Who may sign an emergency. With none, emergencies are off.
    pub operators: Vec<Operator>,
    /// Takes over storage that a bare `RawNode` wrote. `founders` must match its `ConfState`, and
    /// `raft.applied` say where the state machine stands.
    pub adopt: bool,
    /// With `adopt`, starts in the *bare* phase, beside members that still run a `RawNode`. The
    /// member then speaks raft-rs's own messages and stores nothing of its own, so it can go back.
    /// [`Node::found`](crate::Node::found) ends the phase, and this has no effect afterwards.
    pub bare: bool,
    /// How many committed entries a learner may lack and still be promoted.
    pub promotion_lag: u64,
    /// Promises that `raft.applied` is exactly where the state machine stands, so 0 means that it is
    /// empty. Without it the node allows for a machine on disk that has applied more, and after an
    /// emergency it [starts over](crate::Rewind::keep) where dropping a few entries would have done.
    pub applied_is_exact: bool,
    /// Where a state machine with a disk of its own stands, as it saved that from
    /// [`Node::position`](crate::Node::position). It takes the place of `raft.applied` and
    /// `applied_is_exact`, and a machine of another history is refused.
    pub position: Option<Position>,
    /// Tells peers this member's address, so that their [`peers`](crate::Node::peers) lists it
    /// even before their logs do. Turn it on if your transport can only dial.
    pub announces_address: bool,
    /// Lets the simulator begin with a log as earlier releases wrote it.
    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub founding_level: ProtocolLevel,
}

impl Config {
    /// Settings for a member that joins an existing cluster, with emergencies off.
    pub fn new(cluster: ClusterId, member: MemberInfo, binary: Binary, seed: u64) -> Self {
        let raft = raft::Config {
            id: member.id.0,
            election_tick: 10,
            heartbeat_tick: 1,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            ..Default::default()
        };
        Self {
            raft,
            cluster,
            member,
            binary,
            card: Card::default(),
            seed,
            founders: Vec::new(),
            commit_rule: CommitRule::Unnamed,
            operators: Vec::new(),
            adopt: false,
            bare: false,
            promotion_lag: 1024,
            applied_is_exact: false,
            position: None,
            announces_address: false,
            #[cfg(feature = "simulation")]
            founding_level: ProtocolLevel::LATEST,
        }
    }

    /// The rule that this member would found a cluster under. Unless one is named, that is the
    /// cross-zone rule if emergencies are on, because an emergency could otherwise lose
    /// acknowledged writes. An adopted log keeps the majority rule that it was committed under.
    pub fn founding_rule(&self) -> CommitRule {
        match self.commit_rule {
            CommitRule::Unnamed if self.operators.is_empty() || self.adopt => CommitRule::Majority,
            CommitRule::Unnamed => CommitRule::CrossZone,
            named => named,
        }
    }

    pub(crate) fn founding_level(&self) -> ProtocolLevel {
        #[cfg(feature = "simulation")]
        return self.founding_level;
        #[cfg(not(feature = "simulation"))]
        ProtocolLevel::LATEST
    }

    /// The registry that a founder uses until `Genesis` is applied.
    pub(crate) fn seed_registry(&self) -> Registry {
        let founder =
            |(info, role): &(MemberInfo, Role)| Founder { info: info.clone(), role: *role };
        Registry::seed(&self.founders.iter().map(founder).collect::<Vec<_>>(), self.founding_rule())
    }

    /// The identity that an empty disk gets.
    pub(crate) fn new_disk(&self) -> DiskId {
        DiskId(mix(!self.seed))
    }

    /// How far the state machine says that it has got.
    pub(crate) fn applied(&self) -> u64 {
        self.position.map_or(self.raft.applied, |position| position.index)
    }

    pub(crate) fn is_applied_exact(&self) -> bool {
        self.applied_is_exact || self.position.is_some()
    }

    pub(crate) fn raft_config(&self) -> raft::Config {
        let mut raft = raft::Config { id: self.member.id.0, ..self.raft.clone() };
        if !self.operators.is_empty() {
            (raft.pre_vote, raft.check_quorum) = (true, true);
        }
        raft
    }

    pub(crate) fn validate(&self) -> Result<(), StartError> {
        let raft = &self.raft;
        let ticks = [raft.election_tick, raft.min_election_tick, raft.max_election_tick];
        if ticks.into_iter().chain([raft.max_inflight_msgs]).any(|count| count > MAX_RAFT_COUNT) {
            let fault = "election ticks and max_inflight_msgs must each be at most 2^28";
            return Err(StartError::Config(fault.into()));
        }
        let valid = self.raft_config().validate();
        valid.map_err(|error| StartError::Config(error.to_string()))?;
        match self.fault().or_else(|| self.founding_fault()) {
            Some(fault) => Err(StartError::Config(fault.into())),
            None => Ok(()),
        }
    }

    fn fault(&self) -> Option<&'static str> {
        if self.raft.read_only_option != ReadOnlyOption::Safe {
            Some("lease reads are not supported; use ReadOnlyOption::Safe")
        } else if let Some(fault) = operators_fault(&self.operators) {
            Some(fault)
        } else if !self.card.fits() {
            Some("a card holds at most 1024 bytes of data")
        } else if self.bare && !self.adopt {
            Some("a bare member adopts what a RawNode wrote; set `adopt` too")
        } else if self.adopt && self.founding_rule() != CommitRule::Majority {
            Some("an adopted log was committed by majority; adopt it so, then switch the rule")
        } else {
            None
        }
    }

    fn founding_fault(&self) -> Option<&'static str> {
        let founders = || self.founders.iter().map(|(info, _)| info);
        let has_role = |wanted| self.founders.iter().any(|(_, role)| *role == wanted);
        let clash = |a: &MemberInfo, b: &MemberInfo| a.id == b.id || a.address.is_same(&b.address);
        if self.founders.is_empty() {
            self.adopt.then_some("list the members of the adopted cluster as founders")
        } else if self.founders.len() > MAX_MEMBERS {
            Some("there are too many founders")
        } else if !has_role(Role::Voter) || has_role(Role::Fenced) {
            Some("founders are voters or learners, and at least one is a voter")
        } else if founders().any(|a| a.id.0 == 0 || founders().filter(|b| clash(a, b)).count() > 1)
        {
            Some("each founder needs an id above 0 and an address, both its own")
        } else if !founders().any(|founder| founder.id == self.member.id) {
            Some("this member is not among the founders; a member added later lists none")
        } else {
            None
        }
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config")
            .field("cluster", &self.cluster)
            .field("member", &self.member)
            .field("binary", &self.binary)
            .finish_non_exhaustive()
    }
}

/// Why no node can have these operators.
pub(crate) fn operators_fault(operators: &[Operator]) -> Option<&'static str> {
    let clash = |a: &Operator, b: &Operator| {
        (a.name == b.name || a.key == b.key) && a.automatic != b.automatic
    };
    if !operators.iter().all(|operator| is_plain_text(&operator.name, MAX_ZONE_LEN)) {
        Some("an operator's name must be 1 to 63 bytes of plain text")
    } else if operators.iter().any(|a| operators.iter().any(|b| clash(a, b))) {
        Some("an automatic key must not share its name with a person's, nor be listed as one")
    } else {
        None
    }
}
