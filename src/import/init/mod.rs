//! Works out a first manifest from the project's own files, for `envgrid init`.

mod declared;
mod pytest_config;
mod runner;
mod setuptools;
mod test_files;

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexSet;

use self::declared::Declared;
use self::pytest_config::PytestConfig;
use self::runner::Runner;
use self::setuptools::Setuptools;
use self::test_files::TestFiles;
use super::draft::{Step, literal};
use super::environment::{Environment, Request};
use crate::base::diagnostic::Result;
use crate::base::text;
use crate::cache::context::Context;
use crate::deps::pyproject::{self, BUILD_FILES, PyProject};
use crate::project_lock::Location;
use crate::python::{Implementation, PythonRequest, Requirement};
use crate::record::Record;
use crate::record::diagnosis::Cause;
use crate::tools::interpreter;

/// A guess at how a project's tests are run.
pub struct Tests {
    /// The entries of `deps.tools` that the project itself declares, such as `.[test]`.
    declared: Vec<String>,
    /// The packages that the tests need, each with whether the project already brings it.
    needed: Vec<(&'static str, bool)>,
    step: Step,
    is_project: bool,
}

impl Tests {
    /// Looks at the project in `root`. A file that cannot be read gives no evidence.
    pub fn guess(root: &Path) -> Self {
        let pyproject = PyProject::read(root, root).ok().flatten();
        let files = TestFiles::find(root);
        let config = PytestConfig::read(root);
        let declared = Declared::read(root, pyproject.as_ref());
        let chosen = declared.for_tests(&files.imports);
        let runner = Runner::choose(
            root,
            &files,
            config.as_ref(),
            &chosen.packages,
            declared.has_pytest(),
        );
        let mut needed = IndexSet::new();
        if matches!(runner, Runner::Pytest { .. }) {
            needed.insert("pytest");
            needed.extend(config.iter().flat_map(PytestConfig::plugins));
        }
        needed.extend(&files.tools);
        let needed = needed.into_iter();
        Self {
            needed: needed
                .map(|name| (name, chosen.packages.contains(name)))
                .collect(),
            declared: chosen.entries,
            step: runner.step(),
            is_project: pyproject::is_project(root, pyproject.as_ref()),
        }
    }

    /// Returns the entries of `deps.tools`, as templates.
    fn tools(&self) -> Vec<String> {
        let missing = self.needed.iter().filter(|(_, is_there)| !is_there);
        let declared = self.declared.iter().map(|entry| literal(entry));
        declared
            .chain(missing.map(|(name, _)| (*name).to_owned()))
            .collect()
    }

    /// Makes `cell` run the tests. A cell that already names pytest is taken to have the project's
    /// tools, and gets only the plugins that it lacks.
    pub(super) fn add_to(&self, cell: &mut Environment) {
        let packages = &mut cell.packages;
        let lines = packages.runtime.iter().chain(&packages.tools);
        let names = lines.filter_map(|line| line.parse::<Requirement>().ok()?.name);
        let names: BTreeSet<String> = names.map(|name| name.to_string()).collect();
        let mut tools = self.tools();
        if names.contains("pytest") {
            tools = Vec::from_iter(self.needed.iter().map(|(name, _)| (*name).to_owned()));
        }
        if self.is_project && packages.runtime.is_empty() {
            packages.add_project(".", &[], true);
        }
        tools.retain(|tool| !names.contains(tool) && !packages.tools.contains(tool));
        packages.tools.extend(tools);
        cell.steps.push(self.step.clone());
    }
}

/// Returns a hint for each module that the `records` lack, if one of the project's lists has it.
pub fn describe_missing_modules<'r>(
    root: &Path,
    records: impl Iterator<Item = &'r Record>,
) -> Vec<String> {
    let diagnoses = records
        .flat_map(|record| &record.steps)
        .flat_map(|step| &step.diagnosis);
    let causes = diagnoses.flat_map(|diagnosis| &diagnosis.causes);
    let modules = BTreeSet::from_iter(causes.filter_map(Cause::find_missing_module));
    if modules.is_empty() {
        return Vec::new();
    }
    let pyproject = PyProject::read(root, root).ok().flatten();
    let declared = Declared::read(root, pyproject.as_ref());
    let describe = |module: &str| {
        let entries = toml::Value::from(declared.find_provider(module)?.entries.clone());
        Some(format!(
            "the module `{module}` is missing, and the project declares it: add {entries} to `deps.tools`"
        ))
    };
    modules.into_iter().filter_map(describe).collect()
}

