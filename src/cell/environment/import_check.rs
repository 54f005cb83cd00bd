//! Imports a cell's direct dependencies, and finds the packages that may have caused a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::Environment;
use crate::base::diagnostic::{Error, Result};
use crate::base::files;
use crate::base::process::Command;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::manifest::settings::Import;
use crate::python::venv::Owners;
use crate::python::{Name, venv};
use crate::tools::uv::Failure;

const SCRIPT: &str = include_str!("import_check.py");
const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Module names that distributions often install by accident, next to their real modules.
const STRAY_MODULES: [&str; 10] = [
    "test",
    "tests",
    "testing",
    "doc",
    "docs",
    "example",
    "examples",
    "benchmarks",
    "setup",
    "conftest",
];

/// The report that `import_check.py` writes about an import that failed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FailedImport {
    pub module: String,
    pub message: String,
    /// The files in the traceback, with the deepest frame last.
    files: Vec<String>,
    /// The modules that the error message names.
    named: Vec<String>,
    /// The module that was not found, if that is the error.
    pub missing: Option<String>,
    disk_is_full: bool,
    /// The packages that may have caused the failure, with the most likely first.
    #[serde(skip)]
    pub suspects: Vec<Name>,
}

impl FailedImport {
    /// Returns the packages that may have caused the failure, with the most likely first.
    ///
    /// The order is the owner of the deepest frame, the owners of the modules that the error names,
    /// the owners of the other frames, and the owner of the imported module.
    fn list_suspects(&self, owners: &Owners) -> Vec<Name> {
        let mut frames = self
            .files
            .iter()
            .rev()
            .filter_map(|file| owners.of_file(file));
        let deepest = frames.next();
        let named = self
            .named
            .iter()
            .filter_map(|module| owners.of_module(module));
        let all = deepest
            .into_iter()
            .chain(named)
            .chain(frames)
            .chain(owners.of_module(&self.module));
        all.cloned()
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }
}

/// The modules that a check imports.
pub enum ModuleSelection<'a> {
    Named(&'a [String]),
    /// The modules of the packages, except for those that are keys of the map.
    OfPackages(Vec<&'a Name>, &'a BTreeMap<String, String>),
}

/// Installs resolutions in a cell's environment, and imports their packages. The resolver gets this as an
/// argument, and has no other way to change the environment.
#[derive(Clone, Copy)]
pub struct ImportCheck<'a> {
    cell: &'a CellInputs<'a>,
}

impl<'a> ImportCheck<'a> {
    /// Returns `None` if the cell cannot run on this machine.
    pub fn new(cell: &'a CellInputs<'a>) -> Option<Self> {
        (!cell.has_assumed_interpreter()).then_some(Self { cell })
    }

    /// Takes the cell's lock, which a check needs, before the caller takes another one.
    pub fn lock_environment(self) -> Result<()> {
        self.cell.lock_directory()
    }

    /// Installs `resolution` without the local projects, and returns the first import that fails.
    pub fn find_failure(
        self,
        resolution: &Resolution,
        selection: ModuleSelection<'_>,
    ) -> Result<Option<FailedImport>, Failure> {
        Environment::dependencies_only(self.cell, resolution).sync()?;
        let modules = match selection {
            ModuleSelection::Named(modules) => modules.to_vec(),
            ModuleSelection::OfPackages(names, excluded) => {
                let mut modules = self.list_modules(&names);
                modules.retain(|module| !excluded.contains_key(module));
                modules
            }
        };
        let Some(mut failed) = import_modules(&modules, self.cell)? else {
            return Ok(None);
        };
        failed.suspects = failed.list_suspects(&Owners::read(&self.cell.plan.dir.environment()));
        Ok(Some(failed))
    }

