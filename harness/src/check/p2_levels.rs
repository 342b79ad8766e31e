//! P2, for the layer's own protocol: the level rises only when every member supports it and the
//! version is not held, a downgrade takes it back, and a member that cannot read its leader stops.

use std::collections::BTreeMap;

use raft_ext::{ProtocolLevel, Registry};

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Levels {
    /// The highest level that each member has ever started on. It may go back at any moment, so
    /// its present one proves nothing.
    supported: BTreeMap<u64, ProtocolLevel>,
}

impl Checker for Levels {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Started { config, .. } => {
                let highest = self.supported.entry(id).or_insert(config.max_level);
                *highest = config.max_level.max(*highest);
            }
            Seen::Applied { registry: Some(after), parent, digest, .. } => {
                let (level, own) = (after.level(), facts.members[&id].max_level);
                require!(level <= own, "m{id} applied level {level} on a build of level {own}");
                let before = facts.histories.registry_after(parent);
                if let Some(before) = before.filter(|_| !facts.histories.contains(digest)) {
                    self.rise(before, after)?;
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

impl Levels {
    fn rise(&self, before: &Registry, after: &Registry) -> Finding {
        let level = after.level();
        if level <= before.level() {
            return Ok(());
        }
        require!(!before.is_held(), "the level rose to {level} while the version was held");
        for id in after.members().iter().map(|member| member.info.id.0) {
            let supports = self.supported.get(&id).is_some_and(|highest| *highest >= level);
            require!(supports, "the level rose to {level}, which m{id} has never supported");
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
    let mut on_target = earlier.filter(|registry| registry.cluster_version() <= Some(target));
    let ran_with = on_target.next().map_or(ProtocolLevel::ONE, |registry| registry.level());
    let level = after.level();
    require!(
        level <= ran_with,
        "a downgrade to {target}, which ran on level {ran_with}, left {level}"
    );
    Ok(())
}
