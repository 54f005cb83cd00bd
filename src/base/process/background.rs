//! Keeps a program running while envgrid does other work.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use super::{Command, Termination};
use crate::base::diagnostic::Result;
use crate::base::{files, paths};

/// A running program. It has its own thread, so it does not depend on the one that started it. It is
/// stopped, with all that it started, when this value is dropped.
pub struct Background {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<Termination>>>,
}

impl Command {
    /// Starts the program, and passes its output to `on_lines` as [`Self::stream`] does.
    pub fn start(&self, on_lines: impl FnMut(&str) + Send + 'static) -> Background {
        let stop = Arc::<AtomicBool>::default();
        let command = Self {
            stop: Some(Arc::clone(&stop)),
            ..self.clone()
        };
        let thread = Some(thread::spawn(move || command.stream(on_lines)));
        Background { stop, thread }
    }
}

impl Background {
    /// Returns how the program ended, once it has. Later calls return `None`.
    pub fn try_wait(&mut self) -> Option<Result<Termination>> {
        self.thread
            .take_if(|thread| thread.is_finished())?
            .join()
            .ok()
    }

    /// Waits for the program to end, even after Ctrl-C.
    pub fn wait(mut self) -> Option<Result<Termination>> {
        self.thread.take()?.join().ok()
    }
}

/// Returns the ids of the processes that were started with the variable `name` set to `value`. This
/// finds one that has left its process group. It finds none outside Linux.
pub fn list_marked(name: &str, value: &str) -> Vec<i32> {
    let mark = format!("{name}={value}");
    let has_mark = |directory: &PathBuf| {
        let variables = std::fs::read(directory.join("environ")).unwrap_or_default();
        variables
            .split(|byte| *byte == 0)
            .any(|entry| entry == mark.as_bytes())
    };
    let marked = files::list("/proc".as_ref()).into_iter().filter(has_mark);
    Vec::from_iter(marked.filter_map(|directory| paths::file_name(&directory).parse().ok()))
}

/// Kills the processes that [`list_marked`] finds.
pub fn kill_marked(name: &str, value: &str) {
    for _id in list_marked(name, value) {
        #[cfg(unix)]
        // SAFETY: kill takes no pointers.
        unsafe {
            libc::kill(_id, libc::SIGKILL)
        };
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}
