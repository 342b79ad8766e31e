//! Three members and the loop that drives them, the same for both contenders.

use anyhow::{Result, ensure};
use raft_ext::Bytes;
use raft_ext::raft::storage::MemStorage;
use raft_ext::raft::{self, Storage, eraftpb::Entry};

#[derive(Clone, Copy)]
pub struct Settings {
    pub batch_append: bool,
    pub emergencies: bool,
    /// Whether each message is encoded and decoded on its way, as between machines.
    pub encodes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { batch_append: true, emergencies: true, encodes: false }
    }
}

impl Settings {
    pub fn raft(self, id: u64) -> raft::Config {
        raft::Config {
            id,
            election_tick: 10,
            heartbeat_tick: 1,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            batch_append: self.batch_append,
            ..raft::Config::default()
        }
    }
}

pub trait Member: Sized {
    type Message;

    fn new(id: u64, settings: Settings, logger: &slog::Logger) -> Result<Self>;
    fn recipient(message: &Self::Message) -> u64;
    fn encode(message: &Self::Message, buffer: &mut Vec<u8>) -> Result<()>;
    fn decode(bytes: Bytes) -> Result<Self::Message>;
    fn log(&self) -> &MemStorage;
    fn campaign(&mut self) -> Result<()>;
    fn tick(&mut self);
    /// Frees the buffers that an idle leader keeps, unless the member does so by itself.
    fn free_buffers(&mut self) {}
    fn propose(&mut self, data: Vec<u8>) -> Result<()>;
    fn step(&mut self, message: Self::Message) -> Result<()>;
    fn has_ready(&self) -> bool;
    /// Handles one `Ready`, and returns how many proposals it applied.
    fn handle_ready(&mut self, outbox: &mut Vec<Self::Message>) -> Result<usize>;
}

pub fn count_proposals(committed: Vec<Entry>) -> usize {
    committed.iter().filter(|e| !e.data.is_empty()).count()
}

/// Member 1 leads.
pub struct Group<M: Member> {
    pub members: [M; 3],
    outbox: Vec<M::Message>,
    applied: usize,
    /// What messages are encoded into, if they are.
    wire: Option<Vec<u8>>,
}

impl<M: Member> Group<M> {
    /// Elects a leader, and runs until whatever founding a group involves is long over.
    pub fn elect(settings: Settings) -> Result<Self> {
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let member = |id| M::new(id, settings, &logger);
        let (members, wire) =
            ([member(1)?, member(2)?, member(3)?], settings.encodes.then(Vec::new));
        let mut group = Self { members, outbox: Vec::new(), applied: 0, wire };
        group.tick()?;
        group.members[0].campaign()?;
        (0..30).try_for_each(|_| group.tick().map(drop))?;
        group.cycle(1, 64)?;
        Ok(group)
    }

    /// Proposes on the leader, and runs until every member has applied everything.
    pub fn cycle(&mut self, proposals: usize, bytes: usize) -> Result<()> {
        self.applied = 0;
        (0..proposals).try_for_each(|_| self.members[0].propose(vec![7; bytes]))?;
        self.settle()?;
        ensure!(self.applied == 3 * proposals, "a proposal went missing");
        Ok(())
    }

    /// Returns the number of messages that the tick caused.
    pub fn tick(&mut self) -> Result<usize> {
        self.members.iter_mut().for_each(M::tick);
        self.settle()
    }

    pub fn compact(&mut self) -> Result<()> {
        for log in self.members.iter().map(M::log) {
            let keep_from = log.last_index()? - 1;
            log.wl().compact(keep_from)?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<usize> {
        let mut messages = 0;
        loop {
            for member in &mut self.members {
                while member.has_ready() {
                    self.applied += member.handle_ready(&mut self.outbox)?;
                }
            }
            if self.outbox.is_empty() {
                return Ok(messages);
            }
            messages += self.outbox.len();
            if let Some(wire) = &mut self.wire {
                for message in &mut self.outbox {
                    wire.clear();
                    M::encode(message, wire)?;
                    *message = M::decode(Bytes::copy_from_slice(wire))?;
                }
            }
            for message in self.outbox.drain(..) {
                self.members[M::recipient(&message) as usize - 1].step(message)?;
            }
        }
    }
}
