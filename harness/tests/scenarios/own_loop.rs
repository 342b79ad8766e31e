//! An own loop, written from the manual. Its state machine is on disk, and it truncates behind a
//! checkpoint alone. Its log can forget the term before its start, as `MemStorage` does.

use raft_ext::raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft_ext::raft::{self, GetEntriesContext, RaftState, SnapshotStatus, StorageError};
use raft_ext::{
    Bytes, Change, Checkpoint, ClusterId, CommitRule, Config, Envelope, Event, MemberId,
    MemberInfo, Node, Operator, Outcome, PlanRequest, Position, Role, Scope, SecretKey, StartError,
    Storage, Write,
};

const ALL: &[u64] = &[1, 2, 3];
const TIMEOUT: u32 = 10;

#[derive(Clone, Default)]
struct Disk {
    hard_state: HardState,
    /// The index before the first entry, and its term unless that is forgotten.
    before: (u64, Option<u64>),
    entries: Vec<Entry>,
    record: Option<Bytes>,
    checkpoint: Option<Checkpoint>,
    /// One that was made for a peer.
    copy: Option<Snapshot>,
}

impl Disk {
    fn last(&self) -> u64 {
        self.before.0 + self.entries.len() as u64
    }

    fn keep_through(&mut self, index: u64) {
        self.entries.truncate((index - self.before.0) as usize);
    }

    fn write(&mut self, write: Write) {
        match write.rewind.map(|rewind| rewind.keep) {
            Some(Some(index)) => self.keep_through(index),
            Some(None) => *self = Self::default(),
            None => {}
        }
        if let Some(snapshot) = write.snapshot {
            let (at, _) = Checkpoint::from_snapshot(&snapshot).unwrap();
            (self.before, self.entries) = ((at.index(), Some(at.term())), Vec::new());
            (self.checkpoint, self.copy) = (Some(at), Some(snapshot));
        }
        if let Some(first) = write.entries.first() {
            self.keep_through(first.index - 1);
        }
        self.entries.extend(write.entries);
        self.hard_state = write.hard_state.unwrap_or(self.hard_state.clone());
        self.record = write.local_record.or(self.record.take());
    }
}

impl raft::Storage for Disk {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let conf_state = ConfState { voters: ALL.to_vec(), ..ConfState::default() };
        Ok(RaftState::new(self.hard_state.clone(), conf_state))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        _: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let from = low.checked_sub(self.before.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(self.entries[from as usize..][..(high - low) as usize].to_vec())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let term = match index.checked_sub(self.before.0 + 1) {
            Some(at) => self.entries.get(at as usize).ok_or(StorageError::Unavailable)?.term,
            None => {
                self.before.1.filter(|_| index == self.before.0).ok_or(StorageError::Compacted)?
            }
        };
        Ok(term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.before.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.copy.clone().ok_or(StorageError::SnapshotTemporarilyUnavailable)?)
    }
}

impl Storage for Disk {
    fn local_record(&self) -> raft::Result<Option<Bytes>> {
        Ok(self.record.clone())
    }

    fn checkpoint(&self) -> raft::Result<Option<Checkpoint>> {
        Ok(self.checkpoint.clone())
    }
}

/// Each change to it is durable at once. A command is added to the end of its state.
#[derive(Clone, Default)]
struct Machine {
    state: Vec<u8>,
    applied: u64,
    position: Option<Position>,
}

struct Member {
    node: Node<Disk>,
    machine: Machine,
    events: Vec<Event>,
    /// The power fails at such a write, when the log has it and the machine has yet to follow.
    fails_at: fn(&Write) -> bool,
    is_down: bool,
}

