//! `zonekv` as its users meet it: real processes, sockets and disks, all on loopback.

mod addresses;
mod bounds;
mod crashes;
mod crowds;
mod disks;
mod drill;
mod faults;
mod input;
mod interface;
mod losses;
mod membership;
mod observability;
mod partitions;
mod plans;
mod security;
mod support;
mod versions;
