//! Calls a project's build backend (PEP 517 and PEP 660) in a build environment of its own.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::trace::Trace;
use crate::base::diagnostic::Error;
use crate::base::host::Vars;
use crate::base::process::{Command, interrupt};
use crate::base::{files, paths, text};
use crate::cell::bytecode::Bytecode;
use crate::cell::inputs::CellInputs;
use crate::cell::integrity::{Checked, InstalledFiles};
use crate::deps::pyproject::PyProject;
use crate::deps::requirements::with_absolute_url;
use crate::python::{Name, venv};
use crate::tools::uv::{Failure, Uv};

const HOOKS_SCRIPT: &str = include_str!("hooks.py");
const TRACE_MODULE: &str = include_str!("trace.py");
/// `trace.py` records events only while this file exists in the build environment.
const TRACE_LOG: &str = "envgrid-trace.jsonl";

pub struct Backend<'a> {
    cell: &'a CellInputs<'a>,
    uv: &'a Uv<'a>,
    /// The directory in which the hooks run: a copy of the project, or its unpacked sdist.
    directory: &'a Path,
    /// The project's name, if that is known before the backend has run.
    name: Option<&'a Name>,
    env: PathBuf,
    vars: Vars,
    /// Whether the build uses the cell's packages in place of its build requirements.
    without_isolation: bool,
    module: String,
    backend_path: Vec<String>,
    /// Holds the script, the answers of the hooks and the built wheel.
    output: TempDir,
}

impl<'a> Backend<'a> {
    /// Creates the build environment in `env`, with the packages that `[build-system]` requires.
    pub fn install(
        cell: &'a CellInputs<'a>,
        uv: &'a Uv<'a>,
        (name, directory): (Option<&'a Name>, &'a Path),
        env: &Path,
        vars: &Vars,
    ) -> Result<Self, Failure> {
        let pyproject = PyProject::read(directory, cell.plan.root())?;
        let system = pyproject.as_ref().and_then(PyProject::build_system);
        let module = system.and_then(|system| system.build_backend.as_deref());
        let rules = &cell.inputs.tool.builds;
        let own_rules = name
            .or_else(|| pyproject.as_ref()?.name())
            .and_then(|name| rules.packages.get(name));
        // Metadata is needed before the cell has packages, so that hook always runs in isolation.
        let cell_env = name.and(vars.path("VIRTUAL_ENV"));
        let shared_env = cell_env
            .as_deref()
            .filter(|_| name.is_some_and(|name| rules.is_without_isolation(name)));
        let mut backend = Self {
            without_isolation: shared_env.is_some(),
            cell,
            uv,
            directory,
            name,
            env: env.to_owned(),
            vars: vars.clone(),
            module: module
                .unwrap_or("setuptools.build_meta:__legacy__")
                .to_owned(),
            backend_path: system
                .map(|system| system.backend_path.clone())
                .unwrap_or_default(),
            output: cell.context.store.temp_dir()?,
        };
        backend.vars.set("VIRTUAL_ENV", env);
        backend
            .vars
            .extend_path("PATH", &[paths::text(&venv::scripts_dir(env))], &[])
            .map_err(Error::setup)?;
        backend.vars.set("PWD", directory);
        backend.vars.set("GIT_TRACE", backend.git_log());
        backend
            .vars
            .set("PYTHONIOENCODING", "utf-8:backslashreplace");

        files::remove(env)?;
        uv.create_environment(env, &cell.python.executable)?;
        let default = ["setuptools>=40.8".to_owned()];
        let mut requires = system
            .map_or(&default[..], |system| &system.requires)
            .to_vec();
        if let Some(rules) = own_rules {
            let installed = cell_env.as_deref().map(venv::installed).unwrap_or_default();
            requires.extend(
                rules
                    .requirements
                    .iter()
                    .map(|line| with_absolute_url(line, cell.plan.root()).to_string()),
            );
            requires.extend(
                rules
                    .match_runtime
                    .iter()
                    .map(|name| match installed.get(name) {
                        Some(package) => format!("{name}=={}", package.version),
                        None => name.to_string(),
                    }),
            );
            for (key, value) in rules
                .variables
                .iter()
                .filter(|(key, _)| !cell.plan.settings.project.build_env.contains_key(*key))
            {
                backend.vars.set(key, value);
            }
        }
        backend.add_requirements(&requires)?;
        let site = venv::site_packages(env);
        if let Some(shared) = shared_env {
            // The path is written as hex digits, because a `.pth` file has no fixed encoding.
            let path: String = paths::text(&venv::site_packages(shared))
                .bytes()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            let line = format!("import site; site.addsitedir(bytes.fromhex('{path}').decode())\n");
            fs_err::write(site.join("_envgrid_cell.pth"), line)?;
        }
        fs_err::write(site.join("_envgrid_trace.py"), TRACE_MODULE)?;
        fs_err::write(site.join("_envgrid_trace.pth"), "import _envgrid_trace\n")?;
        fs_err::write(backend.script(), HOOKS_SCRIPT)?;
        fs_err::write(env.join(TRACE_LOG), "")?;
        Ok(backend)
    }

    /// Builds a wheel, which exists for as long as `self` does.
    pub fn build(&self, editable: bool) -> Result<PathBuf, Failure> {
        let hook = if editable {
            "build_editable"
        } else {
            "build_wheel"
        };
        self.call_with_requirements(&format!("get_requires_for_{hook}"), hook)
    }

