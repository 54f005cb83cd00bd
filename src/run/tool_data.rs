//! Gives each of the cells that run at once its own coverage data and tool caches.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::suite::Request;
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::{files, ini, paths, text};
use crate::cell::checkout::COVERAGE_SUFFIX;
use crate::cell::variables::TemplateValues;
use crate::manifest::matrix::CellId;
use crate::python::venv;

const COVERAGE_FILE: &str = "COVERAGE_FILE";
/// The lock on the usual files of the tools, in the checkout's state directory.
const LOCK_FILE: &str = ".tool-data.lock";

/// The variable that moves each tool's cache, and the cache's name in the cell's directory.
///
/// pytest has no variable of its own, but it follows tox's. Its `cache_dir` option cannot be used
/// instead, because that is unknown in a run without the cache plugin.
const CACHES: [(&str, &str); 4] = [
    ("TOX_ENV_DIR", "pytest"),
    ("MYPY_CACHE_DIR", "mypy"),
    ("RUFF_CACHE_DIR", "ruff"),
    ("HYPOTHESIS_STORAGE_DIRECTORY", "hypothesis"),
];

/// The place where a cell's tools keep their data.
pub enum ToolData {
    /// The tools use their usual places. The lock tells other processes that these are taken.
    Usual {
        _lock: Option<FileLock>,
    },
    Separate(SeparateCoverage),
    /// The data stays in the cell's directory, because it comes from a few tests that a search chose.
    Discarded,
}

/// The coverage data of a cell that runs beside others.
pub struct SeparateCoverage {
    awaited_cells: Vec<CellId>,
    /// The data files from which the cell's previous run has been removed.
    cleared: RefCell<BTreeSet<PathBuf>>,
    /// The lock on the usual data file, which a cell uses once it has found the data of a cell that
    /// it waited for. It is there to combine and report that data.
    usual_file_lock: OnceCell<FileLock>,
}

impl SeparateCoverage {
    /// Returns the cell's own name for `data_file`, or `None` if the cell uses `data_file` itself.
    fn choose_file(
        &self,
        data_file: &str,
        values: &TemplateValues<'_>,
        (cwd, vars): (&Path, &Vars),
    ) -> Result<Option<String>> {
        if self.usual_file_lock.get().is_some() {
            return Ok(None);
        }
        let (plan, report) = (values.cell.plan, &values.cell.report);
        let own_file = format_data_file(data_file, &plan.cell.id);
        // With `--append`, the data of the previous run would count towards a threshold.
        if self.cleared.borrow_mut().insert(cwd.join(&own_file)) {
            for file in find_data_files(&cwd.join(&own_file)) {
                files::remove(&file)?;
            }
        }
        let awaited_files: Vec<PathBuf> = (self.awaited_cells.iter())
            .map(|id| cwd.join(format_data_file(data_file, id)))
            .filter(|file| !find_data_files(file).is_empty())
            .collect();
        if awaited_files.is_empty() {
            return Ok(Some(own_file));
        }
        let lock_file = plan.state_directory()?.join(LOCK_FILE);
        let lock = FileLock::exclusive(&lock_file, "the coverage data", report)?;
        self.usual_file_lock.get_or_init(|| lock);
        // In turn, the cells would have written these files under the usual name, where `coverage
        // report` finds them. They are kept, because the step may also run `coverage combine`.
        let whole_files = Vec::from_iter(awaited_files.iter().filter(|file| file.is_file()));
        if !whole_files.is_empty() {
            let output = Command::new(venv::python(&values.env()), vars)
                .args(["-m", "coverage", "combine", "--keep"])
                .args(whole_files)
                .cwd(cwd)
                .capture()?;
            report.detail(text::tail(&(output.stdout + &output.stderr), 5));
        }
        Ok(None)
    }
}

/// Returns a cell's own name for `data_file`. `coverage combine` takes every file whose name starts
/// with that of the data file and a dot. The suffix keeps the cell `py3` from taking the file of the
/// cell `py3.12`.
fn format_data_file(data_file: &str, id: &CellId) -> String {
    format!("{data_file}.{id}{COVERAGE_SUFFIX}")
}

