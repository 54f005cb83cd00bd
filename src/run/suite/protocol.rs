//! Defines the files through which the runner of a suite and envgrid communicate.
//!
//! When the runner knows its tests, it writes `ask-ID.json` and waits for `answer-ID.json`. It then
//! writes its events to the same directory, as every supervised runner does.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::run::affected::TestCommand;
use crate::run::test_events::Attempt;

/// The variable that names the directory for the files.
pub const DIRECTORY: &str = "ENVGRID_SUITE";
/// The variable that is set in a pass whose tests must run one at a time.
pub const SERIAL: &str = "ENVGRID_SUITE_SERIAL";

/// The file that exists during a pass that another will follow, which therefore has only a part of
/// the coverage data.
pub const INCOMPLETE_FILE: &str = "incomplete";
/// The file in which pytest names the data file of coverage.py.
pub const COVERAGE_PATH_FILE: &str = "data-file.json";
/// The start of the name of each copy of a data file.
pub const COVERAGE_COPY_PREFIX: &str = "coverage-";

/// The content of `ask-ID.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub tests: TestList,
    pub layout: Option<Layout>,
}

/// Where pytest found its tests.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    pub rootdir: PathBuf,
    pub cwd: PathBuf,
    /// The part of the tests' ids before `::`, with the file that it stands for.
    pub files: Vec<(String, PathBuf)>,
    /// Whether pytest accepts the dotted name of a module in place of a path.
    pub pyargs: bool,
}

/// The tests that the runner would run, in its own order.
pub type TestList = Vec<Test>;

/// One test that the runner has found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    /// The test's pytest markers or ctest labels.
    #[serde(default)]
    pub labels: Vec<String>,
    /// How ctest runs the test, if that depends on no other test.
    #[serde(default)]
    pub command: Option<TestCommand>,
}

/// The content of `answer-ID.json`. It refers to tests by their positions in the [`TestList`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub run: Vec<usize>,
    /// The tests to report as skipped, each with the reason.
    pub skip: Vec<(usize, String)>,
    /// The earlier results that ctest's shim reports in place of running their tests.
    pub reused: BTreeMap<String, Attempt>,
}
