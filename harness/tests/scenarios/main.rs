//! Scripted and generated tests of the core, on the deterministic cluster.

mod cross_zone;
mod differential;
mod disks;
mod downgrade;
mod fence;
mod formats;
mod interruption;
mod membership;
mod plans;
mod quarantine;
mod recovery;
mod regressions;
mod stories;
mod support;
mod traps;
mod upgrade;
mod verdicts;
mod version_properties;
