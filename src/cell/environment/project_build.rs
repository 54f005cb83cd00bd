//! Builds one local project, installs the result, and records what the build depended on.

use std::path::{Path, PathBuf};

use super::build_records::BuildRecord;
use super::editable::{self, EditableInstall, RequiredOutputs};
use super::location;
use super::sdist::Sdist;
use super::stale_extensions;
use super::universal_wheel::UniversalWheel;
use crate::base::diagnostic::{Error, Result};
use crate::base::file_lock::FileLock;
use crate::base::host::Vars;
use crate::base::{files, paths, text};
use crate::cell::build::{
    Backend, BuildCache, BuildInputs, BuildTree, Evidence, HeaderLog, Product, Toolchain, Trace,
};
use crate::cell::script::Hook;
use crate::cell::variables::TemplateValues;
use crate::deps::pyproject::PyProject;
use crate::manifest::template::Variable;
use crate::python::{Name, venv};
use crate::tools::activation::Activation;
use crate::tools::uv::{Failure, Uv};

/// The directory that has a link to each project's copy of the sources. It is inside the environment,
/// because pytest follows links everywhere else.
const PROJECTS_DIRECTORY: &str = "projects";
const SDIST_FAILED: &str = "the sdist could not be built (`project.via-sdist` is set)";
const WHEEL_FAILED: &str = "the sdist was built, but the wheel could not be built from it; \
    check that the sdist has every file that the build needs";

pub struct ProjectBuild<'a> {
    pub name: &'a Name,
    /// The project's directory in the checkout.
    pub directory: &'a Path,
    pub editable: bool,
    /// The entry in which cells share the sdist, if the wheel is built from one.
    pub sdist_cache: Option<BuildCache<'a>>,
    pub uv: &'a Uv<'a>,
    pub values: &'a TemplateValues<'a>,
    /// The record of the project's last build in this environment.
    pub previous: Option<&'a BuildRecord>,
}

/// The result of a build that succeeded.
pub struct Built {
    pub inputs: BuildInputs,
    /// The wheel, if other cells can install it too.
    pub wheel: Option<UniversalWheel>,
    /// Whether [`Self::inputs`] come from a complete trace.
    pub is_traced: bool,
    pub required_outputs: RequiredOutputs,
    pub workdir_links: Vec<String>,
}

impl Built {
    /// Returns the result of installing another cell's build, which has no outputs in this cell.
    pub fn reused(inputs: BuildInputs) -> Self {
        Self {
            inputs,
            wheel: None,
            is_traced: false,
            required_outputs: RequiredOutputs::new(),
            workdir_links: Vec::new(),
        }
    }
}

/// The results of a backend that other cells can use.
struct Archives {
    wheel: Option<UniversalWheel>,
    sdist: Option<Sdist>,
}

