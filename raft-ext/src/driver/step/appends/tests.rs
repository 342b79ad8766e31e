//! A real leader and follower, on a link that is narrow and loses appends, in simulated time.

use std::collections::VecDeque;

use proptest::prelude::*;
use prost::Message as _;
use raft::eraftpb::Entry;
use raft::storage::MemStorage;
use raft::{Config, RawNode};
use raft_ext_proto as pb;

use super::*;

const MIB: usize = 1 << 20;
const HEARTBEAT: Duration = Duration::from_millis(100);
const WINDOW: u64 = 4 << 20;

pub fn envelope(message: &Message) -> Envelope {
    let header = pb::Header {
        from: message.from,
        epoch: Some(pb::Epoch::default()),
        line: Some(pb::ReleaseLine { major: 1, minor: 2 }),
        standing: pb::Standing::Active.into(),
        ..Default::default()
    };
    let head = pb::Head { header: Some(header), to: message.to, is_signal: false };
    let entry = |entry: &Entry| {
        let (term, index, data) =
            (entry.term, entry.index, crate::common::into_bytes(entry.data.clone()));
        pb::RaftEntry { term, index, data, ..Default::default() }
    };
    let &Message { from, term, log_term, index, commit, reject, reject_hint, .. } = message;
    let (kind, entries) =
        (message.get_msg_type() as i32, message.entries.iter().map(entry).collect());
    let message = pb::RaftMessage {
        kind,
        from,
        term,
        log_term,
        index,
        entries,
        commit,
        reject,
        reject_hint,
        ..Default::default()
    };
    let encoded = [vec![1], head.encode_length_delimited_to_vec(), message.encode_to_vec()];
    Envelope::decode(encoded.concat().into()).unwrap()
}

/// Member 1 votes alone, so it commits ahead of member 2 as it would with a third.
fn node(id: u64) -> RawNode<MemStorage> {
    let config = Config { id, heartbeat_tick: 1, max_size_per_msg: 1 << 10, ..Config::default() };
    let store = MemStorage::new_with_conf_state((vec![1], vec![2]));
    RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!())).unwrap()
}

fn messages(node: &mut RawNode<MemStorage>) -> Vec<Message> {
    let mut messages = Vec::new();
    while node.has_ready() {
        let mut ready = node.ready();
        node.store().wl().append(ready.entries()).unwrap();
        messages.extend(ready.take_messages().into_iter().chain(ready.take_persisted_messages()));
        messages.extend(node.advance(ready).take_messages());
    }
    messages
}

/// To keep the test quick, each byte of an entry stands for a KiB.
fn size(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| (entry.data.len() << 10) + 16).sum()
}

struct Link {
    leader: RawNode<MemStorage>,
    follower: RawNode<MemStorage>,
    appends: Appends,
    now: Instant,
    bytes_per_second: usize,
    /// Each with the time at which it has crossed.
    queue: VecDeque<(Instant, Message)>,
    /// Whether each of the next appends is lost in silence.
    losses: VecDeque<bool>,
    made: Vec<Message>,
    carried: usize,
}

impl Link {
    fn new(bytes_per_second: usize, losses: &[bool]) -> Self {
        let mut leader = node(1);
        leader.campaign().unwrap();
        Self {
            leader,
            follower: node(2),
            appends: Appends::new(WINDOW),
            now: Instant::now(),
            bytes_per_second,
            queue: VecDeque::new(),
            losses: losses.iter().copied().collect(),
            made: Vec::new(),
            carried: 0,
        }
    }

    fn write(&mut self, bytes: usize) {
        self.leader.propose(Vec::new(), vec![0; bytes >> 10]).unwrap();
    }

    fn send(&mut self) {
        let made = messages(&mut self.leader);
        let log = self.leader.raft.raft_log.all_entries();
        for message in made {
            self.made.push(message.clone());
            let bytes_after = |index| size(&log[index as usize..]) as u64;
            let passage = self.appends.screen(envelope(&message), self.now, bytes_after);
            if passage.is_lost {
                self.leader.report_unreachable(2);
            }
            passage.leaves.into_iter().for_each(|e| self.carry(e.raft_message().unwrap().clone()));
        }
    }

    fn carry(&mut self, message: Message) {
        assert!(self.made.iter().rev().any(|made| *made == message), "raft-rs made no {message:?}");
        if message.get_msg_type() != MsgAppend {
            return self.follower.step(message).unwrap();
        }
        let bytes = size(&message.entries);
        self.carried += bytes;
        let free = self.queue.back().map_or(self.now, |(at, _)| *at);
        let crossing = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        if self.losses.pop_front() != Some(true) {
            self.queue.push_back((free + crossing, message));
        }
    }

