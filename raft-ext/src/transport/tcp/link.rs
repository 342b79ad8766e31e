//! The way out to one peer: one line for entries, and one for everything else.
//!
//! A large entry can take seconds to cross a narrow link. A heartbeat or a vote behind it on the
//! same connection would wait as long, in queues of the kernel's that nothing can jump.

use std::sync::Arc;

use raft::eraftpb::Message;
use raft::eraftpb::MessageType::{MsgAppend, MsgPropose};

use super::Shared;
use super::frame::{self, Kind};
use super::handshake::Purpose;
use super::line::Line;
use crate::common::entry_size;
use crate::limits::MAX_FRAME_BYTES;
use crate::{Envelope, MemberId};

/// The memory that a lane keeps between batches.
const KEPT_BYTES: usize = 2 << 20;
/// The first appends, up to this size together, take the main line. It has just carried the votes,
/// so a new leader need not wait for a second connection before it can commit.
const FIRST_APPEND_BYTES: u64 = 4 << 10;

/// Dropping it closes both lines.
pub(super) struct Link {
    main: Lane,
    entries: Lane,
    appended_bytes: u64,
}

impl Link {
    pub fn new(peer: MemberId, shared: &Arc<Shared>) -> Self {
        let lane = |purpose| Lane { batch: Vec::new(), line: Line::new(peer, shared, purpose) };
        Self { main: lane(Purpose::Envelopes), entries: lane(Purpose::Entries), appended_bytes: 0 }
    }

    pub fn push(&mut self, envelope: &Envelope) {
        let is_bulk = envelope.raft_message().is_some_and(|message| self.is_bulk(message));
        if is_bulk { &mut self.entries } else { &mut self.main }.push(envelope);
    }

    fn is_bulk(&mut self, message: &Message) -> bool {
        if message.get_msg_type() == MsgAppend && self.appended_bytes <= FIRST_APPEND_BYTES {
            self.appended_bytes += message.entries.iter().map(entry_size).sum::<u64>();
            return self.appended_bytes > FIRST_APPEND_BYTES;
        }
        // Empty appends too: one that overtook the entries before it would be rejected.
        matches!(message.get_msg_type(), MsgAppend | MsgPropose)
    }

    pub fn flush(&mut self) {
        self.entries.flush();
        self.main.flush();
    }
}

/// The Raft thread's end of a line.
struct Lane {
    /// Frames since the last flush.
    batch: Vec<u8>,
    line: Arc<Line>,
}

impl Lane {
    fn push(&mut self, envelope: &Envelope) {
        let Line { shared, peer, .. } = &*self.line;
        let start = self.batch.len();
        let encode = |out: &mut Vec<u8>| envelope.encode(out);
        if let Err(error) = frame::append(&mut self.batch, Kind::Envelope, MAX_FRAME_BYTES, encode)
        {
            shared.complain(format_args!("cannot send to member {peer}: {error}"));
            shared.unreachable(*peer);
        } else if !self.line.has_room(start, self.batch.len() - start) {
            self.batch.truncate(start);
            shared.unreachable(*peer);
        }
    }

    fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if !self.line.submit(&self.batch) {
            self.line.shared.unreachable(self.line.peer);
        }
        self.batch.clear();
        self.batch.shrink_to(KEPT_BYTES);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.line.close();
    }
}
