//! Controls child processes on Unix, with process groups and signals.

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use signal_hook::iterator::Signals;

use crate::base::process::{Termination, watchdog};

/// The process group of one child.
#[derive(Debug)]
pub struct Group(libc::pid_t);

impl Group {
    /// Starts `command` in a new group. Another thread calls `on_exit` when the child exits.
    pub fn spawn(
        mut command: Command,
        on_exit: impl FnOnce(io::Result<ExitStatus>) + Send + 'static,
    ) -> io::Result<Self> {
        command.process_group(0);
        // This kills the child if envgrid dies before the watchdog knows about the group.
        end_with_this_thread(&mut command);
        let mut child = command.spawn()?;
        let group = Self(child.id().cast_signed());
        watchdog::update(|groups| groups.insert(group.0));
        std::thread::spawn(move || on_exit(child.wait()));
        Ok(group)
    }

    pub fn interrupt(&self) {
        self.signal(libc::SIGINT);
    }

    pub fn terminate(&self) {
        self.signal(libc::SIGTERM);
    }

    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
    }

    pub fn has_processes(&self) -> bool {
        // SAFETY: killpg takes no pointers, and the signal 0 is not delivered.
        unsafe { libc::killpg(self.0, 0) == 0 }
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: killpg takes no pointers. It fails harmlessly once the group is empty.
        unsafe { libc::killpg(self.0, signal) };
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        watchdog::update(|groups| groups.remove(&self.0));
    }
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn end_with_this_thread(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe, and the closure touches no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

/// Runs `command` in envgrid's own process group, and passes signals on to it. `on_signal` is called
/// for each of them.
pub fn run_in_foreground(mut command: Command, on_signal: fn()) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGCHLD])?;
    end_with_this_thread(&mut command);
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            on_signal();
            return Ok(status);
        }
        for signal in signals.wait().filter(|signal| *signal != libc::SIGCHLD) {
            on_signal();
            // A terminal has already sent Ctrl-C to the child.
            if signal != libc::SIGINT || !io::stdin().is_terminal() {
                // SAFETY: kill takes no pointers, and the child has not been waited for.
                unsafe { libc::kill(child.id().cast_signed(), signal) };
            }
        }
    }
}

pub fn termination(status: ExitStatus) -> Termination {
    status.code().map_or_else(
        || Termination::Signalled(status.signal().unwrap_or_default()),
        Termination::Exited,
    )
}

/// Replaces this process with `command`. Returns only if that fails.
pub fn exec(mut command: Command) -> io::Error {
    command.exec()
}

/// Exits without any cleanup, which makes it safe to call in a signal handler.
pub fn exit_immediately(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}

/// Registers `handler` for SIGINT, SIGTERM and SIGHUP. It runs as a signal handler, so it may only
/// use atomics and call [`exit_immediately`].
pub fn on_interrupt(handler: fn()) -> io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        if signal == libc::SIGHUP && is_ignored(signal) {
            continue; // envgrid was started with `nohup`.
        }
        // SAFETY: the only caller passes a handler that updates an atomic and may exit. Both are
        // async-signal-safe.
        unsafe { signal_hook::low_level::register(signal, handler) }?;
    }
    Ok(())
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid sigaction. With a null new action, the call only reads the
    // current action.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
