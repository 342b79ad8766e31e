//! P11: members that can commit together resume writes within a bound, while every other fault goes
//! on. If nothing commits for that long, no member says that it is serving, and an emergency gets
//! past the fault.

use raft_ext::Refusal;

use super::{Checker, Facts, Finding, Seen, require};

/// What came of asking for progress.
#[derive(Clone, Copy)]
pub(crate) enum Progress<'a> {
    /// Members that can commit together had `bound` ticks to take a write.
    Healthy { bound: u64, resumed: bool, settled: bool },
    /// Writes have waited for that long, and none was acknowledged.
    Outage { serves: bool },
    /// Whether writes resumed after an emergency, or why there was none.
    Recovery(&'a Result<bool, Refusal>),
}

pub(super) struct Liveness;

impl Checker for Liveness {
    fn observe(&mut self, _: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Progress(Progress::Healthy { bound, resumed, settled }) => {
                require!(resumed, "members that can commit took no write in {bound} ticks");
                require!(settled, "writes resumed, but the lead does not settle");
            }
            Seen::Progress(Progress::Outage { serves }) => {
                require!(!serves, "nothing commits, yet m{id} says that it is serving")
            }
            Seen::Progress(Progress::Recovery(recovered)) => {
                require!(
                    *recovered == Ok(true),
                    "nothing commits, and an emergency gave {recovered:?}"
                )
            }
            _ => {}
        }
        Ok(())
    }
}