    fn list_modules(self, names: &[&Name]) -> Vec<String> {
        let plan = self.cell.plan;
        let installed = venv::installed(&plan.dir.environment());
        let mut modules = Vec::new();
        for &name in names {
            let settings = plan.settings.deps.package.get(name);
            match (
                settings.and_then(|settings| settings.import.as_ref()),
                installed.get(name),
            ) {
                (Some(Import::Module(module)), _) => modules.push(module.clone()),
                (Some(Import::Probe(false)), _) | (_, None) => {}
                (_, Some(distribution)) => {
                    modules.extend(select_modules(name, &distribution.files()))
                }
            }
        }
        modules
    }
}

/// Imports `modules` with the cell's Python, and returns the first failure.
fn import_modules(modules: &[String], cell: &CellInputs<'_>) -> Result<Option<FailedImport>> {
    if modules.is_empty() {
        return Ok(None);
    }
    let values = TemplateValues::new(cell);
    let vars = values.activate()?.vars;
    let directory = cell.context.store.temp_dir()?;
    let report = directory.path().join("report.json");
    let mut command = Command::new(venv::python(&values.env()), &vars);
    command
        .args(["-I", "-c", SCRIPT])
        .arg(&report)
        .args(modules)
        .cwd(directory.path())
        .timeout(TIME_LIMIT);
    let output = super::with_bytecode_caching(cell, || command.capture())?;
    cell.report.detail(format!(
        "$ import {}\n{}",
        modules.join(", "),
        output.stderr
    ));
    match files::read_json::<FailedImport>(&report) {
        Some(failed) if failed.disk_is_full => Err(Error::setup(failed.message)),
        Some(failed) if failed.message.is_empty() => Ok(Some(FailedImport {
            message: output.termination.to_string(),
            ..failed
        })),
        None if !output.termination.success() => {
            Err(Error::setup("the cell's Python does not start").detail(output.stderr))
        }
        failed => Ok(failed),
    }
}

/// Returns the modules to import for the distribution `name`, given the files that it installed.
fn select_modules(name: &Name, files: &[String]) -> Vec<String> {
    let packages: BTreeSet<&str> = files
        .iter()
        .filter_map(|file| file.strip_suffix("/__init__.py"))
        .collect();
    let top_level_module = |file: &String| {
        // A directory without an `__init__.py` is a namespace package, such as `zope` in
        // `zope/interface`.
        let package = file
            .match_indices('/')
            .map(|(at, _)| &file[..at])
            .find(|directory| packages.contains(directory));
        let is_module = [".py", ".so", ".pyd"]
            .iter()
            .any(|ending| file.ends_with(ending));
        if !is_module {
            return None;
        }
        let module = package.or(file.split('.').next())?.replace('/', ".");
        let is_name =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
        module
            .split('.')
            .all(|part| is_name(part) && !part.starts_with('_') && !STRAY_MODULES.contains(&part))
            .then_some(module)
    };
    let all: BTreeSet<String> = files.iter().filter_map(top_level_module).collect();
    let same_name = all
        .iter()
        .find(|module| module.parse().as_ref() == Ok(name));
    let is_package = |module: &&String| packages.contains(module.replace('.', "/").as_str());
    match same_name {
        Some(module) => vec![module.clone()],
        None if all.iter().any(|module| is_package(&module)) => {
            all.iter().filter(is_package).cloned().collect()
        }
        None => all.into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_is_imported_by_its_own_modules() {
        for (name, files, expected) in [
            (
                "PyYAML",
                "yaml/__init__.py yaml/x/__init__.py _yaml/__init__.py tests/__init__.py",
                "yaml",
            ),
            (
                "zope.interface",
                "zope/interface/__init__.py zope.interface-nspkg.pth",
                "zope.interface",
            ),
            (
                "matplotlib",
                "matplotlib/__init__.py pylab.py mpl_toolkits/a/__init__.py",
                "matplotlib",
            ),
            (
                "fast",
                "fast.cpython-312-x86_64-linux-gnu.so ../../bin/run.py fast.libs/z.so",
                "fast",
            ),
            ("types-six", "six-stubs/__init__.pyi", ""),
        ] {
            let files: Vec<String> = files.split(' ').map(str::to_owned).collect();
            assert_eq!(
                select_modules(&name.parse().unwrap(), &files).join(" "),
                expected
            );
        }
    }
}
