//! The restart gate.
//!
//! A zone that was given up while it was down still holds a quorum of the old epoch. Without the
//! gate it would elect a leader on coming back, and take writes until it met a survivor.

/// Keeps a restarted member from voting or campaigning.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    /// Tells answers to this run from delayed answers to an earlier one.
    pub nonce: u64,
}

/// An answer from a member of this epoch that is not sealed, and knows of no later one.
pub(crate) struct Witness {
    pub nonce: u64,
    pub in_other_zone: bool,
    pub gated: bool,
    /// The term and index of its last entry.
    pub log: (u64, u64),
}

impl Gate {
    /// A member of another zone would be sealed or in a new epoch, had this zone been given up.
    /// One in this zone vouches only if it has passed itself, and with a log as new as this one:
    /// an older log may not show the other zone at all.
    pub fn opens_for(self, witness: &Witness, own_log: (u64, u64)) -> bool {
        witness.nonce == self.nonce
            && (witness.in_other_zone || !witness.gated && witness.log >= own_log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_vouches_only_when_past_the_gate_and_up_to_date() {
        let opens = |nonce, in_other_zone, gated, log| {
            Gate { nonce: 7 }.opens_for(&Witness { nonce, in_other_zone, gated, log }, (2, 10))
        };
        assert!(opens(7, true, true, (1, 1)));
        assert!(opens(7, false, false, (2, 10)));
        assert!(!opens(7, false, true, (2, 10)));
        assert!(!opens(7, false, false, (2, 9)));
        assert!(!opens(6, true, false, (2, 10)));
    }
}