    fn beat(&mut self) {
        self.now += HEARTBEAT;
        self.leader.tick();
        self.appends.tick(self.leader.raft.term, |_| true);
        self.send();
        while let Some((_, append)) = self.queue.pop_front_if(|(at, _)| *at <= self.now) {
            self.follower.step(append).unwrap();
        }
        for answer in messages(&mut self.follower) {
            self.appends.note_answer(&envelope(&answer), self.now);
            self.leader.step(answer).unwrap();
        }
        self.send();
    }

    /// Gives the time that it took.
    fn catch_up(&mut self) -> Duration {
        let (start, last) = (self.now, self.leader.raft.raft_log.last_index());
        while self.leader.raft.prs().get(2).unwrap().matched < last {
            assert!(self.now - start < 30 * LONGEST_WAIT, "the follower does not catch up");
            self.beat();
        }
        self.now - start
    }

    /// Writes while the follower is being probed, as one is that has just come back.
    fn probing(bytes_per_second: usize, backlog: &[usize]) -> Self {
        let mut link = Self::new(bytes_per_second, &[]);
        link.catch_up();
        link.leader.report_unreachable(2);
        backlog.iter().for_each(|bytes| link.write(*bytes));
        link
    }
}

#[test]
fn a_large_entry_crosses_a_modest_link_once_and_a_narrow_one_a_few_times() {
    for (bytes_per_second, copies) in [(MIB, 1), (MIB / 4, 2), (MIB / 20, 4)] {
        let mut link = Link::probing(bytes_per_second, &[4 * MIB]);
        link.catch_up();
        assert_eq!(link.carried / (4 * MIB), copies);
    }
}

#[test]
fn a_backlog_of_many_windows_keeps_a_link_busy_and_is_sent_about_once() {
    for bytes in [MIB / 10, MIB / 3, MIB] {
        for (bytes_per_second, most) in [(MIB, 41), (MIB / 10, 48)] {
            let mut link = Link::probing(bytes_per_second, &vec![bytes; 40 * MIB / bytes]);
            let seconds = link.catch_up().as_secs() as usize;
            assert!(link.carried <= most * MIB, "{} MiB of {bytes}", link.carried / MIB);
            assert!(seconds * bytes_per_second <= (most + 3) * MIB, "{seconds} s of {bytes}");
        }
    }
}

#[test]
fn an_append_that_is_lost_in_silence_is_missed_in_the_time_that_it_should_have_taken() {
    for (bytes, most) in [(1 << 10, 5 * HEARTBEAT), (4 * MIB, Duration::from_secs(9))] {
        let mut link = Link::probing(100 * MIB, &[bytes]);
        link.losses.push_back(true);
        assert!(link.catch_up() <= most);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// `Link::carry` compares each message that leaves with those that raft-rs made.
    #[test]
    fn only_what_raft_rs_made_leaves_and_the_follower_always_catches_up(
        writes in prop::collection::vec((prop_oneof![1..8_usize, 1..3000_usize], 0..12_u8), 1..30),
        losses in prop::collection::vec(prop::bool::weighted(0.2), 0..40),
        bytes_per_second in MIB / 4..20 * MIB,
    ) {
        let mut link = Link::new(bytes_per_second, &losses);
        for (kibibytes, then) in writes {
            link.write(kibibytes << 10);
            match then {
                0 => link.leader.report_unreachable(2),
                1 => link.appends.note_loss(MemberId(2)),
                beats => (6..beats).for_each(|_| link.beat()),
            }
        }
        link.catch_up();
    }
}

#[test]
fn an_append_that_its_entries_do_not_follow_holds_nothing_back() {
    let append = |index, first| {
        let entries = vec![Entry { index: first, term: 1, ..Entry::default() }];
        let mut append = Message { from: 1, to: 2, term: 1, index, ..Message::default() };
        entries.into_iter().for_each(|entry| append.mut_entries().push(entry));
        append.set_msg_type(MsgAppend);
        envelope(&append)
    };
    let (mut appends, now) = (Appends::new(WINDOW), Instant::now());
    let batched = appends.screen(append(5, 3), now, |_| 0);
    assert!(batched.leaves.is_none() && batched.is_lost);
    assert!(appends.screen(append(5, 6), now, |_| 0).leaves.is_some());
}
