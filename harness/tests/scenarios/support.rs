//! The words that scenarios are written in.

use std::fmt::Debug;

use raft_ext::{
    Change, CommitRule, Envelope, Event, MemberId, Mode, Outcome, Plan, Refusal, Role, Scope,
};
pub use raft_ext_harness::ELECTION_TICKS as ELECTION;
use raft_ext_harness::{Cluster, Fate, Filter, Image, Reply};

/// How many cases a generated test runs: `usual`, times `EFFORT` if that is set.
pub fn cases(usual: u64) -> u64 {
    usual * std::env::var("EFFORT").map_or(1, |effort| effort.parse().unwrap())
}

pub fn start(zones: &str) -> Cluster {
    Cluster::builder(zones).start()
}

pub fn start_cross_zone(zones: &str) -> Cluster {
    let builder = Cluster::builder(zones);
    builder.commit_rule(CommitRule::CrossZone).start()
}

pub fn ids(ids: &[u64]) -> Vec<MemberId> {
    ids.iter().copied().map(MemberId).collect()
}

pub fn lost(zone: &str) -> Scope {
    Scope::LostZone(zone.parse().unwrap())
}

pub fn survivors(members: &[u64]) -> Scope {
    Scope::Survivors(ids(members))
}

pub fn survivors_of(plan: &Plan) -> Vec<u64> {
    plan.survivors().iter().map(|s| s.member.id.0).collect()
}

/// An answer that may be a refusal.
pub trait Answer: Debug {
    fn refusal(&self) -> Option<&Refusal>;
}

impl<T: Debug> Answer for Result<T, Refusal> {
    fn refusal(&self) -> Option<&Refusal> {
        self.as_ref().err()
    }
}

