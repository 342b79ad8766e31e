//! A cluster's founders and settings.

use std::collections::BTreeMap;

use raft_ext::raft::eraftpb::ConfState;
use raft_ext::{Binary, ClusterId, CommitRule, Config, MemberInfo, Operator, Role};

use super::whole::Hardware;
use super::{Cluster, Member, Shell};
use crate::check::Auditor;
use crate::timeline::Timeline;
use crate::{
    AUTOPILOT, Detail, Habits, OPERATOR, autopilot_key, binary, member_info, operator_key,
};

const CLUSTER: ClusterId = ClusterId(1);

type Adjustment = Box<dyn Fn(&mut Config)>;

/// Describes a [`Cluster`] before it starts.
#[must_use]
pub struct Builder {
    founders: Vec<(MemberInfo, Role)>,
    binaries: BTreeMap<u64, Binary>,
    seed: u64,
    commit_rule: CommitRule,
    operators: Vec<Operator>,
    adjustments: Vec<Adjustment>,
    detail: Detail,
    pub(super) durable_state: bool,
    pub(super) tells_applied: bool,
    pub(super) habits: Habits,
    windows: (usize, usize),
    pub(super) adopts: bool,
    automatic: Option<Operator>,
    /// Whether people take the claim for their plans.
    pub(super) people_claim: bool,
    /// Present if the members are whole.
    pub(super) shell: Option<Shell>,
}

impl Cluster {
    /// Starts describing a cluster by the zones of members 1, 2, 3 and so on: `"a a b b:learner"`.
    pub fn builder(zones: &str) -> Builder {
        let founder = |(id, word): (u64, &str)| match word.strip_suffix(":learner") {
            Some(zone) => (member_info(id, zone), Role::Learner),
            None => (member_info(id, word), Role::Voter),
        };
        let builder = Builder {
            founders: (1..).zip(zones.split_whitespace()).map(founder).collect(),
            binaries: BTreeMap::new(),
            seed: 0,
            commit_rule: CommitRule::Majority,
            operators: Vec::new(),
            adjustments: Vec::new(),
            detail: Detail::Clients,
            durable_state: false,
            tells_applied: true,
            habits: Habits::default(),
            windows: (usize::MAX, usize::MAX),
            adopts: false,
            automatic: None,
            people_claim: false,
            shell: None,
        };
        builder.binary("1.2.0").emergencies(true)
    }
}

impl Cluster {
    /// Changes one member's configuration from its next start on, after all earlier changes.
    pub fn reconfigure(&mut self, id: u64, adjust: impl Fn(&mut Config) + 'static) {
        self.settings.adjustments.push(Box::new(move |config| {
            if config.member.id.0 == id {
                adjust(config);
            }
        }));
    }
}

impl Builder {
    /// Decides every election time-out and identity. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The commit rule at founding. The default is `Majority`.
    pub fn commit_rule(mut self, rule: CommitRule) -> Self {
        self.commit_rule = rule;
        self
    }

    /// Whether members trust [`OPERATOR`]. They do by default.
    pub fn emergencies(mut self, enabled: bool) -> Self {
        let operator = || Operator::new(OPERATOR, operator_key().public_key());
        self.operators = enabled.then(operator).into_iter().collect();
        self
    }

    /// Every founder's [`binary`]. The default is 1.2.0.
    pub fn binary(mut self, version: &str) -> Self {
        let ids = self.founders.iter().map(|(info, _)| info.id.0);
        self.binaries = ids.map(|id| (id, binary(version))).collect();
        self
    }

    /// One founder's [`binary`].
    pub fn member_binary(mut self, id: u64, version: &str) -> Self {
        self.binaries.insert(id, binary(version));
        self
    }

    /// Whether state machines survive a crash. By default they are rebuilt from snapshot and log.
    pub fn durable_state(mut self, durable: bool) -> Self {
        self.durable_state = durable;
        self
    }

    /// Whether a member tells its node where its state machine stands, as it does by default.
    /// Otherwise it leaves `raft.applied` at 0, and skips the entries that it has applied.
    pub fn tells_applied(mut self, tells: bool) -> Self {
        self.tells_applied = tells;
        self
    }

    /// How the members' stores answer their nodes.
    pub fn habits(mut self, habits: Habits) -> Self {
        self.habits = habits;
        self
    }

    /// Makes registries remember fewer terms and emergencies, until this thread builds a cluster again.
    pub fn windows(mut self, terms: usize, emergencies: usize) -> Self {
        self.windows = (terms, emergencies);
        self
    }

