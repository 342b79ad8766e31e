//! One file, as the page cache has it and as the medium does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::Dice;

const BLOCK: usize = 4096;
const SECTOR: usize = 512;

type Block = Arc<[u8; BLOCK]>;

static ZEROS: LazyLock<Block> = LazyLock::new(|| Arc::new([0; BLOCK]));

/// A block that has never been written reads as zeros, and takes no room.
#[derive(Clone, Default)]
struct Content {
    len: usize,
    blocks: BTreeMap<usize, Block>,
}

impl Content {
    fn block(&self, number: usize) -> &Block {
        self.blocks.get(&number).unwrap_or(&ZEROS)
    }

    fn set_len(&mut self, len: usize) {
        if len < self.len {
            self.blocks.split_off(&len.div_ceil(BLOCK));
            if let Some(last) = self.blocks.get_mut(&(len / BLOCK)) {
                Arc::make_mut(last)[len % BLOCK..].fill(0);
            }
        }
        self.len = len;
    }
}

#[derive(Clone, Default)]
pub(super) struct File {
    cache: Content,
    medium: Content,
    /// The blocks that the next sync will write.
    dirty: BTreeSet<usize>,
    /// The blocks that a failed sync marked clean, although the medium lacks them.
    forgotten: BTreeSet<usize>,
    /// The least that the file has been cut to since the last sync.
    cut_to: Option<usize>,
}

/// Each block that a stretch of a file touches, with the part of it and the part of the stretch.
fn pieces(offset: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let end = offset + len;
    (offset / BLOCK..end.div_ceil(BLOCK)).map(move |number| {
        let start = number * BLOCK;
        let (from, to) = (offset.max(start), end.min(start + BLOCK));
        (number, from - start..to - start, from - offset..to - offset)
    })
}

impl File {
    pub fn len(&self) -> usize {
        self.cache.len
    }

    pub fn blocks_in_use(&self) -> usize {
        self.cache.blocks.len()
    }

    /// Whether the medium has every block that can be read.
    pub fn is_on_medium(&self) -> bool {
        self.dirty.is_empty() && self.forgotten.is_empty()
    }

    pub fn has_dirty_blocks(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn has_forgotten_blocks(&self) -> bool {
        !self.forgotten.is_empty()
    }

    pub fn read(&self, offset: usize, out: &mut [u8]) {
        for (number, of_block, of_out) in pieces(offset, out.len()) {
            out[of_out].copy_from_slice(&self.cache.block(number)[of_block]);
        }
    }

    /// Writes as far as `room` new blocks allow. False if that is not all.
    pub fn write(&mut self, offset: usize, data: &[u8], mut room: usize) -> bool {
        for (number, of_block, of_data) in pieces(offset, data.len()) {
            let is_new = !self.cache.blocks.contains_key(&number);
            let Some(left) = room.checked_sub(is_new.into()) else { return false };
            room = left;
            self.cache.len = self.cache.len.max(offset + of_data.end);
            let block = self.cache.blocks.entry(number).or_insert_with(|| ZEROS.clone());
            if block[of_block.clone()] != data[of_data.clone()] {
                Arc::make_mut(block)[of_block].copy_from_slice(&data[of_data]);
            }
            self.forgotten.remove(&number);
            self.dirty.insert(number);
        }
        true
    }

    pub fn set_len(&mut self, len: usize) {
        if len < self.cache.len {
            self.cut_to = Some(self.cut_to.map_or(len, |earlier| earlier.min(len)));
            self.dirty.split_off(&len.div_ceil(BLOCK));
            self.forgotten.split_off(&len.div_ceil(BLOCK));
        }
        self.cache.set_len(len);
    }

    fn store_len(&mut self) {
        self.cut_to.take().into_iter().for_each(|len| self.medium.set_len(len));
        self.medium.set_len(self.cache.len);
    }

    pub fn sync(&mut self) {
        self.store_len();
        for number in std::mem::take(&mut self.dirty) {
            self.medium.blocks.insert(number, self.cache.block(number).clone());
        }
    }

    /// Writes the dirty blocks badly or not at all, and marks them clean, as Linux does when a sync
    /// fails. Says whether one is left that is neither as it was nor as it should be.
    pub fn botch_sync(&mut self, dice: &mut Dice) -> bool {
        if dice.chance(50) {
            self.store_len();
        }
        let mut is_torn = false;
        for number in std::mem::take(&mut self.dirty) {
            let (old, new) = (self.medium.block(number), self.cache.block(number));
            let left = botch(old, new, dice);
            is_torn |= left != *old && left != *new;
            if left != *new || number * BLOCK >= self.medium.len || self.cut_to.is_some() {
                self.forgotten.insert(number);
            }
            if number * BLOCK < self.medium.len {
                self.medium.blocks.insert(number, left);
            }
        }
        is_torn
    }

    /// The file as it is found once the page cache is gone.
    pub fn without_cache(&self) -> Self {
        Self { cache: self.medium.clone(), medium: self.medium.clone(), ..Self::default() }
    }
}

/// What may be left of a block whose writing did not finish.
fn botch(old: &Block, new: &Block, dice: &mut Dice) -> Block {
    // redb rewrites its one header in place, so the store needs that sector to be written whole or
    // not at all. It reports a ruined header as corruption.
    let is_header = new.starts_with(b"redb");
    match dice.within(0..=if is_header { 3 } else { 5 }) {
        0 | 1 => old.clone(),
        2 => new.clone(),
        3 => {
            let mut torn = **old;
            let sectors = torn.chunks_mut(SECTOR).zip(new.chunks(SECTOR));
            sectors.filter(|_| dice.chance(50)).for_each(|(torn, new)| torn.copy_from_slice(new));
            Arc::new(torn)
        }
        4 => ZEROS.clone(),
        _ => {
            let mut noise = [0; BLOCK];
            dice.fill(&mut noise);
            Arc::new(noise)
        }
    }
}