impl Member {
    fn apply(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.machine.state.extend(entry.data);
            self.machine.applied = entry.index;
            self.machine.position = self.node.position(entry.index);
        }
    }

    fn work(&mut self, sent: &mut Vec<Envelope>) {
        while !self.is_down && self.node.has_ready() {
            let mut ready = self.node.ready();
            sent.extend(ready.take_messages());
            let write = ready.take_write();
            let starts_over = write.rewind.as_ref().is_some_and(|rewind| rewind.keep.is_none());
            let snapshot = write.snapshot.clone();
            self.is_down = (self.fails_at)(&write);
            self.node.mut_store().write(write);
            if self.is_down {
                return;
            }
            if starts_over {
                self.machine = Machine::default();
            }
            if let Some(snapshot) = &snapshot {
                let (at, state) = Checkpoint::from_snapshot(snapshot).unwrap();
                let (applied, position) = (at.index(), self.node.position(at.index()));
                self.machine = Machine { state: state.into(), applied, position };
            }
            self.apply(ready.take_committed_entries());
            sent.extend(ready.take_persisted_messages());
            self.events.extend(ready.take_events());
            let mut light = self.node.advance_append(ready);
            sent.extend(light.take_messages());
            self.apply(light.take_committed_entries());
            self.node.advance_apply();
        }
        if let Some(wanted) = self.node.snapshot_wanted().filter(|_| !self.is_down)
            && let Some(at) = self.node.checkpoint(self.machine.applied)
        {
            let disk = self.node.mut_store();
            disk.copy = Some(at.to_snapshot(&self.machine.state));
            if wanted.compact {
                disk.entries.drain(..(at.index() - disk.before.0) as usize);
                (disk.before, disk.checkpoint) = ((at.index(), Some(at.term())), Some(at));
            }
        }
    }
}

/// Members 1 and 2 are in zone a, and member 3 is in zone b.
struct Group {
    members: Vec<Member>,
    configure: fn(&mut Config),
    starts: u64,
    /// Every signal that has asked a leader for a change.
    asked: Vec<Envelope>,
}

fn key() -> SecretKey {
    SecretKey::from_bytes([7; 32])
}

impl Group {
    /// Member 1 leads.
    fn start(configure: fn(&mut Config), disk: Disk, machine: Machine) -> Self {
        let mut group = Self { members: Vec::new(), configure, starts: 0, asked: Vec::new() };
        for &id in ALL {
            let member = group.open(id, disk.clone(), machine.clone()).unwrap();
            group.members.push(member);
        }
        group.run(ALL, 2);
        group.at(1).node.campaign().unwrap();
        group.run(ALL, 3 * TIMEOUT);
        group
    }

    fn new(configure: fn(&mut Config)) -> Self {
        Self::start(configure, Disk::default(), Machine::default())
    }

    fn open(&mut self, id: u64, disk: Disk, mut machine: Machine) -> Result<Member, StartError> {
        let info = |id: u64| {
            let zone = if id < 3 { "a" } else { "b" }.parse().unwrap();
            MemberInfo::new(MemberId(id), zone, format!("h{id}").parse().unwrap())
        };
        self.starts += 1;
        let mut config = Config::new(ClusterId(1), info(id), "1.0.0".parse().unwrap(), self.starts);
        config.founders = ALL.iter().map(|&id| (info(id), Role::Voter)).collect();
        let stored = disk.copy.as_ref().map(|copy| Checkpoint::from_snapshot(copy).unwrap());
        if let Some((at, state)) = stored.filter(|(at, _)| at.index() > machine.applied) {
            machine = Machine { state: state.into(), applied: at.index(), position: None };
        }
        (config.raft.applied, config.applied_is_exact) = (machine.applied, true);
        config.position = machine.position;
        (self.configure)(&mut config);
        let node = Node::new(&config, disk, &slog::Logger::root(slog::Discard, slog::o!()))?;
        Ok(Member { node, machine, events: Vec::new(), fails_at: |_| false, is_down: false })
    }

    fn at(&mut self, id: u64) -> &mut Member {
        &mut self.members[id as usize - 1]
    }

    fn image(&mut self, id: u64) -> (Disk, Machine) {
        (self.at(id).node.store().clone(), self.at(id).machine.clone())
    }

    fn restart_on(&mut self, id: u64, (disk, machine): (Disk, Machine)) -> Result<(), StartError> {
        *self.at(id) = self.open(id, disk, machine)?;
        Ok(())
    }

    fn restart(&mut self, id: u64) -> Result<(), StartError> {
        let image = self.image(id);
        self.restart_on(id, image)
    }

    /// Runs these members, and loses what is sent to others.
    fn run(&mut self, ids: &[u64], ticks: u32) {
        for _ in 0..ticks {
            for &id in ids {
                if !self.at(id).is_down {
                    self.at(id).node.tick();
                }
            }
            self.settle(ids);
        }
    }

