//! The store on a device that fills up, fails to sync and loses power.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::*;
use crate::store::MemoryStore;

/// Fails one write or sync, and every one after it.
#[derive(Debug)]
struct Power {
    calls_left: u64,
    /// Decides what becomes of each block that was written and not synced.
    seed: u64,
    syncs: u64,
}

/// A file with a volatile cache. Only what is synced is sure to reach the file.
#[derive(Debug)]
struct Device {
    file: FileBackend,
    cache: Mutex<Vec<u8>>,
    /// The blocks written since the last sync.
    dirty: Mutex<BTreeSet<usize>>,
    power: Arc<Mutex<Power>>,
}

impl Device {
    fn new(mut file: File, power: &Arc<Mutex<Power>>) -> Self {
        let mut cache = Vec::new();
        file.read_to_end(&mut cache).unwrap();
        let (cache, dirty) = (Mutex::new(cache), Mutex::default());
        Self { file: FileBackend::new(file), cache, dirty, power: power.clone() }
    }

    fn draw_power(&self) -> io::Result<()> {
        let left = &mut self.power.lock().unwrap().calls_left;
        *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        Ok(())
    }

    fn write_back(&self, land: impl Fn(usize, &mut [u8], &[u8])) {
        let cache = self.cache.lock().unwrap();
        let mut disk = vec![0; self.file.len().unwrap() as usize];
        self.file.read(0, &mut disk).unwrap();
        disk.resize(cache.len(), 0);
        let dirty = std::mem::take(&mut *self.dirty.lock().unwrap());
        for (block, (old, new)) in disk.chunks_mut(4096).zip(cache.chunks(4096)).enumerate() {
            if dirty.contains(&block) {
                land(block, old, new);
            }
        }
        self.file.set_len(disk.len() as u64).unwrap();
        self.file.write(0, &disk).unwrap();
    }
}

impl StorageBackend for Device {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.cache.lock().unwrap().len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.cache.lock().unwrap()[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.draw_power()?;
        self.cache.lock().unwrap().resize(len as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.draw_power()?;
        self.power.lock().unwrap().syncs += 1;
        self.write_back(|_, old, new| old.copy_from_slice(new));
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.draw_power()?;
        let (mut cache, end) = (self.cache.lock().unwrap(), offset as usize + data.len());
        let len = cache.len().max(end);
        cache.resize(len, 0);
        cache[offset as usize..end].copy_from_slice(data);
        self.dirty.lock().unwrap().extend(offset as usize / 4096..end.div_ceil(4096));
        Ok(())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let seed = self.power.lock().unwrap().seed;
        self.write_back(|block, old, new| {
            // redb keeps one header and rewrites it in place. Its loss has a test of its own.
            let is_header = block == 0 && new.starts_with(b"redb");
            let fate = mix(seed ^ mix((block + new.len()) as u64));
            match fate % 4 {
                0 if !is_header => old.fill(0),
                1 if !is_header => fill_with_noise(old, fate),
                _ => {
                    let sectors = old.chunks_mut(512).zip(new.chunks(512)).zip(0..);
                    let landed = sectors.filter(|(_, n)| !mix(fate ^ n).is_multiple_of(4));
                    landed.for_each(|((old, new), _)| old.copy_from_slice(new));
                }
            }
        });
    }
}

fn mix(seed: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(seed)
}

fn fill_with_noise(bytes: &mut [u8], seed: u64) {
    bytes.iter_mut().zip(0..).for_each(|(byte, n)| *byte = mix(seed ^ n) as u8);
}

const BATCHES: u64 = 16;

/// Most go to the journal and fill it; the fourth must go to the database. Every third is critical.
fn batch(number: u64) -> Batch {
    let entry =
        Entry { index: number, term: 1, data: vec![number as u8; 1500].into(), ..Entry::default() };
    let (name, value) = ("last".into(), Some(number.to_string().into()));
    let (log, entries) = (0, vec![entry]);
    let mut ops = vec![Op::Append { log, entries }, Op::Set { name, value }];
    if number == 4 {
        let (from, to, range) = (0, 1, 2..4);
        ops.extend([Op::Copy { from, to, range }, Op::Remove { log, range: 0..3 }]);
    }
    Batch { ops, critical: number.is_multiple_of(3) }
}

type Contents = (BTreeMap<String, Bytes>, Vec<Entry>, Vec<Entry>);

fn contents(store: &dyn Store) -> Result<Contents, StoreError> {
    let log = |log| store.entries(log, 0..u64::MAX, u64::MAX);
    Ok((store.records()?, log(0)?, log(1)?))
}

fn contents_after(batches: u64) -> Contents {
    let store = MemoryStore::new();
    (1..=batches).for_each(|number| store.write(batch(number)).unwrap());
    contents(&store).unwrap()
}

/// A real directory, in which `device` stands in for each file that is opened to hold batches.
struct Standing<F>(volume::Local, F);

impl<F> std::fmt::Debug for Standing<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<B: StorageBackend, F: Fn(File) -> B + Send + Sync> Volume for Standing<F> {
    fn open(&self, path: &Path, create: bool) -> io::Result<volume::Device> {
        if create {
            return self.0.open(path, create);
        }
        Ok(Box::new(self.1(File::options().read(true).write(true).open(path)?)))
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.0.read(path)
    }

