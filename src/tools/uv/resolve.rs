//! Resolves requirements with `uv pip compile`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use tempfile::TempDir;

use super::index_config::Index;
use super::{BuildSettings, Cutoff, Failure, Uv, failure, foreign, write_input};
use crate::base::diagnostic::Error;
use crate::base::files;
use crate::base::process::Command;
use crate::deps::pylock::{PYLOCK_HEAD, ResolvedPackages};
use crate::deps::pyproject::uv::Scoped;
use crate::python::{Name, Requirement, Target, Version};
use crate::tools::interpreter::Interpreter;

/// The packages that may get a pre-release even if a final release meets the requirements.
#[derive(Debug, Clone)]
pub enum Prereleases {
    All,
    Only(BTreeSet<Name>),
}

impl Default for Prereleases {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

/// The contents of uv's input files, which decide the packages in a resolution.
#[derive(Debug, Clone)]
pub struct PackageSet {
    pub requirements: Vec<Requirement>,
    pub constraints: Vec<String>,
    pub overrides: Vec<Requirement>,
    pub excludes: BTreeSet<Name>,
    /// The packages that must come from the index that `deps.index` assigns to them.
    pub scoped: BTreeSet<Name>,
    /// The dependencies of particular packages that uv must not follow.
    pub scoped_excludes: Vec<Scoped<Name>>,
}

/// The rules by which uv chooses among the releases that the requirements allow. Without a rule, uv
/// chooses the highest version.
#[derive(Debug, Clone, Default)]
pub struct VersionRules {
    /// The versions that packages must have if they are in the resolution.
    pub exact: BTreeMap<Name, Version>,
    /// The versions to keep if they still meet the requirements.
    pub preferred: BTreeMap<Name, Version>,
    /// The packages that get the lowest version that their requirements allow.
    pub lowest: BTreeSet<Name>,
    /// The packages that must come from a wheel.
    pub only_binary: BTreeSet<Name>,
    pub pre: Prereleases,
}

/// The inputs of one `uv pip compile` call.
pub struct CompileRequest<'a> {
    pub packages: &'a PackageSet,
    pub versions: &'a VersionRules,
    pub cutoff: &'a Cutoff,
}

/// The name of a placeholder wheel. `--resolution=lowest-direct` lowers every direct requirement,
/// so the requirements that must not be lowered become dependencies of this wheel.
const INDIRECT_WHEEL: &str = "envgrid_rest";

/// The result of one `uv pip compile` call.
pub struct CompileOutcome {
    pub lock: Result<ResolvedPackages, Failure>,
    /// The packages that the cutoff excluded only because their files have no upload time.
    pub undated: BTreeSet<Name>,
}

