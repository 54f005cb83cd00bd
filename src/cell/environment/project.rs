//! Decides when a cell's local project has to be built, and whether another cell's build will do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde_tuple::Serialize_tuple;

use super::build_records::BuildRecord;
use super::contents::Depth;
use super::editable;
use super::editable_files::EditableFiles;
use super::project_build::{Built, ProjectBuild};
use super::universal_wheel::UniversalWheel;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::fingerprint::Fingerprint;
use crate::base::host::Platform;
use crate::base::{files, paths, secret};
use crate::cell::build::{BuildCache, BuildKind, Checker};
use crate::cell::checkout::{self, Globs};
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::deps::pyproject::{BUILD_FILES, PyProject};
use crate::deps::requirements::{LocalProject, ProjectLocation};
use crate::deps::resolution::Resolution;
use crate::deps::{build_backend, local_wheel};
use crate::manifest::env::Env;
use crate::python::{Name, Requirement, Version};
use crate::tools::conda;
use crate::tools::uv::{Failure, Uv};

/// The name of the entry in [`Project::sources`] that stands for the project's metadata.
pub const METADATA_ENTRY: &str = "its metadata";
/// The name of the entry in [`Project::sources`] that stands for the build settings.
pub const BUILD_SETTINGS_ENTRY: &str = "its build settings";

/// A local project or a local wheel that is installed into a cell.
pub struct Project {
    pub name: Name,
    /// The project's directory in the checkout, or the path of a wheel.
    path: PathBuf,
    editable: bool,
    /// Whether the wheel is built from the project's sdist.
    via_sdist: bool,
    /// The digest of what the settings of the project's tool say about its build, if they say anything.
    build_rules: Option<Digest>,
    /// The inputs that are known before the project is built: its build files, its settings, and
    /// the files that the manifest names. The state file stores these. A build records the others.
    pub sources: Fingerprint,
}

#[derive(Serialize_tuple)]
struct MetadataKey<'a> {
    version: Option<&'a str>,
    requirements: Vec<&'a Requirement>,
    editable: bool,
    path: String,
}

/// The key of a cached editable install. The entry's own inputs say whether it is still valid.
#[derive(Serialize_tuple)]
struct EditableKey<'a> {
    pyproject: &'a str,
    files: Fingerprint,
    build_snapshot: Timestamp,
    platform: Platform,
}

#[derive(Serialize_tuple)]
struct BuildSettingsKey<'a> {
    build_env: &'a Env,
    /// The rendered values of the variables, followed by the rendered `before-build` scripts.
    rendered: Vec<String>,
    conda_prefix: Option<&'a str>,
}

/// Everything besides its files that the build of a project in one cell depends on.
#[derive(Serialize_tuple)]
struct ProjectSettingsKey<'a> {
    build_settings: Digest,
    config_settings: &'a [String],
    /// The cell's packages, if `before-build` scripts run with them.
    packages: Option<BTreeMap<Name, Version>>,
}

impl Project {
    pub fn new(
        local: &LocalProject,
        cell: &CellInputs<'_>,
        resolution: &Resolution,
    ) -> Result<Self> {
        let (plan, settings) = (cell.plan, &cell.plan.settings.project);
        let metadata = local
            .metadata
            .as_ref()
            .ok_or_else(|| Error::setup("a project has no metadata").at(&local.origin))?;
        let (path, files) = match &local.location {
            ProjectLocation::Wheel(glob) => {
                let wheel = local_wheel::find(glob, plan.root(), &cell.target)?;
                (wheel.clone(), vec![wheel])
            }
            ProjectLocation::Directory(directory) => {
                let named = Globs::new(settings.rebuild_on.as_deref().unwrap_or_default(), plan)?;
                let mut files = named.files(plan.root());
                files.extend(BUILD_FILES.map(|name| directory.join(name)));
                (directory.clone(), files)
            }
        };
        let mut sources =
            Fingerprint::of_contents(plan.root(), files.into_iter().filter(|file| file.is_file()));
        let key = MetadataKey {
            version: metadata.version.as_deref(),
            requirements: metadata
                .dependencies
                .iter()
                .map(|dependency| &dependency.requirement)
                .collect(),
            editable: local.editable,
            path: paths::text(&plan.in_workdir(&path)),
        };
        sources.insert(METADATA_ENTRY, Digest::of(&key));
        let tool = &cell.inputs.tool;
        let limit = (tool.exclude_newer != Default::default()).then_some(&tool.exclude_newer);
        let rules = tool
            .builds
            .digest(&metadata.name, &resolution.lock.versions());
        let build_rules = (path.is_dir() && (rules.is_some() || limit.is_some()))
            .then(|| Digest::of(&(rules, limit)));
        let mut settings_digest = build_rules;
        if path.is_dir() && (has_build_settings(cell) || cell.system.conda.is_some()) {
            let key = ProjectSettingsKey {
                build_settings: build_settings(cell)?,
                config_settings: &cell.inputs.options.config_settings,
                packages: settings
                    .before_build
                    .as_ref()
                    .map(|_| resolution.lock.versions()),
            };
            settings_digest = Some(Digest::of(&(key, build_rules)));
        }
        let via_sdist = settings.via_sdist && !local.editable && path.is_dir();
        if via_sdist {
            settings_digest = Some(Digest::of_kind("via sdist", &settings_digest));
        }
        if let Some(digest) = settings_digest {
            sources.insert(BUILD_SETTINGS_ENTRY, digest);
        }
        Ok(Self {
            name: metadata.name.clone(),
            path,
            editable: local.editable,
            via_sdist,
            build_rules,
            sources,
        })
    }