    /// Builds an sdist, which exists for as long as `self` does.
    pub fn build_sdist(&self) -> Result<PathBuf, Failure> {
        self.call_with_requirements("get_requires_for_build_sdist", "build_sdist")
    }

    /// Returns the text of the project's `METADATA` file.
    pub fn metadata(&self) -> Result<String, Failure> {
        self.call_with_requirements("get_requires_for_build_wheel", "metadata")
    }

    /// Stops tracing, and returns what the hooks have used.
    pub fn take_trace(&self) -> std::io::Result<Trace> {
        let read = |path: &Path| {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
        };
        let log = self.env.join(TRACE_LOG);
        let trace = Trace::parse(
            &read(&log),
            &read(&self.git_log()),
            &venv::scripts_dir(&self.env),
        );
        files::remove(&log).map(|()| trace)
    }

    fn script(&self) -> PathBuf {
        self.output.path().join("hooks.py")
    }

    fn git_log(&self) -> PathBuf {
        self.output.path().join("git.log")
    }

    fn add_requirements(&self, lines: &[String]) -> Result<(), Failure> {
        if self.without_isolation || lines.is_empty() {
            return Ok(());
        }
        let cutoff = self.cell.build_cutoff();
        // A cell may have written to the files that uv has just linked from its cache.
        let repair = |()| {
            let installed = InstalledFiles::read(&self.env, |_| true);
            let damaged = installed.damaged(Checked::NEVER, &self.cell.context.store)?;
            installed.repair(damaged, self.cell, |env, _| {
                let uncached = [&["--no-cache".to_owned()], lines].concat();
                self.uv.install_lines(env, &uncached, &cutoff)
            })
        };
        match self
            .uv
            .install_lines(&self.env, lines, &cutoff)
            .and_then(repair)
        {
            // The cell's own versions are not at fault, so a search must not try others.
            Err(Failure::Unsolvable(text)) => Err(Failure::Build(
                self.name.cloned(),
                format!("its build requirements cannot be installed:\n{text}"),
            )),
            Err(failure) => Err(failure),
            Ok(()) => {
                // A backend spends more time on compiling its own modules than on a small project.
                let bytecode = Bytecode::new(self.cell.context, &self.cell.python, &self.env);
                bytecode
                    .map(|bytecode| bytecode.restore(|_| true))
                    .transpose()?;
                Ok(())
            }
        }
    }

    /// Calls `hook`, after installing the packages that the hook `requirements_hook` asks for.
    fn call_with_requirements<T: DeserializeOwned>(
        &self,
        requirements_hook: &str,
        hook: &str,
    ) -> Result<T, Failure> {
        let started = SystemTime::now();
        self.add_requirements(&self.call::<Vec<String>>(requirements_hook)?)?;
        let answer = self.call(hook)?;
        if let Some(bytecode) = Bytecode::new(self.cell.context, &self.cell.python, &self.env)
            && let Err(error) = bytecode.save(|_| true, started)
        {
            (self.cell.report).detail(format!("cannot cache the bytecode: {}", error.message()));
        }
        Ok(answer)
    }

    fn call<T: DeserializeOwned>(&self, hook: &str) -> Result<T, Failure> {
        let request = json!({
            "hook": hook,
            "backend": self.module,
            "backend_path": self.backend_path,
            "config_settings": config_settings(&self.cell.inputs.options.config_settings, self.name),
            "output": paths::text(self.output.path()),
        });
        let answer = self.output.path().join("answer.json");
        files::remove(&answer)?;
        let report = &self.cell.report;
        report.detail(format!("calling {hook} of {}", self.module));
        let mut output = String::new();
        let termination = Command::new(venv::python(&self.env), &self.vars)
            .arg(self.script())
            .arg(request.to_string())
            .cwd(self.directory)
            .stream(|line| {
                report.detail(line);
                output.extend([line, "\n"]);
            })?;
        interrupt::check()?;
        files::read_json(&answer)
            .filter(|_| termination.success())
            .ok_or_else(|| {
                let summary = format!("the build backend {} failed ({termination})", self.module);
                Failure::of_build(
                    self.name.cloned(),
                    format!("{}\n{summary}", text::tail(&output, 1000)),
                )
            })
    }
}

/// Returns the settings that apply to the project `name`. Each of `all` is `PACKAGE:KEY=VALUE`, with
/// an empty package if it applies to every one. A key that is given several times gets a list.
fn config_settings(all: &[String], name: Option<&Name>) -> Map<String, Value> {
    let mut settings = Map::new();
    for (package, setting) in all.iter().filter_map(|setting| setting.split_once(':')) {
        if !package.is_empty() && package.parse().ok().as_ref() != name {
            continue;
        }
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let (key, value) = (key.trim(), Value::from(value.trim()));
        let value = match settings.remove(key) {
            None => value,
            Some(Value::Array(earlier)) => earlier.into_iter().chain([value]).collect(),
            Some(earlier) => json!([earlier, value]),
        };
        settings.insert(key.to_owned(), value);
    }
    settings
}

#[test]
fn a_project_gets_its_own_settings_and_the_general_ones() {
    let all = [":debug=1", "app:args=-a=b", "other:args=-x", "app:args=-c"].map(String::from);
    assert_eq!(
        Value::from(config_settings(&all, Some(&"app".parse().unwrap()))),
        json!({ "debug": "1", "args": ["-a=b", "-c"] })
    );
}
