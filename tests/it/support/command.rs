//! Sets up a call of the real envgrid binary, runs it, and checks its output.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::{fmt, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::{get_column, wait_until};

#[must_use]
pub struct Call {
    command: Command,
    input: String,
}

impl Call {
    pub(super) fn new(command: Command) -> Self {
        Self {
            command,
            input: String::new(),
        }
    }

    /// Adds one argument exactly as given.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn stdin(mut self, input: &str) -> Self {
        self.input = input.into();
        self
    }

    /// Wraps this call in a POSIX shell script. In `script`, `"$@"` runs the call.
    #[cfg(unix)]
    pub fn within(self, launcher: &[&str], script: &str) -> Self {
        let Self {
            command: inner,
            input,
        } = self;
        let words = [launcher, &["sh", "-c", script, "sh"]].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .arg(inner.get_program())
            .args(inner.get_args());
        command.env_clear().envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command.current_dir(inner.get_current_dir().unwrap());
        Self { command, input }
    }

    #[track_caller]
    pub fn assert_success(self) -> Output {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Output {
        self.spawn().assert_exit_code(code)
    }

    /// Runs this `fetch` call, and returns the path of its only asset.
    #[track_caller]
    pub fn fetched_path(self) -> PathBuf {
        let assets = self.arg("--json").assert_success().json();
        let [path] = get_column(&assets, "path")[..] else {
            panic!("not one asset: {assets:#}")
        };
        path.into()
    }

    /// Asserts that this `fetch` call returns one file, which contains `content`.
    #[track_caller]
    pub fn assert_fetches(self, content: &[u8]) {
        let found = fs_err::read(self.fetched_path()).unwrap();
        assert!(
            found == content,
            "got {} bytes that are not the {} expected",
            found.len(),
            content.len()
        );
    }

    pub fn spawn(mut self) -> Running {
        // The output goes to files, because a process that outlives envgrid would hold a pipe open.
        let streams = TempDir::new().unwrap();
        let path = |name| streams.path().join(name);
        fs::write(path("stdin"), &self.input).unwrap();
        self.command
            .stdin(fs::File::open(path("stdin")).unwrap())
            .stdout(fs::File::create(path("stdout")).unwrap())
            .stderr(fs::File::create(path("stderr")).unwrap());
        let arguments: Vec<_> = self
            .command
            .get_args()
            .map(OsStr::to_string_lossy)
            .collect();
        let line = arguments.join(" ");
        Running {
            child: self.command.spawn().unwrap(),
            line,
            streams,
        }
    }
}

/// A running envgrid process. It is killed on drop, so a failed test does not leave it running.
pub struct Running {
    child: Child,
    line: String,
    streams: TempDir,
}

impl Running {
    /// Waits until a step or a build creates `path`.
    #[track_caller]
    pub fn wait_for_file(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        wait_until(|| path.exists() || self.status().is_some());
        assert!(
            path.exists(),
            "{} never appeared\n{}",
            path.display(),
            self.output()
        );
    }

    /// Waits until envgrid prints `text`.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        wait_until(|| self.output().contains(text) || self.status().is_some());
        self.output().assert_output_contains(text);
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: libc::c_int) {
        let pid = self.child.id().try_into().unwrap();
        // SAFETY: `kill` touches no memory.
        assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Output {
        let (status, output) = self.finish();
        assert!(
            status.code() == Some(code),
            "expected exit {code}, got {status}\n{output}"
        );
        output
    }

    #[track_caller]
    pub fn finish(mut self) -> (ExitStatus, Output) {
        assert!(
            wait_until(|| self.status().is_some()),
            "envgrid hangs\n{}",
            self.output()
        );
        (self.child.wait().unwrap(), self.output())
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    fn output(&self) -> Output {
        let read = |name| {
            let bytes = fs::read(self.streams.path().join(name)).unwrap();
            String::from_utf8_lossy(&bytes).replace("\r\n", "\n")
        };
        Output {
            line: self.line.clone(),
            stdout: read("stdout"),
            stderr: read("stderr"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    line: String,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn assert_stdout_contains(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "expected `{text}` in stdout\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "expected `{text}` in stderr\n{self}"
        );
        self
    }

    /// Asserts that stdout or stderr contains `text`, for a call whose stream differs between cases.
    #[track_caller]
    pub fn assert_output_contains(&self, text: &str) -> &Self {
        assert!(self.contains(text), "expected to see `{text}`\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_output_excludes(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "expected not to see `{text}`\n{self}");
        self
    }

    /// Parses all of stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not one JSON value: {error}\n{self}"),
        }
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            line,
            stdout,
            stderr,
        } = self;
        write!(
            f,
            "$ envgrid {line}\n--- stdout\n{stdout}--- stderr\n{stderr}"
        )
    }
}
