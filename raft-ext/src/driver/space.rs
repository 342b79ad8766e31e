//! How large a state a member's disk can hold.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use super::Options;

/// For the journal, and for what files take whatever they hold.
const SLACK_BYTES: u64 = 8 << 20;

/// What a member's data directory has of its disk.
///
/// A member whose disk fills stops, and all members get the same writes. So refuse a command that
/// would grow the state past the least of the members' [largest states](Footprint::largest_state), before
/// you propose it. They can tell each other on their [cards](super::Handle::set_card_data).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    /// The bytes that the disk can still take.
    pub free: u64,
    /// The bytes that the directory's files take. Much of that can be used again.
    pub held: u64,
}

impl DiskSpace {
    /// Measures it. That blocks on the disk.
    pub fn of(directory: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(directory)?;
        Ok(Self { free: disk.f_bavail.saturating_mul(disk.f_frsize), held: held_by(directory) })
    }

    fn room(self) -> u64 {
        self.free.saturating_add(self.held)
    }

    /// Shortens the log that `options` allow, where it would take much of a small disk.
    pub fn fit(self, options: &mut Options) {
        let share = (self.room() / 16).max(1 << 20);
        options.snapshot_bytes = options.snapshot_bytes.min(share);
        options.retain_bytes = options.retain_bytes.min(share / 4);
        options.catch_up_bytes = options.catch_up_bytes.min(share);
    }
}

/// How much disk a member needs for a state of any size, which is that of its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// In all it needs `fixed`, and the state so many `times`.
    fixed: u64,
    times: u64,
    /// What is held may be of no use, as a quarantine is. So this much and one copy must be free.
    spare: u64,
}

impl Footprint {
    /// `own_times` is how many times the state's size the machine's own files take. `has_copies` says
    /// whether the store always holds a copy, as it does unless the machine is [on disk](super::OnDisk).
    pub fn new(options: &Options, own_times: u64, has_copies: bool) -> Self {
        // An entry may take twice its size, and the log goes on growing while the state is saved.
        let log = options.snapshot_bytes.saturating_mul(2).saturating_add(options.retain_bytes);
        Self {
            fixed: log.saturating_mul(2).saturating_add(SLACK_BYTES),
            // One copy is for a member that needs it. Otherwise there are two at a time, and a log
            // that grows as large as either between them.
            times: own_times.saturating_add(if has_copies { 3 } else { 1 }),
            spare: options.snapshot_bytes.saturating_add(SLACK_BYTES),
        }
    }

    /// The size to which the state can grow before `disk` is in danger.
    pub fn largest_state(self, disk: DiskSpace) -> u64 {
        disk.free
            .saturating_sub(self.spare)
            .min(disk.room().saturating_sub(self.fixed) / self.times)
    }

    /// Whether `disk` is about to fill. Even a write that does not grow the state can take room for
    /// a while, as under a view that is kept open, so let only deletes through.
    pub fn is_short(self, disk: DiskSpace, size: u64) -> bool {
        disk.free < size.saturating_add(self.spare)
    }

    /// How much of `disk` must stay free for a state of `size`.
    pub fn reserve(self, disk: DiskSpace, size: u64) -> u64 {
        let all = size.saturating_mul(self.times).saturating_add(self.fixed);
        all.saturating_sub(disk.held).max(size.saturating_add(self.spare))
    }
}

/// A file that goes while they are counted, or that cannot be looked at, counts for nothing.
fn held_by(directory: &Path) -> u64 {
    let size = |file: fs::DirEntry| {
        let about = file.metadata().ok()?;
        Some(if about.is_dir() { held_by(&file.path()) } else { about.blocks() * 512 })
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_largest_state_falls_for_what_others_write_and_not_for_the_members_own_files() {
        let (empty, mut options) = (DiskSpace { free: 320 * MIB, held: 0 }, Options::default());
        assert_eq!(Footprint::new(&options, 2, true).largest_state(empty) / MIB, 4);
        empty.fit(&mut options);
        let footprint = Footprint::new(&options, 2, true);
        let largest = |free, held| {
            let disk = DiskSpace { free: free * MIB, held: held * MIB };
            let size = footprint.largest_state(disk);
            assert!(footprint.reserve(disk, size + 1) > disk.free);
            assert!(size == 0 || footprint.reserve(disk, size) <= disk.free);
            assert_eq!(footprint.is_short(disk, size), free == 0);
            size / MIB
        };
        assert_eq!([largest(320, 0), largest(120, 200), largest(120, 100)], [44, 44, 24]);
        assert_eq!([largest(40, 280), largest(0, 320)], [12, 0]);
    }

    #[test]
    fn files_count_by_their_blocks_at_any_depth() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("inner")).unwrap();
        fs::write(directory.path().join("inner/file"), "bytes").unwrap();
        fs::File::create(directory.path().join("sparse")).unwrap().set_len(64 * MIB).unwrap();
        let blocks = directory.path().join("inner/file").metadata().unwrap().blocks();
        assert!((blocks * 512..MIB).contains(&DiskSpace::of(directory.path()).unwrap().held));
    }
}
