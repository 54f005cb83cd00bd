//! Installs a missing interpreter in the cache. This does not need root.

mod conda_forge;
mod standalone;

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::interpreter::{self, Interpreter, discover, installed};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::{Note, Reporter};
use crate::base::files;
use crate::base::host::{Arch, Platform};
use crate::base::process::interrupt;
use crate::cache::context::Context;
use crate::python::{Implementation, PythonRequest, Version};

const INSTALL_VARIABLE: &str = "ENVGRID_PYTHON_INSTALL";
const SECONDS_PER_YEAR: u64 = 31_556_952;

#[derive(serde_tuple::Serialize_tuple)]
struct PythonKey<'a> {
    kind: &'static str,
    build: BuildKey,
    platform: Platform,
    arch: &'a Arch,
}

#[derive(serde_tuple::Serialize_tuple)]
struct BuildKey {
    implementation: Implementation,
    free_threaded: bool,
    versions: String,
}

#[derive(Clone, Copy)]
enum InstallMethod {
    Uv,
    CondaForge,
}

impl InstallMethod {
    fn name(self) -> &'static str {
        match self {
            Self::Uv => "through uv",
            Self::CondaForge => "from conda-forge",
        }
    }

    /// Installs an interpreter inside the empty directory `entry`, and returns its prefix.
    fn install(
        self,
        request: &PythonRequest,
        entry: &Path,
        context: &Context,
        report: &Reporter,
    ) -> Result<PathBuf> {
        match self {
            Self::Uv => standalone::install(request, entry, context, report),
            Self::CondaForge => conda_forge::install(request, entry, context, report),
        }
    }
}

/// Returns the first interpreter that matches `request`, and installs one if there is none.
pub fn python(
    request: &PythonRequest,
    root: &Path,
    context: &Context,
    report: &Reporter,
) -> Result<Interpreter> {
    let not_found = match interpreter::find(request, root, context) {
        Err(not_found) if request.path().is_none() => not_found,
        outcome => return outcome,
    };
    interrupt::check()?;
    let methods = install_methods(context)?;
    if let Some(reason) = reason_not_to_install(request, &methods, context) {
        return Err(not_found.detail(format!("envgrid did not install it, because {reason}.")));
    }

    let Context { host, store, .. } = context;
    let key = Digest::of(&PythonKey {
        kind: "python",
        build: BuildKey {
            implementation: request.implementation,
            free_threaded: request.free_threaded,
            versions: request.versions(),
        },
        platform: host.platform,
        arch: &host.arch,
    });
    let entry = store.path(installed::BUCKET, &key);
    let find = || {
        let works = installed::executable(&entry)
            .is_some_and(|path| Interpreter::probe(&path, context).is_ok());
        works
            .then(|| interpreter::find(request, root, context))
            .transpose()
    };
    let description = format!("the installation of Python {request}");
    store.get_or_create(&key, &description, report, find, || {
        try_methods(methods, request, &entry, not_found, context, report)
    })
}

/// Installs with the first method that works. If they all fail, returns `error` with the reason for
/// each failure added to it.
fn try_methods(
    methods: Vec<InstallMethod>,
    request: &PythonRequest,
    entry: &Path,
    mut error: Error,
    context: &Context,
    report: &Reporter,
) -> Result<Interpreter> {
    for method in methods {
        report.progress(format!("installing Python {request} {}", method.name()));
        match install(method, request, entry, context, report) {
            Ok(python) => {
                let message = format!(
                    "no Python {request} was found, so {} was installed {}",
                    python.describe(),
                    method.name()
                );
                report.note(Note::new("python-installed", message));
                return Ok(python);
            }
            Err(failure) => {
                files::remove(entry)?;
                interrupt::check()?;
                let reason = anstream::adapter::strip_str(&failure.explanation()).to_string();
                report.detail(&reason);
                error = error.detail(format!(
                    "It could not be installed {}: {reason}",
                    method.name()
                ));
            }
        }
    }
    Err(error)
}

fn install(
    method: InstallMethod,
    request: &PythonRequest,
    entry: &Path,
    context: &Context,
    report: &Reporter,
) -> Result<Interpreter> {
    files::remove(entry)?;
    fs_err::create_dir_all(entry)?;
    let prefix = method.install(request, entry, context, report)?;
    let path = discover::in_prefix(&prefix, context.host.platform)
        .into_iter()
        .next();
    let path =
        path.ok_or_else(|| Error::setup("the installed files do not include an interpreter"))?;
    let python = Interpreter::probe(&path, context)
        .and_then(|python| python.matching(request))
        .map_err(|reason| Error::setup(format!("the installed Python {reason}")))?;
    installed::mark_complete(entry, path.clone(), python.target.version.clone())?;
    let mut python = installed::hold(python, &path, context)?;
    python.source = installed::SOURCE;
    Ok(python)
}

/// Returns the methods to try, in order. conda-forge fails at once if micromamba is missing.
fn install_methods(context: &Context) -> Result<Vec<InstallMethod>> {
    let vars = &context.host.vars;
    match vars
        .non_empty(INSTALL_VARIABLE)
        .unwrap_or("auto")
        .to_ascii_lowercase()
        .as_str()
    {
        "auto" if standalone::has_mirror(vars) => {
            Ok(vec![InstallMethod::Uv, InstallMethod::CondaForge])
        }
        "auto" => Ok(vec![InstallMethod::CondaForge, InstallMethod::Uv]),
        "uv" => Ok(vec![InstallMethod::Uv]),
        "conda" => Ok(vec![InstallMethod::CondaForge]),
        "never" => Ok(Vec::new()),
        other => Err(Error::usage(format!("{INSTALL_VARIABLE} is `{other}`"))
            .hint("set it to auto, uv, conda or never")),
    }
}

/// Returns the reason why envgrid must not try to install the interpreter, if there is one.
fn reason_not_to_install(
    request: &PythonRequest,
    methods: &[InstallMethod],
    context: &Context,
) -> Option<&'static str> {
    let year = 1970 + Timestamp::now().as_second().unsigned_abs() / SECONDS_PER_YEAR;
    if !may_exist(request, year) {
        Some("there is no such release that envgrid can use")
    } else if methods.is_empty() {
        Some("ENVGRID_PYTHON_INSTALL is `never`")
    } else if context.host.vars.non_empty("ENVGRID_PYTHON_PATH").is_some() {
        Some("ENVGRID_PYTHON_PATH is set")
    } else if context.offline {
        Some("envgrid is offline")
    } else {
        None
    }
}

/// Checks whether a release that matches `request` can exist in `year`. Python has one minor
/// release each year, such as 3.14 in 2025, and its alphas appear a year earlier.
fn may_exist(request: &PythonRequest, year: u64) -> bool {
    let oldest = if request.free_threaded { 13 } else { 6 };
    let newest = (year.max(2025) - 2025) + 14 + 1;
    (oldest..=newest)
        .any(|minor| (0..50).any(|patch| request.allows_version(&Version::new([3, minor, patch]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_releases_are_recognised_without_the_network() {
        let exists = |request: &str| may_exist(&request.parse().unwrap(), 2026);
        for request in ["3.6", "3.16", "3.13t", "==3.11.4", "pypy", ">=3.10"] {
            assert!(exists(request), "{request}");
        }
        for request in ["3.99", "3.17", "2.7", "3.9t", ">=4", "3.12.99"] {
            assert!(!exists(request), "{request}");
        }
    }
}
