//! P2: admitted members run the cluster version or the line after it, and no member applies an
//! entry or snapshot newer than its binary. The cluster version stays as it is while a member is
//! fenced, so that one can return on the binary that it had.

use raft_ext::{Binary, Registry, ReleaseLine, Role};

use super::{Checker, Facts, Finding, Seen, require};

pub(super) struct Versions;

impl Checker for Versions {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        let needed = match seen {
            Seen::Applied { registry: Some(registry), entry, parent, .. } => {
                if let Some(before) = facts.histories.registry_after(parent) {
                    waits_for_fenced(before, registry, entry.index)?;
                }
                return skew(registry, entry.index);
            }
            Seen::Applied { command: Some(command), .. } => command.gate,
            Seen::Restored { line, .. } => Some(line),
            _ => None,
        };
        if let Some(line) = needed {
            let binary = &facts.members[&id].binary;
            require!(line <= binary.line(), "m{id} applied {line} data on a {binary} binary");
        }
        Ok(())
    }
}

fn waits_for_fenced(before: &Registry, after: &Registry, index: u64) -> Finding {
    // Until it is active, the founders are still publishing the versions that set it.
    let Some(version) = before.cluster_version().filter(|line| before.is_active(*line)) else {
        return Ok(());
    };
    require!(
        after.cluster_version() == Some(version)
            || before.members().iter().all(|member| member.role != Role::Fenced),
        "at index {index}, the cluster left version {version} while a member was fenced"
    );
    Ok(())
}

fn skew(registry: &Registry, index: u64) -> Finding {
    let Some(version) = registry.cluster_version() else {
        return Ok(());
    };
    for member in registry.members().iter().filter(|m| m.role != Role::Fenced) {
        if let Some(binary) = &member.binary {
            let id = member.info.id.0;
            require!(
                fits(binary, version),
                "at index {index}, m{id} runs {binary} in a {version} cluster"
            );
        }
    }
    Ok(())
}

/// The skew rule, restated.
pub(crate) fn fits(binary: &Binary, version: ReleaseLine) -> bool {
    binary.line() == version || binary.follows() == Some(version)
}
