//! The wire and disk messages of `raft-ext`, generated from the schema in `proto/`.
//!
//! This crate is an implementation detail. The encoded bytes are stable; these Rust types are not.
//! Every top-level message is preceded by one byte, its format version.

#![forbid(unsafe_code)]
// The fields mirror types that `raft-ext` documents.
#![allow(missing_docs, clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/raft_ext.rs"));
