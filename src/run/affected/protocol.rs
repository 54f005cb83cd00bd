//! Defines the files through which pytest and envgrid agree on the tests to run.
//!
//! Before it collects, pytest's main process writes `question-ID.json` and waits for
//! `selection-ID.json`. At its end, it and each of its workers write `trace-ID-PROCESS.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::run::test_events::Attempt;

/// The variable that names the directory for the files.
pub const DIRECTORY_VARIABLE: &str = "ENVGRID_SUPERVISOR_AFFECTED";

#[derive(Deserialize)]
pub struct Question {
    /// When pytest was imported, in seconds since the Unix epoch.
    pub started: f64,
    pub variables: BTreeMap<String, String>,
    pub invocation: Invocation,
}

/// How pytest was started. Results are reused only for the same invocation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub cwd: PathBuf,
    /// The interpreter's version, architecture and options.
    pub interpreter: String,
    pub prefix: PathBuf,
    pub executable: PathBuf,
    /// The directories of the installed packages.
    pub sites: Vec<PathBuf>,
    pub has_coverage: bool,
    /// pytest's `python_files` and `python_functions`.
    pub file_patterns: Vec<String>,
    pub function_patterns: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Answer<'a> {
    pub reusable: BTreeMap<&'a str, Reusable>,
    /// The test files that pytest does not import, and the tests in them.
    pub skipped_files: Vec<PathBuf>,
    pub uncollected_tests: Vec<&'a str>,
    /// The tests that run first.
    pub failed: Vec<&'a str>,
    /// Sets of measured lines, each with its file.
    pub lines: Vec<(PathBuf, Value)>,
    pub guard: Option<Guard>,
}

#[derive(Serialize)]
pub struct Reusable {
    pub attempt: Attempt,
    /// Indexes into [`Answer::lines`].
    pub lines: Vec<usize>,
}

/// No result is reused if the collection of `files` calls the project, or if pytest has imported
/// other modules of the project than `modules` and `files`.
#[derive(Serialize)]
pub struct Guard {
    pub files: Vec<PathBuf>,
    pub modules: Vec<PathBuf>,
}

/// What one process has recorded. It refers to inputs and to sets of inputs by their indexes.
#[derive(Deserialize)]
pub struct Trace {
    pub is_main: bool,
    pub exit_status: i32,
    pub inputs: Vec<TracedInput>,
    pub sets: Vec<Vec<usize>>,
    /// The sets that all tests depend on.
    pub shared: Vec<usize>,
    /// Those of them that belong to imports which tests have caused.
    pub late_imports: Vec<usize>,
    pub tests: Vec<(String, Vec<usize>)>,
    /// Pairs of which the first has called or read the second.
    pub calls: Vec<(usize, usize)>,
    /// Pairs of which the first has imported the second, or may have cached it.
    pub dependencies: Vec<(usize, usize)>,
    /// The names of each object that has changed and outlived a test, and whether a module or a
    /// fixture holds it directly.
    pub caches: Vec<(Vec<String>, bool)>,
    /// The files that were written, each with whether it is a report on the whole run.
    pub outputs: Vec<(PathBuf, bool)>,
    /// The top-level modules that were imported before the collection.
    pub plugins: Vec<String>,
    /// The name and the file of each collected test.
    pub collected: Vec<(String, PathBuf)>,
    pub collected_modules: Vec<PathBuf>,
    /// The test files whose collection has called the project, and has imported a part of it.
    pub calling_files: Vec<PathBuf>,
    pub importing_files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TracedInput {
    /// A code object of the project: its file, its first line, and whether it is anonymous.
    Code(PathBuf, usize, bool),
    /// A function outside the project, through which a call may lead back into it.
    Library(IgnoredAny),
    Importer(PathBuf),
    Package(String),
    File(PathBuf),
    Exists(PathBuf),
    Listing(PathBuf),
    /// A directory that pytest itself has listed.
    Collection(PathBuf),
    Variable(String),
    /// A variable that pytest itself has read.
    Setting(String),
    Untraced(String),
    Opaque(IgnoredAny),
    Lines(PathBuf, Value),
}
