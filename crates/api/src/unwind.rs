//! Turns a panic into an error, which the process's panic hook then lets pass.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What the panic said, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Panic(String);

/// `work` must leave nothing half changed that outlives it.
pub fn call<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    let outer = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(outer);
    outcome.map_err(|payload| Panic(said(&*payload).to_owned() + &PLACE.take().unwrap_or_default()))
}

fn said(payload: &(dyn Any + Send)) -> &str {
    payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied()).unwrap_or("panic")
}

/// For the panic hook: whether [`call`] will catch this panic. Its place then goes into the [`Panic`].
pub fn will_catch(panic: &PanicHookInfo) -> bool {
    PLACE.set(panic.location().map(|place| format!(" at {place}")));
    IS_CONTAINED.get()
}
