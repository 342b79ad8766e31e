//! The transports, through their public interface, on loopback.
#![cfg(feature = "tcp")]

mod entries;
mod memory;
mod proxy;
mod refusals;
mod resuming;
mod samples;
mod snapshots;
mod support;
mod tcp;
#[cfg(feature = "tls")]
mod tls;
