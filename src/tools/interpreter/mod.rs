//! Finds Python interpreters. envgrid identifies each one by running it, and never by its file
//! name.

mod development;
pub mod discover;
pub mod installed;
mod locations;
mod registry;

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::discover::Candidate;
use self::locations::SearchPaths;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::process::{Command, interrupt};
use crate::base::{files, paths, text};
use crate::cache::context::Context;
use crate::python::{Mismatch, PythonRequest, Specifier, Target, Version};

const PROBE: &str = include_str!("probe.py");

/// The name of a place that is searched for interpreters.
type Source = &'static str;

/// A Python interpreter, as `probe.py` describes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub prefix: PathBuf,
    pub target: Target,
    /// The pip wheel that comes with the interpreter, if there is one.
    pub bundled_pip: Option<PathBuf>,
    /// The header directory that the interpreter reports, which may be wrong.
    include: PathBuf,
    /// The `sysconfig` variables that describe its library, which may also be wrong.
    config: BTreeMap<String, String>,
    /// The place where the interpreter was found, such as `pyenv`.
    #[serde(skip)]
    pub source: Source,
    /// These locks keep an interpreter that envgrid installed from being pruned.
    #[serde(skip)]
    locks: Arc<[FileLock]>,
}

/// The reason why a file is not used as an interpreter. Each message is printed after the file's
/// path.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    /// This is the only rejection that is cached, and it is stored under this name.
    #[error("is older than 3.6")]
    #[serde(rename = "is older than 3.6")]
    TooOld,
    #[error("does not exist")]
    Missing,
    #[error("{0}")]
    CannotStart(String),
    #[error("does not run ({ending}): {last_line}")]
    Fails { ending: String, last_line: String },
    #[error("is not a Python that envgrid supports")]
    Unknown,
    #[error(transparent)]
    #[serde(skip)]
    Mismatch(#[from] Mismatch),
}

#[derive(serde_tuple::Serialize_tuple)]
struct FingerprintKey<'a> {
    executable: String,
    version: &'a Version,
    stamp: Option<files::Stamp>,
}

impl Interpreter {
    /// Runs the interpreter at `path` to learn about it, or reads the result from the cache.
    pub fn probe(path: &Path, context: &Context) -> Result<Self, Rejection> {
        let real = fs_err::canonicalize(path).map_err(|_| Rejection::Missing)?;
        // On Windows, canonical paths start with `\\?\`, which many programs do not accept.
        let path = if cfg!(windows) { path } else { &real };
        context.cached_probe(PROBE, path, || {
            let probed = run_probe(path, context);
            // The result for a launcher script is not cached, because the script may start a
            // different interpreter next time.
            let cacheable = match &probed {
                Ok(found) => {
                    fs_err::canonicalize(&found.executable)
                        .is_ok_and(|executable| executable == real)
                        || !is_script(path)
                }
                Err(rejection) => matches!(rejection, Rejection::TooOld) && !is_script(path),
            };
            (probed, cacheable)
        })
    }

    /// Returns the interpreter if it matches `request`, or else the reason why it does not.
    pub fn matching(self, request: &PythonRequest) -> Result<Self, Rejection> {
        request.check(&self.target)?;
        Ok(self)
    }

    /// Returns a digest that changes when the interpreter is replaced, even by one of the same
    /// version.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&FingerprintKey {
            executable: paths::text(&self.executable),
            version: &self.target.version,
            stamp: files::stamp_of(&self.executable),
        })
    }

    /// Returns the implementation and version for use in messages.
    pub fn describe(&self) -> String {
        let variant = if self.target.free_threaded() { "t" } else { "" };
        format!(
            "{} {}{variant}",
            self.target.implementation.name(),
            self.target.version
        )
    }
}

