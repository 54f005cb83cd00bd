//! Installs the packages of a resolution, and builds each sdist with the settings from the
//! resolution and the manifest.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use serde_tuple::Serialize_tuple;

use super::Environment;
use super::cached::CachedEnvironment;
use super::state::PackagesKey;
use crate::base::diagnostic::Error;
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::base::host::Arch;
use crate::base::{paths, text};
use crate::cache::listing::LinkMode;
use crate::cell::inputs::CellInputs;
use crate::cell::integrity::{ChangedFile, Checked, InstalledFiles};
use crate::cell::script::Hook;
use crate::cell::variables::TemplateValues;
use crate::cell::wheels::WheelBuild;
use crate::deps::pylock::{Package, ResolvedPackages};
use crate::deps::requirements::PipOptions;
use crate::deps::resolution::Resolution;
use crate::manifest::template::Template;
use crate::python::{Name, Version};
use crate::tools::uv::{BuildSettings, Cutoff, Failure, Uv};

#[derive(Serialize_tuple)]
struct EnvironmentKey<'a> {
    packages: PackagesKey<'a>,
    python: InterpreterKey<'a>,
    no_binary: &'a [String],
    only_binary: &'a [String],
    config_settings: &'a [String],
}

#[derive(Serialize_tuple)]
struct InterpreterKey<'a> {
    real_path: Option<String>,
    version: &'a Version,
    abi_tag: String,
    arch: &'a Arch,
    system: Option<&'a (String, u64, u64)>,
}

/// The wheels to install for packages that are built from source.
#[derive(Clone, Copy, PartialEq)]
enum Wheels {
    /// A wheel from the local or the remote cache is used, if there is one.
    Cached,
    New,
}

/// Returns the settings for building the resolution's packages from source.
pub fn builds(cell: &CellInputs<'_>, resolution: &Resolution) -> BuildSettings {
    cell.builds(&resolution.lock.versions(), &resolution.without_compiler)
}

