//! A cluster of bare `RawNode`s moves to `Node`s over the data it has.

use raft_ext::raft::eraftpb::{ConfChange, ConfChangeType, ConfState, Entry, EntryType, Snapshot};
use raft_ext::raft::{self, RawNode};
use raft_ext::{Change, ClusterId, Config, Node, Role, StartError, Write};

use crate::member::{Member, run_until};
use crate::storage::Memory;
use crate::support::info;

struct Bare {
    node: RawNode<Memory>,
    state: Vec<u8>,
    applied: u64,
}

fn logger() -> slog::Logger {
    slog::Logger::root(slog::Discard, slog::o!())
}

impl Bare {
    fn new(id: u64) -> Self {
        let storage = Memory { conf_state: ConfState::from((1..=3, [4])), ..Memory::default() };
        Self {
            node: RawNode::new(&raft::Config::new(id), storage, &logger()).unwrap(),
            state: Vec::new(),
            applied: 0,
        }
    }

    fn handle_ready(&mut self) -> Vec<raft::eraftpb::Message> {
        let (mut ready, mut write) = (self.node.ready(), Write::default());
        (write.entries, write.hard_state) = (ready.take_entries(), ready.hs().cloned());
        self.node.mut_store().write(write);
        let messages = [ready.take_messages(), ready.take_persisted_messages()].concat();
        self.apply(ready.take_committed_entries());
        let mut light = self.node.advance(ready);
        let saved = &mut self.node.mut_store().hard_state;
        saved.commit = light.commit_index().unwrap_or(saved.commit);
        self.apply(light.take_committed_entries());
        self.node.advance_apply();
        [messages, light.take_messages()].concat()
    }

    fn apply(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.applied = entry.index;
            if entry.get_entry_type() == EntryType::EntryNormal {
                self.state.extend(entry.data);
            } else {
                let mut change = ConfChange::default();
                protobuf::Message::merge_from_bytes(&mut change, &entry.data).unwrap();
                self.node.mut_store().conf_state = self.node.apply_conf_change(&change).unwrap();
            }
        }
    }

    fn snapshot(&mut self) {
        let mut snapshot = Snapshot { data: self.state.clone().into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.applied, self.node.raft.term);
        metadata.set_conf_state(self.node.store().conf_state.clone());
        self.node.mut_store().save_snapshot(snapshot, self.applied);
    }

    fn adopt(&self, adjust: impl FnOnce(&mut Config)) -> Result<Member, StartError> {
        let id = self.node.raft.id;
        let mut config = Config::new(ClusterId(9), info(id, 'a'), "1.2.0".parse().unwrap(), id);
        config.founders = (1..=3).map(|id| (info(id, 'a'), Role::Voter)).collect();
        (config.adopt, config.raft.applied) = (true, self.applied);
        adjust(&mut config);
        Ok(Member {
            node: Node::new(&config, self.node.store().clone(), &logger())?,
            state: self.state.clone(),
            applied: self.applied,
        })
    }
}

/// Carries messages among these nodes until there are none.
fn settle(nodes: &mut [Bare]) {
    while let Some(busy) = nodes.iter_mut().find(|bare| bare.node.has_ready()) {
        for message in busy.handle_ready() {
            if let Some(receiver) = nodes.get_mut(message.to as usize - 1) {
                receiver.node.step(message).unwrap();
            }
        }
    }
}

fn write(nodes: &mut [Bare], command: &str) {
    nodes[0].node.propose(Vec::new(), command.into()).unwrap();
    settle(nodes);
}

/// Two have snapshots at different indexes. The logs hold a conf change; member 3 lacks "d".
fn bare_cluster() -> Vec<Bare> {
    let mut nodes: Vec<_> = (1..=3).map(Bare::new).collect();
    nodes[0].node.campaign().unwrap();
    settle(&mut nodes);
    write(&mut nodes, "a");
    nodes[0].snapshot();
    write(&mut nodes, "b");
    nodes[1].snapshot();
    let mut change = ConfChange::default();
    change.set_change_type(ConfChangeType::RemoveNode);
    change.set_node_id(4);
    nodes[0].node.propose_conf_change(Vec::new(), change).unwrap();
    write(&mut nodes, "c");
    write(&mut nodes[..2], "d");
    nodes
}

fn is_founded(members: &mut [Member]) -> bool {
    members.iter().all(|m| m.node.registry().cluster_version().is_some())
}

#[test]
fn a_bare_cluster_is_adopted_with_its_log_hard_state_and_snapshots() {
    let bare = bare_cluster();
    let mut members: Vec<_> = bare.iter().map(|bare| bare.adopt(|_| ()).unwrap()).collect();
    assert!(members.iter().all(|member| member.node.term() == 1));
    run_until(&mut members, is_founded).unwrap();
    members[2].node.propose("", "e").unwrap();
    run_until(&mut members, |all| all.iter().all(|m| m.state == b"abcde")).unwrap();
    run_until(&mut members, |all| all.iter().all(|m| m.node.registry() == all[0].node.registry()))
        .unwrap();

    // The old snapshots have no registry, so a new member needs the leader to take another.
    let (member, binary) = (info(5, 'b'), "1.2.0".parse().unwrap());
    let config = Config::new(ClusterId(9), member.clone(), "1.2.0".parse().unwrap(), 5);
    members[0].node.propose_change(Change::AddLearner { member, binary }).unwrap();
    members.push(Member {
        node: Node::new(&config, Memory::default(), &logger()).unwrap(),
        state: Vec::new(),
        applied: 0,
    });
    run_until(&mut members, |all| all[3].state == b"abcde").unwrap();
}

#[test]
fn an_adopted_member_restarts_from_its_old_snapshot() {
    let bare = bare_cluster();
    let mut members: Vec<_> = bare.iter().map(|bare| bare.adopt(|_| ()).unwrap()).collect();
    run_until(&mut members, is_founded).unwrap();

    let storage = members[1].node.store().clone();
    let snapshot = storage.snapshot.clone().unwrap();
    let mut config = Config::new(ClusterId(9), info(2, 'a'), "1.2.0".parse().unwrap(), 22);
    config.founders = (1..=3).map(|id| (info(id, 'a'), Role::Voter)).collect();
    (config.adopt, config.raft.applied) = (true, snapshot.get_metadata().index);
    members[1] = Member {
        node: Node::new(&config, storage, &logger()).unwrap(),
        state: snapshot.data.to_vec(),
        applied: config.raft.applied,
    };
    run_until(&mut members, |all| is_founded(all) && all[1].state == b"abcd").unwrap();
}

#[test]
fn bare_data_is_refused_unless_it_is_adopted_with_the_members_it_has() {
    let bare = bare_cluster();
    assert!(bare[0].adopt(|config| config.adopt = false).is_err());
    assert!(bare[0].adopt(|config| config.founders.truncate(2)).is_err());
}