/// Returns the text of a first manifest for the project in `root`.
pub fn manifest(root: &Path, request: Request<'_>, context: &Context) -> Result<String> {
    let pyproject = PyProject::read(root, root)?;
    let list = |items: &[String]| toml::Value::from(items.to_vec()).to_string();
    let mut text = "[matrix]\n".to_owned();
    let mut pythons = pythons(root, pyproject.as_ref(), context);
    // A cell that the command line asks for exists whichever Pythons this machine has.
    let named = request
        .names
        .iter()
        .filter_map(|name| name.strip_prefix("py")?.split('-').next());
    for python in request.pythons.iter().map(String::as_str).chain(named) {
        let is_version = python
            .parse::<PythonRequest>()
            .is_ok_and(|python| python.version().is_some());
        if is_version
            && python.contains('.')
            && !python.contains('*')
            && !pythons.iter().any(|other| other == python)
        {
            pythons.push(python.to_owned());
        }
    }
    if !pythons.is_empty() {
        text += "# The oldest and the newest Python that the project allows and this machine has.\n\
             # If you add another version, envgrid installs it.\n";
        text += &format!("python = {}\n", list(&pythons));
    }
    text += &match Location::of_project(root, root) {
        Some(lock) => format!(
            "# Locked cells get the versions in {}.\n\
             requires = [\"minimal\", \"locked\", \"latest\"]\n",
            lock.name
        ),
        None => "requires = [\"minimal\", \"latest\"]\n".to_owned(),
    };
    text += "\n[deps]\n";
    if !pyproject::is_project(root, pyproject.as_ref()) && root.join("requirements.txt").is_file() {
        text += "runtime = [\"-r requirements.txt\"]\n";
    }
    let tests = Tests::guess(root);
    let tools = tests.tools();
    text += &format!("tools = {}\n", list(&tools));
    let others: Vec<String> = pyproject
        .iter()
        .flat_map(extras_and_groups)
        .filter(|entry| !tools.contains(entry))
        .collect();
    if !others.is_empty() {
        text += &format!("# The tests may also need some of: {}\n", list(&others));
    }
    let run = toml::Value::from(tests.step.run);
    text += &format!("\n[[step]]\nname = \"tests\"\nrun = {run}\n");
    if !tests.step.default_args.is_empty() {
        text += &format!("default-args = {}\n", list(&tests.step.default_args));
    }
    Ok(text)
}

/// Returns the oldest and the newest Python version that the project supports and this machine has.
fn pythons(root: &Path, pyproject: Option<&PyProject>, context: &Context) -> Vec<String> {
    let mut declared = BTreeSet::<u64>::new();
    for file in BUILD_FILES.map(|name| text::read(&root.join(name), name)) {
        let Ok(file) = file else { continue };
        for rest in file
            .text
            .split("Programming Language :: Python :: 3.")
            .skip(1)
        {
            let minor = rest.split(|c: char| !c.is_ascii_digit()).next();
            declared.extend(minor.and_then(|minor| minor.parse::<u64>().ok()));
        }
    }
    let of_setuptools = Setuptools::read(root).requires_python;
    let range = pyproject
        .and_then(PyProject::requires_python)
        .or(of_setuptools.as_ref());
    let found = interpreter::all(context).filter_map(|(_, probe)| Some(probe.ok()?.target));
    let minors: BTreeSet<u64> = found
        .filter(|target| {
            target.implementation == Implementation::CPython
                && !target.free_threaded()
                && target.version.is_stable()
        })
        .filter(|target| range.map_or(target.minor() >= 9, |range| range.contains(&target.version)))
        .map(|target| target.minor())
        .filter(|minor| declared.is_empty() || declared.contains(minor))
        .collect();
    let oldest_and_newest: BTreeSet<&u64> =
        minors.first().into_iter().chain(minors.last()).collect();
    oldest_and_newest
        .into_iter()
        .map(|minor| format!("3.{minor}"))
        .collect()
}

/// Returns each of the project's extras and dependency groups as an entry for `deps.tools`.
fn extras_and_groups(pyproject: &PyProject) -> Vec<String> {
    let extras = pyproject
        .metadata(true)
        .into_iter()
        .flat_map(|metadata| metadata.extras)
        .map(|name| format!(".[{name}]"));
    extras
        .chain(
            pyproject
                .groups()
                .keys()
                .map(|name| format!("--group {name}")),
        )
        .collect()
}
