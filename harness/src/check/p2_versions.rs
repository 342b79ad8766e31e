//! P2: admitted members run the cluster version or the line after it, and no member applies an
//! entry or snapshot newer than its binary.

use raft_ext::{Binary, Registry, ReleaseLine, Role};

use super::{Checker, Facts, Finding, Seen, require};

pub(super) struct Versions;

impl Checker for Versions {
    fn observe(&mut self, facts: &Facts, id: u64, seen: Seen) -> Finding {
        let needed = match seen {
            Seen::Applied { registry: Some(registry), entry, .. } => {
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
