use std::collections::BTreeMap;
use std::ops::Index;
use std::path::PathBuf;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use raft_ext::driver::{
    self, Applied, Error, Handle, Metrics, Options, Reply, StartFailure, StopReason,
};
use raft_ext::transport::MemoryNetwork;
use raft_ext::{
    Change, ClusterId, Config, Epoch, MemberId, MemberInfo, Operator, PlanRequest, Role, Scope,
    SecretKey, SignedPlan, Status,
};

use super::{Disk, History, PATIENCE, Wire, eventually, until};

pub struct Cluster {
    pub options: Options,
    pub members: BTreeMap<u64, Member>,
    pub network: MemoryNetwork,
    pub wire: Wire,
    scratch: tempfile::TempDir,
}

pub struct Member {
    pub config: Config,
    pub disk: Disk,
    pub machine: History,
    handle: Option<Handle<History>>,
}

pub fn info(id: u64, zone: char) -> MemberInfo {
    let (zone, address) = (zone.to_string(), format!("host-{id}:1"));
    MemberInfo::new(MemberId(id), zone.parse().unwrap(), address.parse().unwrap())
}

fn key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

impl Cluster {
    /// Voters 1, 2 and so on, with one letter for the zone of each. None is started, and no
    /// time-out calls an election or ends a request within a test.
    pub fn new(zones: &str) -> Self {
        let mut options = Options::default();
        options.tick = Duration::from_millis(5);
        (options.request_timeout, options.admin_timeout) = (PATIENCE, PATIENCE);
        let mut cluster = Self {
            options,
            members: BTreeMap::new(),
            network: MemoryNetwork::new(),
            wire: Wire::default(),
            scratch: tempfile::tempdir().unwrap(),
        };
        let founders = (1..).zip(zones.chars());
        let founders: Vec<_> = founders.map(|(id, z)| (info(id, z), Role::Voter)).collect();
        for (founder, _) in &founders {
            cluster.prepare(founder.clone()).config.founders = founders.clone();
        }
        cluster
    }

    fn prepare(&mut self, info: MemberInfo) -> &mut Member {
        let id = info.id.0;
        let mut config = Config::new(ClusterId(1), info, "1.2.0".parse().unwrap(), id << 32);
        (config.raft.heartbeat_tick, config.raft.election_tick) = (2, 20_000);
        self.members.entry(id).or_insert(Member {
            config,
            disk: Disk::default(),
            machine: History::default(),
            handle: None,
        })
    }

    pub fn with_options(mut self, adjust: impl FnOnce(&mut Options)) -> Self {
        adjust(&mut self.options);
        self
    }

    /// Shortens the time-outs. Any request may then fail and need repeating.
    pub fn with_elections(mut self) -> Self {
        self.options.request_timeout = Duration::from_secs(1);
        self.options.admin_timeout = Duration::from_secs(5);
        self.members.values_mut().for_each(|member| member.config.raft.election_tick = 30);
        self
    }

    /// Under the majority rule, so that there can be writes to lose.
    pub fn with_emergencies(mut self) -> Self {
        for Member { config, .. } in self.members.values_mut() {
            config.commit_rule = raft_ext::CommitRule::Majority;
            config.operators = vec![Operator::new("ops", key().public_key())];
        }
        self.with_elections()
    }

    /// Has `id` take a proposal as the leader, just after it is cut off from the others.
    pub fn strand(&self, id: u64, command: &'static str) -> Reply<Applied<String>> {
        let others: Vec<_> = self.ids().into_iter().filter(|other| *other != id).collect();
        eventually("a leader is stranded with a proposal", || {
            self.network.heal();
            self[id].transfer_leader(MemberId(id)).wait_timeout(40 * self.options.tick).ok()?;
            others.iter().for_each(|other| drop(self.read(*other)));
            self.partition(&[id], &others);
            let (last, mut reply) = (self.status(id).last_index, self[id].propose(command));
            let is_appended = || self.status(id).last_index > last;
            until("it is appended or refused", || is_appended() || poll(&mut reply).is_ready());
            is_appended().then_some(reply)
        })
    }

    pub fn with_redb(mut self, id: u64) -> Self {
        self.member(id).disk.directory = Some(self.directory(id));
        self
    }

    /// Starts every member, and waits until they have founded the cluster.
    pub fn running(mut self) -> Self {
        self.start_all();
        for id in self.members.keys() {
            let founded = || self.status(*id).registry.cluster_version().is_some();
            until("the cluster has a version", founded);
        }
        self
    }

    /// Member 1 leads, unless there are elections.
    pub fn start_all(&mut self) {
        self.ids().into_iter().for_each(|id| self.start(id));
        let has_leader = |id: &u64| self.status(*id).leader.is_some();
        until("all know a leader", || {
            if !has_leader(&1) {
                let _ = self[1].campaign().wait();
                std::thread::sleep(4 * self.options.tick);
            }
            self.members.keys().all(has_leader)
        });
    }

