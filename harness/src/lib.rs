//! A deterministic cluster for testing raft-ext.
