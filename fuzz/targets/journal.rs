#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    raft_ext_fuzz::journal(bytes);
});
