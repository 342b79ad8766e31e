//! Counts each thread's use of the heap, so that counting makes no threads contend.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<i64> = const { Cell::new(0) };
}

/// The allocations and reallocations this thread has made.
pub fn calls() -> u64 {
    CALLS.get()
}

/// The bytes this thread has allocated, less those it has freed.
pub fn live_bytes() -> i64 {
    LIVE_BYTES.get()
}

fn record(calls: u64, bytes: i64) {
    CALLS.set(CALLS.get() + calls);
    LIVE_BYTES.set(LIVE_BYTES.get() + bytes);
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed unchanged to the system allocator. The counters have no
// destructors and constant initialisers, so using them neither allocates nor panics.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(1, layout.size() as i64);
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(1, size as i64 - layout.size() as i64);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record(0, -(layout.size() as i64));
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn growing_and_freeing_are_counted() {
    let (calls_before, bytes_before) = (calls(), live_bytes());
    let mut buffer = std::hint::black_box(Vec::<u8>::with_capacity(100));
    buffer.reserve_exact(300);
    assert_eq!((calls() - calls_before, live_bytes() - bytes_before), (2, 300));
    drop(buffer);
    assert_eq!(live_bytes(), bytes_before);
}
