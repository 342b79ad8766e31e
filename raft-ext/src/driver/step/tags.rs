//! Names by which a request finds its entry or its read index again.

/// Begins a tag. Alone, it tells an empty command from the empty entries of Raft and the node.
pub const MARK: &[u8] = b"d";

/// No other member uses the same, nor this one after a restart, since each run has its own seed.
pub struct Tags {
    run: [u8; 8],
    last: u64,
}

impl Tags {
    pub fn new(seed: u64) -> Self {
        Self { run: seed.to_le_bytes(), last: 0 }
    }

    pub fn next(&mut self) -> (u64, Vec<u8>) {
        self.last += 1;
        (self.last, [MARK, &self.run, &self.last.to_le_bytes()].concat())
    }

    /// The number in a tag that came from here.
    pub fn number(&self, tag: &[u8]) -> Option<u64> {
        let number = tag.strip_prefix(MARK)?.strip_prefix(&self.run)?;
        Some(u64::from_le_bytes(number.try_into().ok()?))
    }
}
