//! Handles Ctrl-C and the other signals that ask envgrid to stop.
//!
//! The first signal asks the child processes to stop, the second kills them, and the third makes
//! envgrid exit immediately.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::{POLL_INTERVAL, os};
use crate::base::diagnostic::{Error, Exit, Result};

static RECEIVED: AtomicUsize = AtomicUsize::new(0);
static IS_CANCELLED: AtomicBool = AtomicBool::new(false);

/// Installs the signal handler. After this call, a signal is counted instead of ending envgrid.
pub fn install_handler() -> Result<()> {
    Ok(os::on_interrupt(|| {
        if RECEIVED.fetch_add(1, Ordering::SeqCst) >= 2 {
            os::exit_immediately(Exit::Interrupted.code().into());
        }
    })?)
}

/// Returns the number of signals received so far. A cancellation counts as one.
pub fn count() -> usize {
    RECEIVED.load(Ordering::SeqCst) + usize::from(IS_CANCELLED.load(Ordering::SeqCst))
}

/// Stops the current work as a signal does, until this is called with `false`.
pub fn set_cancelled(is_cancelled: bool) {
    IS_CANCELLED.store(is_cancelled, Ordering::SeqCst);
}

/// Forgets the signals so far, because they were meant for a program in the foreground.
pub(super) fn reset() {
    RECEIVED.store(0, Ordering::SeqCst);
}

/// Returns an error if a signal has been received.
pub fn check() -> Result<()> {
    if count() > 0 {
        Err(Error::interrupted())
    } else {
        Ok(())
    }
}

/// Sleeps for `duration`, or returns an error as soon as a signal is received.
pub fn sleep(duration: Duration) -> Result<()> {
    let started = Instant::now();
    while let Some(remaining) = duration.checked_sub(started.elapsed()) {
        check()?;
        std::thread::sleep(remaining.min(POLL_INTERVAL));
    }
    check()
}
