//! What must hold when a private decoder is given any bytes at all. It is built only for tests
//! and by `cargo fuzz`. Each function says whether the bytes were accepted.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;

use crate::driver::log::Log;
use crate::driver::log::records::{CHECKPOINT, HEAD, SNAPSHOT, StateFile};
use crate::driver::state_file::StateReader;
use crate::store::redb::journal;
use crate::store::{Batch, MemoryStore, Op, Store};
use crate::transport::tcp::frame;
use crate::transport::tcp::handshake::Hello;

/// A hello's payload, which a checksum would otherwise hide from a fuzzer.
pub fn hello(bytes: &[u8]) -> bool {
    let read_back = |hello: &Hello| Hello::read(&mut &hello.encode()?[..]);
    Hello::parse(bytes).inspect(|hello| assert_eq!(read_back(hello).unwrap(), *hello)).is_some()
}

/// A frame that is accepted is exactly what its payload is framed as.
pub fn frame(bytes: &[u8]) -> bool {
    const LIMIT: usize = 1 << 16;
    let Ok((kind, payload)) = frame::read(&mut &bytes[..], LIMIT) else { return false };
    let mut framed = Vec::new();
    frame::append(&mut framed, kind, LIMIT, |out| out.extend(payload)).unwrap();
    assert!(bytes.starts_with(&framed));
    true
}

/// The operations in a frame of the journal.
pub fn journal(bytes: &[u8]) -> bool {
    let mut count = 0;
    let decoded = journal::decode(&Bytes::copy_from_slice(bytes), &mut |_| count += 1);
    assert!(count <= bytes.len());
    decoded.is_some()
}

/// The size of a state in one byte, then the file that holds it.
pub fn state_file(bytes: &[u8]) -> bool {
    let Some((&size, bytes)) = bytes.split_first() else { return false };
    let (store, file) = (MemoryStore::new(), StateFile { id: 1, size: size.into() });
    let mut out = store.create_file(file.id).unwrap();
    out.write_all(bytes).unwrap();
    out.finish().unwrap();
    let Ok(mut reader) = StateReader::open(&store, file, Box::new(|_| Ok(()))) else {
        return false;
    };
    io::copy(&mut reader, &mut io::sink()).inspect(|read| assert_eq!(*read, file.size)).is_ok()
}

/// One byte that picks a record of the driver's, then its value.
pub fn record(bytes: &[u8]) -> bool {
    let Some((&which, value)) = bytes.split_first() else { return false };
    let name = [HEAD, SNAPSHOT, "quarantine/1", CHECKPOINT][usize::from(which % 4)].into();
    let ops = vec![Op::Set { name, value: Some(Bytes::copy_from_slice(value)) }];
    let store = MemoryStore::new();
    store.write(Batch { ops, ..Batch::default() }).unwrap();
    Log::load(Arc::new(store)).is_ok()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::driver::state_file::write_state;

    fn sound_state_file() -> Vec<u8> {
        let store = MemoryStore::new();
        let file = write_state(&store, 1, &mut |_| Ok(()), |out| out.write_all(b"state"));
        let mut bytes = vec![file.unwrap().unwrap().size as u8];
        store.open_file(1).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn sound_frame() -> Vec<u8> {
        let mut bytes = Vec::new();
        frame::append(&mut bytes, frame::Kind::Chunk, 8, |out| out.extend(b"chunk")).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_checksummed_format_notices_any_changed_byte(at: Index, change in 1..=u8::MAX) {
            type Case = (fn(&[u8]) -> bool, Vec<u8>);
            let cases: [Case; 2] = [(state_file, sound_state_file()), (frame, sound_frame())];
            for (read, mut bytes) in cases {
                prop_assert!(read(&bytes));
                *at.get_mut(&mut bytes) ^= change;
                prop_assert!(!read(&bytes));
            }
        }

        #[test]
        fn no_change_to_sound_input_makes_a_decoder_panic(changes in vec(any::<(Index, u8)>(), 1..4)) {
            type Case = (fn(&[u8]) -> bool, &'static [u8]);
            let cases: [Case; 3] = [
                (hello, b"cluster.from....to......\x01host:1"),
                (journal, b"\x01\x00\x01\x04\x10\x01\x18\x01\x02\x01k\x01v\x03\x01k"),
                (record, b"\x00\x08\x01\x10\x02\x18\x03"),
            ];
            for (read, sound) in cases {
                prop_assert!(read(sound));
                let mut bytes = sound.to_vec();
                changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
                read(&bytes);
            }
        }
    }
}
