//! Runs uv, which resolves, builds and installs Python packages.

mod access;
mod built;
mod config;
mod failure;
mod foreign;
pub mod index_config;
mod install;
mod locate;
mod project;
mod republished;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::TempDir;

pub use self::built::Cache;
pub use self::config::cache_directory;
pub use self::failure::{Failure, InfrastructureError, is_syntax_error, relax_cutoff};
use self::index_config::{Index, IndexConfig};
pub use self::locate::locate;
pub use self::project::{ExportRequest, LOCK_VARIABLES, Part};
pub use self::resolve::{CompileOutcome, CompileRequest, PackageSet, Prereleases, VersionRules};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::process::{Captured, Command};
use crate::cache::context::Context;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::requirements::DependencyInputs;
pub use crate::deps::resolution::Cutoff;
use crate::python::{Name, Version};
use crate::tools::interpreter;

impl Cutoff {
    /// Returns the `--exclude-newer` options that apply this cutoff.
    pub fn arguments(&self) -> Vec<String> {
        let Some(date) = self.date else {
            return Vec::new();
        };
        let exceptions = self.except.iter().map(|(name, date)| match date {
            Some(date) => format!("--exclude-newer-package={name}={date}"),
            None => format!("--exclude-newer-package={name}=false"),
        });
        exceptions
            .chain([format!("--exclude-newer={date}")])
            .collect()
    }
}

/// The settings for building particular packages. They are part of the key under which uv caches a
/// built wheel.
#[derive(Debug, Clone, Default)]
pub struct BuildSettings {
    /// The environment variables for the build of each package.
    pub variables: BTreeMap<Name, BTreeMap<String, String>>,
    /// The extra packages to install in the build environment of each package.
    pub extra_dependencies: BTreeMap<Name, Vec<(Name, Option<Version>)>>,
    /// More requirements for the build environment of each package.
    pub extra_requirements: BTreeMap<Name, Vec<String>>,
    /// The packages that are built with the packages of the environment that they are installed in.
    pub without_isolation: BTreeSet<Name>,
    /// The conda prefix that all packages are built against.
    pub prefix: Option<String>,
    /// Whether uv gets an empty, temporary cache, so that it builds everything again.
    pub without_cache: bool,
}

/// Runs uv for one cell. The program is located, and its configuration is written, only when it is
/// first needed.
pub struct Uv<'a> {
    context: &'a Context,
    /// The base environment variables of uv, and therefore of each build.
    vars: Vars,
    root: &'a Path,
    inputs: &'a DependencyInputs,
    installer: &'a InstallerSettings,
    sources: &'a IndexConfig,
    report: &'a Reporter,
    setup: OnceLock<Result<Setup>>,
}

/// The program and configuration that all the uv commands of a cell share.
struct Setup {
    program: PathBuf,
    /// All the indexes, including uv's built-in default.
    indexes: Vec<Index>,
    config: toml::Table,
    vars: Vars,
    directory: TempDir,
    /// This lock keeps uv and its cache from being pruned.
    _held: FileLock,
}

impl<'a> Uv<'a> {
    pub fn new(
        context: &'a Context,
        vars: Vars,
        root: &'a Path,
        inputs: &'a DependencyInputs,
        installer: &'a InstallerSettings,
        sources: &'a IndexConfig,
        report: &'a Reporter,
    ) -> Self {
        Self {
            context,
            vars,
            root,
            inputs,
            installer,
            sources,
            report,
            setup: OnceLock::new(),
        }
    }

    fn setup(&self) -> Result<&Setup> {
        let prepare = || {
            let store = &self.context.store;
            let _held = store.lock_shared(&store.uv_cache(), "uv's cache", self.report)?;
            let program = locate(self.context, self.report)?;
            let mut indexes = self.sources.indexes.clone();
            if self.sources.builtin_default {
                let url = builtin_index(&program, self.context)?;
                indexes.insert(
                    indexes.len() - self.sources.after_default,
                    Index {
                        name: format!("{}-default", index_config::UNNAMED),
                        url,
                        ..Index::default()
                    },
                );
            }
            let directory = self.context.store.temp_dir()?;
            let (config, vars) = self.configure(&indexes, directory.path())?;
            Ok(Setup {
                program,
                indexes,
                config,
                vars,
                directory,
                _held,
            })
        };
        self.setup
            .get_or_init(prepare)
            .as_ref()
            .map_err(Error::clone)
    }

    /// Returns all the indexes in order of priority, including uv's built-in default.
    pub fn indexes(&self) -> Result<&[Index]> {
        Ok(&self.setup()?.indexes)
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let setup = self.setup()?;
        let mut command = Command::new(&setup.program, &setup.vars);
        command
            .args(arguments)
            .args(["--color=never", "--no-progress"])
            .cwd(setup.directory.path());
        Ok(command)
    }

