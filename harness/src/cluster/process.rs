//! What a running member holds in memory, and loses in a crash.

use std::collections::VecDeque;
use std::sync::Arc;

use raft_ext::raft::eraftpb::{Entry, Snapshot};
use raft_ext::{Envelope, Epoch, Node, Registry, RequestId};

use super::clients::Waiting;
use super::inspection::Inspected;
use super::whole::Whole;
use super::{Cluster, Request};
use crate::{Core, Disk, Image, Machine};

/// A part of a member's work that can be paused. A crash resumes them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The node steps and ticks, but nothing it wants is written, sent or applied.
    Ready,
    /// Writes are readable, but queue up unpersisted.
    Disk,
    /// The state machine applies nothing.
    Apply,
    /// Snapshots that the node asks for are not taken.
    Snapshot,
}

impl Stage {
    pub(crate) const ALL: [Self; 4] = [Self::Ready, Self::Disk, Self::Apply, Self::Snapshot];
}

pub(super) struct Process {
    pub body: Body,
    pub requests: Vec<(RequestId, Request)>,
    pub inspected: Inspected,
    paused: [bool; 4],
}

/// What runs a process's node.
pub(super) enum Body {
    Embedded(Box<Embedded>),
    Whole(Box<Whole>),
}

/// A node in the harness's own `Ready` loop.
pub(super) struct Embedded {
    pub node: Node<Disk>,
    pub machine: Machine,
    /// One for each write in the disk's queue.
    pub unpersisted: VecDeque<Unpersisted>,
    /// The slow sync under way: when it ends, and how many of those writes it covers.
    pub sync: Option<(u64, usize)>,
    /// When its last sync ended, and the longest that one took which ended within a tick of that.
    pub last_sync: (u64, u64),
    pub unapplied: VecDeque<Unapplied>,
    pub waiting: Waiting,
    /// Its next write is the rest of one that the checkers have seen.
    pub repeats_write: bool,
}

/// What waits for one `Ready` to reach the disk.
pub(super) struct Unpersisted {
    pub number: u64,
    pub queued_at: u64,
    pub epoch: Epoch,
    pub starts_over: bool,
    pub messages: Vec<Envelope>,
}

/// Work for the state machine, with the epoch in which the node handed it out.
pub(super) enum Unapplied {
    Entry {
        epoch: Epoch,
        entry: Entry,
        /// The registry after this entry, if it may be one of the layer's own.
        registry: Option<Arc<Registry>>,
    },
    Snapshot {
        epoch: Epoch,
        snapshot: Snapshot,
        /// The `Ready` that stores it.
        number: u64,
    },
}

impl Process {
    pub fn new(body: Body) -> Self {
        Self { body, requests: Vec::new(), inspected: Inspected::default(), paused: [false; 4] }
    }
}

impl Body {
    /// `None` in the middle of a whole member's turn.
    pub fn core_at_rest(&self) -> Option<&dyn Core> {
        match self {
            Self::Embedded(embedded) => Some(&embedded.node),
            Self::Whole(whole) => Some(whole.node()?),
        }
    }

    pub fn core(&self) -> &dyn Core {
        self.core_at_rest().expect("a member between turns")
    }

    pub fn core_mut(&mut self) -> &mut dyn Core {
        match self {
            Self::Embedded(embedded) => &mut embedded.node,
            Self::Whole(whole) => whole.node_mut().expect("a member between turns"),
        }
    }

    /// What the node has written, durable or not.
    pub fn written(&self) -> &Image {
        match self {
            Self::Embedded(embedded) => embedded.node.store().readable(),
            Self::Whole(whole) => &whole.written,
        }
    }
}

impl Embedded {
    pub fn new(node: Node<Disk>, machine: Machine) -> Self {
        Self {
            node,
            machine,
            unpersisted: VecDeque::new(),
            sync: None,
            last_sync: (0, 0),
            unapplied: VecDeque::new(),
            waiting: Waiting::default(),
            repeats_write: false,
        }
    }

    /// Queues committed entries for the state machine.
    pub fn hand_over(&mut self, entries: Vec<Entry>) {
        let epoch = self.node.epoch();
        for entry in entries {
            let registry = registry_after(&self.node, &entry);
            self.unapplied.push_back(Unapplied::Entry { epoch, entry, registry });
        }
    }

    /// The state machine's next piece of work. A snapshot is restored only once it is stored.
    pub fn next_unapplied(&mut self) -> Option<Unapplied> {
        let oldest = self.unpersisted.front().map_or(u64::MAX, |u| u.number);
        self.unapplied.pop_front_if(|work| match work {
            Unapplied::Entry { .. } => true,
            Unapplied::Snapshot { number, .. } => *number < oldest,
        })
    }
}

/// The registry after a committed entry, if that may be one of the layer's own.
pub(super) fn registry_after(node: &dyn Core, entry: &Entry) -> Option<Arc<Registry>> {
    // Until there is a version or an emergency, a founder's registry may still be its own settings.
    let is_shared = |registry: &&Arc<Registry>| {
        registry.cluster_version().is_some() || !registry.emergencies().is_empty()
    };
    node.registry_at(entry.index).filter(|_| entry.data.is_empty()).filter(is_shared).cloned()
}

impl Cluster {
    /// Stops one stage of a member's work until [`Self::resume`].
    pub fn pause(&mut self, id: u64, stage: Stage) {
        self.note(format_args!("m{id} pauses {stage:?}"));
        self.process_mut(id).paused[stage as usize] = true;
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&mut self, id: u64, stage: Stage) {
        if std::mem::take(&mut self.process_mut(id).paused[stage as usize]) {
            self.note(format_args!("m{id} resumes {stage:?}"));
        }
    }

    /// How many of the member's writes have not completed.
    pub fn queued_writes(&self, id: u64) -> usize {
        match &self.process(id).body {
            Body::Embedded(embedded) => embedded.unpersisted.len(),
            Body::Whole(whole) => whole.queued_writes(),
        }
    }

    /// Whether the member is up and has something to do, in a paused stage or not.
    pub(crate) fn has_work(&self, id: u64) -> bool {
        self.member(id).process.as_ref().is_some_and(|process| match &process.body {
            Body::Embedded(own) => {
                let queued = !own.unpersisted.is_empty()
                    || !own.unapplied.is_empty()
                    || own.node.store().answers.is_fetching();
                queued || own.node.has_ready() || own.node.snapshot_wanted().is_some()
            }
            Body::Whole(whole) => whole.has_work(),
        })
    }

    /// Whether the member is up and this stage is not paused.
    pub(crate) fn runs(&self, id: u64, stage: Stage) -> bool {
        self.member(id).process.as_ref().is_some_and(|p| !p.paused[stage as usize])
    }
}
