//! Creates virtual environments, and installs and uninstalls their packages.

use std::path::Path;

use super::index_config::Index;
use super::{BuildSettings, Cache, Cutoff, Failure, Uv, failure, write_input};
use crate::base::diagnostic::Result;
use crate::base::process::Captured;
use crate::base::{paths, secret};
use crate::deps::pylock::{Package, ResolvedPackages};
use crate::python::Name;
use crate::tools::activation::Activation;

const COPY: &str = "--link-mode=copy";

impl Uv<'_> {
    /// Creates a relocatable environment: neither it nor the packages that are installed in it
    /// contain its path.
    pub fn create_environment(&self, env: &Path, python: &Path) -> Result<(), Failure> {
        let mut command = self.command(&["venv", "--no-project", "--relocatable"])?;
        self.run_checked(command.arg("--python").arg(python).arg(env))
            .map(drop)
    }

    /// Installs exactly the files in `lock`. `cutoff` applies to the tools that build any sdists
    /// among them. If `may_link` is true, uv may use hard links to a cache that envgrid owns.
    pub fn install(
        &self,
        (env, may_link): (&Path, bool),
        lock: &ResolvedPackages,
        cutoff: &Cutoff,
        builds: &BuildSettings,
    ) -> Result<Cache, Failure> {
        let directory = self.context.store.temp_dir()?;
        let mut lock = lock.clone();
        for package in &mut lock.packages {
            package.index = self.index_of(package)?;
            for url in package.urls_mut() {
                *url = self.sources.variables.reveal(url);
            }
            self.restore_credentials(package);
        }
        let mut command = self.pip("install", env)?;
        command.args((!may_link || !self.owns_cache()).then_some(COPY));
        command.arg("--requirements").arg(write_input(
            &directory,
            "pylock.toml",
            [lock.to_pylock(self.root, None)],
        )?);
        self.apply_builds(&mut command, builds, &[], directory.path())?;
        // With a lock, uv resolves only build requirements. An index that has `packages` can
        // therefore be a general index here without changing what the cell gets.
        let serves_a_build = |index: &&Index| {
            builds
                .extra_dependencies
                .values()
                .flatten()
                .map(|(name, _)| name)
                .chain(&self.inputs.tool.builds.from_own_index)
                .any(|name| index.packages.contains(name))
        };
        let build_indexes = self
            .indexes()?
            .iter()
            .filter(serves_a_build)
            .filter(|index| !index.flat);
        command.args(
            build_indexes
                .map(|index| format!("--index={}", secret::without_credentials(&index.url))),
        );
        self.build(command.cwd(directory.path()), cutoff)?;
        Ok(Cache {
            path: self.cache_for(builds, directory.path()),
            _directory: Some(directory),
        })
    }

    /// Resolves and installs the requirements of a build environment, with a single command. The
    /// files may be hard links to a cache that envgrid owns.
    pub fn install_lines(
        &self,
        env: &Path,
        lines: &[String],
        cutoff: &Cutoff,
    ) -> Result<(), Failure> {
        if lines.is_empty() {
            return Ok(());
        }
        let mut command = self.pip("install", env)?;
        command.args(self.is_refreshing().then_some("--refresh"));
        command.args((!self.owns_cache()).then_some(COPY));
        let directory = self.context.store.temp_dir()?;
        let constraints = self.build_constraints();
        if !constraints.is_empty() {
            let file = write_input(&directory, "constraints.in", constraints)?;
            command.cwd(directory.path()).args(["--constraints", file]);
        }
        // An index that a source names for a build requirement is searched first.
        let own = &self.inputs.tool.builds.from_own_index;
        for index in self
            .indexes()?
            .iter()
            .filter(|index| index.packages.iter().any(|name| own.contains(name)))
        {
            let option = if index.flat { "find-links" } else { "index" };
            command.arg(format!(
                "--{option}={}",
                secret::without_credentials(&index.url)
            ));
        }
        self.build(command.args(lines), cutoff)
    }

    /// Installs a local project without its dependencies. `path` is either its source, which is
    /// built again, or its wheel.
    pub fn install_project(
        &self,
        env: &Path,
        path: &Path,
        editable: bool,
        cutoff: &Cutoff,
        activation: &Activation,
    ) -> Result<(), Failure> {
        let mut command = self.pip("install", env)?;
        for (name, value) in activation
            .changes()
            .filter(|(name, _)| *name != "VIRTUAL_ENV" && !name.starts_with("UV_"))
        {
            command.set(name, value);
        }
        command
            .args(["--no-deps", "--no-sources", "--reinstall", COPY])
            .args(editable.then_some("--editable"));
        self.build(command.arg(paths::file_url(path)), cutoff)
    }

    /// Runs `uv pip SUBCOMMAND` with a step's own `arguments`, in `cwd`. Returns what it printed.
    pub fn run_pip(
        &self,
        subcommand: &str,
        python: &Path,
        arguments: &[String],
        (cwd, cutoff): (&Path, &Cutoff),
    ) -> Result<Captured> {
        let mut command = self.pip(subcommand, python)?;
        command.args(arguments).cwd(cwd);
        let mut cutoff = cutoff.clone();
        loop {
            let output = self.run(command.clone().args(cutoff.arguments()))?;
            if output.termination.success() {
                return Ok(output);
            }
            let notes = failure::relax_cutoff(&mut cutoff, &output.stderr);
            if notes.is_empty() {
                return Ok(output);
            }
            notes.into_iter().for_each(|note| self.report.note(note));
        }
    }

    /// Installs one local wheel, without its dependencies.
    pub fn install_wheel(&self, env: &Path, wheel: &Path) -> Result<(), Failure> {
        let mut command = self.pip("install", env)?;
        self.run_checked(
            command
                .args(["--no-deps", "--reinstall", "--no-cache", COPY])
                .arg(wheel),
        )
        .map(drop)
    }

    /// Returns the cache that uv uses unless [`BuildSettings::without_cache`] is set.
    pub fn cache(&self) -> Cache {
        Cache {
            path: super::cache_directory(self.context, self.root, self.installer),
            _directory: None,
        }
    }

    /// Returns whether uv's cache is part of envgrid's. The user's own environments link to any other.
    fn owns_cache(&self) -> bool {
        self.cache().path == self.context.store.uv_cache()
    }

    pub fn uninstall(&self, env: &Path, names: &[&Name]) -> Result<(), Failure> {
        if names.is_empty() {
            return Ok(());
        }
        let mut command = self.command(&["pip", "uninstall"])?;
        self.run_checked(
            command
                .arg("--python")
                .arg(env)
                .args(names.iter().map(|name| name.as_str())),
        )
        .map(drop)
    }

    /// Returns the index that a package most likely came from. uv needs to know it to apply the
    /// index's `cache-control` setting.
    fn index_of(&self, package: &Package) -> Result<Option<String>> {
        let file = package
            .wheels
            .iter()
            .chain(&package.sdist)
            .find_map(|file| file.url.as_deref());
        let Some(file) = file.filter(|url| url.starts_with("http")) else {
            return Ok(None);
        };
        let common_prefix_length = |url: &String| {
            url.bytes()
                .zip(file.bytes())
                .take_while(|(a, b)| a == b)
                .count()
        };
        let urls = self
            .setup()?
            .indexes
            .iter()
            .map(|index| secret::without_credentials(&index.url));
        Ok(urls
            .filter(|url| url.starts_with("http"))
            .max_by_key(common_prefix_length))
    }

    /// Adds credentials to the package's URLs, because a lock has none. They come from a
    /// requirement with a direct URL on the same host.
    fn restore_credentials(&self, package: &mut Package) {
        let host = |url: &str| {
            secret::without_credentials(url)
                .split('/')
                .nth(2)
                .map(str::to_owned)
        };
        let declared = self
            .inputs
            .requirements
            .iter()
            .chain(&self.inputs.pins)
            .chain(&self.inputs.tool.overrides)
            .chain(&self.inputs.tool.locations)
            .filter_map(|declared| declared.requirement.url.as_deref());
        for url in package.urls_mut() {
            let mut same_host = declared
                .clone()
                .filter(|declared| host(declared) == host(url));
            if let Some(userinfo) = same_host.find_map(|declared| secret::split_url(declared).1) {
                *url = url.replacen("://", &format!("://{userinfo}@"), 1);
            }
        }
    }
}
