//! Steps that are taken by another thread than the Raft thread.

use std::io::Read;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use raft_ext::driver::{self, BoxError, Handle, Options, SnapshotWriter, StateMachine, StopReason};
use raft_ext::store::MemoryStore;
use raft_ext::transport::{MemoryNetwork, TcpConfig, TcpTransport};
use raft_ext::{Bytes, ClusterId, Config, MemberId, MemberInfo, ReleaseLine, Role};

use crate::support::{Disk, Gate, History, PATIENCE, commands, until};

const CALLER: &str = "caller";
/// The names of the threads that help.
const HELPERS: [&str; 3] = [CALLER, "raft-receive", "raft-1-sync"];

type Trap = (&'static str, Box<dyn FnOnce() + Send>);

/// Springs its trap in the first command that it applies on the thread that the trap names.
#[derive(Clone, Default)]
struct Trapped {
    history: History,
    blocks: bool,
    trap: Arc<Mutex<Option<Trap>>>,
}

impl Trapped {
    fn set(&self, thread: &'static str, action: impl FnOnce() + Send + 'static) {
        *self.trap.lock().unwrap() = Some((thread, Box::new(action)));
    }

    fn is_set(&self) -> bool {
        self.trap.lock().unwrap().is_some()
    }
}

impl StateMachine for Trapped {
    type Output = String;

    fn apply(&mut self, index: u64, command: Bytes) -> Result<String, BoxError> {
        let is_here = |trap: &mut Trap| thread::current().name() == Some(trap.0);
        let sprung = self.trap.lock().unwrap().take_if(is_here);
        sprung.into_iter().for_each(|(_, action)| action());
        self.history.apply(index, command)
    }

    fn blocks(&self) -> bool {
        self.blocks
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        self.history.snapshot(line)
    }

    fn restore(&mut self, at: u64, line: ReleaseLine, from: &mut dyn Read) -> Result<(), BoxError> {
        self.history.restore(at, line, from)
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.history.reset()
    }
}

struct Group {
    /// The first member leads. It can be taken out from any thread.
    leader: Arc<Mutex<Option<Handle<Trapped>>>>,
    followers: Vec<Handle<Trapped>>,
    machines: Vec<Trapped>,
}

impl Group {
    /// One in which `helper` has occasion to help the leader, if the machines allow it.
    fn start(helper: &str, blocks: bool, stop_timeout: Duration) -> Self {
        let size = if helper == "raft-1-sync" { 1 } else { 3 };
        let ports: Vec<_> = (0..size).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let founder = |(id, port): (u64, &TcpListener)| {
            let address = port.local_addr().unwrap().to_string().parse().unwrap();
            (MemberInfo::new(MemberId(id), "a".parse().unwrap(), address), Role::Voter)
        };
        let founders: Vec<_> = (1..).zip(&ports).map(founder).collect();
        let (network, mut members, mut machines) = (MemoryNetwork::new(), Vec::new(), Vec::new());
        for ((me, _), port) in founders.iter().zip(ports) {
            let mut config = Config::new(ClusterId(1), me.clone(), "1.0.0".parse().unwrap(), 1);
            (config.founders, config.raft.election_tick) = (founders.clone(), 20_000);
            let mut options = Options::default();
            (options.request_timeout, options.stop_timeout) = (PATIENCE, stop_timeout);
            let (machine, memory) = (Trapped { blocks, ..Trapped::default() }, MemoryStore::new());
            machines.push(machine.clone());
            let member = match helper {
                CALLER => {
                    driver::start(&config, options, memory, network.transport(me.id), machine)
                }
                "raft-receive" => {
                    let tcp = TcpConfig::new(config.cluster, me);
                    let tcp = TcpTransport::from_listener(tcp, port, &options.logger).unwrap();
                    driver::start(&config, options, memory, tcp, machine)
                }
                _ => {
                    let disk = Disk::default().open().unwrap();
                    driver::start(&config, options, disk, network.transport(me.id), machine)
                }
            };
            members.push(member.unwrap());
        }
        let status = |member: &Handle<Trapped>| member.status().wait().unwrap();
        until("the cluster is founded", || {
            if status(&members[0]).leader.is_none() {
                let _ = members[0].campaign().wait();
                thread::sleep(Duration::from_millis(50));
            }
            members.iter().all(|member| status(member).registry.cluster_version().is_some())
        });
        let leader = Arc::new(Mutex::new(Some(members.remove(0))));
        Self { leader, followers: members, machines }
    }

    fn leader(&self) -> Handle<Trapped> {
        self.leader.lock().unwrap().clone().unwrap()
    }

    /// Writes until the leader's machine has run `action` on that thread.
    fn spring(&self, helper: &'static str, action: impl FnOnce() + Send + 'static) {
        self.machines[0].set(helper, action);
        as_caller(|| {
            until("the helper applies a command", || {
                let reply = self.leader.lock().unwrap().as_ref().map(|it| it.propose("bait"));
                let _ = reply.map(|reply| reply.wait_timeout(Duration::from_millis(100)));
                !self.machines[0].is_set()
            });
        });
    }
}

fn as_caller(work: impl FnOnce() + Send) {
    let caller = thread::Builder::new().name(CALLER.into());
    thread::scope(|scope| drop(caller.spawn_scoped(scope, work).unwrap()));
}

#[test]
fn a_machine_that_may_block_is_never_called_on_a_callers_thread_or_another_members() {
    let group = Group::start(CALLER, true, PATIENCE);
    group.machines[0].set(CALLER, || {});
    group.machines[1].set("raft-1", || {});
    as_caller(|| (0..200).for_each(|_| drop(group.leader().propose("w").wait().unwrap())));
    until("the follower has them", || group.machines[1].history.commands().len() == 200);
    assert!(group.machines[0].is_set() && group.machines[1].is_set());
}

#[test]
fn a_panic_in_a_helpers_step_stops_the_member_and_spares_the_helper() {
    for helper in HELPERS {
        let group = Group::start(helper, helper != CALLER, PATIENCE);
        group.spring(helper, || panic!("it was a trap"));
        let reason = group.leader().stopped().wait();
        assert!(matches!(&reason, StopReason::Panicked(why) if why == "it was a trap"), "{reason}");
    }
}

#[test]
fn a_helper_that_drops_the_last_handle_does_not_wait_for_itself() {
    for helper in HELPERS {
        let group = Group::start(helper, helper != CALLER, PATIENCE);
        let (stopped, leader) = (group.leader().stopped(), group.leader.clone());
        group.spring(helper, move || drop(leader.lock().unwrap().take()));
        assert!(matches!(stopped.wait(), StopReason::Shutdown), "{helper}");
    }
}

#[test]
fn a_member_whose_helper_hangs_in_a_step_is_given_up_in_time() {
    for helper in &HELPERS[1..] {
        let (group, gate) =
            (Group::start(helper, true, Duration::from_millis(100)), Gate::default());
        let (shut, stopped) = (gate.shut(), group.leader().stopped());
        group.spring(helper, move || gate.pass());
        shut.await_arrival();
        drop(group.leader.lock().unwrap().take());
        assert!(matches!(stopped.wait(), StopReason::Stalled), "{helper}");
    }
}

/// Each slow step ticks, and a reader that went on to the next would leave heartbeats unread.
#[test]
fn a_reader_goes_back_to_its_socket_after_a_slow_step() {
    let group = Group::start("raft-receive", true, PATIENCE);
    let (leader, (ran_on, threads)) = (group.leader(), mpsc::channel());
    group.spring("raft-receive", move || {
        drop(leader.read_local(move |_| ran_on.send(thread::current()).is_ok()));
        thread::sleep(Duration::from_millis(20));
    });
    assert_eq!(threads.recv_timeout(PATIENCE).unwrap().name(), Some("raft-1"));
}

#[test]
fn a_request_goes_ahead_though_its_reply_is_kept_unpolled_or_dropped() {
    let group = Group::start(CALLER, false, PATIENCE);
    let kept = group.leader().propose("kept");
    until("it is applied", || group.machines[2].history.commands() == ["kept"]);
    drop(group.followers[0].propose("dropped"));
    until("it is applied", || group.machines[2].history.commands() == ["kept", "dropped"]);
    assert_eq!(kept.wait().unwrap().value, "kept");
}

#[test]
fn callers_that_step_every_member_at_once_leave_one_history_and_read_their_writes() {
    let group = Group::start(CALLER, false, PATIENCE);
    let members = [group.leader(), group.followers[0].clone(), group.followers[1].clone()];
    let work = |caller: usize| {
        // The largest batch is too large for a helper.
        for (round, size) in [1, 1, 1, 7, 1, 1, 200, 1, 1, 1].into_iter().enumerate() {
            let written = commands(&format!("{caller}-{round}-"), size);
            let writer = &members[(caller + round) % 3];
            let replies: Vec<_> = written.iter().map(|one| writer.propose(one.clone())).collect();
            let answers = replies.into_iter().map(|reply| reply.wait().unwrap().value);
            assert_eq!(answers.collect::<Vec<_>>(), written);
            let read = members[caller % 3].read(|machine| machine.history.commands());
            assert!(read.wait().unwrap().value.contains(&written[size - 1]));
        }
    };
    thread::scope(|scope| (0..6).for_each(|caller| drop(scope.spawn(move || work(caller)))));
    let read = |member: Handle<Trapped>| member.read(|it| it.history.commands()).wait().unwrap();
    let [first, second, third] = members.map(|member| read(member).value);
    assert!(first.len() == 6 * 215 && first == second && first == third);
}
