//! The world, as one turn of a loop sees it.

use super::contents::Contents;
use crate::message::Envelope;
use crate::node::event::Event;

/// The network, the clients, the operator and the power supply, for one turn of a loop.
#[derive(Debug, Default)]
pub struct Outside {
    pub(super) sent: Vec<Envelope>,
    pub(super) events: Vec<Event>,
    pub(super) answers: Vec<(u64, Contents)>,
    /// How many more chances to crash will be passed up, if a crash is coming.
    pub(super) fuse: Option<u64>,
    pub(super) is_cut: bool,
}

impl Outside {
    /// Sends envelopes. The cluster [reports](crate::Node::report_snapshot) on snapshots for you.
    pub fn send(&mut self, envelopes: impl IntoIterator<Item = Envelope>) {
        self.sent.extend(envelopes.into_iter().filter(|_| !self.is_cut));
    }

    /// Passes on the node's events.
    pub fn report(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events.into_iter().filter(|_| !self.is_cut));
    }

    /// Serves the [read](super::Embedder::start_read) with this number, from the whole state as it
    /// is now. Once a turn has reported [`Event::Fenced`], serve none that began before it.
    pub fn answer(&mut self, read: u64, contents: Contents) {
        if !self.is_cut {
            self.answers.push((read, contents));
        }
    }

    /// Lets the power fail here. Call it before each step that makes something durable, and
    /// return its error at once. Without it, a member crashes only between turns.
    pub fn may_crash(&mut self) -> Result<(), PowerCut> {
        self.is_cut |= self.fuse == Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
        if self.is_cut { Err(PowerCut) } else { Ok(()) }
    }
}

/// The power has failed. [`Embedder::crash`](super::Embedder::crash) comes next.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the test has cut the power")]
#[non_exhaustive]
pub struct PowerCut;
