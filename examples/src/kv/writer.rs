//! The thread that writes the state's file, a MiB or more at a time.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::file::{Edit, Ending, Failure, File, Health, Stored};
use super::version::OVERHEAD_BYTES;

/// Larger commits would hold up the log's syncs, and leave more to apply again after a crash.
const COMMIT_BYTES: u64 = 1 << 20;
/// With this much waiting, the machine waits for the disk.
const MAX_QUEUED_BYTES: u64 = 8 << 20;

/// Where a machine keeps its file.
#[derive(Clone)]
pub(super) enum Home {
    File(PathBuf),
    /// Somewhere in this directory, with no name, for as long as the machine lives.
    Scratch(PathBuf),
}

impl Home {
    pub fn path(&self) -> &Path {
        let (Self::File(path) | Self::Scratch(path)) = self;
        path
    }

    pub fn remove(&self) -> io::Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => sync_name(path),
        }
    }
}

fn sync_name(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    fs::File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// An open file, and which one a restart must find in its place.
pub(super) struct Opened {
    pub file: File,
    inode: u64,
}

impl Opened {
    fn new(file: fs::File) -> Result<Self, Failure> {
        Ok(Self { inode: file.metadata()?.ino(), file: File::open(file)? })
    }

    pub fn existing(path: &Path) -> Result<Option<Self>, Failure> {
        match OpenOptions::new().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => Self::new(file?).map(Some),
        }
    }

    /// It gets its name last, so a file with that name was once whole.
    fn create(home: &Home) -> Result<Self, Failure> {
        let Home::File(path) = home else { return Self::new(tempfile::tempfile_in(home.path())?) };
        let (draft, mut options) = (path.with_extension("new"), OpenOptions::new());
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        let mut opened = Self::new(options.open(&draft)?)?;
        opened.file.commit(Vec::new(), None)?;
        fs::rename(&draft, path)?;
        sync_name(path)?;
        Ok(opened)
    }

    /// An open file goes on taking writes after it is deleted, and the log would be dropped for them.
    fn check_place(&self, home: &Home) -> io::Result<()> {
        match home {
            Home::File(path) if path.metadata().ok().is_none_or(|it| it.ino() != self.inode) => {
                let problem =
                    "it was removed, replaced or unmounted; put it back, or replace the member";
                Err(io::Error::new(ErrorKind::InvalidData, problem))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Queue {
    edits: Vec<Edit>,
    ending: Option<Ending>,
    bytes: u64,
    /// How many commits have been asked for, and how many of those are done.
    asked: u64,
    done: u64,
    has_file: bool,
    is_closing: bool,
    has_ended: bool,
    /// The latest commit, until the machine takes it.
    stored: Option<Arc<Stored>>,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    health: Arc<Health>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, holds: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let waits = |queue: &mut Queue| !holds(queue) && !queue.has_ended;
        self.changed.wait_while(self.lock(), waits).unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, home: &Home, mut opened: Option<Opened>) -> Result<(), Failure> {
        loop {
            let is_due = |it: &Queue| it.bytes >= COMMIT_BYTES || it.asked > it.done;
            let mut queue = self.wait_until(|queue| is_due(queue) || queue.is_closing);
            if queue.asked == queue.done && queue.is_closing {
                return Ok(());
            }
            let (edits, ending) = (std::mem::take(&mut queue.edits), queue.ending.take());
            let asked = queue.asked;
            queue.bytes = 0;
            drop(queue);
            self.changed.notify_all();

            let opened = match &mut opened {
                Some(opened) => opened,
                none => none.insert(Opened::create(home)?),
            };
            opened.file.commit(edits, ending)?;
            opened.check_place(home)?;
            let (stored, mut queue) = (opened.file.stored(&self.health)?, self.lock());
            (queue.done, queue.has_file, queue.stored) = (asked, true, Some(stored));
            self.changed.notify_all();
        }
    }
}

pub(super) struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Without a file, it makes one when there is something to write.
    pub fn start(home: Home, opened: Option<Opened>, health: Arc<Health>) -> io::Result<Self> {
        let queue = Mutex::new(Queue { has_file: opened.is_some(), ..Queue::default() });
        let shared = Arc::new(Shared { queue, changed: Condvar::new(), health });
        let own = shared.clone();
        let thread = thread::Builder::new().name("state".to_owned()).spawn(move || {
            // The failure is kept, and stops the member.
            let _ = own.health.guard(|| own.run(&home, opened));
            own.lock().has_ended = true;
            own.changed.notify_all();
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Never waits. An ending must come with all the edits that lead to it.
    pub fn queue(&self, edits: impl Iterator<Item = Edit>, ending: Option<Ending>) {
        let mut queue = self.shared.lock();
        let was_due = queue.bytes >= COMMIT_BYTES;
        for edit in edits {
            queue.bytes += if let Edit::Add(new, _) = &edit { new.cost() } else { OVERHEAD_BYTES };
            queue.edits.push(edit);
        }
        queue.ending = ending.or(queue.ending.take());
        if !was_due && queue.bytes >= COMMIT_BYTES {
            self.shared.changed.notify_all();
        }
    }

    pub fn has_room(&self) -> bool {
        self.shared.lock().bytes < MAX_QUEUED_BYTES
    }

    pub fn wait_for_room(&self) -> io::Result<()> {
        drop(self.shared.wait_until(|queue| queue.bytes < MAX_QUEUED_BYTES));
        self.shared.health.check()
    }

    /// What has been committed since it was last asked. Fails once the file has.
    pub fn take_stored(&self) -> io::Result<Option<Arc<Stored>>> {
        self.shared.health.check().map(|()| self.shared.lock().stored.take())
    }

    /// Gives a closure that waits until all that is queued now is durable.
    pub fn sync(&self) -> impl FnOnce() -> io::Result<()> + use<> {
        let (shared, mut queue) = (self.shared.clone(), self.shared.lock());
        queue.asked += 1;
        let asked = queue.asked;
        shared.changed.notify_all();
        move || {
            let is_done = shared.wait_until(|queue| queue.done >= asked).done >= asked;
            assert!(is_done || shared.health.check().is_err(), "it ends only when it is done");
            shared.health.check()
        }
    }

    /// Ends the thread. What is queued is written only if that has been asked for.
    pub fn close(&mut self) {
        self.shared.lock().is_closing = true;
        self.shared.changed.notify_all();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Writer {
    /// Spares the next start the entries since the last commit. No file is made just for that: the
    /// member may be stopping because its directory is being removed.
    fn drop(&mut self) {
        let is_due = |queue: &Queue| queue.has_file && queue.ending.is_some();
        if self.thread.is_some() && is_due(&self.shared.lock()) {
            drop(self.sync());
        }
        self.close();
    }
}