    /// Describes why the installed project is out of date, or returns `None` if it is not. `record`
    /// is the record of its last build.
    pub fn outdated(
        &self,
        record: Option<&BuildRecord>,
        cell: &CellInputs<'_>,
        depth: Depth,
    ) -> Option<String> {
        if !self.path.is_dir() {
            return None;
        }
        let Some(record) = record else {
            return Some(format!(
                "the inputs of the last build of {} are not known",
                self.name
            ));
        };
        if record.snapshot_date != snapshot_date(cell) {
            return Some(format!(
                "the build tools of {} have a new snapshot",
                self.name
            ));
        }
        let is_intact = record.required_outputs.iter().all(|(path, stamp)| {
            Path::new(path).exists() && editable::read_output_stamp(Path::new(path)) == *stamp
        });
        if !is_intact {
            return Some("the project's build output was changed or removed".to_owned());
        }
        let checker = Checker::new(cell, &self.path);
        match depth {
            Depth::Packages => checker.without_running_git().first_change(&record.inputs),
            Depth::Files => checker.first_change(&record.inputs),
        }
    }

    /// Installs the project. It reuses another cell's build if the result would be the same.
    /// Otherwise it calls `announce` and builds the project. A prebuilt wheel has no record.
    pub fn install(
        &self,
        uv: &Uv<'_>,
        values: &TemplateValues<'_>,
        previous: Option<&BuildRecord>,
        announce: impl Fn(),
    ) -> Result<Option<BuildRecord>, Failure> {
        let cell = values.cell;
        if !self.path.is_dir() {
            announce();
            let cutoff = cell.build_cutoff();
            uv.install_project(
                &values.env(),
                &self.path,
                false,
                &cutoff,
                &values.base_variables(),
            )?;
            return Ok(None);
        }
        let build = ProjectBuild {
            name: &self.name,
            directory: &self.path,
            editable: self.editable,
            sdist_cache: self
                .via_sdist
                .then(|| self.locate_archive(cell, "project sdist")),
            uv,
            values,
            previous,
        };
        let pyproject = self.read_unless_configured(cell)?;
        let is_declarative = (pyproject.as_ref())
            .is_some_and(|pyproject| build_backend::is_declarative(&self.path, pyproject));
        let built = match pyproject {
            Some(pyproject) if self.editable && is_declarative => {
                self.share_editable(&build, &pyproject, announce)?
            }
            Some(pyproject)
                if !self.editable
                    && build_backend::is_interpreter_independent(&self.path, &pyproject) =>
            {
                self.share_wheel(&build, !is_declarative, announce)?
            }
            _ => {
                announce();
                build.run()?
            }
        };
        Ok(Some(BuildRecord {
            inputs: built.inputs,
            required_outputs: built.required_outputs,
            workdir_links: built.workdir_links,
            snapshot_date: snapshot_date(cell),
            finished: SystemTime::now(),
        }))
    }

    /// Returns whether this is an editable project that cells can share, and that none has built yet.
    pub fn is_missing_from_cache(&self, cell: &CellInputs<'_>) -> Result<bool> {
        if !self.editable || !self.path.is_dir() {
            return Ok(false);
        }
        Ok(self.read_unless_configured(cell)?.is_some_and(|pyproject| {
            build_backend::is_declarative(&self.path, &pyproject)
                && !self.locate_editable(cell, &pyproject).exists()
        }))
    }

    /// Returns the project's `pyproject.toml`, unless the cell has settings for its build.
    fn read_unless_configured(&self, cell: &CellInputs<'_>) -> Result<Option<PyProject>> {
        let builds = &cell.inputs.tool.builds;
        if has_build_settings(cell)
            || builds.packages.contains_key(&self.name)
            || builds.all_without_isolation
        {
            return Ok(None);
        }
        PyProject::read(&self.path, cell.plan.root())
    }

