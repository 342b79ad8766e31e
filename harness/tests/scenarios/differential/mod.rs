//! With emergencies off, `Node`s do what bare `RawNode`s do under the same schedule.
//!
//! The `Node`s found their cluster first, and the `RawNode`s start from copies of those logs. From
//! then on, after every action, both sides must have sent the same raft-rs messages, stored the
//! same hard state and committed the same entries.

mod replicas;

use std::collections::VecDeque;

use raft_ext::raft::eraftpb::{Entry, HardState, Message, MessageType};
use raft_ext::raft::{RawNode, SnapshotStatus, Storage};
use raft_ext::{ClusterId, Config, Node, Role};
use raft_ext_harness::{binary, member_info};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use replicas::{Applied, Replica, Store};

#[derive(Clone, Copy, Debug)]
enum Action {
    Tick(u64),
    Propose(u64, u64),
    Restart(u64),
    Compact(u64),
    /// Cuts off one member, or with 0 none.
    Isolate(u64),
    /// These name a message in flight by its place in the queue.
    Deliver(usize),
    Duplicate(usize),
    Lose(usize),
}

struct Member<R> {
    replica: R,
    config: Config,
    /// Since the start of the comparison. A snapshot appears as an empty entry.
    applied: Vec<Applied>,
}

struct Side<R: Replica> {
    members: Vec<Member<R>>,
    in_flight: VecDeque<R::Packet>,
    isolated: u64,
}

impl<R: Replica> Side<R> {
    fn open(parts: impl Iterator<Item = (Config, Store)>) -> Self {
        let member = |(config, store)| Member {
            replica: R::open(&config, store),
            config,
            applied: Vec::new(),
        };
        Self { members: parts.map(member).collect(), in_flight: VecDeque::new(), isolated: 0 }
    }

    fn member(&mut self, id: u64) -> &mut Member<R> {
        &mut self.members[id as usize - 1]
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Tick(id) => self.member(id).replica.tick(),
            Action::Propose(id, value) => {
                self.member(id).replica.propose(value.to_be_bytes().into())
            }
            Action::Restart(id) => {
                let Member { replica, config, .. } = self.member(id);
                config.seed += 1;
                *replica = R::open(config, replica.store().clone());
            }
            Action::Compact(id) => {
                let Member { replica, config, .. } = self.member(id);
                if config.raft.applied > replica.store().first_index().unwrap() {
                    replica.compact(config.raft.applied);
                }
            }
            Action::Isolate(id) => self.isolated = id,
            Action::Duplicate(at) => self.in_flight.push_back(self.in_flight[at].clone()),
            Action::Deliver(at) | Action::Lose(at) => {
                let packet = self.in_flight.remove(at).unwrap();
                self.transmit(packet, matches!(action, Action::Deliver(_)));
            }
        }
        while (1..=self.members.len() as u64).any(|id| self.turn(id)) {}
    }

    fn transmit(&mut self, packet: R::Packet, arrives: bool) {
        let &Message { from, to, msg_type, .. } = R::message(&packet).unwrap();
        let arrives = arrives && self.isolated != from && self.isolated != to;
        if arrives {
            self.member(to).replica.step(packet);
        }
        if msg_type == MessageType::MsgSnapshot {
            let status = if arrives { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            self.member(from).replica.report_snapshot(to, status);
        }
    }

    fn turn(&mut self, id: u64) -> bool {
        let Member { replica, config, applied } = self.member(id);
        let Some(output) = replica.turn() else {
            return false;
        };
        applied.extend(output.restored.map(|index| (index, 0, Default::default())));
        applied.extend(output.committed.into_iter().map(|e| (e.index, e.term, e.data)));
        config.raft.applied = applied.last().map_or(config.raft.applied, |entry| entry.0);
        for packet in output.packets {
            match R::message(&packet) {
                Some(_) => self.in_flight.push_back(packet),
                // The layer's own messages have no twin for the schedule to name.
                None => self.member(R::recipient(&packet)).replica.step(packet),
            }
        }
        true
    }

    /// A snapshot's data holds the registry on one side only, and only the layer fills in a
    /// heartbeat's index and term, a proposal's ticket, and the stamp on an entry that opens a term.
    fn messages(&self) -> Vec<Message> {
        let messages = self.in_flight.iter().filter_map(R::message).cloned();
        let comparable = |mut message: Message| {
            if message.msg_type == MessageType::MsgHeartbeat {
                (message.index, message.log_term, message.reject) = (0, 0, false);
            }
            if message.msg_type == MessageType::MsgPropose {
                (message.index, message.log_term, message.commit) = (0, 0, 0);
            }
            for entry in message.entries.iter_mut().filter(|entry| entry.data.is_empty()) {
                *entry = Entry { index: entry.index, term: entry.term, ..Entry::default() };
            }
            let index = message.take_snapshot().get_metadata().index;
            Message { request_snapshot: index, ..message }
        };
        messages.map(comparable).collect()
    }

    fn states(&self) -> Vec<(HardState, usize, Option<&Applied>)> {
        let hard_state =
            |member: &Member<R>| member.replica.store().initial_state().unwrap().hard_state;
        self.members.iter().map(|m| (hard_state(m), m.applied.len(), m.applied.last())).collect()
    }
}

