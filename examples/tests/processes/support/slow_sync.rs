//! A library to preload into a member, which holds up its syncs and reads. It is no module of the
//! tests: `disks.rs` compiles it by itself.
//!
//! The directory `$SLOW_SYNC_DIRECTORY` steers it. While the file `delay` is there, a sync waits for
//! as many milliseconds as it says, and creates the file `held` to show that it did. The file
//! `read-delay` does the same to reads of zonekv's state.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

type SyncCall = extern "C" fn(c_int) -> c_int;
type ReadCall = extern "C" fn(c_int, *mut c_void, usize, i64) -> isize;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    sync_late(c"fsync", file)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    sync_late(c"fdatasync", file)
}

#[unsafe(no_mangle)]
extern "C" fn pread64(file: c_int, out: *mut c_void, count: usize, offset: i64) -> isize {
    let path = std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap_or_default();
    if path.ends_with("state.redb") {
        wait("read-delay");
    }
    // SAFETY: the name ends in a zero byte, and names a function of the C library of type `ReadCall`.
    let read: ReadCall = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, c"pread64".as_ptr())) };
    read(file, out, count, offset)
}

fn sync_late(name: &CStr, file: c_int) -> c_int {
    wait("delay");
    // SAFETY: `name` ends in a zero byte, and names a function of the C library of type `SyncCall`.
    let sync: SyncCall = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, name.as_ptr())) };
    sync(file)
}

fn wait(control: &str) {
    let directory = PathBuf::from(std::env::var_os("SLOW_SYNC_DIRECTORY").unwrap());
    let delay = || std::fs::read_to_string(directory.join(control)).ok()?.parse().ok();
    let began = Instant::now();
    // The delay is read again and again, so that mending the disk frees a call that hangs.
    while let Some(left) =
        delay().and_then(|ms| Duration::from_millis(ms).checked_sub(began.elapsed()))
    {
        let _ = std::fs::write(directory.join("held"), []);
        std::thread::sleep(left.min(Duration::from_millis(20)));
    }
}
