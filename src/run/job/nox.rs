//! Runs nox itself, from an environment in the cache, to list a noxfile's sessions and to run one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::time::Period;
use crate::base::{files, paths, text};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::pyproject::PyProject;
use crate::deps::requirements::DependencyInputs;
use crate::python::{PythonRequest, venv};
use crate::tools::interpreter::Interpreter;
use crate::tools::provision;
use crate::tools::uv::index_config::IndexConfig;
use crate::tools::uv::{Cutoff, Uv};

/// The exit code with which the driver says that nox skipped the session.
pub const SKIPPED_EXIT_CODE: i32 = 75;
/// The driver calls functions of nox that are not public, so the release is fixed.
const NOX_REQUIREMENT: &str = "nox==2026.12.24";
const DRIVER: &str = include_str!("nox_driver.py");
/// The oldest Python that the latest nox supports.
const OLDEST_MINOR: u64 = 10;
const LIST_TIMEOUT: Duration = Duration::from_secs(120);
/// The most times that the driver can ask for more packages.
const MAX_ROUNDS: usize = 8;

#[derive(Debug, Deserialize)]
pub struct NoxSession {
    /// The name that `nox --list` shows.
    pub name: String,
    /// The name without the Python version and the parameters.
    pub function: String,
    /// The other names and the tags that select it.
    pub labels: Vec<String>,
    pub python: Option<String>,
    pub line: usize,
    pub is_default: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Answer {
    /// The sessions, with the default ones first, and whether a missing Python is an error.
    Sessions(Vec<NoxSession>, bool),
    /// The noxfile needs these packages.
    Requirements(Vec<String>),
    Error(String),
}

/// Creates `environment` on `python`, and installs `requirements` from the machine's indexes.
pub fn install_packages(
    environment: &Path,
    python: &Path,
    requirements: &[String],
    snapshot: Option<Timestamp>,
    context: &Context,
) -> Result<()> {
    let Context { host, report, .. } = context;
    let python = Interpreter::probe(python, context)
        .map_err(|error| Error::setup(format!("{} {error}", python.display())))?;
    let inputs = DependencyInputs::default();
    let installer = InstallerSettings::read(environment, host.platform, &host.vars)?;
    let sources = IndexConfig::of_machine(environment, &installer, &python.target, &host.vars);
    let mut vars = context.clean_vars();
    vars.set("UV_LINK_MODE", "copy");
    let uv = Uv::new(
        context,
        vars,
        environment,
        &inputs,
        &installer,
        &sources,
        report,
    );
    uv.create_environment(environment, &python.executable)?;
    let cutoff = snapshot.map_or_else(Cutoff::default, Cutoff::at);
    Ok(uv.install_lines(environment, requirements, &cutoff)?)
}

/// nox, with the packages that one noxfile needs.
struct Nox<'a> {
    noxfile: &'a Path,
    python: Interpreter,
    context: &'a Context,
}

impl<'a> Nox<'a> {
    fn new(
        noxfile: &'a Path,
        preferred: Option<Interpreter>,
        context: &'a Context,
    ) -> Result<Self> {
        let root = noxfile.with_file_name("");
        let python = match preferred.filter(|python| python.target.minor() >= OLDEST_MINOR) {
            Some(python) => python,
            None => {
                let pyproject = PyProject::read(&root, &root).ok().flatten();
                let allowed = pyproject.as_ref().and_then(PyProject::requires_python);
                let find = |range: String| {
                    let request = PythonRequest::range(&range.parse().map_err(Error::setup)?);
                    provision::python(&request, &root, context, &context.report)
                };
                let supported = format!(">=3.{OLDEST_MINOR}");
                let both = allowed.filter(|range| !range.to_string().contains('<'));
                find(both.map_or(supported.clone(), |range| format!("{range},{supported}")))?
            }
        };
        Ok(Self {
            noxfile,
            python,
            context,
        })
    }