    fn settle(&mut self, ids: &[u64]) {
        loop {
            let mut sent = Vec::new();
            ids.iter().for_each(|&id| self.at(id).work(&mut sent));
            if sent.is_empty() {
                return;
            }
            for envelope in sent {
                let (from, to) = (envelope.from().0, envelope.to());
                let is_snapshot = envelope.snapshot().is_some();
                self.asked.extend((envelope.kind() == "Propose").then(|| envelope.clone()));
                if ids.contains(&to.0) && !self.at(to.0).is_down {
                    self.at(to.0).node.step(envelope).ok();
                }
                if is_snapshot {
                    self.at(from).node.report_snapshot(to, SnapshotStatus::Finish);
                }
            }
        }
    }

    /// Has these members commit a write.
    fn write(&mut self, ids: &[u64], command: &'static str) {
        for _ in 0..20 * TIMEOUT {
            if let Some(&leader) = ids.iter().find(|&&id| self.at(id).node.is_leader())
                && self.at(leader).node.propose("", command).is_ok()
            {
                self.run(ids, 2);
                return assert!(self.at(leader).machine.state.ends_with(command.as_bytes()));
            }
            self.run(ids, 1);
        }
        panic!("{ids:?} commit nothing");
    }

    fn change(&mut self, id: u64, change: Change) {
        let asked = self.at(id).node.propose_change(change).unwrap();
        let is_applied = |event: Event| {
            matches!(event, Event::ChangeEnded { request, outcome: Outcome::Applied { .. } }
                if request == asked)
        };
        let ends = |_| {
            self.run(ALL, 1);
            self.at(id).events.drain(..).any(is_applied)
        };
        assert!((0..8 * TIMEOUT).any(ends));
    }

    /// Stores a checkpoint alone, and drops all that is applied but the last entry.
    fn truncate(&mut self, id: u64, keeps_term: bool) {
        let Member { node, machine, .. } = self.at(id);
        let checkpoint = node.checkpoint(machine.applied).unwrap();
        let (disk, index) = (node.mut_store(), machine.applied - 1);
        let dropped = disk.entries.drain(..(index - disk.before.0) as usize).next_back().unwrap();
        (disk.checkpoint, disk.before) =
            (Some(checkpoint), (index, keeps_term.then_some(dropped.term)));
    }
}

/// Member 2 is put back from an image, and elects member 1, whose long log ends in an earlier term
/// than any that member 3 still holds.
fn a_restored_disk_raises_the_alarm(keeps_term: bool) {
    let mut group = Group::new(|_| {});
    group.write(ALL, "shared ");
    let image = group.image(2);
    (0..20).for_each(|_| group.at(1).node.propose("", "unsent ").unwrap());
    group.settle(&[1]);
    (0..3).for_each(|_| group.write(&[2, 3], "acknowledged "));
    group.truncate(3, keeps_term);
    // Until then the node remembers the term of the entries that it has written.
    group.restart(3).unwrap();

    group.restart(1).unwrap();
    group.restart_on(2, image).unwrap();
    // Its first campaign only teaches it the present term.
    for _ in 0..2 {
        group.at(1).node.campaign().unwrap();
        group.settle(ALL);
    }
    group.run(ALL, 2 * TIMEOUT);
    for id in [1, 3] {
        assert_ne!(group.at(id).node.status().alarms, [], "on member {id}");
    }
}

#[test]
fn a_log_that_keeps_the_term_before_it_meets_another_history_with_an_alarm() {
    a_restored_disk_raises_the_alarm(true);
}

#[test]
fn a_log_that_forgets_the_term_before_it_meets_another_history_with_an_alarm() {
    a_restored_disk_raises_the_alarm(false);
}

