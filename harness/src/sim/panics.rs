//! A panic in a run is a finding like any other, with a seed and a timeline.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::{Promise, Violation};

thread_local! {
    /// `Some` while this thread is inside [`catch`], and then what the panic said.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `body` and turns a panic into a violation. Panics elsewhere are printed as usual.
pub(crate) fn catch(body: impl FnOnce() -> Result<(), Violation>) -> Result<(), Violation> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let caught =
                CAUGHT.with_borrow_mut(|slot| slot.as_mut().map(|text| *text = info.to_string()));
            if caught.is_none() || std::env::var_os("SIM_BACKTRACE").is_some() {
                usual(info);
            }
        }));
    });
    CAUGHT.set(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    let detail = CAUGHT.take().unwrap_or_default();
    result.unwrap_or(Err(Violation { promise: Promise::Panic, detail }))
}
