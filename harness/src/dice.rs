//! A run's only randomness.

use std::ops::RangeInclusive;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        percent >= 100 || percent > 0 && self.0.random_range(0..100) < percent
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.random_range(range)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }

    /// One of a fixed list.
    pub fn of<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        self.pick(&options).expect("a list that is not empty")
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        options.choose(&mut self.0).copied()
    }

    pub fn weighted<T: Copy>(&mut self, options: &[(u32, T)]) -> Option<T> {
        let chosen = options.choose_weighted(&mut self.0, |option| option.0);
        chosen.ok().map(|option| option.1)
    }

    pub fn shuffled(&mut self, mut ids: Vec<u64>) -> Vec<u64> {
        ids.shuffle(&mut self.0);
        ids
    }

    /// Two sides, neither of them empty if there are two ids.
    pub fn split(&mut self, ids: Vec<u64>) -> (Vec<u64>, Vec<u64>) {
        let mut left = self.shuffled(ids);
        let at = self.within(1..=left.len().max(2) as u64 - 1) as usize;
        let right = left.split_off(at.min(left.len()));
        (left, right)
    }
}