fn run_probe(path: &Path, context: &Context) -> Result<Interpreter, Rejection> {
    let mut command = Command::new(path, &context.clean_vars());
    command
        .args(["-I", "-B", "-c", PROBE])
        .timeout(Duration::from_secs(30));
    let output = command
        .capture()
        .map_err(|error| Rejection::CannotStart(error.message().to_owned()))?;
    if ["SyntaxError", "Unknown option: -I"]
        .iter()
        .any(|phrase| output.stderr.contains(phrase))
    {
        return Err(Rejection::TooOld);
    }
    if !output.termination.success() {
        return Err(Rejection::Fails {
            ending: output.termination.to_string(),
            last_line: text::tail(&output.stderr, 1).to_owned(),
        });
    }
    serde_json::from_str(text::tail(&output.stdout, 1)).map_err(|_| Rejection::Unknown)
}

/// Checks whether `path` is a launcher: a file in a `shims` directory, or one that starts with `#!`.
pub fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    let is_launcher = path.components().any(|part| part.as_os_str() == "shims");
    is_launcher
        || (std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
            && start == *b"#!")
}

/// Returns every candidate on this machine in order of preference, each with its interpreter or the
/// reason why it is unusable.
pub fn all(context: &Context) -> impl Iterator<Item = (Candidate, Result<Interpreter, Rejection>)> {
    let mut seen = HashSet::new();
    let search_paths = SearchPaths {
        platform: context.host.platform,
        vars: &context.host.vars,
        root: Path::new("/"),
    };
    discover::candidates(search_paths, || installed::executables(&context.store))
        .filter(move |candidate| {
            seen.insert(
                fs_err::canonicalize(&candidate.path).unwrap_or_else(|_| candidate.path.clone()),
            )
        })
        .map(|candidate| {
            let probed = Interpreter::probe(&candidate.path, context);
            let probed = probed.map(|python| Interpreter {
                source: candidate.source,
                ..python
            });
            (candidate, probed)
        })
}

/// Returns each usable interpreter once, in the order of preference. `--verbose` shows the others.
pub fn usable(context: &Context) -> Result<Vec<Interpreter>> {
    let mut found: Vec<Interpreter> = Vec::new();
    for (candidate, probed) in all(context) {
        interrupt::check()?;
        match probed {
            Ok(python) => {
                if !found
                    .iter()
                    .any(|earlier| earlier.executable == python.executable)
                {
                    found.push(python);
                }
            }
            Err(rejection) => context.report.detail(format!("{candidate} {rejection}")),
        }
    }
    Ok(found)
}

/// Returns the first interpreter that matches `request`, and prefers a final release to a
/// pre-release. It never installs one. A path in `request` is relative to `root`.
pub fn find(request: &PythonRequest, root: &Path, context: &Context) -> Result<Interpreter> {
    if let Some(path) = request.path() {
        let path = root.join(path);
        let path = discover::in_prefix(&path, context.host.platform)
            .into_iter()
            .next()
            .unwrap_or(path);
        return Interpreter::probe(&path, context)
            .map(|python| Interpreter {
                source: "path",
                ..python
            })
            .map_err(|rejection| {
                Error::setup(format!("the Python at {} {rejection}", path.display()))
            });
    }
    let mut rejected = Vec::new();
    let mut prerelease = None;
    for (candidate, probed) in all(context) {
        interrupt::check()?;
        let matching = probed.and_then(|found| found.matching(request));
        let held = match matching {
            Ok(found) => Ok(installed::hold(found, &candidate.path, context)?),
            Err(rejection) => Err(rejection),
        };
        match held {
            Ok(_) if !candidate.path.exists() => {
                rejected.push(format!("{candidate} was just removed"))
            }
            Ok(found) if found.target.version.any_prerelease() => {
                prerelease.get_or_insert(found);
            }
            Ok(found) => return Ok(found),
            Err(rejection) => rejected.push(format!("{candidate} {rejection}")),
        }
    }
    prerelease.ok_or_else(|| {
        Error::setup(format!("no Python {request} was found"))
            .detail(rejected.join("\n"))
            .hint("install this Python, and add its directory to PATH or ENVGRID_PYTHON_PATH; `envgrid python list` shows the interpreters that envgrid finds")
    })
}

/// Returns an interpreter for work that any Python can do.
pub fn any(context: &Context) -> Result<Interpreter> {
    find(
        &PythonRequest::range(&Specifier::default()),
        Path::new(""),
        context,
    )
}
