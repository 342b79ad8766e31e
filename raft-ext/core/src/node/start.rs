//! Starting a node, and starting it again in a new epoch.

use crate::node::admission::histories::Alarms;
use crate::node::config::Config;
use crate::node::cycle::Buffers;
use crate::node::election::Elections;
use crate::node::event::Event;
use crate::node::parts::{Earlier, Parts};
use crate::node::recovery::Recovery;
use crate::node::recovery::entering::Entered;
use crate::node::requests::Requests;
use crate::node::storage::Storage;
use crate::node::{Node, greetings};
use crate::types::{Rule, StartError};

impl<S: Storage> Node<S> {
    /// Starts a member on `store`, which is empty, or its own from an earlier run, or being
    /// [adopted](Config::adopt).
    pub fn new(config: &Config, store: S, logger: &slog::Logger) -> Result<Self, StartError> {
        let (parts, Earlier { restarted, unfinished }) = Parts::open(config, store, logger)?;
        let mut node = Self {
            buffers: Buffers::default(),
            parts,
            elections: Elections::new(config.seed),
            requests: Requests::default(),
            alarms: Alarms::default(),
            recovery: Recovery::default(),
            bare_answers: Default::default(),
        };
        if let Some(unfinished) = unfinished {
            node.recovering().finish_first(unfinished);
        }
        node.parts.attach_raft();
        node.apply_registry();
        node.parts.emit(Event::PeersChanged);
        if node.parts.local.promises.is_some() || node.parts.local.starting_over {
            node.recovering().resume();
        }
        // A founder cannot tell its first start from a lost disk. An adopted log was not lost, and
        // a member that joins founds nothing.
        let may_found = node.parts.raft.last_index() == 0
            && !config.founders.is_empty()
            && !node.parts.local.is_bare()
            && Rule::FoundingGate.holds();
        if restarted || may_found {
            greetings::reset_gate(&mut node.parts);
        }
        if node.parts.gate.is_closed() {
            greetings::say_hello(&mut node.parts);
        }
        Ok(node)
    }

    /// Starts work in a new epoch, or after a torn write, once the storage is whole and durable.
    #[cold]
    pub(super) fn finish_entering(&mut self) {
        let Some(Entered { is_source }) = self.recovering().restart_raft() else { return };
        self.apply_registry();
        if self.is_bare() {
            return;
        }
        self.recovering().review_gate();
        greetings::say_hello(&mut self.parts);
        // Only the source holds the epoch's entry, so nobody else can win.
        if is_source {
            self.campaign().ok();
        }
    }
}