#[test]
fn an_adopted_member_with_no_checkpoint_yet_is_refused_if_its_machine_is_gone() {
    let entry = |index| Entry { index, term: 1, data: b"old "[..].into(), ..Entry::default() };
    let hard_state = HardState { term: 1, commit: 5, ..HardState::default() };
    let entries = Vec::from([4, 5].map(entry));
    let old = Disk { hard_state, before: (3, Some(1)), entries, ..Disk::default() };
    let machine = Machine { state: b"old ".repeat(5), applied: 5, position: None };
    let mut group = Group::start(|config| config.adopt = true, old.clone(), machine);
    assert!(group.open(2, old, Machine::default()).is_err(), "before the founding it is");
    group.write(ALL, "new");
    assert!(group.at(2).node.registry().is_founded());

    let (disk, _) = group.image(2);
    let refusal = group.restart_on(2, (disk, Machine::default())).unwrap_err();
    assert!(refusal.to_string().contains("before the start of the log"), "{refusal}");
}

#[test]
fn a_machine_that_a_crash_keeps_from_starting_over_is_told_again() {
    let mut group = Group::new(|config| {
        config.commit_rule = CommitRule::Majority;
        config.operators = vec![Operator::new("ann", key().public_key())];
    });
    group.write(ALL, "shared ");
    group.write(&[1, 2], "lost ");
    group.truncate(1, true);
    group.run(&[3], 10 * TIMEOUT);
    let request = PlanRequest::new(Scope::LostZone("a".parse().unwrap()), "ann", "it is cut off");
    group.at(3).node.plan_emergency(request.unwrap()).unwrap();
    group.run(&[3], 3 * TIMEOUT);
    let plan = group.at(3).events.iter().find_map(|event| match event {
        Event::Planned { result, .. } => Some(result.clone().unwrap()),
        _ => None,
    });
    group.at(3).node.apply_emergency(key().sign_plan(&plan.unwrap(), true).unwrap()).unwrap();
    group.write(&[3], "kept");

    group.at(1).fails_at = |write| write.rewind.is_some();
    group.run(ALL, 5 * TIMEOUT);
    assert!(group.at(1).is_down);
    group.restart(1).unwrap();
    group.run(ALL, 5 * TIMEOUT);
    assert_eq!(group.at(1).machine.state, b"shared kept");
}

#[test]
fn a_machine_that_a_crash_keeps_from_restoring_a_snapshot_starts_again() {
    let mut group = Group::new(|_| {});
    group.write(ALL, "a");
    (0..3).for_each(|_| group.write(&[1, 2], "b"));
    group.truncate(1, true);
    group.at(3).fails_at = |write| write.snapshot.is_some();
    group.run(ALL, TIMEOUT);
    assert!(group.at(3).is_down);
    group.restart(3).unwrap();
    group.run(ALL, 3 * TIMEOUT);
    assert_eq!(group.at(3).machine.state, b"abbb");
}

#[test]
fn a_late_copy_of_a_change_that_many_others_have_followed_is_not_applied_again() {
    let mut group = Group::new(|_| {});
    group.change(1, Change::SetCommitRule(CommitRule::CrossZone));
    group.change(2, Change::SetCommitRule(CommitRule::Majority));
    let copy = group.asked.pop().unwrap();
    group.change(1, Change::SetCommitRule(CommitRule::CrossZone));
    let rule_after_copy = |group: &mut Group| {
        group.at(1).node.step(copy.clone()).unwrap();
        group.run(ALL, TIMEOUT);
        group.at(1).node.registry().commit_rule()
    };
    assert_eq!(rule_after_copy(&mut group), CommitRule::CrossZone);
    let term = group.at(1).node.term();
    for _ in 0..1030 {
        group.write(ALL, ".");
        group.change(2, Change::Pause { until_ms: 0 });
    }
    assert_eq!(group.at(1).node.term(), term + 1);
    assert_eq!(rule_after_copy(&mut group), CommitRule::CrossZone, "the copy took effect");
}

#[test]
fn a_loop_that_gives_each_snapshot_that_is_wanted_gets_ready_for_a_downgrade() {
    let mut group = Group::new(|config| config.binary = "1.1.0".parse().unwrap());
    group.write(ALL, "a");
    let (target, join) = ("1.0".parse().unwrap(), raft_ext::JoinPolicy::TargetOrNext);
    group.change(1, Change::EnableDowngrade { target, join });
    group.run(ALL, 20 * TIMEOUT);
    let node = &group.at(1).node;
    let is_ready = node.registry().member(MemberId(1)).unwrap().downgrade_ready;
    assert_eq!((is_ready, node.snapshot_wanted()), (true, None));
}
