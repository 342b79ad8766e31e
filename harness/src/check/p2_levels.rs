//! P2, for the layer's own protocol: the level does not rise while the version is held, a downgrade
//! takes it to what its target ran with, and a member that cannot read its leader stops.

use raft_ext::Registry;

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Levels;

impl Checker for Levels {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Applied { registry: Some(after), parent, digest, .. } => {
                let before = facts.histories.registry_after(parent);
                if let Some(before) = before.filter(|_| !facts.histories.contains(digest)) {
                    let rises = after.level() > before.level();
                    require!(!rises || !before.is_held(), "the level rose under a hold");
                    fall(facts, parent, before, after)?;
                }
            }
            Seen::Unreadable { term, after, status } => require!(
                status.exclusion.is_some() || term < status.term || after < status.commit_index,
                "m{id} cannot read what its leader sends, and goes on"
            ),
            _ => {}
        }
        Ok(())
    }
}

fn fall(facts: &Facts, parent: u64, before: &Registry, after: &Registry) -> Finding {
    let Some(target) =
        after.downgrade().map(|to| to.target).filter(|_| before.downgrade().is_none())
    else {
        return Ok(());
    };
    let earlier = facts.histories.back_from(parent).filter_map(|(_, link)| link.registry.as_ref());
    // A line from before the founding counts as having run with the level of the founding.
    let mut ran_with = before.level();
    for registry in earlier {
        ran_with = registry.level();
        if registry.cluster_version() <= Some(target) {
            break;
        }
    }
    let level = after.level();
    require!(
        level == ran_with,
        "a downgrade to {target}, which ran on level {ran_with}, left {level}"
    );
    Ok(())
}