/// Each member has an election time-out of its own, which takes the randomness out of both sides.
fn configs(random: &mut ChaCha8Rng) -> Vec<Config> {
    let (voters, learners) = [(1, 1), (2, 0), (3, 0), (3, 1), (5, 0)][random.random_range(0..5)];
    let info = |id| member_info(id, ["a", "b"][id as usize % 2]);
    let role = |id| if id <= voters { Role::Voter } else { Role::Learner };
    let founders: Vec<_> = (1..=voters + learners).map(|id| (info(id), role(id))).collect();
    let [pre_vote, check_quorum, batch_append, small] = random.random();
    let config = |id| {
        let mut config = Config::new(ClusterId(1), info(id), binary("1.2.0"), id << 32);
        config.founders = founders.clone();
        let raft = &mut config.raft;
        (raft.pre_vote, raft.check_quorum, raft.batch_append) =
            (pre_vote, check_quorum, batch_append);
        raft.min_election_tick = raft.election_tick + 2 * id as usize;
        raft.max_election_tick = raft.min_election_tick + 1;
        if small {
            (raft.max_size_per_msg, raft.max_inflight_msgs) = (0, 2);
        }
        config
    };
    (1..=voters + learners).map(config).collect()
}

fn found(configs: Vec<Config>) -> (Side<Node<Store>>, Side<RawNode<Store>>) {
    let mut founders =
        Side::<Node<Store>>::open(configs.into_iter().map(|config| (config, Store::default())));
    for id in (1..=founders.members.len() as u64).cycle().take(300) {
        founders.perform(Action::Tick(id));
        while !founders.in_flight.is_empty() {
            founders.perform(Action::Deliver(0));
        }
    }
    let registry = founders.members[0].replica.registry();
    assert!(registry.is_active("1.2".parse().unwrap()));
    let parts = || founders.members.iter().map(|m| (m.config.clone(), m.replica.store().clone()));
    let bare = Side::open(parts().map(|(config, mut store)| {
        store.conf_state = registry.conf_state();
        (config, store)
    }));
    let reseed = |(mut config, store): (Config, Store)| {
        config.seed += 1;
        (config, store)
    };
    (Side::open(parts().map(reseed)), bare)
}

fn draw(random: &mut ChaCha8Rng, members: u64, in_flight: usize) -> Action {
    let id = random.random_range(1..=members);
    let at = if random.random_bool(0.8) { 0 } else { random.random_range(0..in_flight.max(1)) };
    match random.random_range(0..1000) {
        0..3 => Action::Restart(id),
        3..6 => Action::Isolate(random.random_range(0..=members)),
        6..8 => Action::Isolate(0),
        8..20 => Action::Compact(id),
        20..80 => Action::Propose(id, random.random()),
        80..95 if in_flight > 0 => Action::Duplicate(at),
        95..125 if in_flight > 0 => Action::Lose(at),
        125..900 if in_flight > 0 => Action::Deliver(at),
        _ => Action::Tick(id),
    }
}

/// A `Node` takes a forwarded proposal once, and only as the leader that it was sent to. Where a
/// bare one would take it again or pass it on, the network loses it on both sides.
fn without_second_chances(nodes: &mut Side<Node<Store>>, action: Action) -> Action {
    let (Action::Deliver(at) | Action::Duplicate(at)) = action else { return action };
    let &Message { msg_type, to, log_term, .. } = nodes.in_flight[at].raft_message().unwrap();
    let leader = &nodes.member(to).replica;
    let is_taken = matches!(action, Action::Deliver(_))
        && leader.is_leader()
        && leader.term() == log_term
        && leader.availability().is_ok();
    if msg_type == MessageType::MsgPropose && !is_taken { Action::Lose(at) } else { action }
}

/// A `Node` learns of no commit in a term that is not on its disk. The network loses a message that
/// would tell it of one, on both sides.
fn without_early_commits(nodes: &mut Side<Node<Store>>, action: Action) -> Action {
    let (Action::Deliver(at) | Action::Duplicate(at)) = action else { return action };
    let message = nodes.in_flight[at].raft_message().unwrap().clone();
    let status = nodes.member(message.to).replica.status();
    let term = message.term - u64::from(message.msg_type == MessageType::MsgRequestPreVote);
    let commit = message.commit.max(message.get_snapshot().get_metadata().index);
    let is_early = term > status.term && commit.min(status.last_index) > status.commit_index;
    if is_early { Action::Lose(at) } else { action }
}

#[test]
fn nodes_and_bare_raw_nodes_send_store_and_commit_the_same() {
    let (mut writes, mut snapshots, mut terms) = (0, 0, 0);
    for seed in 0..crate::support::cases(100) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (mut nodes, mut bare) = found(configs(&mut random));
        for step in 0..2000 {
            let action = draw(&mut random, bare.members.len() as u64, bare.in_flight.len());
            // A `Node` refuses what a bare one would give to a leader that is silent, or cannot commit.
            if let Action::Propose(id, _) = action
                && nodes.member(id).replica.availability().is_err()
                && bare.member(id).replica.raft.leader_id != 0
            {
                continue;
            }
            let action = without_second_chances(&mut nodes, action);
            let action = without_early_commits(&mut nodes, action);
            nodes.perform(action);
            bare.perform(action);
            assert_eq!(nodes.messages(), bare.messages(), "seed {seed}, step {step}: {action:?}");
            assert_eq!(nodes.states(), bare.states(), "seed {seed}, step {step}: {action:?}");
        }
        for (node, bare) in nodes.members.iter().zip(&bare.members) {
            assert_eq!(node.applied, bare.applied, "seed {seed}");
            snapshots += node.applied.iter().filter(|entry| entry.1 == 0).count();
        }
        let first = &nodes.members[0].applied;
        writes += first.iter().filter(|entry| !entry.2.is_empty()).count();
        terms += first.iter().filter(|entry| entry.1 > 0 && entry.2.is_empty()).count();
    }
    println!("{writes} writes, {terms} leaders, {snapshots} snapshots");
    assert!(writes > 1000 && terms > 100 && snapshots > 20, "the schedules are too tame");
}
