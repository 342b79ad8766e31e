//! The choices of one run, all drawn from its seed.

use std::ops::RangeInclusive;

use crate::types::ids::mix;

pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = mix(self.0);
        self.0
    }

    pub fn between(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.roll() % (range.end() - range.start() + 1)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.roll() % 100 < chance
    }

    pub fn choose<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        self.roll().checked_rem(items.len() as u64).map(|place| items[place as usize])
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.between(0..=last as u64) as usize);
        }
    }
}