impl Uv<'_> {
    /// Resolves the request for `target`. uv uses `python` if it has to build a package to learn
    /// its requirements.
    pub fn resolve(
        &self,
        request: &CompileRequest<'_>,
        builds: &BuildSettings,
        target: &Target,
        python: &Interpreter,
    ) -> Result<CompileOutcome, Error> {
        let directory = self.context.store.temp_dir()?;
        let mut command = self.compile(request, target, python, &directory)?;
        self.apply_builds(
            &mut command,
            builds,
            &request.packages.scoped_excludes,
            directory.path(),
        )?;
        write_preferences(&directory, &request.versions.preferred)?;
        command.arg("--output-file=pylock.toml");
        let mut outcome = self.run_compile(&command, &directory)?;
        let outdated = match &outcome.lock {
            Ok(lock) => self.republished(lock),
            Err(failure) => failure.changed_package().into_iter().collect(),
        };
        if !outdated.is_empty() && !self.is_refreshing() && !self.context.offline {
            self.refresh_packages(&mut command, &outdated, directory.path())?;
            write_preferences(&directory, &request.versions.preferred)?;
            outcome = self.run_compile(&command, &directory)?;
        }
        if let Ok(lock) = &outcome.lock {
            self.remember_files(lock)?;
        }
        Ok(outcome)
    }

    fn run_compile(&self, command: &Command, directory: &TempDir) -> Result<CompileOutcome, Error> {
        let output = self.run(command)?;
        let lock = if output.termination.success() {
            let lock = ResolvedPackages::parse(&output.stdout, directory.path(), self.root);
            let mut lock =
                lock.map_err(|why| Error::setup(format!("cannot read uv's lock: {why}")))?;
            lock.packages
                .retain(|package| Ok(&package.name) != INDIRECT_WHEEL.parse().as_ref());
            lock.redact_urls(&self.sources.variables);
            // Without a hash, a local file could change unnoticed.
            lock.hash_local_files(self.root)?;
            Ok(lock)
        } else {
            Err(self.failure(&output.stderr))
        };
        Ok(CompileOutcome {
            lock,
            undated: failure::undated(&output.stderr),
        })
    }

    /// Returns the files of the requested releases, without their dependencies. A release may be on
    /// any of the indexes, so the caller must check its files against known hashes.
    pub fn find_files(
        &self,
        request: &CompileRequest<'_>,
        target: &Target,
        python: &Interpreter,
    ) -> Result<ResolvedPackages, Failure> {
        let directory = self.context.store.temp_dir()?;
        let mut command = self.compile(request, target, python, &directory)?;
        command.args(["--no-deps", "--output-file=pylock.toml"]);
        // The wider search comes second, because it hides that an index refused a login.
        let output = match self.run_checked(&command) {
            Err(Failure::Unsolvable(_)) => {
                self.run_checked(command.arg("--index-strategy=unsafe-first-match"))?
            }
            other => other?,
        };
        let mut lock = ResolvedPackages::parse(&output.stdout, directory.path(), self.root)
            .map_err(|why| Error::setup(format!("cannot read uv's lock: {why}")))?;
        lock.redact_urls(&self.sources.variables);
        Ok(lock)
    }

    /// Resolves the request, and returns for each package the packages that require it.
    pub fn dependents(
        &self,
        request: &CompileRequest<'_>,
        target: &Target,
        python: &Interpreter,
    ) -> Result<BTreeMap<Name, Vec<Name>>, Failure> {
        let directory = self.context.store.temp_dir()?;
        let output = self.run_checked(
            self.compile(request, target, python, &directory)?
                .arg("--annotation-style=line"),
        )?;
        let entry = |line: &str| {
            let (pin, via) = line.split_once("# via ")?;
            let name = pin.split(|c| !Name::is_name_char(c)).next()?.parse().ok()?;
            Some((
                name,
                via.split(',')
                    .filter_map(|name| name.trim().parse().ok())
                    .collect(),
            ))
        };
        Ok(output.stdout.lines().filter_map(entry).collect())
    }

    /// Writes the input files to `directory`, and returns the command that resolves them.
    fn compile(
        &self,
        request: &CompileRequest<'_>,
        target: &Target,
        python: &Interpreter,
        directory: &TempDir,
    ) -> Result<Command, Error> {
        let (packages, versions) = (request.packages, request.versions);
        let mut command = self.pip("compile", &python.executable)?;
        command
            .cwd(directory.path())
            .arg("--no-header")
            .args(request.cutoff.arguments());
        let is_direct = |requirement: &&Requirement| {
            versions.lowest.is_empty()
                || requirement.url.is_some()
                || requirement
                    .name
                    .as_ref()
                    .is_some_and(|name| versions.lowest.contains(name))
        };
        let (direct, indirect): (Vec<&Requirement>, Vec<&Requirement>) =
            packages.requirements.iter().partition(is_direct);
        let mut lines: Vec<String> = direct.iter().map(ToString::to_string).collect();
        if !indirect.is_empty() {
            lines.push(write_indirect_wheel(directory, &indirect)?);
        }
        command.arg(write_input(directory, "requirements.in", lines)?);
        if !packages.scoped.is_empty() {
            command.arg(write_input(
                directory,
                "pyproject.toml",
                [self.scoping_project(&packages.scoped)?],
            )?);
        }
        let exact = versions
            .exact
            .iter()
            .map(|(name, version)| format!("{name}=={version}"));
        let files: [(&str, Vec<String>); 3] = [
            (
                "constraints",
                exact.chain(packages.constraints.iter().cloned()).collect(),
            ),
            (
                "overrides",
                packages.overrides.iter().map(ToString::to_string).collect(),
            ),
            (
                "excludes",
                packages.excludes.iter().map(ToString::to_string).collect(),
            ),
        ];
        for (option, lines) in files.iter().filter(|(_, lines)| !lines.is_empty()) {
            command.arg(format!("--{option}")).arg(write_input(
                directory,
                &format!("{option}.in"),
                lines,
            )?);
        }
        command.args(
            versions
                .only_binary
                .iter()
                .map(|name| format!("--only-binary={name}")),
        );
        if *target != python.target {
            foreign::describe_target(&mut command, target, &python.target)?;
        }
        command.args((!versions.lowest.is_empty()).then_some("--resolution=lowest-direct"));
        command.args(self.is_refreshing().then_some("--refresh"));
        match &versions.pre {
            Prereleases::All => command.arg("--prerelease=allow"),
            Prereleases::Only(names) => command.args(
                names
                    .iter()
                    .map(|name| format!("--prerelease-package={name}=allow")),
            ),
        };
        Ok(command)
    }

    /// Returns a `pyproject.toml` that ties each of `names` to its index. A project's
    /// `tool.uv.sources` is the only way to tell this to uv.
    fn scoping_project(&self, names: &BTreeSet<Name>) -> Result<String, Error> {
        let is_scoped = |index: &&Index| !index.packages.is_empty();
        let indexes: Vec<&Index> = self.indexes()?.iter().filter(is_scoped).collect();
        let mut sources = toml::Table::new();
        for index in &indexes {
            for name in index.packages.iter().filter(|name| names.contains(name)) {
                let source = toml::Table::from_iter([("index".into(), index.name.as_str().into())]);
                sources.entry(name.as_str()).or_insert(source.into());
            }
        }
        let dependencies: Vec<&str> = names.iter().map(Name::as_str).collect();
        let entries: Vec<toml::Table> = indexes.iter().map(|index| index.entry()).collect();
        let project = toml::toml! {
            [project]
            name = "deps-index"
            version = "0"
            dependencies = dependencies
            [tool.uv]
            sources = sources
            index = entries
        };
        Ok(project.to_string())
    }
}

