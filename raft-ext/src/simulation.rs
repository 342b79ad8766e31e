//! What the simulator needs from the inside of a node. None of it is part of the stable interface.

use std::cell::Cell;

use crate::limits::Windows;

thread_local!(pub(crate) static WINDOWS: Cell<Windows> = const { Cell::new(Windows::FULL) });

/// Makes every registry on this thread remember at most this many terms and emergencies.
pub fn set_windows(terms: usize, emergencies: usize) {
    let Windows { spans, audited } = Windows::FULL;
    WINDOWS.set(Windows { spans: terms.clamp(1, spans), audited: emergencies.clamp(1, audited) });
}