/// Returns `data_file` if it exists, and the files that processes in parallel mode made from it.
fn find_data_files(data_file: &Path) -> Vec<PathBuf> {
    let name = paths::file_name(data_file);
    let mut siblings = files::list(&data_file.with_file_name(""));
    siblings.retain(|file| paths::file_name(file).starts_with(&name));
    siblings
}

impl ToolData {
    /// Chooses the usual places, unless another cell may be using them.
    pub fn choose(values: &TemplateValues<'_>, request: &Request) -> Result<Self> {
        let plan = values.cell.plan;
        if request.focus.is_some() {
            return Ok(Self::Discarded);
        }
        let separate = Self::Separate(SeparateCoverage {
            awaited_cells: request.awaited_cells.clone(),
            cleared: RefCell::default(),
            usual_file_lock: OnceCell::new(),
        });
        if values.is_concurrent {
            return Ok(separate);
        }
        if plan.workdir() != plan.root() {
            return Ok(Self::Usual { _lock: None });
        }
        let lock = FileLock::try_exclusive(&plan.state_directory()?.join(LOCK_FILE))?;
        if lock.is_some() {
            return Ok(Self::Usual { _lock: lock });
        }
        values.cell.report.note(Note::new(
            "busy",
            "another envgrid process is running steps in this checkout, so this cell gets its own \
             coverage file and tool caches",
        ));
        Ok(separate)
    }

    /// Prepares the data for a step that runs in `cwd` with `vars`, and returns its variables.
    pub fn prepare_step(
        &self,
        values: &TemplateValues<'_>,
        cwd: &Path,
        vars: &Vars,
    ) -> Result<Vec<(&'static str, String)>> {
        let plan = values.cell.plan;
        let in_cell = |tool: &str| paths::text(&values.dir.join("caches").join(tool));
        let caches = CACHES.map(|(name, tool)| (name, in_cell(tool)));
        let separate = match self {
            Self::Usual { .. } => return Ok(Vec::new()),
            Self::Discarded => {
                let coverage = (
                    COVERAGE_FILE,
                    paths::text(&values.dir.join("trial.coverage")),
                );
                return Ok(caches.into_iter().chain([coverage]).collect());
            }
            Self::Separate(separate) => separate,
        };
        let data_file = vars
            .non_empty(COVERAGE_FILE)
            .map(str::to_owned)
            .or_else(|| configured_data_file(cwd, vars))
            .unwrap_or_else(|| ".coverage".into());
        // In a cell's own copy of the sources, only an absolute path leads to a shared place.
        let is_shared = |name: &str| {
            plan.workdir() == plan.root() || vars.path(name).is_some_and(|path| path.is_absolute())
        };
        let mut variables = Vec::from(caches);
        variables.retain(|(name, _)| is_shared(name));
        if is_shared(COVERAGE_FILE) {
            let own_file = separate.choose_file(&data_file, values, (cwd, vars))?;
            variables.extend(own_file.map(|file| (COVERAGE_FILE, file)));
        }
        Ok(variables)
    }
}

/// Returns the `data_file` in coverage.py's configuration, unless it needs variables to be expanded.
fn configured_data_file(cwd: &Path, vars: &Vars) -> Option<String> {
    let in_file = |name: &str| {
        let text = std::fs::read_to_string(cwd.join(name)).ok()?;
        if name.ends_with(".toml") {
            let document: toml::Table = text.parse().ok()?;
            let run = document.get("tool")?.get("coverage")?.get("run")?;
            return run.get("data_file")?.as_str().map(str::to_owned);
        }
        let sections = ini::parse(&text);
        let run = sections.get("coverage:run").or(sections.get("run"))?;
        run.get("data_file").cloned()
    };
    let own_file = vars.non_empty("COVERAGE_RCFILE").unwrap_or(".coveragerc");
    let found = if cwd.join(own_file).exists() {
        in_file(own_file)
    } else {
        ["setup.cfg", "tox.ini", "pyproject.toml"]
            .into_iter()
            .find_map(in_file)
    };
    found.filter(|file| !file.contains('$') && !file.starts_with('~'))
}
