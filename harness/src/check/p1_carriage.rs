//! A step of P1: Raft's argument rests on what its messages say. So a driver may delay, drop or repeat
//! one that its node has made, and no more.
//!
//! It holds appends back until earlier ones are answered, so it must send none that cannot be.

use std::collections::HashSet;

use raft_ext::Envelope;

use super::{Checker, Facts, Finding, Seen, require};

#[derive(Default)]
pub(super) struct Carriage {
    produced: HashSet<Says>,
}

/// The fields of a message that Raft's safety depends on.
type Says = [u64; 9];

fn says(envelope: &Envelope) -> Option<Says> {
    let m = envelope.raft_message()?;
    let (kind, entries) = (m.get_msg_type() as u64, m.entries.len() as u64);
    Some([m.from, m.to, kind, m.term, m.index, m.log_term, m.commit, m.reject.into(), entries])
}

impl Checker for Carriage {
    fn observe(&mut self, _: &Facts, id: u64, seen: Seen) -> Finding {
        match seen {
            Seen::Produced(envelope) => self.produced.extend(says(envelope)),
            Seen::Sent(envelope) => {
                let (to, kind) = (envelope.to(), envelope.kind());
                require!(
                    says(envelope).is_none_or(|says| self.produced.contains(&says)),
                    "m{id} sent m{to} a {kind} that its node never made"
                );
                let append = envelope.raft_message().filter(|_| kind == "MsgAppend");
                require!(
                    append.is_none_or(|m| m
                        .entries
                        .iter()
                        .zip(m.index + 1..)
                        .all(|(e, at)| e.index == at)),
                    "m{id} counts on an append that m{to} will never answer"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
