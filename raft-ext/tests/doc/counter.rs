use std::io::Read;

use raft_ext::driver::{BoxError, SnapshotWriter, StateMachine};
use raft_ext::{Bytes, ReleaseLine};

/// Adds up the numbers that it is sent.
pub struct Counter(pub u64);

impl StateMachine for Counter {
    /// The new total, or `None` for a command that is not a number.
    type Output = Option<u64>;

    fn apply(&mut self, _index: u64, command: Bytes) -> Result<Self::Output, BoxError> {
        let Ok(Ok(number)) = str::from_utf8(&command).map(str::parse) else { return Ok(None) };
        self.0 = self.0.saturating_add(number);
        Ok(Some(self.0))
    }

    fn snapshot(&mut self, _: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let total = self.0;
        Ok(Box::new(move |out| Ok(out.write_all(&total.to_be_bytes())?)))
    }

    fn restore(&mut self, _: u64, _: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        let mut total = [0; 8];
        state.read_exact(&mut total)?;
        self.0 = u64::from_be_bytes(total);
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        self.0 = 0;
        Ok(())
    }
}
