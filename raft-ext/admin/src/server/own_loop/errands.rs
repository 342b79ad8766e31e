//! The requests that a node has accepted, and what each still waits for.

use raft_ext_core::{Epoch, Event, MemberId, Node, Ready, Refusal, RequestId, Storage};
use tokio::sync::oneshot;

const MAX_ERRANDS: usize = 256;
/// Begins the context of each read, so that the loop never sees one that it did not start.
pub(super) const READ_PREFIX: &[u8] = b"raft-ext-admin read ";

pub(super) type Reply = oneshot::Sender<Result<Ending, Refusal>>;

pub(super) enum Awaited {
    Event {
        request: RequestId,
        is_rehearsal: bool,
    },
    /// The `Ready` of this number is to be persisted. It holds the outcome.
    Disk {
        ready: u64,
        event: Option<Event>,
    },
    Read {
        context: Vec<u8>,
        epoch: Epoch,
    },
    Applied {
        index: u64,
        epoch: Epoch,
    },
    Leader(MemberId),
    /// A read has failed.
    Nothing(Refusal),
}

impl Awaited {
    pub fn event(request: RequestId) -> Self {
        Self::Event { request, is_rehearsal: false }
    }

    /// All that `node` has done so far is to be persisted.
    pub fn disk(node: &Node<impl Storage>) -> Self {
        Self::Disk { ready: node.ready_number(), event: None }
    }

    fn ending(&mut self, node: &Node<impl Storage>) -> Option<Result<Ending, Refusal>> {
        match self {
            Self::Event { .. } | Self::Read { .. } => None,
            // Nobody may hear of a decision that a crash could still undo.
            Self::Disk { ready, event } => node
                .is_persisted(*ready)
                .then(|| Ok(event.take().map_or(Ending::Done, Ending::Event))),
            // In another epoch, the index can be that of another write.
            Self::Applied { epoch, .. } if *epoch != node.epoch() => {
                Some(Err(Refusal::Unconfirmed))
            }
            Self::Applied { index, epoch } => {
                let applied = node.status().applied_index;
                let ending = node.availability().map(|()| Ending::Read(*epoch, applied));
                (ending.is_err() || applied >= *index).then_some(ending)
            }
            Self::Leader(to) => (node.leader() == Some(*to)).then_some(Ok(Ending::Done)),
            Self::Nothing(refusal) => Some(Err(refusal.clone())),
        }
    }
}

pub(super) enum Ending {
    Done,
    Event(Event),
    /// The epoch and the applied index that a read would have seen.
    Read(Epoch, u64),
}

#[derive(Default)]
pub(super) struct Errands {
    open: Vec<(Awaited, Reply)>,
    last_ready: u64,
}

impl Errands {
    /// `start` puts the request to the node, unless there is no room or its caller has given up.
    pub fn begin(&mut self, reply: Reply, start: impl FnOnce() -> Result<Awaited, Refusal>) {
        if reply.is_closed() {
            return;
        }
        match if self.open.len() < MAX_ERRANDS { start() } else { Err(Refusal::Busy) } {
            Ok(awaited) => self.open.push((awaited, reply)),
            Err(refusal) => drop(reply.send(Err(refusal))),
        }
    }

    /// Answers those that have ended, and forgets those whose callers have given up.
    pub fn answer(&mut self, node: &Node<impl Storage>) {
        for (mut awaited, reply) in std::mem::take(&mut self.open) {
            match awaited.ending(node) {
                Some(ending) => drop(reply.send(ending)),
                None if reply.is_closed() => {}
                None => self.open.push((awaited, reply)),
            }
        }
    }

    /// Takes what they wait for out of `ready`, and shows `note` each event but a rehearsal's.
    pub fn pick_from(&mut self, ready: &mut Ready, mut note: impl FnMut(&Event)) {
        let number = ready.number();
        // A node that was made anew uses the numbers of the last one again, so what was asked of
        // that one ends as unknown.
        if std::mem::replace(&mut self.last_ready, number) >= number {
            self.open.clear();
        }
        ready.retain_read_states(|read| {
            self.end_read(&read.request_ctx, |epoch| Awaited::Applied { index: read.index, epoch })
        });
        ready.retain_events(|event| {
            if let Event::ReadFailed { context, refusal } = event {
                return self.end_read(context, |_| Awaited::Nothing(refusal.clone()));
            }
            let awaited = self.ended_by(event);
            if !matches!(awaited, Some(Awaited::Event { is_rehearsal: true, .. })) {
                note(event);
            }
            let held = || Awaited::Disk { ready: number, event: Some(event.clone()) };
            awaited.map(|awaited| *awaited = held()).is_none()
        });
    }

    /// Moves the read with this context on, and says whether it is the loop's own.
    fn end_read(&mut self, ended: &[u8], next: impl Fn(Epoch) -> Awaited) -> bool {
        for (awaited, _) in &mut self.open {
            if let Awaited::Read { context, epoch } = awaited
                && context.as_slice() == ended
            {
                *awaited = next(*epoch);
            }
        }
        !ended.starts_with(READ_PREFIX)
    }

    fn ended_by(&mut self, event: &Event) -> Option<&mut Awaited> {
        let (Event::ChangeEnded { request: ended, .. }
        | Event::Planned { request: ended, .. }
        | Event::EmergencyEnded { request: ended, .. }) = event
        else {
            return None;
        };
        let mut all = self.open.iter_mut().map(|(awaited, _)| awaited);
        all.find(|awaited| matches!(awaited, Awaited::Event { request, .. } if request == ended))
    }
}
