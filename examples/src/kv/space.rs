//! Which parts of the scratch file are in use.
//!
//! A value may lie in several extents, so any free space suits any value, and the file is never
//! longer than the most that it has had to hold at once.

use std::ops::Range;

use rangemap::RangeSet;

/// Extents are multiples of this, which keeps a value from being scattered in crumbs.
const UNIT: u64 = 256;

pub type Extent = Range<u64>;

#[derive(Default)]
pub struct Space {
    end: u64,
    /// Free, but still taking up disk. It is used first.
    spare: Extents,
    /// Free, and given back to the file system.
    holes: Extents,
}

impl Space {
    pub fn claim(&mut self, len: usize) -> Vec<Extent> {
        let (mut extents, mut needed) = (Vec::new(), (len as u64).next_multiple_of(UNIT));
        while needed > 0 {
            let free = self.spare.take_first(needed).or_else(|| self.holes.take_first(needed));
            let extent = free.unwrap_or(self.end..self.end + needed);
            self.end = self.end.max(extent.end);
            needed -= extent.end - extent.start;
            extents.push(extent);
        }
        extents
    }

    pub fn release(&mut self, extents: &[Extent]) {
        extents.iter().for_each(|extent| self.spare.add(extent.clone()));
    }

    pub fn spare_bytes(&self) -> u64 {
        self.spare.bytes
    }

    pub fn used_bytes(&self) -> u64 {
        self.end - self.spare.bytes - self.holes.bytes
    }

    /// Takes the last spare extent out of use, so that it can be given back.
    pub fn take_spare(&mut self) -> Option<Extent> {
        self.spare.take_last()
    }

    pub fn add_hole(&mut self, extent: Extent) {
        self.holes.add(extent);
    }
}

/// A set of extents that knows its size.
#[derive(Default)]
struct Extents {
    set: RangeSet<u64>,
    bytes: u64,
}

impl Extents {
    fn add(&mut self, extent: Extent) {
        self.bytes += extent.end - extent.start;
        self.set.insert(extent);
    }

    /// Takes up to `most` bytes from the front.
    fn take_first(&mut self, most: u64) -> Option<Extent> {
        let first = self.set.first()?;
        Some(self.take(first.start..first.end.min(first.start + most)))
    }

    fn take_last(&mut self) -> Option<Extent> {
        let last = self.set.last()?;
        Some(self.take(last.clone()))
    }

    fn take(&mut self, extent: Extent) -> Extent {
        self.bytes -= extent.end - extent.start;
        self.set.remove(extent.clone());
        extent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_is_claimed_twice_and_the_file_never_outgrows_its_peak_use() {
        let (mut space, mut random) = (Space::default(), fastrand::Rng::with_seed(1));
        let (mut held, mut peak) = (Vec::<Vec<Extent>>::new(), 0);
        for round in 0..2000 {
            // Sizes drift upwards, as they do when values are appended to.
            let len = random.usize(1000..2000 + 50 * round);
            held.push(space.claim(len));
            let mut extents = held.concat();
            let used: u64 = extents.iter().map(|extent| extent.end - extent.start).sum();
            peak = used.max(peak);
            assert_eq!((space.used_bytes(), space.end), (used, peak));
            extents.sort_by_key(|extent| extent.start);
            assert!(extents.windows(2).all(|pair| pair[0].end <= pair[1].start));
            while held.len() > random.usize(10..30) {
                space.release(&held.swap_remove(random.usize(..held.len())));
            }
            if let Some(extent) = random.bool().then(|| space.take_spare()).flatten() {
                space.add_hole(extent);
            }
        }
    }
}
