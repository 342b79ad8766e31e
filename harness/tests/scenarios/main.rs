//! Scripted and generated tests of the core, on the deterministic cluster.

mod checkers;
mod cross_zone;
mod differential;
mod disks;
mod downgrade;
mod fence;
mod formats;
mod found_by_seeds;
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