    /// Returns the Python of an environment with `requirements`, which is renewed each month.
    fn provide(&self, requirements: &[String]) -> Result<(PathBuf, FileLock)> {
        let Context {
            store,
            report,
            host,
            ..
        } = self.context;
        let month = Period::Monthly.start(host.now);
        let key = Digest::of_kind(
            "nox",
            &(requirements, self.python.fingerprint(), month, DRIVER),
        );
        let lock = store.lock_shared(&store.path(Bucket::Tools, &key), "nox", report)?;
        let environment =
            store.get_or_create_directory(Bucket::Tools, &key, "nox", report, |directory| {
                let packages = requirements.join(", ");
                report.info(format!(
                    "installing {packages} for {}",
                    paths::file_name(self.noxfile)
                ));
                install_packages(
                    directory,
                    &self.python.executable,
                    requirements,
                    None,
                    self.context,
                )
                .map_err(|error| error.context(format!("cannot install {packages}")))?;
                Ok::<_, Error>(files::write(
                    &venv::site_packages(directory).join("envgrid_nox.py"),
                    DRIVER,
                )?)
            })?;
        Ok((venv::python(&environment), lock))
    }

    /// Returns the key of the cache entry that has the packages which the noxfile needed last time.
    fn compute_requirements_key(&self) -> Digest {
        let files = [self.noxfile, &self.noxfile.with_file_name("pyproject.toml")];
        Digest::of_kind(
            "nox-requirements",
            &files.map(|file| Digest::of_file(file).ok()),
        )
    }

    fn read_requirements(&self) -> Vec<String> {
        let cached = self
            .context
            .store
            .read(Bucket::Probes, &self.compute_requirements_key());
        cached.unwrap_or_else(|| vec![NOX_REQUIREMENT.to_owned()])
    }
}

/// Returns the sessions of `noxfile`, and whether a missing Python is an error. Fails if there are
/// more than `max_count`.
pub fn list_sessions(
    noxfile: &Path,
    max_count: usize,
    context: &Context,
) -> Result<(Vec<NoxSession>, bool)> {
    let nox = Nox::new(noxfile, None, context)?;
    let (name, directory) = (paths::file_name(noxfile), context.store.temp_dir()?);
    let answer_file = directory.path().join("answer.json");
    let mut requirements = nox.read_requirements();
    for _ in 0..MAX_ROUNDS {
        let (python, _lock) = nox.provide(&requirements)?;
        let output = Command::new(python, &context.clean_vars())
            .args(["-B", "-m", "envgrid_nox", "list"])
            .args([noxfile, &answer_file])
            .arg(max_count.to_string())
            .args(&requirements)
            .cwd(&noxfile.with_file_name(""))
            .timeout(LIST_TIMEOUT)
            .capture()?;
        let printed = format!("{}{}", output.stdout, output.stderr);
        let answer = files::read_json(&answer_file);
        files::remove(&answer_file)?;
        match answer {
            Some(Answer::Sessions(sessions, needs_python)) => {
                // A write error is ignored, because a session can still run if it imports nothing else.
                (context.store.write(
                    Bucket::Probes,
                    &nox.compute_requirements_key(),
                    &requirements,
                ))
                .ok();
                return Ok((sessions, needs_python));
            }
            Some(Answer::Requirements(more)) => requirements.extend(more),
            Some(Answer::Error(message)) => {
                return Err(Error::usage(message).context("cannot load the noxfile"));
            }
            None => {
                let message = format!(
                    "{name} stopped before it listed its sessions ({})",
                    output.termination
                );
                return Err(Error::usage(message).detail(text::tail(&printed, 15)));
            }
        }
    }
    Err(Error::usage(format!(
        "{name} imports too many packages that it does not declare"
    )))
}

/// Runs nox with `arguments`, on the cell's `python` if nox supports it. Returns the exit code.
pub fn run_session(
    arguments: &[String],
    python: &Path,
    vars: &Vars,
    context: &Context,
) -> Result<u8> {
    let named = arguments
        .iter()
        .skip_while(|word| *word != "--noxfile")
        .nth(1);
    let noxfile = context
        .host
        .cwd
        .join(named.map_or("noxfile.py", String::as_str));
    let base = Interpreter::probe(&files::resolve_links(python), context).ok();
    let nox = Nox::new(&noxfile, base, context)?;
    if context
        .store
        .read_bytes(Bucket::Probes, &nox.compute_requirements_key())
        .is_none()
    {
        list_sessions(&noxfile, usize::MAX, context)?;
    }
    let (python, _lock) = nox.provide(&nox.read_requirements())?;
    let mut command = Command::new(python, vars);
    command
        .args(["-m", "envgrid_nox", "run"])
        .args(arguments)
        .run_in_foreground()
}
