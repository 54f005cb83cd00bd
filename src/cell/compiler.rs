//! Holds the process that compiles a cell's bytecode in the background.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::base::process::{Background, Command};

/// At most one process for one cell. It stops when this value is dropped.
#[derive(Default)]
pub struct Compiler {
    /// The cores that no step uses. Without any, nothing starts.
    cores: IdleCores,
    running: Mutex<Option<(Background, SystemTime)>>,
}

/// The number of cores that are free for background work, which the cells of a run share.
#[derive(Clone, Default)]
pub struct IdleCores(Arc<Mutex<usize>>);

/// One of the [`IdleCores`], which is given back when this value is dropped.
struct Core(IdleCores);

impl IdleCores {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new(count)))
    }

    fn take(&self) -> Option<Core> {
        let mut count = lock(&self.0);
        *count = count.checked_sub(1)?;
        Some(Core(self.clone()))
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        *lock(&self.0.0) += 1;
    }
}

impl Compiler {
    pub fn new(cores: IdleCores) -> Self {
        let running = Mutex::default();
        Self { cores, running }
    }

    /// Starts `command` if a core is idle.
    pub fn start(&self, command: &Command) {
        let process = self.cores.take().map(|core| {
            // The closure holds the core until the process has ended.
            let hold = move |_: &str| _ = &core;
            (command.start(hold), SystemTime::now())
        });
        *lock(&self.running) = process;
    }

    /// Returns the time at which the process started, if there is one.
    pub fn started(&self) -> Option<SystemTime> {
        lock(&self.running).as_ref().map(|(_, time)| *time)
    }

    pub fn stop(&self) {
        *lock(&self.running) = None;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