/// Writes the versions to keep. uv reads them from the output file that it is about to replace.
fn write_preferences(
    directory: &TempDir,
    preferred: &BTreeMap<Name, Version>,
) -> Result<(), Error> {
    if preferred.is_empty() {
        return Ok(files::remove(&directory.path().join("pylock.toml"))?);
    }
    let entry = |(name, version)| format!("[[packages]]\nname = '{name}'\nversion = '{version}'");
    let lines = std::iter::once(PYLOCK_HEAD.to_owned()).chain(preferred.iter().map(entry));
    write_input(directory, "pylock.toml", lines).map(drop)
}

/// Writes an empty wheel that depends on `requirements`, and returns its path relative to `directory`.
fn write_indirect_wheel(
    directory: &TempDir,
    requirements: &[&Requirement],
) -> std::io::Result<String> {
    let name = format!("./{INDIRECT_WHEEL}-0-py3-none-any.whl");
    let mut wheel = zip::ZipWriter::new(fs_err::File::create(directory.path().join(&name))?);
    let dist_info = format!("{INDIRECT_WHEEL}-0.dist-info");
    let requires: String = requirements
        .iter()
        .map(|requirement| format!("Requires-Dist: {requirement}\n"))
        .collect();
    for (file, text) in [
        (
            "METADATA",
            format!("Metadata-Version: 2.1\nName: {INDIRECT_WHEEL}\nVersion: 0\n{requires}"),
        ),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned(),
        ),
        (
            "RECORD",
            format!("{dist_info}/METADATA,,\n{dist_info}/WHEEL,,\n{dist_info}/RECORD,,\n"),
        ),
    ] {
        wheel.start_file(
            format!("{dist_info}/{file}"),
            zip::write::SimpleFileOptions::default(),
        )?;
        wheel.write_all(text.as_bytes())?;
    }
    wheel.finish()?;
    Ok(name)
}
