//! Showing the checkers the whole cluster after each step.

use std::sync::Arc;

use raft_ext::Registry;

use super::Cluster;
use crate::check::{Running, Stance, State};
use crate::{Core, Quorums};

/// How a process stood when the checkers last saw it.
#[derive(Default)]
pub(super) struct Inspected {
    stance: Option<Stance>,
    /// Its durable term, and the end of its durable log.
    disk: (u64, (u64, u64)),
    /// Whether it had entries that no `Ready` had handed out.
    has_unwritten: bool,
    registry: Option<Arc<Registry>>,
    quorums: Arc<Quorums>,
}

impl Cluster {
    /// Called after each thing that a node is given to do.
    pub(super) fn check_invariants(&mut self, id: u64) {
        self.check_node(id, None);
    }

    /// The same. In the middle of a whole member's turn, the driver has `lent` its node.
    pub(super) fn check_node(&mut self, id: u64, lent: Option<&dyn Core>) {
        let durable = self.image(id);
        let disk = (durable.hard_state.term, durable.position());
        let process = self.process_mut(id);
        let (node, known) = (lent.unwrap_or_else(|| process.body.core()), &mut process.inspected);
        assert_eq!(node.check_invariants(), Ok(()), "m{id}");
        let (stance, has_unwritten) = (node.stance(), node.has_unwritten());
        if (known.stance, known.disk, known.has_unwritten) == (stance, disk, has_unwritten) {
            return;
        }
        let before =
            known.stance.filter(|before| stance.is_some_and(|now| now.epoch == before.epoch));
        let before = before.map(|before| (before, known.quorums.clone()));
        if known.registry.as_ref().is_none_or(|known| !Arc::ptr_eq(known, node.registry())) {
            known.registry = Some(node.registry().clone());
            known.quorums = Arc::new(Quorums::of(node.registry()));
        }
        (known.stance, known.disk, known.has_unwritten) = (stance, disk, has_unwritten);
        self.inspect(id, lent, before.as_ref().map(|(stance, quorums)| (*stance, &**quorums)));
    }

    pub(super) fn inspect(
        &mut self,
        id: u64,
        lent: Option<&dyn Core>,
        before: Option<(Stance, &Quorums)>,
    ) {
        let started =
            self.members.iter().filter(|(id, _)| self.auditor.facts().members.contains_key(id));
        let disks = started.map(|(&id, member)| (id, member.image())).collect();
        let running = self.members.iter().filter_map(|(&id, member)| {
            let process = member.process.as_deref()?;
            let Inspected { stance, quorums, .. } = &process.inspected;
            // A caller can give a node work directly. It is seen again after its next step.
            let (node, written) = (process.body.core_at_rest().or(lent)?, process.body.written());
            let stance = stance.filter(|known| node.stance() == Some(*known))?;
            Some(Running { id, node, written, stance, quorums })
        });
        let running: Vec<_> = running.collect();
        let stepped = running.iter().find(|member| member.id == id).copied();
        let adopts = self.settings.adopts;
        self.auditor.inspect(id, &State { disks, running, stepped, before, adopts });
    }
}