    fn identity(&self, path: &Path) -> io::Result<(u64, u64)> {
        self.0.identity(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        self.0.list(directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn sync_names(&self, directory: &Path) -> io::Result<()> {
        self.0.sync_names(directory)
    }
}

fn open_on<B: StorageBackend>(
    dir: &Path,
    device: impl Fn(File) -> B + Send + Sync + 'static,
) -> RedbStore {
    let volume = Standing(volume::Local::lock(dir).unwrap(), device);
    RedbStore::open_on(Arc::new(volume), dir.to_owned(), 1).unwrap()
}

fn open_with(dir: &Path, calls_left: u64) -> (RedbStore, Arc<Mutex<Power>>) {
    let power = Arc::new(Mutex::new(Power { calls_left: u64::MAX, seed: calls_left, syncs: 0 }));
    let own = power.clone();
    let store = open_on(dir, move |file| Device::new(file, &own));
    power.lock().unwrap().calls_left = calls_left;
    (store, power)
}

#[test]
fn a_power_cut_that_tears_blocks_keeps_every_acknowledged_batch_and_no_part_of_another() {
    for calls in 0.. {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = open_with(dir.path(), calls);
        let acknowledged = (1..=BATCHES).take_while(|n| store.write(batch(*n)).is_ok());
        let acknowledged = acknowledged.count() as u64;
        drop(store);

        let witness = FileBackend::new(File::open(dir.path().join("batches")).unwrap());
        let count = Witness::open(Box::new(witness)).unwrap().count();
        assert!(count >= acknowledged / 3 * 3, "call {calls}: the synced count fell to {count}");
        let store = RedbStore::open(dir.path()).unwrap_or_else(|e| panic!("call {calls}: {e}"));
        let found = contents(&store).unwrap();
        let held = (acknowledged..=acknowledged + 1).find(|n| found == contents_after(*n));
        let held = held.unwrap_or_else(|| panic!("call {calls}: batch {acknowledged} is lost"));
        store.write(batch(held + 1)).unwrap();
        assert!(contents(&store).unwrap() == contents_after(held + 1));
        if acknowledged == BATCHES {
            return assert!(calls > 2 * BATCHES, "the device saw only {calls} calls");
        }
    }
}

#[test]
fn a_journalled_batch_costs_one_sync_and_a_critical_one_two() {
    let dir = tempfile::tempdir().unwrap();
    let (store, power) = open_with(dir.path(), u64::MAX);
    let syncs_for = |number| {
        power.lock().unwrap().syncs = 0;
        store.write(batch(number)).unwrap();
        power.lock().unwrap().syncs
    };
    syncs_for(1);
    assert_eq!([syncs_for(2), syncs_for(3)], [1, 2]);
}

#[test]
fn a_failed_sync_is_reported_and_nothing_is_written_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let (store, power) = open_with(dir.path(), u64::MAX);
    store.write(batch(1)).unwrap();
    power.lock().unwrap().calls_left = 1;
    let error = store.write(batch(2)).unwrap_err();
    assert!(matches!(&error, StoreError::Io(e) if e.kind() == io::ErrorKind::StorageFull));
    assert!(contents(&store).unwrap() == contents_after(1));

    power.lock().unwrap().calls_left = u64::MAX;
    assert!(matches!(store.write(batch(2)), Err(StoreError::Io(_))));
}

/// A file under Linux's page cache, which outlives the process. A sync that fails is reported once,
/// and what it should have written stays readable and is never written.
#[derive(Clone, Debug)]
struct Cached(Arc<Device>);

impl StorageBackend for Cached {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data().inspect_err(|_| self.0.dirty.lock().unwrap().clear())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}

#[test]
fn the_first_write_makes_durable_what_a_failed_sync_left_in_the_cache() {
    let mut unacknowledged_and_kept = 0;
    for calls_left in 0.. {
        let dir = tempfile::tempdir().unwrap();
        let power = Power { calls_left: u64::MAX, seed: calls_left, syncs: 0 };
        let (power, cache) = (Arc::new(Mutex::new(power)), Arc::new(Mutex::new(Vec::new())));
        let (own_power, own_cache) = (power.clone(), cache.clone());
        let store = open_on(dir.path(), move |file| {
            let file = Cached(Arc::new(Device::new(file, &own_power)));
            own_cache.lock().unwrap().push(file.clone());
            file
        });
        power.lock().unwrap().calls_left = calls_left;
        let acknowledged = (1..=BATCHES).take_while(|n| store.write(batch(*n)).is_ok()).count();
        drop(store);

        power.lock().unwrap().calls_left = u64::MAX;
        let store = open_on(dir.path(), move |_| cache.lock().unwrap().remove(0));
        let read_back = contents(&store).unwrap();
        unacknowledged_and_kept += u64::from(read_back != contents_after(acknowledged as u64));
        store.write(Batch::default()).unwrap();
        power.lock().unwrap().calls_left = 0;
        drop(store);

        assert!(reopened(dir.path()).unwrap() == read_back, "call {calls_left}");
        if acknowledged as u64 == BATCHES {
            return assert!(unacknowledged_and_kept >= BATCHES);
        }
    }
}

fn filled(batches: u64) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = RedbStore::open(dir.path()).unwrap();
    (1..=batches).for_each(|number| store.write(batch(number)).unwrap());
    dir
}

fn reopened(dir: &Path) -> Result<Contents, StoreError> {
    contents(&RedbStore::open(dir)?)
}

#[test]
fn a_flipped_bit_is_an_error_or_harmless() {
    let (dir, whole) = (filled(8), contents_after(8));
    for name in ["raft.redb", "journal"] {
        let (path, mut noticed) = (dir.path().join(name), 0);
        let sound = fs::read(&path).unwrap();
        let in_use = (0..sound.len()).filter(|at| sound[*at] != 0);
        for at in (0..320).chain(in_use.step_by(97)) {
            let mut damaged = sound.clone();
            damaged[at] ^= 1 << (at % 8);
            fs::write(&path, damaged).unwrap();
            match reopened(dir.path()) {
                Ok(found) => assert!(found == whole, "byte {at} of {name} changed the data"),
                Err(StoreError::Corrupt(_)) => noticed += 1,
                Err(error) => panic!("byte {at} of {name}: {error}"),
            }
        }
        assert!(noticed > 20, "only {noticed} flips in {name} mattered");
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn damage_inside_the_journal_is_noticed_without_the_count() {
    let dir = filled(8);
    let mut journal = fs::read(dir.path().join("journal")).unwrap();
    journal[100] ^= 1;
    fs::write(dir.path().join("journal"), journal).unwrap();
    fs::write(dir.path().join("batches"), []).unwrap();
    let error = reopened(dir.path()).unwrap_err().to_string();
    assert!(error.contains("batch 5 is missing"), "{error}");
}

fn damage(dir: &Path, name: &str, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(dir.join(name)).unwrap();
    change(&mut bytes);
    fs::write(dir.join(name), bytes).unwrap();
}

#[test]
fn two_broken_frames_are_not_taken_for_an_unfinished_write() {
    let dir = filled(8);
    damage(dir.path(), "journal", |bytes| [2, 3].iter().for_each(|n| bytes[n * BLOCK + 100] ^= 1));
    fs::write(dir.path().join("batches"), []).unwrap();
    let error = reopened(dir.path()).unwrap_err().to_string();
    assert!(error.contains("batch 7 is missing"), "{error}");
}

#[test]
fn a_critical_batch_is_missed_even_when_the_latest_count_is_torn() {
    let dir = filled(6);
    damage(dir.path(), "journal", |bytes| bytes[BLOCK..].fill(0));
    damage(dir.path(), "batches", |bytes| fill_with_noise(&mut bytes[..BLOCK], 1));
    let error = reopened(dir.path()).unwrap_err().to_string();
    assert!(error.contains("5 of the 6 batches"), "{error}");
}

#[test]
fn a_torn_database_header_is_an_error() {
    for (from, noise) in [0, 64, 192].into_iter().flat_map(|at| [(at, false), (at, true)]) {
        let dir = filled(4);
        fs::write(dir.path().join("batches"), []).unwrap();
        damage(dir.path(), "raft.redb", |bytes| match noise {
            true => fill_with_noise(&mut bytes[from..BLOCK], 1),
            false => bytes[from..BLOCK].fill(0),
        });
        let result = reopened(dir.path()).map(drop);
        assert!(matches!(result, Err(StoreError::Corrupt(_))), "from byte {from}: {result:?}");
    }
}

#[test]
fn a_file_that_is_cut_short_or_missing_is_an_error() {
    for name in ["raft.redb", "journal"] {
        for keep in [Some(0), Some(2048), Some(6000), None] {
            let dir = filled(8);
            let path = dir.path().join(name);
            match keep {
                Some(keep) => fs::write(&path, &fs::read(&path).unwrap()[..keep]).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            let result = reopened(dir.path()).map(drop);
            let noticed = matches!(result, Err(StoreError::Corrupt(_)));
            assert!(noticed, "{name} cut to {keep:?}: {result:?}");
        }
    }
}

#[test]
fn a_newer_format_is_refused() {
    let dir = filled(1);
    let database = redb::Database::open(dir.path().join("raft.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut about = transaction.open_table(database::ABOUT).unwrap();
    about.insert("format", 2).unwrap();
    drop(about);
    transaction.commit().unwrap();
    drop(database);
    let error = RedbStore::open(dir.path()).unwrap_err();
    assert!(matches!(error, StoreError::NewerFormat { found: 2, .. }));
}