impl ProjectBuild<'_> {
    pub fn run(&self) -> Result<Built, Failure> {
        let (cell, link) = (self.values.cell, self.values.dir.environment());
        let mut activation = self.values.base_variables();
        self.values
            .apply(&cell.plan.settings.project.build_env, &mut activation)?;
        let headers = HeaderLog::create(&cell.context.store, &mut activation.vars)?;
        let mut tree = BuildTree::open(
            cell,
            self.directory,
            &location::build_sources(&link, self.name),
        )?;
        if tree.has_moved {
            // CMake refuses a build directory that was configured for other sources.
            files::list(&self.values.dir.build())
                .iter()
                .try_for_each(|path| files::remove(path))?;
        }
        let (cached_sdist, _sdist_lock) = self.wait_for_shared_sdist()?;
        let (archives, mut trace, outputs) = tree.build(|tree, trace| {
            self.link_project_copy(tree)?;
            self.before_build(tree, &activation, trace)?;
            self.run_backend(tree, &activation, cached_sdist.as_ref(), trace)
        })?;

        if !trace.programs.is_empty() {
            let mut directories = Vec::from_iter(outputs.paths().map(|path| tree.to_copy(path)));
            directories.retain(|path| path.is_dir());
            directories.push(self.values.dir.build());
            let mut compilers = Trace::default();
            headers.add_to(&mut compilers, &tree.project_copy(), &directories);
            tree.translate(&mut compilers);
            trace.merge(compilers);
            trace
                .programs
                .extend(Toolchain::list_selected_compilers(&activation.vars));
        }

        let env = self.values.env();
        let distribution = venv::installed(&env).remove(self.name).ok_or_else(|| {
            let reason = "the backend built a wheel that has another name".to_owned();
            Failure::Build(Some(self.name.clone()), reason)
        })?;
        stale_extensions::remove_shadowing(
            &stale_extensions::list(&tree, &outputs),
            &distribution,
        )?;
        let site = venv::site_packages(&env);
        let is_traced = trace.is_shareable();
        let evidence = Evidence {
            cell,
            directory: self.directory,
            product: if self.editable {
                Product::Editable
            } else {
                Product::Wheel
            },
            trace,
            tree: &tree,
            outputs: &outputs,
            installed: distribution
                .files()
                .iter()
                .map(|name| site.join(name))
                .collect(),
        };
        let inputs = evidence.into_inputs();
        if let (Some(sdist), Some(cache)) = (&archives.sdist, self.get_shared_sdist_cache()) {
            sdist.save(cache, &inputs)?;
        }

        distribution.set_source_directory(&cell.plan.in_workdir(self.directory), self.editable)?;
        let mut required_outputs = RequiredOutputs::new();
        if self.editable {
            let install = EditableInstall {
                plan: cell.plan,
                tree: &tree,
                outputs: &outputs,
                name: self.name,
                distribution: &distribution,
            };
            required_outputs =
                install.redirect(&location::build_tools(&link, self.name).join("overlay"))?;
        }
        let previous_links = self
            .previous
            .map_or(&[][..], |record| &record.workdir_links);
        Ok(Built {
            inputs,
            wheel: archives.wheel,
            is_traced,
            required_outputs,
            workdir_links: editable::link_into_workdir(cell.plan, &tree, &outputs, previous_links)?,
        })
    }

    /// Links `{{ cell.env }}/projects/NAME` to the directory in which the project is built.
    fn link_project_copy(&self, tree: &BuildTree<'_>) -> std::io::Result<()> {
        let link = self
            .values
            .env()
            .join(PROJECTS_DIRECTORY)
            .join(self.name.as_str());
        files::remove(&link)?;
        fs_err::create_dir_all(link.with_file_name(""))?;
        if let Err(error) = files::link_directory(&tree.project_copy(), &link) {
            // Some file systems have no links.
            self.values
                .cell
                .report
                .detail(format!("cannot create {}: {error}", link.display()));
        }
        Ok(())
    }

    /// Waits for any cell that is building an sdist which this one can use, and returns that sdist. If
    /// there is none, returns a lock that makes the other cells wait.
    fn wait_for_shared_sdist(&self) -> Result<(Option<Sdist>, Option<FileLock>)> {
        let Some(cache) = self.get_shared_sdist_cache() else {
            return Ok((None, None));
        };
        let lock = cache.lock("the project's sdist")?;
        Ok(match Sdist::find(cache) {
            Some(sdist) => (Some(sdist), None),
            None => (None, Some(lock)),
        })
    }

    /// Returns the cache entry of the sdist, unless its build can use the cell's own packages.
    fn get_shared_sdist_cache(&self) -> Option<&BuildCache<'_>> {
        let cell = self.values.cell;
        if cell.plan.settings.project.before_build.is_some()
            || cell.inputs.tool.builds.is_without_isolation(self.name)
        {
            return None;
        }
        self.sdist_cache.as_ref()
    }

    /// Builds the project in `tree` and installs it. Adds what the backend used to `trace`.
    fn run_backend(
        &self,
        tree: &BuildTree<'_>,
        activation: &Activation,
        cached_sdist: Option<&Sdist>,
        trace: &mut Trace,
    ) -> Result<Archives, Failure> {
        let (name, path, editable) = (self.name, &tree.project_copy(), self.editable);
        let (cell, env) = (self.values.cell, self.values.env());

        // uv has its own backend built in, which is quicker and needs no download.
        let pyproject = PyProject::read(self.directory, cell.plan.root())?;
        let system = pyproject.as_ref().and_then(PyProject::build_system);
        let is_uv =
            system.is_some_and(|system| system.build_backend.as_deref() == Some("uv_build"));
        if is_uv && self.sdist_cache.is_none() {
            trace.merge(Trace::unknown());
            let cutoff = cell.build_cutoff();
            self.uv
                .install_project(&env, path, editable, &cutoff, activation)?;
            let wheel = (!editable)
                .then(|| self.uv.cache().wheel_of(name, &env))
                .flatten();
            return Ok(Archives {
                wheel: wheel.as_deref().and_then(UniversalWheel::read),
                sdist: None,
            });
        }

        let tools = location::build_tools(&self.values.dir.environment(), name);
        let mut vars = activation.vars.clone();
        if vars.non_empty("CARGO_TARGET_DIR").is_none() {
            vars.set("CARGO_TARGET_DIR", self.cargo_directory(&tools)?);
        }
        let build_env = tools.join("env");
        let mut sdist = None;
        if self.sdist_cache.is_some() && cached_sdist.is_none() {
            sdist = Some(self.build_sdist(tree, &build_env, &vars, trace)?);
        }
        let unpacked = cached_sdist
            .or(sdist.as_ref())
            .map(|sdist| sdist.unpack(self.directory, &tools))
            .transpose()
            .map_err(|error| {
                let reason = format!("its sdist cannot be unpacked: {}", error.message());
                Failure::of_build(Some(name.clone()), reason)
            })?;
        let explain = |failure| match unpacked {
            Some(_) => with_note(failure, WHEEL_FAILED),
            None => failure,
        };
        let source = unpacked.as_ref().map_or(path, |unpacked| &unpacked.path);
        let backend = Backend::install(cell, self.uv, (Some(name), source), &build_env, &vars)
            .map_err(explain)?;
        let wheel = backend.build(editable);
        let mut backend_trace = backend.take_trace()?;
        backend_trace.resolve_headers(source);
        // An editable install may run its build tools again when it is imported, as meson-python's does.
        if !(editable && backend_trace.is_incomplete) {
            files::remove(&build_env)?;
        }
        match &unpacked {
            Some(unpacked) => unpacked.complete(&mut backend_trace),
            None => tree.translate(&mut backend_trace),
        }
        trace.merge(backend_trace);
        let wheel = wheel.map_err(explain)?;
        self.uv.install_wheel(&env, &wheel)?;
        Ok(Archives {
            wheel: (!editable).then(|| UniversalWheel::read(&wheel)).flatten(),
            sdist,
        })
    }

    fn build_sdist(
        &self,
        tree: &BuildTree<'_>,
        build_env: &Path,
        vars: &Vars,
        trace: &mut Trace,
    ) -> Result<Sdist, Failure> {
        let directory = tree.project_copy();
        Backend::install(
            self.values.cell,
            self.uv,
            (Some(self.name), &directory),
            build_env,
            vars,
        )
        .and_then(|backend| Sdist::build(&backend, tree, trace))
        .map_err(|failure| with_note(failure, SDIST_FAILED))
    }

    /// Returns the directory for cargo's output. It is kept between builds, because compiling the
    /// dependencies takes long. But cargo trusts modification times, so those must be reliable.
    fn cargo_directory(&self, tools: &Path) -> std::io::Result<PathBuf> {
        let directory = tools.join("cargo");
        let is_unreliable = |previous: &BuildRecord| {
            let vars = &self.values.cell.context.host.vars;
            previous
                .inputs
                .has_backdated_change(self.directory, previous.finished)
                || previous.inputs.toolchain.find_change(vars).is_some()
        };
        if directory.exists() && self.previous.is_none_or(is_unreliable) {
            files::remove(&directory)?;
        }
        Ok(directory)
    }

    /// Runs the `before-build` scripts in `tree`, and stops at the first one that fails. Adds what is
    /// known about the files that they used to `trace`.
    fn before_build(
        &self,
        tree: &mut BuildTree<'_>,
        activation: &Activation,
        trace: &mut Trace,
    ) -> Result<()> {
        let (plan, directory) = (self.values.cell.plan, &tree.project_copy());
        let Some(scripts) = &plan.settings.project.before_build else {
            return Ok(());
        };
        trace.merge(Trace::unknown());
        for script in scripts.as_slice() {
            // A file that the script names, such as a code generator, is probably one of its inputs.
            let text = self.values.render(script)?;
            let words = text.split(|c: char| c.is_whitespace() || "'\";".contains(c));
            let named = words.map(|word| paths::normalize(&tree.project().join(word)));
            trace
                .read
                .extend(named.filter(|path| path.starts_with(tree.root()) && path.is_file()));
            trace.programs.extend(
                text.lines()
                    .filter_map(|line| Some(line.split_whitespace().next()?.to_owned())),
            );
            let hook = Hook {
                name: "before-build",
                script,
                cwd: directory,
                timeout: None,
            };
            let (termination, output) = hook.run(self.values, &activation.vars)?;
            if !termination.success() {
                return Err(
                    Error::setup(format!("`before-build` failed ({termination})"))
                        .at(&plan.span(&scripts.range))
                        .detail(text::tail(&output, 25)),
                );
            }
            // With this variable, a script can prepare the checkout itself.
            if script
                .variables()
                .any(|variable| matches!(variable, Variable::ProjectDir))
            {
                tree.update()?;
            }
        }
        Ok(())
    }
}

/// Adds a last line to the output of a build that failed.
fn with_note(failure: Failure, note: &str) -> Failure {
    match failure {
        Failure::Build(name, output) => Failure::Build(name, format!("{output}\n{note}")),
        other => other,
    }
}
