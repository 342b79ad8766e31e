//! Envelopes on their way.

use super::dice::Dice;
use crate::message::Envelope;
use crate::types::{Epoch, MemberId, Tick};

/// In a storm, the chances in a hundred that an envelope is lost, repeated or held up.
const LOST: u64 = 8;
const REPEATED: u64 = 5;
const HELD_UP: u64 = 15;
/// Longer than an election time-out.
const MAX_DELAY: u64 = 14;

#[derive(Default)]
pub struct Network {
    in_flight: Vec<(Tick, Envelope)>,
    /// The members of a zone that is cut off.
    pub lost_zone: Vec<MemberId>,
    /// The members on one side of a passing partition.
    pub partition: Vec<MemberId>,
    /// A member that gets all of an epoch's envelopes but those with its log.
    pub starved: Option<(MemberId, Epoch)>,
}

impl Network {
    pub fn send(&mut self, envelope: Envelope, now: Tick, storm: Option<&mut Dice>) {
        let Some(dice) = storm else { return self.in_flight.push((now, envelope)) };
        if dice.percent(REPEATED) {
            self.in_flight.push((now + dice.between(0..=MAX_DELAY), envelope.clone()));
        }
        let delay = if dice.percent(HELD_UP) { dice.between(1..=MAX_DELAY) } else { 0 };
        self.in_flight.push((now + delay, envelope));
    }

    /// The envelopes that are due, each with whether it arrives.
    pub fn take_due(&mut self, now: Tick, mut storm: Option<&mut Dice>) -> Vec<(Envelope, bool)> {
        let mut due: Vec<_> = self.in_flight.extract_if(.., |(at, _)| *at <= now).collect();
        storm.iter_mut().for_each(|dice| dice.shuffle(&mut due));
        let fate = |(_, envelope): (Tick, Envelope)| {
            let is_lost = storm.as_mut().is_some_and(|dice| dice.percent(LOST));
            let is_withheld = self.starved == Some((envelope.to(), envelope.epoch()))
                && (envelope.kind() == "MsgAppend" || envelope.snapshot().is_some());
            let arrives = !is_lost && !is_withheld && self.connects(envelope.from(), envelope.to());
            (envelope, arrives)
        };
        due.into_iter().map(fate).collect()
    }

    fn connects(&self, a: MemberId, b: MemberId) -> bool {
        [&self.lost_zone, &self.partition].iter().all(|side| side.contains(&a) == side.contains(&b))
    }
}
