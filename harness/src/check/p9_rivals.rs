//! P9: rival emergencies are detected on first contact and never merged.
//!
//! Contact is the arrival of the rival's signed record: an epoch's number alone cannot tell a rival
//! from a successor. A member that lacks the rival's key can only raise an alarm.

use super::{Checker, Facts, Finding, Seen, require};

pub(super) struct Rivals;

impl Checker for Rivals {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            // A sender that passes on the record which gave up its own side is no rival any more.
            Seen::ToldOf { epoch, record, status }
                if facts.supersedes(record, epoch) && facts.supersedes(record, status.epoch) => {}
            // Nor is it contact when a rival passes on a record of the receiver's own side, which
            // it does for a member that is behind. That holds no signature of the rival's.
            Seen::ToldOf { record, status, .. }
                if record == status.epoch
                    || facts.supersedes(status.epoch, record)
                    || status.seals.iter().any(|plan| plan.epoch() == record) => {}
            Seen::ToldOf { epoch, status, .. } if facts.are_rivals(epoch, status.epoch) => {
                // A fenced member has no side left to defend.
                let out = status.fenced_by.is_some() || status.exclusion.is_some();
                let own = status.epoch;
                require!(
                    out || !status.rivals.is_empty() || !status.alarms.is_empty(),
                    "m{id} in {own} met rival {epoch} without alarm"
                );
            }
            Seen::Writing { epoch, .. } if epoch != facts.members[&id].epoch => {
                let own = facts.members[&id].epoch;
                require!(
                    facts.supersedes(epoch, own),
                    "m{id} moved from {own} to its rival {epoch}"
                );
            }
            Seen::Applied { epoch, registry: Some(registry), .. } => {
                let made_by = registry.epoch();
                let inherited = made_by == epoch || facts.supersedes(epoch, made_by);
                require!(inherited, "m{id} in {epoch} applied the history of {made_by}");
            }
            _ => {}
        }
        Ok(())
    }
}
