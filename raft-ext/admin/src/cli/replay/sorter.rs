//! Sorts more than memory should hold.
//!
//! Items gather in memory up to a limit, and then go to a temporary file as one sorted run. Reading
//! merges the runs. The files have no name, so nobody else reads them, and nothing is left behind.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

const RUN_BYTES: usize = 16 << 20;
/// So many runs of one size are merged into one, which bounds the open files.
const FAN_IN: usize = 32;

pub(super) trait Item: Ord + Serialize + DeserializeOwned + Send + 'static {
    /// About how much it holds on the heap.
    fn heap_bytes(&self) -> usize;
}

impl Item for String {
    fn heap_bytes(&self) -> usize {
        self.len()
    }
}

pub(super) struct Sorter<T> {
    items: Vec<T>,
    bytes: usize,
    limit: usize,
    /// Each with the number of merges that have made it, which never rises along the list.
    runs: Vec<(u32, File)>,
    len: usize,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bytes: 0, limit: RUN_BYTES, runs: Vec::new(), len: 0 }
    }
}

impl<T: Item> Sorter<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, item: T) -> io::Result<()> {
        (self.len, self.bytes) = (self.len + 1, self.bytes + size_of::<T>() + item.heap_bytes());
        self.items.push(item);
        if self.bytes < self.limit {
            return Ok(());
        }
        self.items.sort_unstable();
        self.runs.push((0, write(self.items.drain(..).map(Ok))?));
        self.bytes = 0;
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && let merges = self.runs[first].0
            && merges == self.runs[self.runs.len() - 1].0
        {
            let runs = self.runs.drain(first..).map(|(_, file)| read::<T>(file)).collect();
            self.runs.push((merges + 1, write(Sorted::new(runs)?)?));
        }
        Ok(())
    }

    pub fn sorted(mut self) -> io::Result<Sorted<T>> {
        self.items.sort_unstable();
        let rest: Run<T> = Box::new(self.items.into_iter().map(Ok));
        Sorted::new(self.runs.into_iter().map(|(_, file)| read(file)).chain([rest]).collect())
    }
}

fn write<T: Item>(items: impl Iterator<Item = io::Result<T>>) -> io::Result<File> {
    let write = || -> io::Result<File> {
        let mut out = BufWriter::new(tempfile::tempfile()?);
        for item in items {
            serde_json::to_writer(&mut out, &item?)?;
            out.write_all(b"\n")?;
        }
        let mut file = out.into_inner()?;
        file.rewind().map(|()| file)
    };
    write().map_err(|error| {
        let directory = std::env::temp_dir();
        io::Error::other(format!(
            "cannot sort the lost writes in {}: {error}; set TMPDIR to a directory with room",
            directory.display()
        ))
    })
}

type Run<T> = Box<dyn Iterator<Item = io::Result<T>> + Send>;

fn read<T: Item>(file: File) -> Run<T> {
    Box::new(BufReader::new(file).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
}

pub(super) struct Sorted<T> {
    runs: Vec<Run<T>>,
    /// The next item of each run, and which run that is.
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<T: Item> Sorted<T> {
    fn new(runs: Vec<Run<T>>) -> io::Result<Self> {
        let mut sorted = Self { runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }

    fn advance(&mut self, run: usize) -> io::Result<()> {
        self.heads.extend(self.runs[run].next().transpose()?.map(|item| Reverse((item, run))));
        Ok(())
    }

    pub fn next_if(&mut self, is_wanted: impl Fn(&T) -> bool) -> io::Result<Option<T>> {
        let is_wanted = self.heads.peek().is_some_and(|Reverse((next, _))| is_wanted(next));
        if is_wanted { self.next().transpose() } else { Ok(None) }
    }

    /// The next item and all that follow while they are `alike` to it. It is empty at the end.
    pub fn group(&mut self, alike: impl Fn(&T, &T) -> bool) -> io::Result<Vec<T>> {
        let mut group = Vec::new();
        while let Some(item) =
            self.next_if(|next| group.first().is_none_or(|first| alike(first, next)))?
        {
            group.push(item);
        }
        Ok(group)
    }
}

impl<T: Item> Iterator for Sorted<T> {
    type Item = io::Result<T>;

    fn next(&mut self) -> Option<io::Result<T>> {
        let Reverse((item, run)) = self.heads.pop()?;
        Some(self.advance(run).map(|()| item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_items_come_back_in_order_from_bounded_memory_and_few_files() {
        for count in [0, 1, 10_000] {
            let mut sorter = Sorter { limit: 4 * size_of::<String>(), ..Sorter::default() };
            let mut items: Vec<_> = (0..count).map(|n| format!("{}\n", n * 7919 % 1009)).collect();
            for item in &items {
                sorter.push(item.clone()).unwrap();
                assert!(sorter.items.len() < 4 && sorter.runs.len() < 3 * FAN_IN);
            }
            items.sort();
            assert_eq!(sorter.sorted().unwrap().map(Result::unwrap).collect::<Vec<_>>(), items);
        }
    }
}