impl Environment<'_> {
    /// Creates the environment with all its packages in `directory`, which is where `self.env` leads.
    /// It copies a cached environment where possible.
    pub(super) fn create(&self, uv: &Uv<'_>, directory: &Path) -> Result<Checked, Failure> {
        let CellInputs {
            context,
            report,
            python,
            ..
        } = self.cell;
        let fill = |env: &Path, may_link| {
            uv.create_environment(env, &python.executable)?;
            self.install_packages(uv, (env, may_link), |_| true)
        };
        let link_mode = self.link_mode();
        if let Some(key) = self.cache_key() {
            let cached = CachedEnvironment {
                key,
                link_mode,
                context,
                report,
            };
            if let Some(checked) = cached.copy_to(directory, |env| fill(env, true))? {
                return Ok(checked);
            }
        }
        fill(directory, link_mode == LinkMode::Hardlink)
    }

    /// Returns the key of the cached environment. Returns `None` if a package's files could change
    /// while its name and version stay the same, or if a package has to pass a `check` in the cell
    /// itself.
    fn cache_key(&self) -> Option<Digest> {
        let CellInputs {
            plan,
            python,
            inputs,
            target,
            ..
        } = self.cell;
        let has_no_check = |name| {
            plan.settings
                .deps
                .package
                .get(name)
                .is_none_or(|settings| settings.check.is_none())
        };
        let is_shareable = self
            .resolution
            .lock
            .packages
            .iter()
            .all(|package| package.is_immutable() && has_no_check(&package.name));
        let PipOptions {
            no_binary,
            only_binary,
            config_settings,
            ..
        } = &inputs.options;
        let python = InterpreterKey {
            real_path: python
                .executable
                .canonicalize()
                .ok()
                .as_deref()
                .map(paths::text),
            version: &target.version,
            abi_tag: target.abi_tag(),
            arch: &target.arch,
            system: target.system.as_ref(),
        };
        let key = EnvironmentKey {
            packages: self.desired.packages(),
            python,
            no_binary,
            only_binary,
            config_settings,
        };
        is_shareable.then(|| Digest::of(&key))
    }

    /// Installs the selected packages into `env`, and runs their `check` scripts. A package that
    /// fails its check is built once more, without the cache. Returns the time at which the files
    /// were known to be intact.
    pub(super) fn install_packages(
        &self,
        uv: &Uv<'_>,
        (env, may_link): (&Path, bool),
        is_selected: impl Fn(&Name) -> bool,
    ) -> Result<Checked, Failure> {
        let packages: Vec<_> = self
            .resolution
            .lock
            .packages
            .iter()
            .filter(|package| is_selected(&package.name))
            .collect();
        if !packages.is_empty() {
            self.report_progress(format!(
                "installing {}",
                text::count(packages.len(), "package")
            ));
        }
        let builds = builds(self.cell, self.resolution);
        // Packages from the era are built with an earlier cutoff, so they need their own call of
        // uv. Those that are built without isolation come last, because they need the others.
        let mut by_era = BTreeMap::<_, Vec<&Package>>::new();
        for package in &packages {
            let needs_others =
                package.wheels.is_empty() && builds.without_isolation.contains(&package.name);
            by_era
                .entry((needs_others, self.is_from_era(&package.name)))
                .or_default()
                .push(package);
        }
        for packages in by_era.into_values() {
            self.install_or_build(uv, (env, may_link), &packages, &builds, Wheels::Cached)?;
        }
        // Another cell may have written to the files in uv's cache.
        let checked = Checked::at(SystemTime::now());
        let installed = InstalledFiles::read(env, is_selected);
        let damaged = installed.damaged(Checked::NEVER, &self.cell.context.store)?;
        self.repair(&installed, damaged)?;
        if may_link {
            // uv gives identical files one inode, even if they belong to different packages.
            let all_files = InstalledFiles::read(env, |_| true);
            all_files.unshare_duplicates().map_err(Error::from)?;
        }
        for package in &packages {
            let name = package.name.clone();
            let Some(problem) = self.check(&name)? else {
                continue;
            };
            let message = format!(
                "the check of {name} failed ({}), so it is built again without the cache",
                text::tail(&problem, 1)
            );
            self.cell.report.note(Note::new("rebuilt", message));
            uv.uninstall(env, &[&name])?;
            let uncached_builds = BuildSettings {
                without_cache: true,
                ..builds.clone()
            };
            self.install_or_build(uv, (env, false), &[package], &uncached_builds, Wheels::New)?;
            if let Some(problem) = self.check(&name)? {
                let message =
                    format!("the check of {name} still fails after a fresh build:\n{problem}");
                return Err(Failure::Build(Some(name), message));
            }
        }
        Ok(checked)
    }

    /// Restores the `damaged` files from a new download.
    pub(super) fn repair(
        &self,
        installed: &InstalledFiles,
        damaged: Vec<ChangedFile>,
    ) -> Result<(), Failure> {
        installed.repair(damaged, self.cell, |env, names| {
            let builds = BuildSettings {
                without_cache: true,
                ..builds(self.cell, self.resolution)
            };
            let uv = self.cell.uv();
            let mut packages = names
                .iter()
                .filter_map(|name| self.resolution.lock.get(name));
            packages.try_for_each(|package| {
                self.install_or_build(&uv, (env, false), &[package], &builds, Wheels::Cached)
            })
        })
    }

    /// Installs packages that have the same build cutoff. A wheel that is built now is added to the
    /// cache.
    fn install_or_build(
        &self,
        uv: &Uv<'_>,
        (env, may_link): (&Path, bool),
        packages: &[&Package],
        builds: &BuildSettings,
        wheels: Wheels,
    ) -> Result<(), Failure> {
        let report = &self.cell.report;
        let mut lock = ResolvedPackages::default();
        let mut wheel_locks = Vec::new();
        let mut to_build = Vec::new();
        for package in packages {
            let build = WheelBuild::new(self.cell, package, builds);
            let cached = match &build {
                Some(build) if wheels == Wheels::Cached => build.find()?,
                _ => None,
            };
            match cached {
                Some((wheel, wheel_lock)) => {
                    lock.packages.push(wheel);
                    wheel_locks.push(wheel_lock);
                }
                None => {
                    lock.packages.push((*package).clone());
                    to_build.extend(build);
                }
            }
        }
        let cutoff = self.cutoff_for(&packages[0].name);
        let cache = uv.install((env, may_link), &lock, cutoff, builds)?;
        for build in to_build {
            match cache.wheel_of(&build.package.name, env) {
                Some(wheel) => build.save(&wheel)?,
                None => report.detail(format!(
                    "the wheel of {} is not in uv's cache",
                    build.package.name
                )),
            }
        }
        Ok(())
    }

    fn is_from_era(&self, name: &Name) -> bool {
        self.resolution
            .era
            .as_ref()
            .is_some_and(|(_, names)| names.contains(name))
    }

    /// Returns the cutoff for the build requirements of a package.
    fn cutoff_for(&self, name: &Name) -> &Cutoff {
        let era = self
            .resolution
            .era
            .as_ref()
            .filter(|_| self.is_from_era(name));
        era.map_or(&self.resolution.build_cutoff, |(cutoff, _)| cutoff)
    }

    /// Runs a package's `check` script. If the script fails, returns its output, or how it ended if
    /// it printed nothing.
    fn check(&self, name: &Name) -> Result<Option<String>, Failure> {
        let plan = self.cell.plan;
        let Some(script) = plan
            .settings
            .deps
            .package
            .get(name)
            .and_then(|settings| settings.check.as_ref())
        else {
            return Ok(None);
        };
        let values = TemplateValues::new(self.cell);
        let hook = Hook {
            name: "check",
            script: &Template::literal(script),
            cwd: plan.root(),
            timeout: None,
        };
        let (termination, output) = hook.run(&values, &values.activate()?.vars)?;
        Ok((!termination.success()).then(|| {
            if output.trim().is_empty() {
                termination.to_string()
            } else {
                output
            }
        }))
    }
}
