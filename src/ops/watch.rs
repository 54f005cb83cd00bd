//! Repeats a run whenever a file in the checkout is saved.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::compare;
use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::base::process::interrupt;
use crate::base::{files, paths};
use crate::cell::checkout;

/// The least time between two scans. An editor may save several files within it.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// In a large checkout, the interval is this many times the duration of a scan.
const INTERVAL_FACTOR: u32 = 10;

type Stamps = BTreeMap<String, Option<files::Stamp>>;

/// Scans the checkout. Unlike notifications, that works on every file system, and obeys `.gitignore`.
struct Watcher<'a> {
    root: &'a Path,
    stamps: Stamps,
    interval: Duration,
}

impl Watcher<'_> {
    /// Returns the files that have changed since the last call.
    fn scan(&mut self) -> Vec<String> {
        let started = Instant::now();
        let read = |file: PathBuf| (paths::relative(&file, self.root), files::stamp_of(&file));
        let stamps = checkout::sources(self.root).files().map(read).collect();
        let changed = compare::changes(&self.stamps, &stamps).map(|(name, _)| name.clone());
        let changed = changed.collect();
        self.stamps = stamps;
        self.interval = MIN_INTERVAL.max(started.elapsed() * INTERVAL_FACTOR);
        changed
    }

    /// Returns the files that change until `finished` is closed. Cancels the run if one is code.
    fn scan_during_run(&mut self, finished: &Receiver<()>) -> Vec<String> {
        let mut changed = Vec::new();
        loop {
            let is_finished =
                finished.recv_timeout(self.interval) != Err(RecvTimeoutError::Timeout);
            changed.extend(self.scan());
            if changed.iter().any(|name| is_code(name)) {
                interrupt::set_cancelled(true);
            }
            if is_finished {
                return changed;
            }
        }
    }

    fn wait_for_change(&mut self) -> Result<Vec<String>> {
        loop {
            interrupt::sleep(self.interval)?;
            let changed = self.scan();
            if !changed.is_empty() {
                return Ok(changed);
            }
        }
    }
}

/// Returns whether the file `name` is one that people edit. Any other may be an output of the steps.
fn is_code(name: &str) -> bool {
    let path = Path::new(name);
    ["py", "pyi", "toml"].contains(&checkout::extension(path).as_str()) || checkout::is_native(path)
}

/// Calls `run`, and again after each change below `root`. It returns only after a signal.
pub fn repeat_on_changes(
    root: &Path,
    report: &Reporter,
    mut run: impl FnMut(),
) -> Result<Infallible> {
    let mut watcher = Watcher {
        root,
        stamps: Stamps::new(),
        interval: MIN_INTERVAL,
    };
    watcher.scan();
    let mut may_follow_outputs = false;
    loop {
        let (sender, finished) = mpsc::channel();
        let mut changed = thread::scope(|scope| {
            let watcher = &mut watcher;
            let scanning = scope.spawn(move || watcher.scan_during_run(&finished));
            run();
            drop(sender);
            scanning
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        interrupt::set_cancelled(false);
        interrupt::check()?;
        let has_code = changed.iter().any(|name| is_code(name));
        // The steps may write the same reports every time, so those cause at most one more run.
        may_follow_outputs = !has_code && !changed.is_empty() && !may_follow_outputs;
        if !has_code && !may_follow_outputs {
            report.info("waiting for a change; press Ctrl-C to stop");
            changed = watcher.wait_for_change()?;
        }
        let name = changed
            .iter()
            .find(|name| is_code(name))
            .unwrap_or(&changed[0]);
        report.info(format!("running again, because {name} changed"));
    }
}
