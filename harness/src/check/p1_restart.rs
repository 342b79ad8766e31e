//! A step of P1: a member that restarts counts votes among the members that its log gave it, even
//! if that part of the log is gone.

use super::{Checker, Facts, Finding, Seen, require};

pub(super) struct Restart;

impl Checker for Restart {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        if let Seen::Reopened { registry, digest } = seen
            && let Some(known) = facts.histories.registry_after(digest)
        {
            require!(
                registry == known,
                "m{id} restarts with {:?}, where its history gives {:?}, or otherwise differs",
                registry.conf_state(),
                known.conf_state()
            );
        }
        Ok(())
    }
}
