//! `zonekv` as its users meet it: real processes, sockets and disks, all on loopback.

mod addresses;
mod authorities;
mod autopilot;
mod bounds;
mod conditions;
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
mod offline_keys;
mod one_history;
mod partial;
mod partitions;
mod plans;
mod replay;
mod security;
mod service;
mod support;
mod two_sides;
mod versions;