    /// Returns a `uv pip` command with the options that it needs to reach an index or to build.
    fn pip(&self, subcommand: &str, python: &Path) -> Result<Command> {
        let mut command = self.command(&["pip", subcommand])?;
        command.arg("--python").arg(python);
        let options = &self.inputs.options;
        command.args(
            self.sources
                .find_links
                .iter()
                .map(|link| format!("--find-links={link}")),
        );
        command.args(
            options
                .no_binary
                .iter()
                .map(|name| format!("--no-binary={name}")),
        );
        command.args(
            options
                .only_binary
                .iter()
                .map(|name| format!("--only-binary={name}")),
        );
        command.args(options.config_settings.iter().map(
            |setting| match setting.strip_prefix(':') {
                Some(for_all) => format!("--config-setting={for_all}"),
                None => format!("--config-settings-package={setting}"),
            },
        ));
        Ok(command)
    }

    fn run(&self, command: &Command) -> Result<Captured> {
        self.report.detail(format!("$ {command}"));
        let output = command.capture()?;
        self.report.detail(output.stderr.trim_end());
        Ok(output)
    }

    /// Runs a command, and classifies its error if it fails.
    fn run_checked(&self, command: &Command) -> Result<Captured, Failure> {
        let output = self.run(command)?;
        if output.termination.success() {
            Ok(output)
        } else {
            Err(self.failure(&output.stderr))
        }
    }

    /// Runs a command that may build packages. If the cutoff excludes a build tool, the command
    /// runs again with that tool exempt from the cutoff. If a file is not the expected one, it runs
    /// again without uv's cached copy.
    fn build(&self, command: &Command, cutoff: &Cutoff) -> Result<(), Failure> {
        let (mut command, mut cutoff) = (command.clone(), cutoff.clone());
        let (mut refreshed, mut uses_cache) = (BTreeSet::new(), true);
        let mut directories = Vec::new();
        loop {
            let output = self.run(command.clone().args(cutoff.arguments()))?;
            if output.termination.success() {
                return Ok(());
            }
            let failure = self.failure(&output.stderr);
            if let Some(name) = failure.changed_package()
                && uses_cache
                && !self.context.offline
            {
                if refreshed.insert(name.clone()) {
                    let directory = self.context.store.temp_dir()?;
                    self.refresh_packages(&mut command, &[name].into(), directory.path())?;
                    directories.push(directory);
                } else {
                    // uv does not refresh a file that the index once called immutable.
                    command.arg("--no-cache");
                    uses_cache = false;
                }
                continue;
            }
            let undated = failure::undated(&output.stderr);
            let lifted = cutoff.exempt(undated.into_iter().chain(failure.excluded_by_cutoff()));
            if lifted.is_empty() {
                return Err(failure);
            }
            for name in lifted {
                self.report.note(Note::new(
                    "undated",
                    format!(
                        "the build tool {name} is not available at the snapshot, so it is resolved without the snapshot"
                    ),
                ));
            }
        }
    }
}

/// Writes an input file for uv, and returns its name. The name is enough, because uv runs in
/// `directory`.
fn write_input<'n>(
    directory: &TempDir,
    name: &'n str,
    lines: impl IntoIterator<Item = impl ToString>,
) -> Result<&'n str> {
    let text: String = lines
        .into_iter()
        .map(|line| line.to_string() + "\n")
        .collect();
    fs_err::write(directory.path().join(name), text)?;
    Ok(name)
}

/// Returns the URL of the index that uv uses when no index is configured.
fn builtin_index(program: &Path, context: &Context) -> Result<String> {
    let python = interpreter::any(context)?;
    let mut reason = String::new();
    let answer: Option<String> = context.cached_probe("default index", program, || {
        let mut vars = context.clean_vars();
        vars.retain(|name| !name.starts_with("UV_"));
        let mut command = Command::new(program, &vars);
        command.args([
            "pip",
            "compile",
            "-",
            "--emit-index-url",
            "--no-config",
            "--no-cache",
            "--offline",
            "--python",
        ]);
        let (stdout, stderr) = match command.arg(&python.executable).capture() {
            Ok(output) => (output.stdout, output.stderr),
            Err(error) => (String::new(), error.message().to_owned()),
        };
        reason = stderr;
        let url = stdout
            .lines()
            .find_map(|line| line.strip_prefix("--index-url "))
            .map(str::to_owned);
        let cacheable = url.is_some();
        (url, cacheable)
    });
    answer.ok_or_else(|| {
        Error::setup("cannot find out which index uv uses by default")
            .detail(reason.trim())
            .hint("set UV_DEFAULT_INDEX to the URL of your index")
    })
}