    /// Whether the founders begin as `RawNode`s, and are bare once they [get the layer](Cluster::deploy_layer).
    pub fn adopting(mut self, adopts: bool) -> Self {
        self.adopts = adopts;
        self
    }

    /// Whether members trust [`AUTOPILOT`] too. People then take the claim for their plans.
    pub fn autopilot(mut self, trusted: bool) -> Self {
        self.automatic = trusted.then(|| {
            let mut operator = Operator::new(AUTOPILOT, autopilot_key().public_key());
            operator.automatic = true;
            operator
        });
        self.people_claim = trusted;
        self
    }

    /// With a shell, each member is the driver and the store that ship, on a simulated disk.
    pub(crate) fn whole(mut self, shell: Option<Shell>) -> Self {
        self.shell = shell;
        self
    }

    /// How much the timeline tells. The default is [`Detail::Clients`].
    pub fn detail(mut self, detail: Detail) -> Self {
        self.detail = detail;
        self
    }

    /// Has the last word on the configuration of every start of every member.
    pub fn configure(mut self, adjust: impl Fn(&mut Config) + 'static) -> Self {
        self.adjustments.push(Box::new(adjust));
        self
    }

    /// Starts the founders and runs nothing.
    pub fn build(self) -> Cluster {
        raft_ext::simulation::set_windows(self.windows.0, self.windows.1);
        let founder = |(info, _): &(MemberInfo, Role)| {
            let binary = self.binaries[&info.id.0].clone();
            let mut member = Member::new(info.clone(), binary, self.hardware(info.id.0));
            if self.adopts {
                member.has_old_binary = true;
                member.shelved.conf_state = self.conf_state();
            }
            (info.id.0, member)
        };
        let mut cluster = Cluster {
            members: self.founders.iter().map(founder).collect(),
            network: Default::default(),
            slowness: Default::default(),
            auditor: Auditor::new(),
            timeline: Timeline::new(self.detail),
            now: 0,
            answers: Vec::new(),
            fresh_events: Vec::new(),
            claims: super::claims::Claims::new(CLUSTER),
            states: BTreeMap::new(),
            incidents: Vec::new(),
            exited: Vec::new(),
            settings: self,
        };
        if cluster.is_whole() {
            cluster.auditor.watch_drivers();
        }
        for id in cluster.ids() {
            cluster.restart(id).expect("a founder starts");
        }
        cluster
    }

    /// Starts the founders, elects the first voter, and runs until all have published a version.
    pub fn start(self) -> Cluster {
        let voter = self.founders.iter().find(|(_, role)| *role == Role::Voter);
        let voter = voter.expect("a voter among the founders").0.id.0;
        let mut cluster = self.build();
        cluster.elect(voter);
        cluster.run_until("every founder publishes its version", |cluster| {
            cluster.processes().all(|(_, process)| {
                let registry = process.body.core().registry();
                let published = registry.members().iter().all(|m| m.binary.is_some());
                published && registry.cluster_version().is_some() && registry.is_settled()
            })
        });
        cluster.tick(2);
        cluster
    }

    /// Empty disks for a member, if it is whole.
    pub(super) fn hardware(&self, id: u64) -> Option<Hardware> {
        self.shell.as_ref().map(|_| Hardware::new(self.seed ^ id, self.durable_state))
    }

    fn conf_state(&self) -> ConfState {
        let ids = |wanted| {
            let founders = self.founders.iter().filter(move |(_, role)| *role == wanted);
            founders.map(|(info, _)| info.id.0)
        };
        ConfState::from((ids(Role::Voter), ids(Role::Learner)))
    }

    /// The configuration for the member's next start.
    pub(super) fn config(&self, member: &Member, binary: Binary, applied: u64) -> Config {
        // The node spreads its seed, which therefore only has to be unique.
        let seed =
            self.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ member.info.id.0 << 32 ^ member.starts;
        let mut config = Config::new(CLUSTER, member.info.clone(), binary, seed);
        if self.binaries.contains_key(&member.info.id.0) {
            config.founders = self.founders.clone();
            (config.adopt, config.bare) = (self.adopts, self.adopts);
        }
        config.commit_rule = self.commit_rule;
        config.operators = self.operators.clone();
        if self.tells_applied {
            (config.raft.applied, config.applied_is_exact) = (applied, true);
        }
        self.adjustments.iter().for_each(|adjust| adjust(&mut config));
        config.operators.extend(self.automatic.clone());
        config
    }
}
