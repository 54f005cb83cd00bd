//! Starts and supervises programs. No other module starts one.
//!
//! Each child runs in its own process group (a job object on Windows). A timeout or Ctrl-C
//! therefore reaches every process that the child started, and none of them outlives the child.

mod background;
#[cfg(unix)]
mod identity;
pub mod interrupt;
mod lines;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod watchdog;

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

pub use self::background::{Background, kill_marked, list_marked};
use self::lines::Lines;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::shell;

/// The time that a child has to exit after it is asked to stop. After that, it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// The time to wait for more output after a child has exited. A descendant that has left the
/// process group can keep the pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// The interval between checks for a timeout or a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The number of blocks of output by which the reading threads may be ahead.
const MAX_QUEUED_MESSAGES: usize = 8;

/// A program to run, with its arguments, variables, working directory and time limit.
#[derive(Debug, Clone)]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    vars: Vars,
    cwd: Option<PathBuf>,
    input: Option<PathBuf>,
    timeout: Option<Duration>,
    /// For a background program, the flag that stops it. Such a program does not get Ctrl-C.
    stop: Option<Arc<AtomicBool>>,
    survivors: Option<Survivors>,
    /// The user to run as, in place of root.
    #[cfg_attr(not(unix), allow(dead_code))]
    user: Option<u32>,
}

/// The processes that finished programs have left running. They are killed when the last clone of
/// this value is dropped. On Windows, no process outlives its program.
#[derive(Debug, Clone, Default)]
pub struct Survivors(Arc<Mutex<SurvivingGroups>>);

#[derive(Debug, Default)]
struct SurvivingGroups(Vec<os::Group>);

impl Survivors {
    fn lock(&self) -> MutexGuard<'_, SurvivingGroups> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.lock().0.is_empty()
    }
}

impl Drop for SurvivingGroups {
    fn drop(&mut self) {
        self.0.iter().for_each(os::Group::kill);
    }
}

/// The way in which a child process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Termination {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Interrupted,
}

