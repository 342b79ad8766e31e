//! `check_machine` passes sound state machines, and names the method at fault in broken ones.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use raft_ext::conformance::{
    Coverage, DiskFaults, Failure, check_machine, check_machine_in_full, check_machine_on_disk,
};
use raft_ext::driver::{BoxError, OnDisk, SnapshotWriter, StateMachine, Syncer};
use raft_ext::{Binary, Bytes, Position, Registry, ReleaseLine};

#[path = "../doc/counter.rs"]
mod counter;
#[path = "../../examples/on_disk/map.rs"]
mod map;

use counter::Counter;
use map::Map;

#[test]
fn a_counter_passes_and_a_seed_gives_the_same_run() {
    let check = || check_machine(0..1, || Counter(0), |n| n.to_string(), |counter| counter.0);
    let coverage = check().unwrap();
    assert!(coverage.writes > 0 && coverage.snapshots > 0 && coverage.lost_writes > 0);
    assert_eq!(check(), Ok(coverage));
}

#[test]
fn binaries_that_are_not_adjacent_are_refused() {
    let binaries = ["1.0.0", "1.2.0"].map(|version| version.parse().unwrap());
    let checked = check_machine_in_full(
        0..1,
        binaries,
        || Ok(()),
        |(), _, _| Ok(Counter(0)),
        |number, _| number.to_string(),
        |counter| Ok(counter.0),
    );
    assert_eq!(checked.unwrap_err().found, "1.2.0 does not follow 1.0.0");
}

#[test]
fn the_map_in_redb_passes() {
    let coverage = check_machine_on_disk(
        0..1,
        || Ok(tempfile::tempdir()?),
        |dir| Map::open(&dir.path().join("map.redb")),
        |number| format!("{}={number}", number % 4),
        |map| (0..4).map(|key| map.get(&key.to_string())).collect::<Result<Vec<_>, _>>(),
    );
    assert!(coverage.unwrap().crashes_mid_work > 0);
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    AppliesByChance,
    ViewSeesLaterCommands,
    SnapshotOmitsMembers,
    RestoreMerges,
    RestoreReadsOnce,
    ResetKeepsMembers,
    ResetIsNotDurable,
    SavesBeforeBatchEnds,
    NeverSyncs,
    IgnoresFailedSync,
    KeepsHalfReadSnapshot,
    SnapshotsInOwnFormat,
}

/// From this line on, a snapshot is written backwards.
const NEW: ReleaseLine = ReleaseLine::new(1, 1);

#[derive(Clone, Default)]
struct Image {
    /// A command removes its key if that is there, and otherwise adds it with its index.
    keys: BTreeMap<u8, u8>,
    member_changes: u8,
    position: Option<Position>,
    /// A snapshot that is being read in.
    staged: Vec<u8>,
}

type Shared = Arc<Mutex<Image>>;

/// A machine whose disk keeps only what was synced.
struct Toggles {
    flaw: Flaw,
    line: ReleaseLine,
    faults: DiskFaults,
    live: Shared,
    disk: Shared,
}

impl Toggles {
    fn image(&self) -> Image {
        self.live.lock().unwrap().clone()
    }

    fn save_unless(&self, is_skipped: bool) {
        if !is_skipped {
            *self.disk.lock().unwrap() = self.image();
        }
    }
}

impl StateMachine for Toggles {
    type Output = ();

