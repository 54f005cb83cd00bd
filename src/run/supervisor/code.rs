//! Installs the supervisor's Python code, and makes every Python process of a step load it.
//!
//! Three mechanisms cover each other. A `.pth` file reaches the cell's interpreter, whatever a step
//! does to `PYTHONPATH`. A `sitecustomize` module on `PYTHONPATH` reaches other interpreters. A
//! pytest that neither of them reaches cannot import the plugin in `PYTEST_PLUGINS`, and fails.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::{files, paths, text};
use crate::cache::store::Bucket;
use crate::cell::variables::{PYTEST_PLUGINS, TemplateValues};
use crate::python::venv;

const DIRECTORY_VARIABLE: &str = "ENVGRID_SUPERVISOR_CODE";

/// The content of the `.pth` file. It does nothing outside a step.
const LOADER: &str = "import os, sys; _directory = os.environ.get('ENVGRID_SUPERVISOR_CODE', ''); \
    '_envgrid_startup' not in sys.modules and os.path.isdir(_directory) \
    and (sys.path.append(_directory), __import__('_envgrid_startup'))\n";

macro_rules! include_modules {
    ($directory:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!($directory, $name)))),*]
    };
}

const MODULES: [(&str, &str); 7] = include_modules![
    "python/":
    "sitecustomize.py",
    "_envgrid_startup.py",
    "_envgrid_job.py",
    "_envgrid_runner.py",
    "_envgrid_pytest.py",
    "_envgrid_suite.py",
    "_envgrid_unittest.py"
];
const AFFECTED_MODULES: [(&str, &str); 8] = include_modules![
    "../affected/python/":
    "_envgrid_affected.py",
    "_envgrid_caches.py",
    "_envgrid_calls.py",
    "_envgrid_coverage.py",
    "_envgrid_effects.py",
    "_envgrid_imports.py",
    "_envgrid_inputs.py",
    "_envgrid_recorder.py"
];

/// The supervisor's modules. They stay in the cache for as long as this value lives.
pub struct SupervisorCode {
    directory: PathBuf,
    _lock: FileLock,
}

impl SupervisorCode {
    pub fn install(values: &TemplateValues<'_>) -> Result<Self> {
        let (store, report) = (&values.cell.context.store, &values.cell.report);
        let key = Digest::of_kind("supervisor", &(MODULES, AFFECTED_MODULES));
        let resource = "the supervisor";
        let lock = store.lock_shared(&store.path(Bucket::Stubs, &key), resource, report)?;
        let directory =
            store.get_or_create_directory(Bucket::Stubs, &key, resource, report, |directory| {
                for (name, code) in MODULES.into_iter().chain(AFFECTED_MODULES) {
                    fs_err::write(directory.join(name), code)?;
                }
                // A step may run its commands as another user.
                Ok::<_, Error>(files::make_executable(directory)?)
            })?;
        if !values.cell.plan.is_job() {
            install_loader(&venv::site_packages(&values.env()))?;
        }
        Ok(Self {
            directory,
            _lock: lock,
        })
    }

    /// Makes the Python processes that get `vars` load the code.
    pub fn add_to(&self, vars: &mut Vars) -> Result<()> {
        vars.set(DIRECTORY_VARIABLE, &self.directory);
        add_to_python_path(vars)
    }
}

/// Puts the code that `vars` names on their `PYTHONPATH`, unless it is there.
pub fn add_to_python_path(vars: &mut Vars) -> Result<()> {
    match vars.path(DIRECTORY_VARIABLE) {
        Some(directory) if !vars.paths("PYTHONPATH").contains(&directory) => vars
            .extend_path("PYTHONPATH", &[paths::text(&directory)], &[])
            .map_err(Error::setup),
        _ => Ok(()),
    }
}

/// Makes a pytest that gets `vars` fail unless it can import the plugin.
pub fn require_plugin(vars: &mut Vars) {
    let others = vars.non_empty(PYTEST_PLUGINS).into_iter();
    let plugins = text::join(others.chain([venv::PYTEST_PLUGIN]), ",");
    vars.set(PYTEST_PLUGINS, plugins);
}

/// Writes the `.pth` file to the directory `site_packages`, and returns its path.
pub fn install_loader(site_packages: &Path) -> Result<PathBuf> {
    let loader = site_packages.join(venv::SUPERVISOR_LOADER);
    if std::fs::read(&loader).ok().as_deref() == Some(LOADER.as_bytes()) {
        return Ok(loader);
    }
    match files::write(&loader, LOADER) {
        // `PYTHONPATH` still reaches an environment that cannot be changed.
        Err(error) if files::is_read_only_error(&error) => {}
        result => result?,
    }
    Ok(loader)
}