impl Termination {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }

    /// Returns the code that a shell would report.
    pub fn exit_code(self) -> u8 {
        let code = match self {
            Self::Exited(code) => u8::try_from(code).ok(),
            Self::Signalled(signal) => u8::try_from(128 + signal).ok(),
            Self::TimedOut | Self::Interrupted => None,
        };
        code.unwrap_or(u8::MAX)
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit code {code}"),
            Self::Signalled(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

/// The output of a program that has finished.
#[derive(Debug)]
pub struct Captured {
    pub termination: Termination,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

/// A message to the supervising thread, from a thread that reads a pipe or waits for the child.
enum Message {
    Lines(Stream, String),
    Closed,
    Exited(io::Result<ExitStatus>),
}

impl Command {
    /// Creates a command whose environment is exactly `vars`. The child inherits no variables from
    /// envgrid.
    pub fn new(program: impl Into<PathBuf>, vars: &Vars) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            vars: vars.clone(),
            cwd: None,
            input: None,
            timeout: None,
            stop: None,
            survivors: None,
            user: None,
        }
    }

    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.vars.set(name, value);
        self
    }

    /// Sets a variable, or removes it if `value` is `None`.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> &mut Self {
        match value {
            Some(value) => self.vars.set(name, value),
            None => self.vars.remove(name),
        }
        self
    }

    pub fn cwd(&mut self, directory: &Path) -> &mut Self {
        self.cwd = Some(directory.to_owned());
        self
    }

    /// Gives the program a file as its stdin, which is otherwise empty.
    pub fn input(&mut self, file: &Path) -> &mut Self {
        self.input = Some(file.to_owned());
        self
    }

    /// Makes the program run as another user. Only root can do that.
    pub fn user(&mut self, id: Option<u32>) -> &mut Self {
        self.user = id;
        self
    }

    /// Lets the processes that the program leaves running live as long as `survivors`.
    pub fn keep_survivors(&mut self, survivors: &Survivors) -> &mut Self {
        self.survivors = Some(survivors.clone());
        self
    }

    pub fn replace_args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.clear();
        self.args(args)
    }

    pub fn vars(&self) -> &Vars {
        &self.vars
    }

    pub fn timeout(&mut self, limit: impl Into<Option<Duration>>) -> &mut Self {
        self.timeout = limit.into();
        self
    }

    /// Runs the program and collects its output. Returns an error if the user interrupts it.
    pub fn capture(&self) -> Result<Captured> {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        let termination = self.supervise(false, &mut |stream, lines| {
            let text = match stream {
                Stream::Stdout => &mut stdout,
                Stream::Stderr => &mut stderr,
            };
            text.push_str(lines);
            text.push('\n');
        })?;
        match termination {
            Termination::Interrupted => Err(Error::interrupted()),
            _ => Ok(Captured {
                termination,
                stdout,
                stderr,
            }),
        }
    }

    /// Runs the program and returns its stdout, or `None` if it is missing or fails.
    pub fn stdout_if_successful(&self) -> Option<String> {
        self.capture()
            .ok()
            .filter(|output| output.termination.success())
            .map(|output| output.stdout)
    }

    /// Runs the program, and passes its stdout and stderr to `on_lines` in the order in which they
    /// were written. Each call gets one or more whole lines, without the last line break.
    pub fn stream(&self, mut on_lines: impl FnMut(&str)) -> Result<Termination> {
        self.supervise(true, &mut |_, lines| on_lines(lines))
    }

    /// Runs the program in envgrid's own process group, with envgrid's stdin and stderr. Each line
    /// of its stdout is passed to `on_line`, and then copied to envgrid's stdout.
    pub fn pass_through(
        &self,
        mut on_line: impl FnMut(&str) -> io::Result<()>,
    ) -> Result<Termination> {
        let (reader, writer) = io::pipe()?;
        let mut child = self
            .to_std_command()?
            .stdout(writer)
            .spawn()
            .map_err(|error| self.cannot_start(&error))?;
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        while reader
            .by_ref()
            .take(lines::MAX_LENGTH as u64)
            .read_until(b'\n', &mut line)?
            > 0
        {
            on_line(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']))?;
            // A write error is ignored, so that the program continues if our stdout is closed.
            drop(io::Write::write_all(&mut io::stdout(), &line));
            line.clear();
        }
        Ok(os::termination(child.wait()?))
    }

    /// Gives the terminal to the program, as [`Self::exec`] does, but returns its exit code.
    pub fn run_in_foreground(&self) -> Result<u8> {
        let status = os::run_in_foreground(self.to_std_command()?, interrupt::reset);
        let termination = os::termination(status.map_err(|error| self.cannot_start(&error))?);
        Ok(termination.exit_code())
    }

    /// Replaces envgrid with the program. On Windows, envgrid waits for the program and exits with
    /// its exit code. This returns only if the program cannot start.
    pub fn exec(&self) -> Error {
        match self.to_std_command() {
            Ok(command) => self.cannot_start(&os::exec(command)),
            Err(error) => error,
        }
    }

    fn to_std_command(&self) -> Result<std::process::Command> {
        let cwd = self.cwd.as_deref().unwrap_or(Path::new("."));
        if !cwd.is_dir() {
            return Err(Error::setup(format!(
                "there is no directory {}",
                cwd.display()
            )));
        }
        // The program is looked up here, because the operating system would search envgrid's `PATH`
        // instead of the child's.
        let program = if self.program.is_absolute() && self.program.is_file() {
            self.program.clone()
        } else {
            which::which_in(&self.program, self.vars.path("PATH"), cwd).map_err(|_| {
                Error::setup(format!("command not found: `{}`", self.program.display()))
            })?
        };
        let mut command = std::process::Command::new(program);
        command
            .args(&self.args)
            .env_clear()
            .envs(self.vars.iter_original_case());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        #[cfg(unix)]
        if let Some(user) = self.user {
            identity::switch(&mut command, user);
        }
        Ok(command)
    }

    fn cannot_start(&self, error: &io::Error) -> Error {
        Error::setup(format!(
            "cannot start `{}`: {error}",
            self.program.display()
        ))
    }

    /// Runs the program in a new process group, and stops the group after a timeout or a signal. If
    /// `merge_stderr` is true, stderr shares the pipe of stdout.
    fn supervise(
        &self,
        merge_stderr: bool,
        on_lines: &mut dyn FnMut(Stream, &str),
    ) -> Result<Termination> {
        if self.stop.is_none() {
            interrupt::check()?;
        }
        let mut command = self.to_std_command()?;
        let (sender, messages) = mpsc::sync_channel(MAX_QUEUED_MESSAGES);
        let (reader, writer) = io::pipe()?;
        forward_lines(reader, Stream::Stdout, sender.clone());
        let mut open_pipes = 1;
        if merge_stderr {
            command.stderr(writer.try_clone()?);
        } else {
            let (reader, writer) = io::pipe()?;
            forward_lines(reader, Stream::Stderr, sender.clone());
            command.stderr(writer);
            open_pipes += 1;
        }
        let input = self.input.as_ref().map(std::fs::File::open).transpose()?;
        command
            .stdout(writer)
            .stdin(input.map_or_else(Stdio::null, Stdio::from));
        let group = os::Group::spawn(command, move |status| {
            drop(sender.send(Message::Exited(status)))
        })
        .map_err(|error| self.cannot_start(&error))?;

        let started = Instant::now();
        // Once the child has been asked to stop, this holds the reason and the time.
        let mut stopping: Option<(Termination, Instant)> = None;
        let status = loop {
            match messages.recv_timeout(POLL_INTERVAL) {
                Ok(Message::Lines(stream, lines)) => on_lines(stream, &lines),
                Ok(Message::Closed) => open_pipes -= 1,
                Ok(Message::Exited(status)) => break status?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::setup(format!(
                        "cannot get the exit status of `{}`",
                        self.program.display()
                    )));
                }
            }
            match stopping {
                None if interrupt::count() > 0 && self.stop.is_none() => {
                    group.interrupt();
                    stopping = Some((Termination::Interrupted, Instant::now()));
                }
                None if self.timeout.is_some_and(|limit| started.elapsed() > limit)
                    || self
                        .stop
                        .as_ref()
                        .is_some_and(|stop| stop.load(Ordering::SeqCst)) =>
                {
                    group.terminate();
                    stopping = Some((Termination::TimedOut, Instant::now()));
                }
                Some((_, since)) if since.elapsed() > GRACE_PERIOD || interrupt::count() > 1 => {
                    group.kill()
                }
                _ => {}
            }
        };

        match &self.survivors {
            Some(survivors) if stopping.is_none() && group.has_processes() => {
                survivors.lock().0.push(group);
            }
            _ => group.kill(),
        }
        let mut time_left = DRAIN_TIMEOUT;
        while open_pipes > 0 && interrupt::count() < 2 {
            let wait_started = Instant::now();
            let message = messages.recv_timeout(time_left);
            time_left = time_left.saturating_sub(wait_started.elapsed());
            match message {
                Ok(Message::Lines(stream, lines)) => on_lines(stream, &lines),
                Ok(_) => open_pipes -= 1,
                Err(_) => break,
            }
        }
        Ok(match stopping {
            _ if interrupt::count() > 0 && self.stop.is_none() => Termination::Interrupted,
            Some((reason, _)) => reason,
            None => os::termination(status),
        })
    }
}