    pub fn stop_all(&mut self) {
        self.ids().into_iter().for_each(|id| self.stop(id));
    }

    fn ids(&self) -> Vec<u64> {
        self.members.keys().copied().collect()
    }

    pub fn member(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&id).unwrap()
    }

    pub fn disk(&self, id: u64) -> &Disk {
        &self.members[&id].disk
    }

    pub fn machine(&self, id: u64) -> &History {
        &self.members[&id].machine
    }

    pub fn directory(&self, id: u64) -> PathBuf {
        self.scratch.path().join(id.to_string())
    }

    pub fn try_start(&mut self, id: u64) -> Result<(), StartFailure> {
        let (options, transport) = (self.options.clone(), self.network.transport(MemberId(id)));
        let transport = self.wire.around(transport);
        let member = self.member(id);
        member.config.seed += 1;
        let (store, machine) = (member.disk.open()?, member.machine.clone());
        member.handle = Some(driver::start(&member.config, options, store, transport, machine)?);
        Ok(())
    }

    #[track_caller]
    pub fn start(&mut self, id: u64) {
        self.try_start(id).unwrap();
    }

    pub fn stop(&mut self, id: u64) {
        self.member(id).handle = None;
    }

    #[track_caller]
    pub fn restart_on(&mut self, id: u64, version: &str) {
        self.stop(id);
        self.member(id).config.binary = version.parse().unwrap();
        self.start(id);
    }

    #[track_caller]
    pub fn await_stop(&self, id: u64) -> StopReason {
        eventually("the member stops", || match poll(&mut self[id].stopped()) {
            Poll::Ready(reason) => Some(reason),
            Poll::Pending => None,
        })
    }

    /// Adds a learner to the cluster, and does not start it.
    pub fn add(&mut self, id: u64, zone: char) {
        let member = info(id, zone);
        let binary = self.prepare(member.clone()).config.binary.clone();
        self.change(1, Change::AddLearner { member, binary });
    }

    #[track_caller]
    pub fn change(&self, on: u64, change: Change) {
        persist(|| self[on].change(change.clone()).wait(), Error::is_transient);
    }

    pub fn partition(&self, one: &[u64], other: &[u64]) {
        let ids = |ids: &[u64]| ids.iter().copied().map(MemberId).collect::<Vec<_>>();
        self.network.partition(&ids(one), &ids(other));
    }

    #[track_caller]
    pub fn status(&self, id: u64) -> Status {
        self[id].status().wait().unwrap()
    }

    #[track_caller]
    pub fn metrics(&self, id: u64) -> Metrics {
        self[id].metrics().wait().unwrap()
    }

    /// Has each command acknowledged. One that has to be repeated may be applied twice.
    #[track_caller]
    pub fn write(&self, on: u64, commands: &[String]) {
        for command in commands {
            persist(|| self[on].propose(command.clone()).wait(), may_repeat);
        }
    }

    /// Every command applied so far, by a linearizable read.
    #[track_caller]
    pub fn read(&self, on: u64) -> Vec<String> {
        persist(|| self[on].read(History::commands).wait(), may_repeat).value
    }

    /// The same, with repeats made by [`write`](Self::write) left out.
    #[track_caller]
    pub fn read_distinct(&self, on: u64) -> Vec<String> {
        let (mut commands, mut seen) = (self.read(on), std::collections::BTreeSet::new());
        commands.retain(|command| seen.insert(command.clone()));
        commands
    }

    /// A plan that the first of `survivors` coordinates.
    pub fn plan(&self, survivors: &[u64]) -> Result<SignedPlan, Error> {
        let scope = Scope::Survivors(survivors.iter().copied().map(MemberId).collect());
        let request = PlanRequest::new(scope, "ops", "zone a is lost").unwrap();
        let plan = self[survivors[0]].plan_emergency(request).wait()?;
        Ok(key().sign_plan(&plan, true)?)
    }

    pub fn try_recover(&self, survivors: &[u64]) -> Result<Epoch, Error> {
        self[survivors[0]].apply_emergency(self.plan(survivors)?).wait()
    }

    #[track_caller]
    pub fn recover(&self, survivors: &[u64]) -> Epoch {
        eventually("the emergency succeeds", || self.try_recover(survivors).ok())
    }
}

pub fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    std::pin::Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn may_repeat(error: &Error) -> bool {
    error.is_transient() || error.is_unknown()
}

#[track_caller]
fn persist<T>(mut attempt: impl FnMut() -> Result<T, Error>, again: fn(&Error) -> bool) -> T {
    let ended = eventually("a request succeeds", || match attempt() {
        Err(error) if again(&error) => None,
        result => Some(result),
    });
    ended.unwrap()
}

impl Index<u64> for Cluster {
    type Output = Handle<History>;

    #[track_caller]
    fn index(&self, id: u64) -> &Handle<History> {
        self.members[&id].handle.as_ref().expect("it is running")
    }
}