    fn apply(&mut self, mut index: u64, command: Bytes) -> Result<(), BoxError> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        if self.flaw == Flaw::AppliesByChance {
            index = CALLS.fetch_add(1, Ordering::Relaxed);
        }
        let mut image = self.live.lock().unwrap();
        if image.keys.remove(&command[0]).is_none() {
            image.keys.insert(command[0], index as u8);
        }
        if self.flaw == Flaw::SavesBeforeBatchEnds {
            *self.disk.lock().unwrap() = image.clone();
        }
        Ok(())
    }

    fn members_changed(&mut self, _: u64, _: &Registry) -> Result<bool, BoxError> {
        self.live.lock().unwrap().member_changes += 1;
        Ok(true)
    }

    fn snapshot(&mut self, line: ReleaseLine) -> Result<SnapshotWriter, BoxError> {
        let line = if self.flaw == Flaw::SnapshotsInOwnFormat { self.line } else { line };
        let (flaw, live, mut view) = (self.flaw, self.live.clone(), self.image());
        Ok(Box::new(move |out| {
            match flaw {
                Flaw::ViewSeesLaterCommands => view = live.lock().unwrap().clone(),
                Flaw::SnapshotOmitsMembers => view.member_changes = 0,
                _ => {}
            }
            let mut bytes = vec![view.member_changes];
            bytes.extend(view.keys.into_iter().flat_map(<[u8; 2]>::from));
            if line == NEW {
                bytes.reverse();
            }
            Ok(out.write_all(&bytes)?)
        }))
    }

    fn restore(&mut self, _: u64, line: ReleaseLine, state: &mut dyn Read) -> Result<(), BoxError> {
        let mut bytes = vec![0; 1024];
        let count = state.read(&mut bytes)?;
        bytes.truncate(count);
        if self.flaw == Flaw::KeepsHalfReadSnapshot {
            let staged = &mut self.disk.lock().unwrap().staged;
            staged.append(&mut bytes);
            state.read_to_end(staged)?;
            bytes = std::mem::take(staged);
            self.live.lock().unwrap().staged.clear();
        } else if self.flaw != Flaw::RestoreReadsOnce {
            state.read_to_end(&mut bytes)?;
        }
        if line == NEW {
            bytes.reverse();
        }
        let mut image = self.live.lock().unwrap();
        image.keys.retain(|_, _| self.flaw == Flaw::RestoreMerges);
        image.keys.extend(bytes[1..].as_chunks::<2>().0.iter().map(|[key, value]| (*key, *value)));
        image.member_changes = bytes[0];
        Ok(())
    }

    fn reset(&mut self) -> Result<(), BoxError> {
        let kept =
            if self.flaw == Flaw::ResetKeepsMembers { self.image().member_changes } else { 0 };
        *self.live.lock().unwrap() = Image { member_changes: kept, ..Image::default() };
        self.save_unless(self.flaw == Flaw::ResetIsNotDurable);
        Ok(())
    }

    fn on_disk(&mut self) -> Option<&mut dyn OnDisk> {
        Some(self)
    }
}

impl OnDisk for Toggles {
    fn position(&self) -> Result<Option<Position>, BoxError> {
        Ok(self.image().position)
    }

    fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.image().keys.is_empty())
    }

    fn end_batch(&mut self, position: Position) -> Result<(), BoxError> {
        self.live.lock().unwrap().position = Some(position);
        Ok(())
    }

    fn sync(&mut self) -> Result<Syncer, BoxError> {
        let synced = self.faults.may_fail();
        self.save_unless(synced.is_err() || self.flaw == Flaw::NeverSyncs);
        let is_ignored = self.flaw == Flaw::IgnoresFailedSync;
        Ok(Box::new(move || if is_ignored { Ok(()) } else { Ok(synced?) }))
    }
}

fn check(flaw: Flaw, seeds: Range<u64>) -> Result<Coverage, Failure> {
    let open = |disk: &Shared, binary: &Binary, faults: &DiskFaults| {
        let live = Arc::new(Mutex::new(disk.lock().unwrap().clone()));
        Ok(Toggles { flaw, line: binary.line(), faults: faults.clone(), live, disk: disk.clone() })
    };
    let binaries = ["1.0.0", "1.1.0"].map(|version| version.parse().unwrap());
    let command = |number: u64, _: ReleaseLine| vec![(number % 16) as u8];
    let state = |machine: &Toggles| Ok((machine.image().keys, machine.image().member_changes));
    check_machine_in_full(seeds, binaries, || Ok(Shared::default()), open, command, state)
}

#[test]
fn a_machine_that_loses_all_that_was_not_synced_passes() {
    let least = std::env::var("KIT_SEEDS").map_or(1, |count| count.parse().unwrap());
    let is_enough = |seed: u64| {
        let run = check(Flaw::None, seed..seed + 1).unwrap();
        assert_eq!((run.upgrades, run.downgrades), (1, 1));
        seed + 1 >= least && run.crashes_mid_work > 0 && run.lost_writes > 0 && run.disk_errors > 0
    };
    assert!((0..least + 60).any(is_enough));
}

#[test]
fn each_flaw_is_caught_and_named() {
    for (flaw, words) in [
        (Flaw::AppliesByChance, "has another state"),
        (Flaw::ViewSeesLaterCommands, "when `snapshot` was called"),
        (Flaw::SnapshotOmitsMembers, "when `snapshot` was called"),
        (Flaw::RestoreMerges, "`restore` gives another state"),
        (Flaw::RestoreReadsOnce, "`restore` gives another state"),
        (Flaw::ResetKeepsMembers, "`reset` leaves some state behind"),
        (Flaw::ResetIsNotDurable, "before the last `sync` or `reset`"),
        (Flaw::SavesBeforeBatchEnds, "not the one that `end_batch` saved"),
        (Flaw::NeverSyncs, "before the last `sync` or `reset`"),
        (Flaw::IgnoresFailedSync, "before the last `sync` or `reset`"),
        (Flaw::KeepsHalfReadSnapshot, "`restore` gives another state"),
        (Flaw::SnapshotsInOwnFormat, "`restore` gives another state"),
    ] {
        let failure = check(flaw, 0..20).unwrap_err();
        assert!(failure.found.contains(words), "{failure}");
    }
}
