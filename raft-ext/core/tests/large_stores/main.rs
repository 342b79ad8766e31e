//! What large stores on raft-rs do: they keep a machine on disk, compact as `MemStorage` does, write
//! in parts, and use all of `RawNode`'s verbs.

mod group;
mod snapshots;
mod torn;
mod verbs;
