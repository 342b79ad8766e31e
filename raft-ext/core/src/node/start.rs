//! Starting a node, and starting it again in a new epoch.

use crate::node::Node;
use crate::node::admission::histories::Alarms;
use crate::node::config::Config;
use crate::node::cycle::Buffers;
use crate::node::election::Elections;
use crate::node::event::Event;
use crate::node::recovery::Recovery;
use crate::node::recovery::entering::Entered;
use crate::node::replica::Replica;
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::types::{Rule, StartError};

impl<S: Storage> Node<S> {
    /// Starts a member on `store`, which is empty, or its own from an earlier run, or being
    /// [adopted](Config::adopt).
    pub fn new(config: &Config, store: S, logger: &slog::Logger) -> Result<Self, StartError> {
        let (replica, restarted) = Replica::open(config, store, logger)?;
        let mut node = Self {
            buffers: Buffers::new(replica.header()),
            replica,
            elections: Elections::new(config.seed),
            requests: Requests::default(),
            alarms: Alarms::default(),
            recovery: Recovery::default(),
        };
        node.replica.attach_raft();
        node.apply_registry();
        node.replica.emit(Event::PeersChanged);
        if node.replica.local.promises.is_some() || node.replica.local.starting_over {
            node.recovering().resume();
        }
        // A founder cannot tell its first start from a lost disk. An adopted log was not lost, and
        // a member that joins founds nothing.
        let may_found = node.replica.raft.last_index() == 0
            && !config.founders.is_empty()
            && !node.replica.is_bare()
            && Rule::FoundingGate.holds();
        if restarted || may_found {
            node.replica.reset_gate();
        }
        if node.replica.gate.is_closed() {
            node.replica.say_hello();
        }
        Ok(node)
    }

    /// Starts work in a new epoch, if the write that enters it is durable.
    #[cold]
    pub(super) fn finish_entering(&mut self) {
        let Some(Entered { is_source }) = self.recovering().restart_raft() else { return };
        self.apply_registry();
        self.recovering().review_gate();
        self.replica.say_hello();
        // Only the source holds the epoch's entry, so nobody else can win.
        if is_source {
            self.campaign().ok();
        }
    }
}
