//! Defines the files through which envgrid and the Python processes of a step communicate.
//!
//! The protocol uses files because, unlike a pipe or a socket, they reach a process under any
//! launcher.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{files, paths};
use crate::python::Name;

/// The variable that names the directory for the files.
pub const DIRECTORY_VARIABLE: &str = "ENVGRID_SUPERVISOR";
/// The file that lists the top-level modules of the cell's projects, one on each line.
pub const MODULES_FILE: &str = "modules.txt";
/// The file that holds a [`RunnerRequest`].
pub const REQUEST_FILE: &str = "request.json";

/// What envgrid asks of every runner in a step.
#[derive(Debug, Serialize)]
pub struct RunnerRequest<'a> {
    #[serde(flatten)]
    pub job: &'a JobRequest,
    /// Whether pytest asks the step's suite which tests to run.
    pub is_suite: bool,
    /// Whether the runner goes on after a failure, even with `-x`.
    pub is_trial: bool,
    /// Whether the tests run even if a file cannot be collected.
    pub keep_going: bool,
    /// The only tests that a search runs.
    pub focus: Option<&'a [String]>,
    /// The tests of an earlier run that run again. A runner that has none of them runs all its own.
    pub rerun: Option<&'a [String]>,
}

/// What envgrid asks only of the runners of a CI job.
#[derive(Debug, Default, Serialize)]
pub struct JobRequest {
    /// More arguments for pytest. If one of them is a path, it replaces the job's own paths.
    pub arguments: Vec<String>,
    /// Whether a runner reports its variables and exits, instead of running its tests.
    pub is_probe: bool,
}

/// The content of `process-ID.json`.
#[derive(Debug, Clone, Deserialize)]
pub struct ProcessReport {
    pub kind: ProcessKind,
    pub state: RunnerState,
    pub executable: PathBuf,
    /// The interpreter's virtual environment, or its installation if it has none.
    pub prefix: PathBuf,
    pub base_prefix: PathBuf,
    /// When the virtual environment was created, in seconds since the Unix epoch.
    pub created: Option<f64>,
    pub version: String,
    /// The file that the process runs.
    pub script: Option<PathBuf>,
    pub search_path: Vec<PathBuf>,
    /// The version of each distribution, by the name in its metadata directory.
    packages: BTreeMap<String, String>,
    /// Each top-level module of the project that was imported, with its file or directory.
    pub imports: Vec<(String, PathBuf)>,
    /// Whether [`RunnerRequest::rerun`] kept tests from running.
    pub is_narrowed: bool,
    /// The variables that the tests would get, if [`JobRequest::is_probe`] is set.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// The file with the runner's events.
    #[serde(skip)]
    pub events_file: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessKind {
    Pytest,
    Unittest,
    /// A worker of pytest-xdist.
    Worker,
    /// A process without a runner that has imported a module of the project.
    Script,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunnerState {
    /// If the step has ended, the process died.
    Running,
    /// The runner was interrupted, or ended with an error that is not a failed test.
    Aborted,
    /// The runner was asked for something other than running tests, such as `--collect-only`.
    Listed,
    Finished,
}

impl fmt::Display for ProcessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pytest | Self::Worker => "pytest",
            Self::Unittest => "unittest",
            Self::Script => "python",
        })
    }
}

impl ProcessReport {
    /// Reads the reports in `directory`, in the order in which their processes started.
    pub fn read_all(directory: &Path) -> Vec<Self> {
        let read = |file: PathBuf| {
            let name = paths::file_name(&file);
            let id = name.strip_prefix("process-")?.strip_suffix(".json")?;
            Some(Self {
                events_file: directory.join(format!("events-{id}.jsonl")),
                ..files::read_json(&file)?
            })
        };
        files::list(directory)
            .into_iter()
            .filter_map(read)
            .collect()
    }

    /// Returns whether this is the main process of a runner.
    pub fn is_runner(&self) -> bool {
        matches!(self.kind, ProcessKind::Pytest | ProcessKind::Unittest)
    }

    /// Returns whether this is a runner that was asked for something other than running tests.
    pub fn is_listing(&self) -> bool {
        self.state == RunnerState::Listed
    }

    /// Returns the version of each distribution that the process could import.
    pub fn versions(&self) -> BTreeMap<Name, String> {
        let parse =
            |(name, version): (&String, &String)| Some((name.parse().ok()?, version.clone()));
        self.packages.iter().filter_map(parse).collect()
    }
}