impl Answer for Outcome {
    fn refusal(&self) -> Option<&Refusal> {
        match self {
            Outcome::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }
}

impl Answer for Reply {
    fn refusal(&self) -> Option<&Refusal> {
        match self {
            Reply::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }
}

/// Asserts that `answer` is the refusal `code`, and returns what the user is told.
#[track_caller]
pub fn refused(answer: impl Answer, code: &str) -> String {
    match answer.refusal() {
        Some(refusal) if refusal.code() == code => refusal.to_string(),
        _ => panic!("expected the refusal {code}, got {answer:?}"),
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "no {word:?} in {text:?}");
    }
}

/// Steps that must succeed, and questions about a whole cluster. A key is its own value.
pub trait Script {
    fn write(&mut self, via: u64, key: &str) -> u64;
    fn write_many(&mut self, via: u64, prefix: &str, count: usize) -> Vec<String>;
    /// Reads each key through `via`, linearizably.
    fn assert_reads(&mut self, via: u64, keys: &[impl AsRef<str>]);
    fn assert_cannot_write(&mut self, via: u64);
    fn must(&mut self, via: u64, change: Change);
    fn join(&mut self, via: u64, id: u64, zone: &str, binary: &str);
    fn promote(&mut self, via: u64, learners: &[u64]);
    fn with_role(&self, view: u64, role: Role) -> Vec<u64>;
    fn await_role(&mut self, view: u64, members: &[u64], role: Role);
    fn mode(&self, id: u64) -> Mode;
    fn cluster_version(&self, view: u64) -> String;
    fn await_version(&mut self, line: &str);
    fn saw(&self, id: u64, test: impl Fn(&Event) -> bool) -> bool;
    /// Crashes `zone` and recovers with every other member.
    fn lose_zone(&mut self, zone: &str, coordinator: u64) -> Plan;
    /// Crashes `zone` and plans its loss.
    fn plan_loss(&mut self, zone: &str, coordinator: u64) -> Plan;
    /// Restarts `zone` and waits until its members are learners.
    fn bring_back(&mut self, zone: &str, via: u64);
    fn fail_back(&mut self, zone: &str, via: u64);
    fn restart_all(&mut self);
    fn swap_binary(&mut self, id: u64, binary: &str);
    fn drop_where(&mut self, test: impl Fn(&Envelope) -> bool + 'static) -> Filter;
    fn hold_where(&mut self, test: impl Fn(&Envelope) -> bool + 'static) -> Filter;
    fn images(&self) -> Vec<Image>;
    /// The keys written in a member's quarantines.
    fn quarantined_keys(&self, id: u64) -> Vec<String>;
    /// Waits until the running members agree on everything, then runs the checkers.
    fn finish(&mut self);
}

impl Script for Cluster {
    #[track_caller]
    fn write(&mut self, via: u64, key: &str) -> u64 {
        match self.put(via, key, key) {
            Reply::Written { index, .. } => index,
            reply => panic!("put {key} on {via}: {reply:?}\n{}", self.timeline()),
        }
    }

    #[track_caller]
    fn write_many(&mut self, via: u64, prefix: &str, count: usize) -> Vec<String> {
        let keys: Vec<_> = (0..count).map(|n| format!("{prefix}{n}")).collect();
        let puts: Vec<_> = keys.iter().map(|k| self.start_put(via, k, k)).collect();
        for put in puts {
            let reply = self.wait(put);
            assert!(reply.is_written(), "{reply:?}\n{}", self.timeline());
        }
        keys
    }

    #[track_caller]
    fn assert_reads(&mut self, via: u64, keys: &[impl AsRef<str>]) {
        for key in keys.iter().map(AsRef::as_ref) {
            let reply = self.get(via, key);
            let found = matches!(&reply, Reply::Value { value: Some(v), .. } if v == key);
            assert!(found, "get {key} on {via}: {reply:?}\n{}", self.timeline());
        }
    }

    #[track_caller]
    fn assert_cannot_write(&mut self, via: u64) {
        let put = self.start_put(via, "never", &format!("at {} on {via}", self.now()));
        self.tick(6 * ELECTION);
        assert!(!self.reply(put).is_written(), "{}", self.timeline());
    }

    #[track_caller]
    fn must(&mut self, via: u64, change: Change) {
        let outcome = self.change(via, change.clone());
        let applied = matches!(outcome, Outcome::Applied { .. });
        assert!(applied, "{change:?}: {outcome:?}\n{}", self.timeline());
    }

    #[track_caller]
    fn join(&mut self, via: u64, id: u64, zone: &str, binary: &str) {
        let outcome = self.add_learner(via, id, zone, binary);
        assert!(matches!(outcome, Outcome::Applied { .. }), "{outcome:?}");
        self.await_role(id, &[id], Role::Learner);
    }

    #[track_caller]
    fn promote(&mut self, via: u64, learners: &[u64]) {
        self.tick(2 * ELECTION);
        self.must(via, Change::Promote(ids(learners)));
    }

    fn with_role(&self, view: u64, role: Role) -> Vec<u64> {
        let registry = self.registry(view);
        let members = registry.members().iter().filter(|m| m.role == role);
        members.map(|member| member.info.id.0).collect()
    }

    #[track_caller]
    fn await_role(&mut self, view: u64, members: &[u64], role: Role) {
        self.run_until(&format!("{view} sees {members:?} as {role}"), |c| {
            let found = c.with_role(view, role);
            members.iter().all(|id| found.contains(id))
        });
    }

    fn mode(&self, id: u64) -> Mode {
        self.status(id).mode
    }

    fn cluster_version(&self, view: u64) -> String {
        let line = self.registry(view).cluster_version();
        line.map_or_else(String::new, |line| line.to_string())
    }

    #[track_caller]
    fn await_version(&mut self, line: &str) {
        self.run_until(&format!("cluster version {line}"), |c| {
            c.running().iter().all(|&id| c.cluster_version(id) == line)
        });
    }

    fn saw(&self, id: u64, test: impl Fn(&Event) -> bool) -> bool {
        self.events(id).iter().any(test)
    }

    #[track_caller]
    fn lose_zone(&mut self, zone: &str, coordinator: u64) -> Plan {
        self.crash_zone(zone);
        self.recover(coordinator, lost(zone)).unwrap()
    }

    #[track_caller]
    fn plan_loss(&mut self, zone: &str, coordinator: u64) -> Plan {
        self.crash_zone(zone);
        self.tick(2 * ELECTION);
        self.plan(coordinator, lost(zone)).unwrap()
    }

    #[track_caller]
    fn bring_back(&mut self, zone: &str, via: u64) {
        self.restart_zone(zone);
        self.await_role(via, &self.zone(zone), Role::Learner);
    }

    #[track_caller]
    fn fail_back(&mut self, zone: &str, via: u64) {
        self.bring_back(zone, via);
        self.promote(via, &self.zone(zone));
    }

    #[track_caller]
    fn restart_all(&mut self) {
        let running = self.running();
        running.iter().for_each(|&id| self.crash(id));
        running.iter().for_each(|&id| self.restart(id).unwrap());
    }

    #[track_caller]
    fn swap_binary(&mut self, id: u64, version: &str) {
        self.stop(id);
        self.restart_on(id, version).unwrap();
        let wanted = Some(raft_ext_harness::binary(version));
        self.run_until(&format!("{id} publishes {version}"), |c| {
            let published = c.registry(id).member(MemberId(id)).map(|m| m.binary.clone());
            published.flatten() == wanted && c.status(id).unavailable.is_none()
        });
    }

    fn drop_where(&mut self, test: impl Fn(&Envelope) -> bool + 'static) -> Filter {
        self.intercept(move |e| if test(e) { Fate::Drop } else { Fate::Deliver })
    }

    fn hold_where(&mut self, test: impl Fn(&Envelope) -> bool + 'static) -> Filter {
        self.intercept(move |e| if test(e) { Fate::Hold } else { Fate::Deliver })
    }

    fn images(&self) -> Vec<Image> {
        self.ids().iter().map(|&id| self.image(id).clone()).collect()
    }

    fn quarantined_keys(&self, id: u64) -> Vec<String> {
        let writes = self.quarantines(id).iter().flat_map(|q| q.writes());
        writes.map(|(_, command)| command.key).collect()
    }

    #[track_caller]
    fn finish(&mut self) {
        self.run_until("the running members agree", |c| {
            let Some(leader) = c.leader() else {
                return false;
            };
            let last = c.status(leader).last_index;
            let agrees = |&id: &u64| {
                let serves = c.node(id).availability().is_ok();
                serves && c.applied(id) == last && c.registry(id) == c.registry(leader)
            };
            c.running().iter().all(agrees)
        });
        self.verify();
    }
}
