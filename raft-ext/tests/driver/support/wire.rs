use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use raft_ext::raft::eraftpb::Message;
use raft_ext::raft::eraftpb::MessageType::{MsgAppend, MsgHeartbeat};
use raft_ext::transport::{Inbox, MemoryTransport, OutgoingSnapshot, Transport};
use raft_ext::{Envelope, MemberId, MemberInfo};

/// A narrow link to one member, on which appends wait while everything else passes.
#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    to: Option<MemberId>,
    waiting: VecDeque<Envelope>,
    is_open: bool,
    appends: Vec<Message>,
    heartbeats: usize,
    only_dials: bool,
    last_inbox: Option<Arc<dyn Inbox>>,
}

impl Wire {
    pub fn around(&self, inner: MemoryTransport) -> impl Transport + use<> {
        Wired { inner, wire: self.clone(), peers: Vec::new() }
    }

    pub fn hold_appends_to(&self, id: u64) {
        *self.state() = State { to: Some(MemberId(id)), ..State::default() };
    }

    /// No member can send to one whose address it has not been given.
    pub fn only_dial(&self) {
        self.state().only_dials = true;
    }

    /// The inbox of the member that was started last.
    pub fn last_inbox(&self) -> Arc<dyn Inbox> {
        self.state().last_inbox.clone().unwrap()
    }

    pub fn open(&self) {
        self.state().is_open = true;
    }

    pub fn lose_what_waits(&self) {
        self.state().waiting.clear();
    }

    /// The size of all entries that have been put on the link.
    pub fn entry_bytes(&self) -> usize {
        self.appends().iter().flat_map(|append| &append.entries).map(|e| e.data.len()).sum()
    }

    /// Every append that has been put on the link, in order.
    pub fn appends(&self) -> Vec<Message> {
        self.state().appends.clone()
    }

    /// Gives the leader many occasions to send more.
    #[track_caller]
    pub fn await_heartbeats(&self) {
        let goal = self.state().heartbeats + 30;
        super::until("heartbeats pass", || self.state().heartbeats >= goal);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

struct Wired {
    inner: MemoryTransport,
    wire: Wire,
    peers: Vec<MemberId>,
}

impl Transport for Wired {
    fn start(&mut self, inbox: Arc<dyn Inbox>) -> io::Result<()> {
        self.wire.state().last_inbox = Some(inbox.clone());
        self.inner.start(inbox)
    }

    fn set_peers(&mut self, peers: &[MemberInfo]) {
        self.peers = peers.iter().map(|peer| peer.id).collect();
        self.inner.set_peers(peers);
    }

    fn send(&mut self, envelope: Envelope) {
        let mut state = self.wire.state();
        if state.only_dials && !self.peers.contains(&envelope.to()) {
            return;
        }
        let from = envelope.from();
        let message = envelope.raft_message().filter(|_| state.to == Some(envelope.to()));
        state.heartbeats += usize::from(message.is_some_and(|m| m.get_msg_type() == MsgHeartbeat));
        if let Some(append) = message.filter(|message| message.get_msg_type() == MsgAppend) {
            state.appends.push(append.clone());
            state.waiting.push_back(envelope);
        } else {
            self.inner.send(envelope);
        }
        if state.is_open && state.waiting.front().is_some_and(|first| first.from() == from) {
            state.waiting.drain(..).for_each(|envelope| self.inner.send(envelope));
        }
    }

    fn flush(&mut self) {
        self.inner.flush();
    }

    fn send_snapshot(&mut self, snapshot: OutgoingSnapshot) {
        self.inner.send_snapshot(snapshot);
    }
}
