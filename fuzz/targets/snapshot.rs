#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = raft_ext_fuzz::snapshot(bytes));