/// Returns the ids of the user and the group that envgrid runs as, on a system that has them.
pub fn user_and_group() -> Option<(u32, u32)> {
    #[cfg(unix)]
    // SAFETY: these calls take no arguments, and cannot fail.
    return Some(unsafe { (libc::geteuid(), libc::getegid()) });
    #[cfg(not(unix))]
    return None;
}

/// Returns the processor time of the child processes that have ended. Windows does not tell, and gives 0.
pub fn get_children_time() -> Duration {
    #[cfg(unix)]
    return {
        // SAFETY: `rusage` holds only integers, and `getrusage` writes no more than one of it.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
            usage
        };
        let to_duration = |time: libc::timeval| {
            Duration::from_secs(time.tv_sec.unsigned_abs())
                + Duration::from_micros(time.tv_usec.try_into().unwrap_or_default())
        };
        to_duration(usage.ru_utime) + to_duration(usage.ru_stime)
    };
    #[cfg(not(unix))]
    return Duration::ZERO;
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words =
            std::iter::once(self.program.as_os_str()).chain(self.args.iter().map(AsRef::as_ref));
        f.write_str(&shell::quote(words.map(OsStr::to_string_lossy)))
    }
}

/// Starts a thread that sends the lines from `pipe`, and then [`Message::Closed`].
fn forward_lines(pipe: PipeReader, stream: Stream, sender: SyncSender<Message>) {
    thread::spawn(move || {
        // The pipe is read to its end, because a surviving process would die if it were closed.
        for lines in Lines::new(pipe) {
            drop(sender.send(Message::Lines(stream, lines)));
        }
        drop(sender.send(Message::Closed));
    });
}