    fn locate_editable<'a>(
        &'a self,
        cell: &'a CellInputs<'a>,
        pyproject: &PyProject,
    ) -> BuildCache<'a> {
        let is_metadata = |file: &Path| {
            let name = paths::file_name(file).to_lowercase();
            name.ends_with(".pth")
                || ["readme", "licen", "copying"]
                    .iter()
                    .any(|start| name.starts_with(start))
        };
        let files = checkout::sources(&self.path).without_hidden().files();
        let key = Digest::of(&EditableKey {
            pyproject: &pyproject.source.text,
            files: Fingerprint::of_some_contents(&self.path, files, is_metadata),
            build_snapshot: cell.plan.build_snapshot,
            platform: cell.target.platform,
        });
        BuildCache {
            cell,
            directory: &self.path,
            kind: BuildKind::Editable,
            key: Digest::of(&(key, self.build_rules)),
        }
    }

    /// Installs the editable project from the cache, or builds it and adds it to the cache.
    fn share_editable(
        &self,
        build: &ProjectBuild<'_>,
        pyproject: &PyProject,
        announce: impl Fn(),
    ) -> Result<Built, Failure> {
        let (cell, env) = (build.values.cell, build.values.env());
        let store = &cell.context.store;
        // Build backends write the path with symbolic links resolved.
        let directory = files::real_path(&cell.plan.in_workdir(&self.path));
        let cache = self.locate_editable(cell, pyproject);
        let reuse = || {
            let Some(cached) = cache.find::<EditableFiles>() else {
                return Ok(None);
            };
            let is_installed = cached.product.install(&env, &directory)?;
            Ok(is_installed.then(|| Built::reused(cached.inputs.stamped_for(&self.path))))
        };
        store.get_or_create(
            &cache.key,
            &self.build_description(),
            &cell.report,
            reuse,
            || {
                announce();
                let built = build.run()?;
                if built.required_outputs.is_empty()
                    && let Some(files) =
                        EditableFiles::from_environment(&env, &self.name, &directory)
                {
                    cache.save(&files, &built.inputs, &[])?;
                }
                Ok(built)
            },
        )
    }

    /// Installs the project's wheel from the cache, or builds it and adds it to the cache. With
    /// `needs_trace`, the wheel is added only if all inputs of its build are known.
    fn share_wheel(
        &self,
        build: &ProjectBuild<'_>,
        needs_trace: bool,
        announce: impl Fn(),
    ) -> Result<Built, Failure> {
        let cell = build.values.cell;
        let cache = self.locate_archive(cell, "project wheel");
        let lock = cache.lock(&self.build_description())?;
        if let Some(cached) = cache.find::<String>() {
            drop(lock);
            let wheel = UniversalWheel {
                file_name: cached.product,
                bytes: cached.archive,
            };
            let (store, directory) = (&cell.context.store, cell.plan.in_workdir(&self.path));
            wheel.install(build.uv, store, &build.values.env(), &self.name, &directory)?;
            return Ok(Built::reused(cached.inputs));
        }
        announce();
        let built = build.run()?;
        if let Some(wheel) = &built.wheel
            && (built.is_traced || !needs_trace)
        {
            cache.save(&wheel.file_name, &built.inputs, &wheel.bytes)?;
        }
        Ok(built)
    }

    fn locate_archive<'a>(
        &'a self,
        cell: &'a CellInputs<'a>,
        kind: &'static str,
    ) -> BuildCache<'a> {
        let key = Digest::of_kind(kind, &(&self.sources, cell.plan.build_snapshot));
        BuildCache {
            cell,
            directory: &self.path,
            kind: BuildKind::Archive,
            key,
        }
    }

    fn build_description(&self) -> String {
        format!("the build of {}", self.name)
    }
}

/// Returns whether the manifest says anything about how the project is built.
fn has_build_settings(cell: &CellInputs<'_>) -> bool {
    let settings = &cell.plan.settings.project;
    !settings.build_env.is_empty()
        || settings.before_build.is_some()
        || settings.rebuild_on.is_some()
        || !cell.inputs.options.config_settings.is_empty()
}

/// Returns only the date, so that `as-of = "now"` does not build the project on every run.
fn snapshot_date(cell: &CellInputs<'_>) -> String {
    cell.plan.build_snapshot.strftime("%F").to_string()
}

/// Returns a digest of the cell's rendered build settings and of its packages from conda-forge.
pub fn build_settings(cell: &CellInputs<'_>) -> Result<Digest> {
    let settings = &cell.plan.settings.project;
    // The number of cores does not change the result of a build, so it must not change the digest.
    let values = TemplateValues {
        jobs: 1,
        ..TemplateValues::new(cell)
    };
    let variables = settings
        .build_env
        .values()
        .flat_map(|value| value.templates());
    let scripts = settings
        .before_build
        .iter()
        .flat_map(|scripts| scripts.as_slice());
    let rendered = variables
        .chain(scripts)
        .map(|template| Ok(secret::mask_data(&values.render(template)?).into_owned()));
    Ok(Digest::of(&BuildSettingsKey {
        build_env: &settings.build_env,
        rendered: rendered.collect::<Result<_>>()?,
        conda_prefix: values.base_variables().vars.get(conda::PREFIX_VARIABLE),
    }))
}
