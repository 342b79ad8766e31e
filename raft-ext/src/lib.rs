//! Version-aware membership and two-zone recovery for raft-rs.
