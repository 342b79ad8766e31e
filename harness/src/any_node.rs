//! A node on any storage: the harness's own [`Disk`](crate::Disk), or the driver's log.

use std::any::Any;
use std::sync::Arc;

use raft_ext::simulation::{Decision, for_each_decision};
use raft_ext::{
    Change, EmergencyRecord, Epoch, MemberId, Node, Refusal, Registry, Status, Storage,
};

use crate::check::Stance;

type Judge<'a> = &'a mut dyn FnMut(Decision) -> Result<(), String>;

/// Declares [`Core`] with these methods of [`Node`], each of which calls the node's own.
macro_rules! declare_core {
    (
        $(fn $look:ident(&self $(, $given:ident: $Given:ty)*) -> $Seen:ty;)*
        ---
        $(fn $ask:ident(&mut self $(, $asked:ident: $Asked:ty)?) -> $Answer:ty;)*
    ) => {
        pub(crate) trait Core: Any + RaftLog {
            $(fn $look(&self $(, $given: $Given)*) -> $Seen;)*
            $(fn $ask(&mut self $(, $asked: $Asked)?) -> $Answer;)*
        }

        impl<S: Storage + 'static> Core for Node<S> {
            $(fn $look(&self $(, $given: $Given)*) -> $Seen { Node::$look(self $(, $given)*) })*
            $(fn $ask(&mut self $(, $asked: $Asked)?) -> $Answer { Node::$ask(self $(, $asked)?) })*
        }
    };
}

declare_core! {
    fn availability(&self) -> Result<(), Refusal>;
    fn check_change(&self, change: &Change) -> Result<(), Refusal>;
    fn check_invariants(&self) -> Result<(), &'static str>;
    fn committed_registry(&self) -> Arc<Registry>;
    fn epoch(&self) -> Epoch;
    fn is_bare(&self) -> bool;
    fn is_leader(&self) -> bool;
    fn latest_record(&self) -> Option<EmergencyRecord>;
    fn leader(&self) -> Option<MemberId>;
    fn registry(&self) -> &Arc<Registry>;
    fn registry_at(&self, index: u64) -> Option<&Arc<Registry>>;
    fn status(&self) -> Status;
    fn term(&self) -> u64;
    fn would_commit(&self, members: &[u64]) -> Vec<bool>;
    ---
    fn accept_record(&mut self, record: EmergencyRecord) -> Result<(), Refusal>;
    fn campaign(&mut self) -> Result<(), Refusal>;
    fn transfer_leader(&mut self, to: MemberId) -> Result<(), Refusal>;
}

/// What the checkers read of a node's log, as raft-rs has it.
pub(crate) trait RaftLog {
    /// `None` while the node's storage is being rewritten for a new epoch.
    fn stance(&self) -> Option<Stance>;
    fn first_index(&self) -> Option<u64>;
    fn term_at(&self, index: u64) -> Option<u64>;
    /// The term and index of the last entry that it knows to be committed.
    fn last_committed(&self) -> Option<(u64, u64)>;
    /// Whether it has entries that no `Ready` has handed out.
    fn has_unwritten(&self) -> bool;
    /// Shows `judge` the decision for each set of `nodes`, which have this one's kind of storage.
    fn judge_decisions(&self, nodes: &[&dyn Core], judge: Judge) -> Result<(), String>;
}

impl<S: Storage + 'static> RaftLog for Node<S> {
    fn stance(&self) -> Option<Stance> {
        Stance::of(self)
    }

    fn first_index(&self) -> Option<u64> {
        Some(self.raw()?.raft.raft_log.first_index())
    }

    fn term_at(&self, index: u64) -> Option<u64> {
        self.raw()?.raft.raft_log.term(index).ok()
    }

    fn last_committed(&self) -> Option<(u64, u64)> {
        let log = &self.raw()?.raft.raft_log;
        Some((log.term(log.committed).unwrap_or(0), log.committed))
    }

    fn has_unwritten(&self) -> bool {
        self.raw().is_some_and(|raw| !raw.raft.raft_log.unstable_entries().is_empty())
    }

    fn judge_decisions(&self, nodes: &[&dyn Core], judge: Judge) -> Result<(), String> {
        let nodes = nodes.iter().map(|&node| (node as &dyn Any).downcast_ref::<Self>());
        for_each_decision(nodes.map(|node| node.expect("one kind of member in a run")), judge)
    }
}
