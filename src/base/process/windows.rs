//! Controls child processes on Windows, with job objects and console events.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use process_wrap::std::{CommandWrap, JobObject, KillOnDrop};

use crate::base::process::Termination;

/// The job object of one child. It holds a channel to the thread that owns the job, and any message
/// on that channel kills every process in the job.
#[derive(Debug)]
pub struct Group(Sender<()>);

impl Group {
    /// Starts `command` in a new job. Another thread calls `on_exit` when the child exits.
    pub fn spawn(
        command: Command,
        on_exit: impl FnOnce(io::Result<ExitStatus>) + Send + 'static,
    ) -> io::Result<Self> {
        // Windows kills the job when its handle closes, which also happens if envgrid is killed.
        let mut child = CommandWrap::from(command)
            .wrap(KillOnDrop)
            .wrap(JobObject)
            .spawn()?;
        let (kill, kill_requests) = mpsc::channel();
        std::thread::spawn(move || {
            let status = loop {
                // Only the child is polled, because waiting for the job would also wait for every
                // process that the child left running.
                if let Some(status) = child.inner_mut().try_wait().transpose() {
                    break status;
                }
                if kill_requests.recv_timeout(Duration::from_millis(2)).is_ok() {
                    drop(child.start_kill());
                }
            };
            drop(child.start_kill());
            on_exit(status);
        });
        Ok(Self(kill))
    }

    /// Does nothing, because the console has already sent Ctrl-C to every attached process.
    pub fn interrupt(&self) {}

    pub fn terminate(&self) {
        self.kill();
    }

    /// Returns `false`, because the job is killed when the child exits.
    pub fn has_processes(&self) -> bool {
        false
    }

    pub fn kill(&self) {
        self.0.send(()).ok();
    }
}

/// Runs `command` on envgrid's own console, which sends it Ctrl-C. `on_signal` is called regularly.
pub fn run_in_foreground(mut command: Command, on_signal: fn()) -> io::Result<ExitStatus> {
    let mut child = command.spawn()?;
    loop {
        std::thread::sleep(Duration::from_millis(10));
        on_signal();
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
    }
}

pub fn termination(status: ExitStatus) -> Termination {
    status
        .code()
        .map_or(Termination::Signalled(0), Termination::Exited)
}

/// Runs `command` and exits with its exit code, because Windows cannot replace a process. Returns
/// only if the command cannot start.
pub fn exec(mut command: Command) -> io::Error {
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

pub fn exit_immediately(code: i32) -> ! {
    std::process::exit(code)
}

pub fn on_interrupt(handler: fn()) -> io::Result<()> {
    ctrlc::set_handler(handler).map_err(io::Error::other)
}
