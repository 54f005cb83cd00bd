//! Works out why a step failed, and which packages may be the cause.

mod imports;
mod traceback;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use self::traceback::Lacking;
use crate::base::{secret, text};
use crate::python::Name;
use crate::python::venv::{self, Owners};
use crate::record::StepRecord;
use crate::record::diagnosis::{Cause, Diagnosis};
use crate::record::results::TestOutcome;

/// The number of bytes at the end of a log in which the cause is looked for.
const LOG_WINDOW: u64 = 512 << 10;
/// The number of lines from the end of a log that a record keeps.
const LOG_LINES: usize = 12;
/// The number of causes for which the installed sources are searched for a class or a function.
const MAX_SEARCHED_CAUSES: usize = 3;

/// The places in which a step ran.
pub struct Places<'a> {
    pub log: &'a Path,
    /// The length in bytes of the command, with which the log starts.
    pub heading: u64,
    pub env: &'a Path,
    pub cwd: &'a Path,
    pub project: &'a Path,
}

/// Explains the failure of `step`.
pub fn explain(step: &StepRecord, places: &Places<'_>) -> Diagnosis {
    let output = end_of_log(places).unwrap_or_default();
    let mut finder = SuspectFinder {
        owners: Owners::read(places.env),
        places,
        imports: HashMap::new(),
        searches: 0,
    };
    let mut causes = IndexMap::<String, Cause>::new();
    let tests = step.results.iter();
    for test in tests.filter(|test| test.outcome == TestOutcome::Failed) {
        let details = test.failures.last().map_or("", |failure| &failure.output);
        // The test's own output follows its traceback.
        let details = details.split("\n--- ").next().unwrap_or_default();
        let message = match test.message.as_str() {
            "" => traceback::cause_line(details).unwrap_or("failed"),
            message => traceback::without_module_path(message),
        };
        let cause = Cause::new(&secret::mask(message));
        causes
            .entry(cause.signature())
            .or_insert_with(|| finder.add_suspects(cause, details, Some(&test.name)))
            .tests
            .push(test.name.clone());
    }
    let reason = format!(
        "{}: {}",
        step.name,
        step.reason.as_deref().unwrap_or_default()
    );
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by_key(|cause| Reverse(cause.tests.len()));
    if step.has_timed_out {
        causes.push(Cause::new(&format!("{}: timed out", step.name)));
    } else if causes.is_empty() {
        let mut cause = Cause::new(traceback::cause_line(&output).unwrap_or(&reason));
        if !step.reports_tests() {
            cause.tests = traceback::failed_tests(&output).map(Into::into).collect();
        }
        let test = cause.tests.first().cloned();
        causes.push(finder.add_suspects(cause, &output, test.as_deref()));
    }
    let last_lines = text::tail(&output, LOG_LINES).lines();
    Diagnosis {
        causes,
        output: text::join(last_lines.map(|line| Cause::new(line).message), "\n"),
    }
}

/// Returns the end of the step's output, without colours. The log is already masked.
fn end_of_log(places: &Places<'_>) -> std::io::Result<String> {
    let mut log = std::fs::File::open(places.log)?;
    let start = log.metadata()?.len().saturating_sub(LOG_WINDOW);
    log.seek(SeekFrom::Start(start.max(places.heading)))?;
    let mut bytes = Vec::new();
    log.read_to_end(&mut bytes)?;
    Ok(anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string())
}

struct SuspectFinder<'a> {
    owners: Owners,
    places: &'a Places<'a>,
    /// The packages that each test file imports.
    imports: HashMap<PathBuf, Vec<Name>>,
    searches: usize,
}

impl SuspectFinder<'_> {
    /// Lists the owner of the missing name first, then the packages in the traceback, then those
    /// that the message names, and then those that the test imports.
    fn add_suspects(&mut self, mut cause: Cause, output: &str, test: Option<&str>) -> Cause {
        let output = anstream::adapter::strip_str(output).to_string();
        let frames = traceback::frames(&output);
        let own_frames = frames
            .iter()
            .rev()
            .filter(|file| !file.contains("site-packages"));
        let own_file = test.and_then(|test| test.split("::").next());
        let own_file = own_file.into_iter().chain(own_frames.copied());
        let imported = own_file.filter_map(|file| self.find_file(file)).next();
        let imported = imported
            .map(|file| self.imported_by(file))
            .unwrap_or_default();

        let owners = &self.owners;
        let words = cause
            .message
            .split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let others: IndexSet<Name> = frames
            .iter()
            .filter_map(|file| owners.of_file(file))
            .chain(words.filter_map(|word| owners.of_module(word)))
            .cloned()
            .chain(imported)
            .collect();
        cause.raised_in = frames
            .first()
            .and_then(|file| owners.of_file(file))
            .cloned();
        cause.lacking = match traceback::lacking(&cause.message) {
            Some(Lacking::Module(module)) => owners.of_module(module).cloned(),
            Some(Lacking::Definition(name)) if self.searches < MAX_SEARCHED_CAUSES => {
                self.searches += 1;
                others
                    .iter()
                    .find(|package| self.defines(package, name))
                    .cloned()
            }
            _ => None,
        };
        let suspects: IndexSet<Name> = cause.lacking.iter().cloned().chain(others).collect();
        cause.suspects = suspects.into_iter().collect();
        cause
    }

    /// Finds a Python file whose path is relative to the step's directory or to one of its parents.
    fn find_file(&self, name: &str) -> Option<PathBuf> {
        let mut candidates = self
            .places
            .cwd
            .ancestors()
            .map(|directory| directory.join(name));
        candidates.find(|file| name.ends_with(".py") && file.is_file())
    }

    fn imported_by(&mut self, file: PathBuf) -> Vec<Name> {
        let Places { cwd, project, .. } = *self.places;
        let directories = [
            project.join("src"),
            project.into(),
            cwd.into(),
            file.with_file_name(""),
        ];
        let find = |file: &PathBuf| imports::packages(file, &directories, &self.owners);
        self.imports.entry(file).or_insert_with_key(find).clone()
    }

    /// Returns whether a source file of `package` defines a class or a function `name`.
    fn defines(&self, package: &Name, name: &str) -> bool {
        let site = venv::site_packages(self.places.env);
        let headings = [
            format!("class {name}("),
            format!("class {name}:"),
            format!("def {name}("),
        ];
        let has_heading = |source: String| headings.iter().any(|heading| source.contains(heading));
        self.owners
            .files_of(package)
            .filter(|file| file.ends_with(".py"))
            .any(|file| std::fs::read_to_string(site.join(file)).is_ok_and(has_heading))
    }
}
